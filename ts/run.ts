import type { Buffer } from "node:buffer";
import type { Core } from "./core";
import type { AbortOptions } from "./types/options";
import type { RuntimeHandle } from "./types/ports";
import type { Run, RunChunk, RunOutcome, RunOutputOptions } from "./types/results";

export class DurableRun implements Run {
  readonly sessionId: string;
  readonly #core: Core;
  readonly #handle: RuntimeHandle;

  constructor(core: Core, handle: RuntimeHandle, sessionId: string) {
    this.sessionId = sessionId;
    this.#core = core;
    this.#handle = handle;
  }

  output(options?: RunOutputOptions): AsyncGenerator<RunChunk<Buffer>, void, undefined> {
    return this.#chunks("run.output", options);
  }

  text(options?: RunOutputOptions): AsyncGenerator<RunChunk<string>, void, undefined> {
    return this.#chunks("run.text", options);
  }

  async wait(options?: AbortOptions): Promise<RunOutcome> {
    return this.#call("run.wait", options);
  }

  async kill(options?: { graceMs?: number }): Promise<void> {
    return this.#call("run.kill", options);
  }

  async remove(): Promise<void> {
    return this.#call("run.remove");
  }

  /** One call for each chunk, made when the consumer asks: that is the back-pressure. */
  async *#chunks<Data>(operation: string, options?: RunOutputOptions): AsyncGenerator<RunChunk<Data>, void, undefined> {
    const { follow, signal } = options ?? {};
    let from = options?.from;
    // What the core has learnt of the log's length, which saves it asking the guest for each chunk.
    let extent: unknown;
    for (;;) {
      const chunk = await this.#call<(RunChunk<Data> & { extent: unknown }) | null>(operation, { from, follow, signal, extent });
      if (chunk === null) return;
      ({ nextOffset: from, extent } = chunk);
      yield { data: chunk.data, nextOffset: chunk.nextOffset };
    }
  }

  #call<Result>(operation: string, options?: object): Promise<Result> {
    return this.#core.call(operation, { handle: this.#handle, sessionId: this.sessionId, options });
  }
}
