// Carries out the core's requests on an injected SDK. The core has made every decision already.

import { isObject, thrownValue } from "../bridge/error-data";
import type * as Native from "../bridge/generated";
import { keep, type Keeper, keptValue } from "../bridge/kept";
import type { MicrosandboxBackend, MicrosandboxSdk, SdkHandle, SdkSandbox } from "../api/types/sdk";

export interface Injection {
  sdk: MicrosandboxSdk;
  backend: MicrosandboxBackend;
  keeper: Keeper;
}

type Operations = {
  [Op in keyof Native.sdk]: Native.sdk[Op] extends (args: infer Args) => infer Reply
    ? (injection: Injection, args: Args) => Promise<Reply extends undefined ? Reply | void : Reply>
    : never;
};

interface Target {
  target: number;
}

interface Scope {
  release(): void;
  settled: Promise<unknown>;
}

/** The SDK stops an attached VM when its object is collected, so these outlive their runtimes. */
const attached = new WeakMap<MicrosandboxSdk, Map<string, SdkSandbox>>();

const handleOf = ({ target }: Target): SdkHandle => keptValue(target) as SdkHandle;
const sandboxOf = ({ target }: Target): SdkSandbox => keptValue(target) as SdkSandbox;
const scopeOf = ({ target }: Target): Scope => keptValue(target) as Scope;

// A builder may be a Proxy with a `then`, so none is ever awaited or returned from here.
const OPERATIONS: Operations = {
  Backend: async ({ backend }) => ({ backend }),

  OpenScope: ({ sdk, backend, keeper }) =>
    new Promise((resolve, reject) => {
      let hasEntered = false;
      let isUsable = true;
      let release!: () => void;
      const released = new Promise<void>((resolveReleased) => (release = resolveReleased));
      const enter = (): Promise<void> => {
        hasEntered = true;
        // Deferred, since `withDefaultBackend` may yet throw on this very stack.
        void Promise.resolve().then(() => resolve({ kept: keep({ release, settled }, keeper), isUsable }));
        return released;
      };
      let settled: Promise<unknown>;
      try {
        settled = Promise.resolve(sdk.withDefaultBackend(backend, () => (hasEntered ? released : enter())));
      } catch (error) {
        isUsable = false;
        settled = Promise.reject(error);
      }
      const failUnlessEntered = (error: unknown): void => {
        if (hasEntered) return;
        // A callback that is run after this must not hold the SDK's scope open.
        hasEntered = true;
        release();
        reject(error);
      };
      settled.then(
        () => hasEntered || failUnlessEntered(new Error("`sdk.withDefaultBackend` returned without running its callback")),
        failUnlessEntered,
      );
    }),

  async EndScope(_, args) {
    const scope = scopeOf(args);
    if (args.step === "release") scope.release();
    else await scope.settled.finally(scope.release);
  },

  async NextTurn() {},

  async Create(injection, args) {
    let builder = injection.sdk.Sandbox.builder(args.name);
    builder = args.isSnapshot ? builder.fromSnapshot(args.source) : builder.image(args.source);
    if (args.cpus !== undefined) builder = builder.cpus(args.cpus);
    if (args.memoryMiB !== undefined) builder = builder.memory(args.memoryMiB);
    if (args.idleTimeoutSeconds !== undefined) builder = builder.idleTimeout(args.idleTimeoutSeconds);
    if (args.maxDurationSeconds !== undefined) builder = builder.maxDuration(args.maxDurationSeconds);
    if (args.workdir !== undefined) builder = builder.workdir(args.workdir);
    if (args.env.length > 0) builder = builder.envs(Object.fromEntries(args.env));
    if (args.labels.length > 0) builder = builder.labels(Object.fromEntries(args.labels));
    if (args.detached) builder = builder.detached(true);
    if (args.replace) builder = builder.replace();
    const sandbox = await builder.create();
    if (!args.detached) attach(injection, args.name, sandbox);
    return keep(sandbox, injection.keeper);
  },

  async Get({ sdk, keeper }, { name }) {
    const handle = await sdk.Sandbox.get(name);
    return handle === null || handle === undefined ? undefined : { ...entryOf(handle), kept: keep(handle, keeper) };
  },

  async ListPage({ sdk }, args) {
    const page = await sdk.Sandbox.listWith((first) => {
      let builder = first.limit(args.limit);
      if (args.labels.length > 0) builder = builder.labels(Object.fromEntries(args.labels));
      return args.cursor === undefined ? builder : builder.cursor(args.cursor);
    });
    if (!isObject(page)) return undefined;
    const sandboxes = Array.isArray(page.sandboxes) ? Array.from(page.sandboxes, entryOf) : undefined;
    return { sandboxes, nextCursor: page.nextCursor };
  },

  async Connect({ keeper }, args) {
    return keep(await handleOf(args).connectWithTimeout(args.timeoutMs), keeper);
  },

  async Start(injection, args) {
    const sandbox = await handleOf(args).start();
    attach(injection, args.name, sandbox);
    return keep(sandbox, injection.keeper);
  },

  async Halt({ sdk, backend }, args) {
    await handleOf(args)[args.how]();
    if (backend === "local") attached.get(sdk)?.delete(args.name);
  },

  async Exec(_, args) {
    const output = await sandboxOf(args).execWith(args.program, (first) => {
      let builder = first.args(args.args);
      if (args.cwd !== undefined) builder = builder.cwd(args.cwd);
      if (args.env.length > 0) builder = builder.envs(Object.fromEntries(args.env));
      return args.timeoutMs === undefined ? builder : builder.timeout(args.timeoutMs);
    });
    return { code: output.code, stdout: output.stdout(), stderr: output.stderr() };
  },

  async WriteFile(_, args) {
    const { parent, path, source } = args;
    const fs = sandboxOf(args).fs();
    try {
      if (parent !== undefined) await fs.mkdir(parent);
    } catch {
      // If the folder is really missing, the write says so.
    }
    if (typeof source === "string") await fs.copyFromHost(source, path);
    else await fs.write(path, new Uint8Array(source.buffer, source.byteOffset, source.byteLength));
  },

  async ReadFile(_, args) {
    const content = await sandboxOf(args).fs().read(args.path);
    return { content: ArrayBuffer.isView(content) ? content : Buffer.from(content) };
  },

  async DownloadFile(_, args) {
    await sandboxOf(args).fs().copyToHost(args.path, args.destination);
  },
};

/** Makes the SDK's call now, and replies when it has settled. */
export async function carryOut(
  injection: Injection,
  { op, args }: { op: string; args: unknown },
  reply: (succeeded: boolean, value: unknown) => void,
): Promise<void> {
  let value: unknown;
  try {
    value = await OPERATIONS[op as keyof Operations](injection, args as never);
  } catch (thrown) {
    return reply(false, thrownValue(thrown));
  }
  reply(true, value);
}

function attach({ sdk, backend }: Injection, name: string, sandbox: SdkSandbox): void {
  if (backend === "local") attached.set(sdk, (attached.get(sdk) ?? new Map<string, SdkSandbox>()).set(name, sandbox));
}

function entryOf(handle: SdkHandle): Native.EntryReply | undefined {
  if (!isObject(handle)) return undefined;
  const { name, status, createdAt, updatedAt } = handle;
  return { name, status, createdAt: isoTime(createdAt), updatedAt: isoTime(updatedAt) };
}

function isoTime(time: Date | null | undefined): string | undefined {
  // `toJSON` gives null for an invalid date, where `toISOString` throws.
  return time ? new Date(time).toJSON() : undefined;
}
