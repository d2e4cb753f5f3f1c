// One call in flight: its promise, its signal, and the callbacks that it reports to.

import { AsyncResource } from "node:async_hooks";
import { StringDecoder } from "node:string_decoder";
import type { CallEvent, NativeCore } from "./addon";
import { errorFrom } from "./error-data";
import type { CallListener, Port } from "./port";
import { carryOut, type Injection } from "./sdk-calls";
import type { AbortOptions, MicrosandboxRuntimeOptions } from "./types/options";
import { warnOnce } from "./warnings";

export interface CallArgs {
  handle?: { id: string };
  options?: object;
  [name: string]: unknown;
}

/** Holds the stack of whoever made the call. */
export interface CallSite {
  stack?: string;
}

/** What a call needs from its runtime. */
export interface CallOwner {
  port: Port;
  core: NativeCore;
  injection: Injection | undefined;
  hooks: Pick<MicrosandboxRuntimeOptions, "onReclaimFailure" | "logger">;
}

type CallbackName = "onStdout" | "onStderr" | "onProgress";
type Callbacks = Partial<Record<CallbackName, (value: unknown) => unknown>>;

/** What these give must be handed over even if the caller has just aborted, or it would leak. */
const ACQUIRING = new Set(["launch", "launchDetached", "acquireLease"]);

export class Call implements CallListener {
  readonly holdsUntilFinished: boolean;
  readonly promise: Promise<unknown>;
  readonly #owner: CallOwner;
  readonly #method: string;
  readonly #id: number;
  readonly #signal: AbortSignal | undefined;
  readonly #callbacks: Callbacks;
  readonly #context = new AsyncResource("MicrosandboxCall");
  readonly #site: CallSite;
  readonly #decoders = new Map<CallbackName, StringDecoder>();
  #settle: { resolve(value: unknown): void; reject(error: unknown): void } | undefined;
  /** Why the call was cut short. The core still has the last word on whether it was in time. */
  #interruption: { reason: unknown } | undefined;

  constructor(owner: CallOwner, method: string, args: CallArgs, site: CallSite) {
    this.#site = site;
    const { signal, onStdout, onStderr, onProgress } = (args.options ?? {}) as AbortOptions & Callbacks;
    this.#signal = checkSignal(signal);
    this.#callbacks = { onStdout, onStderr, onProgress };
    this.#owner = owner;
    this.#method = method;
    // An injected SDK's own I/O keeps Node alive, and a double's create may never settle.
    this.holdsUntilFinished = owner.injection === undefined;
    this.promise = new Promise((resolve, reject) => (this.#settle = { resolve, reject }));
    this.#id = owner.port.call(owner.core, method, args, this);
    if (this.#signal) watchSignal(this.#signal, this);
  }

  receive(event: CallEvent): void {
    this.#context.runInAsyncScope(this.#handle, this, event);
  }

  interrupt(reason: unknown): void {
    if (!this.#settle || this.#interruption) return;
    this.#interruption = { reason };
    this.#owner.port.native.abort(this.#id);
  }

  #handle(event: CallEvent): void {
    const { port, injection, hooks } = this.#owner;
    switch (event.type) {
      case "resolved":
        return this.#end(true, event.value);
      case "rejected":
        return this.#end(false, errorFrom(event.value, this.#site));
      case "request":
        return void carryOut(injection as Injection, event.value, port.reply.bind(port, event.value.id));
      case "onStdout":
      case "onStderr": {
        const decoder = this.#decoders.get(event.type) ?? new StringDecoder();
        this.#decoders.set(event.type, decoder);
        return this.#report(event.type, decoder.write(event.value));
      }
      case "onProgress":
        return this.#report(event.type, event.value);
      case "reclaimFailed":
        return guarded(() => hooks.onReclaimFailure?.(event.value.name, errorFrom(event.value.error, this.#site)));
      case "log":
        return guarded(() => hooks.logger?.(event.value));
      case "warning":
        return warnOnce(event.value.code, event.value.message);
      case "finished":
        return;
    }
  }

  #report(name: CallbackName, value: unknown): void {
    if (value === "" || !this.#settle || this.#interruption) return;
    guarded(
      () => this.#callbacks[name]?.(value),
      (error) => this.interrupt(error),
    );
  }

  #end(succeeded: boolean, outcome: unknown): void {
    for (const [name, decoder] of this.#decoders) this.#report(name, decoder.end());
    if (this.#signal) unwatchSignal(this.#signal, this);
    if (this.#interruption && !(succeeded && ACQUIRING.has(this.#method))) this.#settle?.reject(this.#interruption.reason);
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

/** Calls share one listener on a signal, since Node prints a warning past ten. */
const watched = new WeakMap<AbortSignal, { calls: Set<Call>; onAbort(): void }>();

function watchSignal(signal: AbortSignal, call: Call): void {
  let watch = watched.get(signal);
  if (!watch) {
    const calls = new Set<Call>();
    watch = { calls, onAbort: () => calls.forEach((each) => each.interrupt(signal.reason)) };
    watched.set(signal, watch);
    signal.addEventListener("abort", watch.onAbort);
  }
  watch.calls.add(call);
}

function unwatchSignal(signal: AbortSignal, call: Call): void {
  const watch = watched.get(signal);
  if (watch?.calls.delete(call) && watch.calls.size === 0) {
    signal.removeEventListener("abort", watch.onAbort);
    watched.delete(signal);
  }
}
