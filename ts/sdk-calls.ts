// Carries out the core's requests on an injected SDK. The core has made every decision already.

import { messageOf } from "./errors";
import { keep, type Keeper, keptValue, SHARED_KEEPER } from "./kept";
import type { MicrosandboxBackend, MicrosandboxSdk, SdkHandle, SdkSandbox } from "./types/sdk";

type Entries = Array<[string, string]>;

export interface SdkRequest {
  id: number;
  op: keyof typeof OPS;
  args: never;
}

export interface Injection {
  sdk: MicrosandboxSdk;
  backend: MicrosandboxBackend;
  keeper: Keeper;
}

interface CreateArgs {
  name: string;
  image: string;
  snapshot?: string;
  cpus?: number;
  memoryMiB?: number;
  idleTimeoutSeconds?: number;
  maxDurationSeconds?: number;
  workdir?: string;
  env?: Entries;
  labels?: Entries;
  detached: boolean;
  replace: boolean;
}

interface ExecArgs extends Target {
  program: string;
  args: string[];
  cwd?: string;
  env?: Entries;
  timeoutMs?: number;
}

interface Target {
  target: number;
}

interface Named extends Target {
  name: string;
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
const OPS = {
  backend: ({ backend }: Injection): object => ({ backend }),

  openScope: ({ sdk, backend, keeper }: Injection): Promise<object> =>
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

  releaseScope: (_: Injection, args: Target): void => scopeOf(args).release(),
  awaitScope: async (_: Injection, args: Target): Promise<void> => {
    const scope = scopeOf(args);
    await scope.settled.finally(scope.release);
  },
  nextTurn: (): void => {},

  async create(injection: Injection, args: CreateArgs): Promise<object> {
    let builder = injection.sdk.Sandbox.builder(args.name);
    builder = args.snapshot === undefined ? builder.image(args.image) : builder.fromSnapshot(args.snapshot);
    if (args.cpus !== undefined) builder = builder.cpus(args.cpus);
    if (args.memoryMiB !== undefined) builder = builder.memory(args.memoryMiB);
    if (args.idleTimeoutSeconds !== undefined) builder = builder.idleTimeout(args.idleTimeoutSeconds);
    if (args.maxDurationSeconds !== undefined) builder = builder.maxDuration(args.maxDurationSeconds);
    if (args.workdir !== undefined) builder = builder.workdir(args.workdir);
    if (args.env) builder = builder.envs(Object.fromEntries(args.env));
    if (args.labels) builder = builder.labels(Object.fromEntries(args.labels));
    if (args.detached) builder = builder.detached(true);
    if (args.replace) builder = builder.replace();
    const sandbox = await builder.create();
    if (!args.detached) attach(injection, args.name, sandbox);
    return { kept: keep(sandbox, injection.keeper) };
  },

  async get({ sdk, keeper }: Injection, { name }: { name: string }): Promise<object | null> {
    const handle = await sdk.Sandbox.get(name);
    return handle === null || handle === undefined ? null : { ...entryOf(handle), kept: keep(handle, keeper) };
  },

  async list({ sdk }: Injection, args: { limit: number; labels?: Entries; cursor?: string }): Promise<object | null> {
    const page = await sdk.Sandbox.listWith((first) => {
      let builder = first.limit(args.limit);
      if (args.labels) builder = builder.labels(Object.fromEntries(args.labels));
      return args.cursor === undefined ? builder : builder.cursor(args.cursor);
    });
    if (!isObject(page)) return null;
    const sandboxes = Array.isArray(page.sandboxes) ? Array.from(page.sandboxes, entryOf) : undefined;
    return { sandboxes, nextCursor: page.nextCursor };
  },

  async connect({ keeper }: Injection, args: Target & { timeoutMs: number }): Promise<object> {
    return { kept: keep(await handleOf(args).connectWithTimeout(args.timeoutMs), keeper) };
  },

  async start(injection: Injection, args: Named): Promise<object> {
    const sandbox = await handleOf(args).start();
    attach(injection, args.name, sandbox);
    return { kept: keep(sandbox, injection.keeper) };
  },

  stop: (injection: Injection, args: Named): Promise<void> => halt(injection, args, "stop"),
  kill: (injection: Injection, args: Named): Promise<void> => halt(injection, args, "kill"),
  remove: (injection: Injection, args: Named): Promise<void> => halt(injection, args, "remove"),

  async exec(_: Injection, args: ExecArgs): Promise<object> {
    const output = await sandboxOf(args).execWith(args.program, (first) => {
      let builder = first.args(args.args);
      if (args.cwd !== undefined) builder = builder.cwd(args.cwd);
      if (args.env) builder = builder.envs(Object.fromEntries(args.env));
      return args.timeoutMs === undefined ? builder : builder.timeout(args.timeoutMs);
    });
    return { code: output.code, stdout: output.stdout(), stderr: output.stderr() };
  },

  async writeFile(_: Injection, args: Target & { parent?: string; path: string; source: string | Uint8Array }): Promise<void> {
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

  async readFile(_: Injection, args: Target & { path: string }): Promise<Uint8Array> {
    const content = await sandboxOf(args).fs().read(args.path);
    return ArrayBuffer.isView(content) ? content : Buffer.from(content);
  },

  async downloadFile(_: Injection, args: Target & { path: string; destination: string }): Promise<void> {
    await sandboxOf(args).fs().copyToHost(args.path, args.destination);
  },
};

/** Makes the SDK's call now, and replies when it has settled. */
export async function carryOut(
  injection: Injection,
  { op, args }: SdkRequest,
  reply: (succeeded: boolean, value: unknown) => void,
): Promise<void> {
  let value: unknown;
  try {
    value = await OPS[op](injection, args);
  } catch (thrown) {
    return reply(false, { ...traitsOf(thrown), kept: keep(thrown, SHARED_KEEPER) });
  }
  reply(true, value);
}

function attach({ sdk, backend }: Injection, name: string, sandbox: SdkSandbox): void {
  if (backend === "local") attached.set(sdk, (attached.get(sdk) ?? new Map<string, SdkSandbox>()).set(name, sandbox));
}

async function halt({ sdk, backend }: Injection, args: Named, how: "stop" | "kill" | "remove"): Promise<void> {
  await handleOf(args)[how]();
  if (backend === "local") attached.get(sdk)?.delete(args.name);
}

function isObject(value: unknown): value is object {
  return typeof value === "object" && value !== null;
}

function entryOf(handle: SdkHandle): object | null {
  if (!isObject(handle)) return null;
  const { name, status, createdAt, updatedAt } = handle;
  return { name, status, createdAt: isoTime(createdAt), updatedAt: isoTime(updatedAt) };
}

function isoTime(time: Date | null | undefined): string | undefined {
  // `toJSON` gives null for an invalid date, where `toISOString` throws.
  return time ? new Date(time).toJSON() : undefined;
}

/** What the core needs in order to classify a thrown value. */
function traitsOf(thrown: unknown): object {
  try {
    const { code, name, message } = isObject(thrown) ? (thrown as Record<string, unknown>) : ({} as Record<string, unknown>);
    return { isObject: isObject(thrown), code, name, message: typeof message === "string" ? message : messageOf(thrown) };
  } catch {
    return { isObject: false };
  }
}
