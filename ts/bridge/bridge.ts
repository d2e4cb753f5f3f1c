// This environment's one line to the Rust core: it starts calls, and routes their events back.

import type { Addon, NativeBridge } from "./addon";
import type { CallEvent } from "./generated";
import { nextId, release } from "./kept";

export interface CallListener {
  /** Must not throw. */
  receive(event: CallEvent): void;
  /** Whether work that outlives the call's promise keeps Node alive. */
  readonly holdsUntilFinished: boolean;
  /** Whether not even the call itself does. */
  readonly isBackground: boolean;
}

/** Past this many, more would not be read. */
const MAX_WARNINGS = 100;
const warned = new Set<string>();

function warnOnce(code: string, message: string): void {
  if (warned.has(message) || warned.size >= MAX_WARNINGS) return;
  warned.add(message);
  process.emitWarning(message, { type: "MicrosandboxWarning", code });
}

let bridge: Bridge | undefined;

/** Loads the addon if need be. A failed load is not remembered. */
export function openBridge(loadAddon: () => Addon): Bridge {
  bridge ??= new Bridge(loadAddon());
  return bridge;
}

export function bridgeIfOpen(): Bridge | undefined {
  return bridge;
}

export class Bridge {
  readonly addon: Addon;
  readonly native: NativeBridge;
  readonly #listeners = new Map<number, CallListener>();
  /** The ids of the calls, and the other holders, that keep the event loop alive. */
  readonly #holding = new Set<number | object>();
  #lastId = 0;
  #isDeliveryQueued = false;

  constructor(addon: Addon) {
    this.addon = addon;
    this.native = new addon.Bridge(() => this.#deliver());
  }

  call(start: (id: number) => void, listener: CallListener): number {
    const id = (this.#lastId = nextId(this.#lastId, this.#listeners));
    start(id);
    this.#listeners.set(id, listener);
    if (!listener.isBackground) this.hold(id);
    if (!listener.holdsUntilFinished) this.#queueDelivery();
    return id;
  }

  hold(holder: number | object): void {
    if (this.#holding.add(holder).size === 1) this.native.keepAlive(true);
  }

  release(holder: number | object): void {
    if (this.#holding.delete(holder) && this.#holding.size === 0) this.native.keepAlive(false);
  }

  reply(request: number, succeeded: boolean, value: unknown): void {
    this.native.reply(request, succeeded, value);
    this.#queueDelivery();
  }

  /** Calls on an injected SDK advance only when events are taken, which must not wait for the next turn of the loop. */
  #queueDelivery(): void {
    if (this.#isDeliveryQueued) return;
    this.#isDeliveryQueued = true;
    // Not `queueMicrotask`, which fake timers can replace.
    void Promise.resolve().then(() => {
      this.#isDeliveryQueued = false;
      this.#deliver();
    });
  }

  #deliver(): void {
    for (const event of this.native.takeEvents()) {
      if (event.type === "release") release(event.kept);
      else if (event.type === "warning") warnOnce(event.code, event.message);
      else this.#route(event.id, event.event);
    }
  }

  #route(id: number, event: CallEvent): void {
    const listener = this.#listeners.get(id);
    listener?.receive(event);
    const isSettled = event.type === "resolved" || event.type === "opened" || event.type === "rejected";
    if (event.type === "finished") this.#listeners.delete(id);
    const isOver = event.type === "finished" || (isSettled && !listener?.holdsUntilFinished);
    if (isOver) this.release(id);
  }
}
