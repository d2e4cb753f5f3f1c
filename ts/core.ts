// A runtime's Rust half, opened at its first call.

import { tracingChannel } from "node:diagnostics_channel";
import { Call, type CallArgs, type CallOwner } from "./call";
import { locateMsb } from "./loader";
import { openPort } from "./port";
import type { MicrosandboxRuntimeOptions } from "./types/options";

const channel = tracingChannel("@agent-relay/microsandbox");

/** Listed, so that options from a prototype or a getter are copied too. The type keeps it whole. */
const OPTION_NAMES: Record<keyof MicrosandboxRuntimeOptions, true> = {
  backend: true,
  backendQueueTimeoutMs: true,
  connectTimeoutMs: true,
  cpus: true,
  diskMiB: true,
  homeDir: true,
  idleTimeoutSeconds: true,
  image: true,
  listPageSize: true,
  logger: true,
  lookupTimeoutMs: true,
  maxDurationSeconds: true,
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

export class Core {
  readonly #options: MicrosandboxRuntimeOptions;
  #owner: CallOwner | undefined;
  #isClosed = false;

  constructor(options: MicrosandboxRuntimeOptions) {
    const names = Object.keys(OPTION_NAMES) as Array<keyof MicrosandboxRuntimeOptions>;
    this.#options = Object.fromEntries(names.map((name) => [name, options[name]])) as MicrosandboxRuntimeOptions;
  }

  /** Starts the call before it returns, so the arguments are read as they are now. */
  call<Result>(operation: string, args: CallArgs = {}): Promise<Result> {
    const context = { operation, sandbox: args.handle?.id };
    return channel.tracePromise(async () => this.#start(operation, args), context) as unknown as Promise<Result>;
  }

  #start(operation: string, args: CallArgs): Promise<unknown> | undefined {
    // A runtime that was never used closes without loading the addon.
    if (operation === "close" && !this.#owner) {
      this.#isClosed = true;
      return undefined;
    }
    if (this.#isClosed) throw Object.assign(new Error("This MicrosandboxRuntime is closed"), { code: "runtimeClosed" });
    this.#owner ??= this.#open();
    return new Call(this.#owner, operation, args).promise;
  }

  #open(): CallOwner {
    const { sdk, backend, onReclaimFailure, logger } = this.#options;
    const port = openPort();
    const needsMsb = !sdk && backend === "local";
    return {
      port,
      core: port.native.open(this.#options, needsMsb ? locateMsb() : { installCommand: "" }),
      injection: sdk ? { sdk, backend, keeper: new Set() } : undefined,
      hooks: { onReclaimFailure, logger },
    };
  }
}
