// What a live process and an attached run share as event emitters.

import { EventEmitter } from "node:events";

/** How long `exit` waits for the last output, which a background child or a paused reader may hold up for ever. */
const LAST_OUTPUT_MS = 1000;

export const ignore = (): void => {};

export async function withinLastOutput(finished: Promise<unknown>): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  try {
    await Promise.race([finished, new Promise((resolve) => (timer = setTimeout(resolve, LAST_OUTPUT_MS)))]);
  } finally {
    clearTimeout(timer);
  }
}

export class ChildEvents extends EventEmitter {
  #isAwaited = false;

  /** Whoever has the outcome counts as a listener for `error`. */
  protected awaiting<Outcome>(outcome: Outcome): Outcome {
    this.#isAwaited = true;
    return outcome;
  }

  /** Waits for the last output, and gives the arguments of `close`. Output that was lost after the exit must not close as a success. */
  protected async resultOnceRead(result: unknown[], output: Promise<unknown>, hasFailed: boolean): Promise<unknown[]> {
    try {
      await output;
      return result;
    } catch (error) {
      if (!hasFailed) await this.emitAlone("error", error);
      return [null, null];
    }
  }

  /** In a tick of its own, so that what a listener throws is an uncaught exception, as in Node. */
  protected emitAlone(name: string, ...args: unknown[]): Promise<void> {
    return new Promise((resolve) =>
      process.nextTick(() => {
        resolve();
        if (name !== "error" || !this.#isAwaited || this.listenerCount(name) > 0) this.emit(name, ...args);
      }),
    );
  }
}
