// A run's log as a Node stream that knows how far its consumer has read.

import { Buffer } from "node:buffer";
import type { Readable } from "node:stream";
import { type Pipe, readableFrom, type Source } from "./streams";
import { UnreadBytes } from "./unread-bytes";

export class LogStream implements Source {
  readonly stream: Readable;
  readonly finish: Source["finish"];
  /** The offset that the bytes pushed so far reach. A drawing comes before the start, and counts from below it. */
  #pushed = 0;
  #start = 0;
  readonly #unread: UnreadBytes;
  #leftAt: number | undefined;

  constructor(open: () => Promise<Pipe<Buffer> | undefined>) {
    const { stream, finish } = readableFrom(open, { highWaterMark: 0 });
    [this.stream, this.finish] = [stream, finish];
    this.#unread = new UnreadBytes(stream);
    const [push, emit] = [stream.push.bind(stream), stream.emit.bind(stream)];
    stream.push = (chunk: Buffer | null): boolean => {
      if (this.#leftAt !== undefined) return false;
      this.#pushed += chunk?.length ?? 0;
      this.#unread.add(chunk);
      return push(chunk);
    };
    stream.emit = (name: string | symbol, ...args: unknown[]): boolean => (name !== "data" || this.#leftAt === undefined) && emit(name, ...args);
  }

  startAt(offset: number, drawing = ""): void {
    this.#start = offset;
    // A client may leave before it has learnt where it starts.
    if (this.#leftAt !== undefined) this.#leftAt = offset;
    this.#pushed = offset - Buffer.byteLength(drawing);
    if (drawing) this.stream.push(Buffer.from(drawing));
  }

  get offset(): number {
    return this.#leftAt ?? Math.max(this.#pushed - this.#unread.count, this.#start);
  }

  /** Ends the stream with no further byte, so that the offset stays true. */
  leave(): void {
    if (this.#leftAt !== undefined || this.stream.destroyed) return;
    const offset = this.offset;
    this.#leftAt = offset;
    (Object.getPrototypeOf(this.stream) as Readable).push.call(this.stream, null);
    while (this.stream.read() !== null);
  }
}
