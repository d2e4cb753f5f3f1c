// What the commands share.

import type { MicrosandboxRuntime, RuntimeHandle } from "@agent-relay/microsandbox";

/** The high ones are unlikely to be a run's own, which `logs --follow` and `shell` pass on. */
export const EXIT = { ok: 0, problems: 1, usage: 2, failed: 125, lost: 126, notFound: 127 } as const;

export const refusal = (code: "usage" | "declined" | "sandboxNotFound", message: string): Error => Object.assign(new Error(message), { code });

export interface Invocation {
  runtime: MicrosandboxRuntime;
  operands: string[];
  options: Partial<
    Record<"json" | "follow" | "yes" | "force" | "pull" | "no-cache", boolean> &
      Record<"pool" | "user" | "file" | "target" | "push" | "builder-image", string> &
      Record<"label" | "build-arg" | "secret", string[]>
  >;
}

export interface Claim {
  owned?: boolean;
}

export interface Command {
  /** Their names. Unset, it takes any number. */
  operands?: string[];
  /** Besides the ones that every command takes. */
  options: string[];
  run(invocation: Invocation): Promise<number>;
}

export async function sandboxOf({ runtime, operands: [name = ""] }: Invocation, claim: Claim = {}): Promise<RuntimeHandle> {
  const handle = await runtime.getById(name, claim);
  if (!handle) throw refusal("sandboxNotFound", `There is no sandbox "${name}" on this backend`);
  return handle;
}

/** A few at a time, in order. */
export async function mapInTurn<Item, Result>(items: Item[], work: (item: Item) => Promise<Result>): Promise<Result[]> {
  const [results, left] = [[] as Result[], items.entries()];
  const worker = async (): Promise<void> => {
    for (const [index, item] of left) results[index] = await work(item);
  };
  await Promise.all(Array.from({ length: 32 }, worker));
  return results;
}
