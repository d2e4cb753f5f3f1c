// What the SDK has written, and the CLI has yet to get.

import { once } from "node:events";
import type { Readable } from "node:stream";
import type { Frame } from "./frames";

/** A frame of the SDK's, and how many results the SDK had been given when it wrote that. */
export interface Input {
  frame: Frame;
  resultsBefore: number;
}

export class Inputs {
  readonly #queue: Input[] = [];
  readonly #stdin: Readable;

  constructor(stdin: Readable, countResults: () => number) {
    this.#stdin = stdin;
    // The SDK writes one whole line at a time.
    stdin.on("data", (line: string) => this.#queue.push({ frame: JSON.parse(line) as Frame, resultsBefore: countResults() }));
  }

  /** Waits for one, and leaves it in its place. `undefined` once the SDK has ended the input. */
  async peek(isWanted: (input: Input) => boolean = () => true): Promise<Input | undefined> {
    while (!this.#queue.some(isWanted) && !this.#stdin.readableEnded) {
      const done = new AbortController();
      await Promise.race(["data", "end"].map((event) => once(this.#stdin, event, done))).finally(() => done.abort());
    }
    return this.#queue.find(isWanted);
  }

  async take(isWanted?: (input: Input) => boolean): Promise<Input | undefined> {
    const input = await this.peek(isWanted);
    if (input) this.#queue.splice(this.#queue.indexOf(input), 1);
    return input;
  }

  putBack(input: Input): void {
    this.#queue.unshift(input);
  }
}
