// A runtime's Rust half, opened at its first call.

import type { MicrosandboxRuntimeOptions } from "../api/types/options";
import type { Methods, NativeMethod } from "./addon";
import { openBridge } from "./bridge";
import type { CallArgs, CallOwner, Trace } from "./call";
import type { Checked, Matching } from "./checked";
import { errorFrom } from "./error-data";
import type { ErrorData, Opening } from "./generated";
import type * as Lazy from "./lazy";

/** Set by the first call. */
let lazy: typeof Lazy;

/** Listed, so that options from a prototype or a getter are copied too. The type keeps it whole. */
const OPTION_NAMES: Record<keyof MicrosandboxRuntimeOptions, true> = {
  backend: true,
  backendQueueTimeoutMs: true,
  connectTimeoutMs: true,
  cpus: true,
  diskMiB: true,
  env: true,
  filesAsUser: true,
  home: true,
  homeDir: true,
  idleTimeoutSeconds: true,
  image: true,
  lifetimeMs: true,
  listPageSize: true,
  logger: true,
  lookupTimeoutMs: true,
  maxDurationSeconds: true,
  maxLogBytes: true,
  maxOutputBytes: true,
  memoryMiB: true,
  mounts: true,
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

const CLOSED: ErrorData = { message: "This MicrosandboxRuntime is closed", detail: { type: "closed" } };

export class Core {
  readonly runtime = this.#methodsOf("runtime");
  readonly run = this.#methodsOf("run");
  readonly attachment = this.#methodsOf("attachment");
  readonly lease = this.#methodsOf("lease");
  readonly pool = this.#methodsOf("pool");
  readonly process = this.#methodsOf("process");
  readonly forward = this.#methodsOf("forward");
  readonly route = this.#methodsOf("route");
  readonly fs = this.#methodsOf("fs");
  readonly workspace = this.#methodsOf("workspace");
  readonly #options: MicrosandboxRuntimeOptions;
  #owner: CallOwner | undefined;
  #isClosed = false;

  constructor(options: MicrosandboxRuntimeOptions) {
    const names = new Set([...Object.keys(options), ...Object.keys(OPTION_NAMES)]);
    this.#options = Object.fromEntries([...names].map((name) => [name, Reflect.get(options, name)])) as MicrosandboxRuntimeOptions;
  }

  get isOpen(): boolean {
    return !this.#isClosed;
  }

  /** As the caller gave it. */
  get shell(): string | undefined {
    return this.#options.shell;
  }

  /**
   * Stands in for the addon's functions, since it is not loaded yet. Each starts its call before it
   * returns, so the arguments are read as they are now. A resource's calls have the trace of its opening.
   */
  #methodsOf<Of extends keyof Methods>(of: Of, opening?: Trace): Checked<Methods[Of]> {
    const get = (_: unknown, name: keyof Methods[Of] & string): unknown => {
      const call = (args: CallArgs): unknown => {
        lazy ??= require("./lazy") as typeof Lazy;
        const operation = of === "runtime" ? name : `${of}.${name}`;
        const trace = opening ?? { operation, sandbox: args.handle?.id ?? args.id ?? args.options?.name, site: {} };
        // Taken here, since tracing puts enough frames on the stack to push the caller's off it.
        if (!opening) Error.captureStackTrace(trace.site, call);
        const start = async (): Promise<unknown> => this.#start(of, name, args, trace);
        return lazy.channel.tracePromise(start, { operation: trace.operation, sandbox: trace.sandbox });
      };
      return call;
    };
    return new Proxy({}, { get }) as Checked<Methods[Of]>;
  }

  #start<Of extends keyof Methods>(of: Of, name: keyof Methods[Of], args: CallArgs, trace: Trace): Promise<unknown> | undefined {
    const isClosing = of === "runtime" && name === "close";
    this.#isClosed ||= isClosing;
    // A runtime that was never used closes without loading the addon.
    if (isClosing && !this.#owner) return undefined;
    if (this.#isClosed && !this.#owner) throw errorFrom(CLOSED, trace.site);
    this.#owner ??= this.#open();
    const methods: Record<PropertyKey, NativeMethod> = this.#owner.bridge.addon[of];
    return new lazy.Call(this.#owner, methods[name] as NativeMethod, args, trace).promise;
  }

  #open(): CallOwner {
    const { sdk, backend, onReclaimFailure, logger } = this.#options;
    const bridge = openBridge(lazy.loadAddon);
    const msb = !sdk && backend === "local" ? lazy.locateMsb() : { installCommand: "" };
    const opening = { options: this.#options, msb, isInjected: Boolean(sdk), hasLogger: Boolean(logger) };
    const core = bridge.native.open(opening satisfies Matching<typeof opening, Opening>);
    return {
      bridge,
      core,
      injection: sdk ? { sdk, backend, keeper: new Set() } : undefined,
      hooks: { onReclaimFailure, logger },
      adopt: (resource, trace) => new lazy.Resource(core, resource, this.#methodsOf("resource", trace)),
    };
  }
}
