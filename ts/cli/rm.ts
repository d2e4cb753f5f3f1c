import { createInterface } from "node:readline";
import type { MicrosandboxRuntime, RuntimeHandle } from "@agent-relay/microsandbox";
import { type Command, EXIT, type Invocation, mapInTurn, refusal, sandboxOf } from "./command";
import { findBySelectors, selectorsOf } from "./labels";
import { complain, escaped, messageOf, printJson } from "./output";

interface Outcome {
  name: string;
  removed: boolean;
  /** Why it was left. */
  reason?: "leased" | "failed";
  error?: string;
}

/** They are claimed now, so that a sandbox which takes one's name during the question is left alone. */
async function chosenBy(invocation: Invocation): Promise<RuntimeHandle[]> {
  const { runtime, operands, options } = invocation;
  const selectors = selectorsOf(options);
  if (operands.length > 0 === selectors.length > 0) throw refusal("usage", "rm takes the names of sandboxes, or else --label or --pool");
  if (selectors.length > 0) return await findBySelectors(runtime, selectors, { owned: true });
  return await mapInTurn([...new Set(operands)], (name) => sandboxOf({ ...invocation, operands: [name] }, { owned: true }));
}

/** The end of the input is a no. */
async function isConfirmed(handles: RuntimeHandle[], force: boolean | undefined): Promise<boolean> {
  for (const { id } of handles) console.error(`  ${escaped(id)}`);
  const what = handles.length === 1 ? "this sandbox and its files" : `these ${handles.length} sandboxes and their files`;
  process.stderr.write(`Remove ${what}, ${force ? "even if" : "unless"} leased? [y/N] `);
  const lines = createInterface({ input: process.stdin, terminal: false });
  const answer = await lines[Symbol.asyncIterator]().next();
  lines.close();
  return /^y(es)?$/i.test(String(answer.value).trim());
}

async function remove(runtime: MicrosandboxRuntime, handle: RuntimeHandle, force: boolean | undefined): Promise<Outcome> {
  const name = handle.id;
  try {
    if (force) await runtime.destroy(handle);
    else if (!(await runtime.destroyUnlessLeased(handle))) return { name, removed: false, reason: "leased" };
    return { name, removed: true };
  } catch (error) {
    return { name, removed: false, reason: "failed", error: messageOf(error) };
  }
}

export const rm: Command = {
  options: ["label", "pool", "yes", "force"],
  async run(invocation) {
    const { runtime, options } = invocation;
    const handles = await chosenBy(invocation);
    if (handles.length > 0 && !options.yes && !(await isConfirmed(handles, options.force))) {
      throw refusal("declined", "Nothing was removed. Give --yes to remove without the question");
    }
    const outcomes = await mapInTurn(handles, (handle) => remove(runtime, handle, options.force));
    const left = outcomes.filter(({ removed }) => !removed);
    if (options.json) printJson(outcomes);
    else if (handles.length === 0) complain("No sandbox matches");
    else for (const { name } of outcomes.filter(({ removed }) => removed)) console.log(escaped(name));
    for (const { name, error } of left) complain(`${name}: ${error ?? "It is leased, and so was left. --force removes it"}`);
    return left.length > 0 ? EXIT.problems : EXIT.ok;
  },
};
