// This environment's one line to the Rust core: it starts calls, and routes their events back.

import type { Addon, CallEvent, NativeCore, NativePort } from "./addon";
import { nextId, release } from "./kept";

export interface CallListener {
  /** Must not throw. */
  receive(event: CallEvent): void;
  /** Whether work that outlives the call's promise keeps Node alive. */
  readonly holdsUntilFinished: boolean;
}

let port: Port | undefined;

/** Loads the addon if need be. A failed load is not remembered. */
export function openPort(loadAddon: () => Addon): Port {
  port ??= new Port(loadAddon());
  return port;
}

export function portIfOpen(): Port | undefined {
  return port;
}

export class Port {
  readonly native: NativePort;
  readonly #listeners = new Map<number, CallListener>();
  /** The calls that keep the event loop alive. */
  readonly #holding = new Set<number>();
  #lastId = 0;
  #isDrainQueued = false;

  constructor(addon: Addon) {
    this.native = new addon.Port(() => this.#drain());
  }

  call(core: NativeCore, method: string, args: object, listener: CallListener): number {
    const id = (this.#lastId = nextId(this.#lastId, this.#listeners));
    this.native.call(core, id, method, args);
    this.#listeners.set(id, listener);
    if (this.#holding.add(id).size === 1) this.native.keepAlive(true);
    if (!listener.holdsUntilFinished) this.#queueDrain();
    return id;
  }

  reply(request: number, succeeded: boolean, value: unknown): void {
    this.native.reply(request, succeeded, value);
    this.#queueDrain();
  }

  /** Calls on an injected SDK advance only in a drain, which must not wait for the next turn of the loop. */
  #queueDrain(): void {
    if (this.#isDrainQueued) return;
    this.#isDrainQueued = true;
    // Not `queueMicrotask`, which fake timers can replace.
    void Promise.resolve().then(() => {
      this.#isDrainQueued = false;
      this.#drain();
    });
  }

  #drain(): void {
    for (const event of this.native.drain()) {
      if (event.type === "release") {
        release(event.value);
        continue;
      }
      const listener = this.#listeners.get(event.call);
      listener?.receive(event);
      const isSettled = event.type === "resolved" || event.type === "rejected";
      if (event.type === "finished") this.#listeners.delete(event.call);
      if (event.type === "finished" || (isSettled && !listener?.holdsUntilFinished)) this.#letGo(event.call);
    }
  }

  #letGo(id: number): void {
    if (this.#holding.delete(id) && this.#holding.size === 0) this.native.keepAlive(false);
  }
}
