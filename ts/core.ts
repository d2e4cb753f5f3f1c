// A runtime's Rust half, opened at its first call.

import type { CallArgs, CallOwner, CallSite } from "./call";
import type * as Calling from "./calling";
import { errorFrom } from "./error-data";
import { openPort } from "./port";
import type { MicrosandboxRuntimeOptions } from "./types/options";

/** Set by the first call. */
let calling: typeof Calling;

/** Listed, so that options from a prototype or a getter are copied too. The type keeps it whole. */
const OPTION_NAMES: Record<keyof MicrosandboxRuntimeOptions, true> = {
  backend: true,
  backendQueueTimeoutMs: true,
  connectTimeoutMs: true,
  cpus: true,
  diskMiB: true,
  filesAsUser: true,
  home: true,
  homeDir: true,
  idleTimeoutSeconds: true,
  image: true,
  listPageSize: true,
  logger: true,
  lookupTimeoutMs: true,
  maxDurationSeconds: true,
  maxLogBytes: true,
  maxOutputBytes: true,
  memoryMiB: true,
  namePrefix: true,
  network: true,
  onReclaimFailure: true,
  registryAuth: true,
  replaceExisting: true,
  runStateDir: true,
  sdk: true,
  secrets: true,
  shell: true,
  snapshot: true,
  user: true,
  workdir: true,
};

const CLOSED = { kind: "builtIn", name: "Error", message: "This MicrosandboxRuntime is closed", fields: { code: "runtimeClosed" } } as const;

export class Core {
  readonly #options: MicrosandboxRuntimeOptions;
  readonly #givenNames: string[];
  #owner: CallOwner | undefined;
  #isClosed = false;

  constructor(options: MicrosandboxRuntimeOptions) {
    const names = Object.keys(OPTION_NAMES) as Array<keyof MicrosandboxRuntimeOptions>;
    this.#options = Object.fromEntries(names.map((name) => [name, options[name]])) as MicrosandboxRuntimeOptions;
    this.#givenNames = Object.keys(options).filter((name) => Reflect.get(options, name) !== undefined);
  }

  /** Starts the call before it returns, so the arguments are read as they are now. It is bound, for a Proxy's sake. */
  readonly call = <Result>(operation: string, args: CallArgs = {}): Promise<Result> => {
    calling ??= require("./calling") as typeof Calling;
    // Taken here, since tracing puts enough frames on the stack to push the caller's off it.
    const site: CallSite = {};
    Error.captureStackTrace(site, this.call);
    const context = { operation, sandbox: sandboxNamedIn(operation, args) };
    return calling.channel.tracePromise(async () => this.#start(operation, args, site), context) as unknown as Promise<Result>;
  };

  #start(operation: string, args: CallArgs, site: CallSite): Promise<unknown> | undefined {
    // A runtime that was never used closes without loading the addon.
    if (operation === "close" && !this.#owner) {
      this.#isClosed = true;
      return undefined;
    }
    if (this.#isClosed) throw errorFrom(CLOSED, site);
    this.#owner ??= this.#open();
    const { promise } = new calling.Call(this.#owner, operation, args, site);
    calling.reviewCall(this.#owner.port.native, operation, args);
    return promise;
  }

  #open(): CallOwner {
    const { sdk, backend, onReclaimFailure, logger } = this.#options;
    const port = openPort(calling.loadAddon);
    calling.reviewRuntime(port.native, this.#givenNames, OPTION_NAMES, this.#options);
    const needsMsb = !sdk && backend === "local";
    return {
      port,
      core: port.native.open(this.#options, needsMsb ? calling.locateMsb() : { installCommand: "" }),
      injection: sdk ? { sdk, backend, keeper: new Set() } : undefined,
      hooks: { onReclaimFailure, logger },
    };
  }
}

function sandboxNamedIn(operation: string, args: CallArgs): unknown {
  if (operation.startsWith("launch")) return (args.options as { name?: unknown } | undefined)?.name;
  return args.handle?.id ?? args.id;
}
