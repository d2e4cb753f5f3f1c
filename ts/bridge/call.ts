// One call in flight: its promise, its signal, and the callbacks that it reports to.

import { AsyncResource } from "node:async_hooks";
import { Buffer } from "node:buffer";
import { StringDecoder } from "node:string_decoder";
import type { AbortOptions, LogRecord, MicrosandboxRuntimeOptions } from "../api/types/options";
import { carryOut, type Injection } from "../injected/sdk-calls";
import type { NativeCore, NativeMethod } from "./addon";
import type { Bridge, CallListener } from "./bridge";
import { type CallSite, errorFrom } from "./error-data";
import type { CallEvent } from "./generated";
import { unwatchSignal, watchSignal } from "./signals";

export interface CallArgs {
  id?: unknown;
  handle?: { id: unknown };
  isBackground?: boolean;
  options?: AbortOptions & { name?: unknown };
}

/** What a call is reported as. */
export interface Trace {
  operation: string;
  sandbox: unknown;
  site: CallSite;
}

/** What a call needs from its runtime. */
export interface CallOwner {
  bridge: Bridge;
  core: NativeCore;
  injection: Injection | undefined;
  hooks: Pick<MicrosandboxRuntimeOptions, "onReclaimFailure" | "logger">;
  adopt(resource: number, trace: Trace): unknown;
}

export class Call implements CallListener {
  readonly holdsUntilFinished: boolean;
  readonly isBackground: boolean;
  readonly promise: Promise<unknown>;
  readonly #owner: CallOwner;
  readonly #trace: Trace;
  readonly #id: number;
  readonly #signal: AbortSignal | undefined;
  /** The core puts here the functions that it finds among the arguments. */
  readonly #callbacks: Array<(value: unknown) => unknown> = [];
  readonly #context = new AsyncResource("MicrosandboxCall");
  readonly #decoders = new Map<number, StringDecoder>();
  #settle: { resolve(value: unknown): void; reject(error: unknown): void } | undefined;
  /** Why the call was cut short. The core still has the last word on whether it was in time. */
  #interruption: { reason: unknown } | undefined;

  constructor(owner: CallOwner, method: NativeMethod, args: CallArgs, trace: Trace) {
    this.#trace = trace;
    this.#signal = checkSignal(args.options?.signal);
    this.#owner = owner;
    // An injected SDK's own I/O keeps Node alive, and a double's create may never settle.
    this.holdsUntilFinished = owner.injection === undefined;
    this.isBackground = args.isBackground ?? false;
    this.promise = new Promise((resolve, reject) => (this.#settle = { resolve, reject }));
    this.#id = owner.bridge.call((id) => method(owner.core, id, args, this.#callbacks), this);
    if (this.#signal) watchSignal(this.#signal, this);
  }

  receive(event: CallEvent): void {
    this.#context.runInAsyncScope(this.#handle, this, event);
  }

  interrupt(reason: unknown): void {
    if (!this.#settle || this.#interruption) return;
    this.#interruption = { reason };
    this.#owner.bridge.native.abort(this.#id);
  }

  #handle(event: CallEvent): void {
    const { bridge, injection, hooks, adopt } = this.#owner;
    switch (event.type) {
      case "resolved":
        return this.#end(true, event.value, event.isAcquired);
      case "opened":
        return this.#end(true, adopt(event.resource, this.#trace), true);
      case "rejected":
        return this.#end(false, errorFrom(event.error, this.#trace.site));
      case "request":
        return void carryOut(injection as Injection, event, bridge.reply.bind(bridge, event.id));
      case "callback": {
        if (!Buffer.isBuffer(event.value)) return this.#report(event.index, event.value);
        const decoder = this.#decoders.get(event.index) ?? new StringDecoder();
        this.#decoders.set(event.index, decoder);
        return this.#report(event.index, decoder.write(event.value));
      }
      case "reclaimFailed":
        return guarded(() => hooks.onReclaimFailure?.(event.name, errorFrom(event.error, this.#trace.site)));
      case "log": {
        const { level, message, durationMs, sandbox = this.#trace.sandbox } = event;
        const record: LogRecord = { level, message, operation: this.#trace.operation };
        if (typeof sandbox === "string") record.sandbox = sandbox;
        if (durationMs !== undefined) record.durationMs = durationMs;
        return guarded(() => hooks.logger?.(record));
      }
      default:
        event.type satisfies "finished";
    }
  }

  #report(index: number, value: unknown): void {
    if (value === "" || !this.#settle || this.#interruption) return;
    const callback = this.#callbacks[index];
    guarded(
      () => callback?.(value),
      (error) => this.interrupt(error),
    );
  }

  #end(succeeded: boolean, outcome: unknown, isAcquired = false): void {
    for (const [index, decoder] of this.#decoders) this.#report(index, decoder.end());
    if (this.#signal) unwatchSignal(this.#signal, this);
    if (this.#interruption && !isAcquired) this.#settle?.reject(this.#interruption.reason);
    else if (succeeded) this.#settle?.resolve(outcome);
    else this.#settle?.reject(outcome);
    this.#settle = undefined;
  }
}

/** Runs a user's callback, which may throw or return a promise that rejects. */
function guarded(callback: () => unknown, onError: (error: unknown) => void = () => {}): void {
  try {
    const result = callback();
    if (result instanceof Promise) result.catch(onError);
  } catch (error) {
    onError(error);
  }
}

function checkSignal(signal: AbortSignal | undefined): AbortSignal | undefined {
  if (signal === undefined || signal === null) return undefined;
  if (typeof signal.addEventListener !== "function" || typeof signal.aborted !== "boolean") {
    throw Object.assign(new TypeError("`signal` must be an AbortSignal"), { code: "invalidArgument", field: "signal" });
  }
  if (signal.aborted) throw signal.reason;
  return signal;
}
