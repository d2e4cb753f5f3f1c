// JavaScript's end of a live resource. `src/binding/resources.rs` has the rules.

import type { Buffer } from "node:buffer";
import type { NativeCore } from "./addon";
import type * as Native from "./generated";
import type { Checked } from "./checked";

/** Closes one that its holder has let go of, such as a stream that was never read to its end. */
const abandoned = new FinalizationRegistry<{ core: NativeCore; id: number }>(({ core, id }) => core.closeResource(id));

export class Resource<Item> {
  readonly id: number;
  readonly #core: NativeCore;
  readonly #methods: Checked<Native.resource>;

  constructor(core: NativeCore, id: number, methods: Checked<Native.resource>) {
    this.#core = core;
    this.id = id;
    this.#methods = methods;
    abandoned.register(this, { core, id }, this);
  }

  /** `undefined` at the end. */
  next(signal?: AbortSignal): Promise<Item | undefined> {
    return this.#next(false, signal);
  }

  /** Like `next`, but the wait does not keep Node alive. */
  watch(signal?: AbortSignal): Promise<Item | undefined> {
    return this.#next(true, signal);
  }

  #next(isBackground: boolean, signal?: AbortSignal): Promise<Item | undefined> {
    return this.#methods.next({ resource: this.id, isBackground, options: { signal } }) as Promise<Item | undefined>;
  }

  /** Without `data`, it ends the input. Wait for each write before the next. */
  write(data?: Buffer): Promise<void> {
    return this.#methods.write({ resource: this.id, data });
  }

  close(): void {
    if (abandoned.unregister(this)) this.#core.closeResource(this.id);
  }
}
