// A run's log as a Node stream that knows how far its consumer has read.

import { Buffer } from "node:buffer";
import type { Readable } from "node:stream";
import { type Pipe, readableFrom, type Source } from "./streams";

/** How many bytes at the end begin a character of UTF-8 and do not finish it. */
function unfinishedBytes(tail: Buffer): number {
  const lead = tail.findLastIndex((byte) => (byte & 0xc0) !== 0x80);
  const [length, has] = [Math.clz32(~((tail[lead] ?? 0) << 24)), tail.length - lead];
  return length > has && length <= 4 ? has : 0;
}

export class LogStream implements Source {
  readonly stream: Readable;
  readonly finish: Source["finish"];
  /** The offset that the bytes pushed so far reach. A drawing comes before the start, and counts from below it. */
  #pushed = 0;
  #start = 0;
  #tail = Buffer.alloc(0);
  /** For each chunk of text that may still be buffered: its offset, and its length once decoded. */
  #texts: Array<{ offset: number; length: number }> = [];
  #leftAt: number | undefined;

  constructor(open: () => Promise<Pipe<Buffer> | undefined>) {
    const { stream, finish } = readableFrom(open, { highWaterMark: 0 });
    [this.stream, this.finish] = [stream, finish];
    const [push, emit] = [stream.push.bind(stream), stream.emit.bind(stream)];
    stream.push = (chunk: Buffer | null): boolean => this.#leftAt === undefined && this.#count(chunk, push);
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
    if (this.#leftAt !== undefined) return this.#leftAt;
    let [offset, unread] = [this.#decoded, this.stream.readableLength];
    if (!this.stream.readableEncoding) return Math.max(offset - unread, this.#start);
    for (const text of this.#texts.toReversed()) {
      if (unread <= 0) break;
      [offset, unread] = [text.offset, unread - text.length];
    }
    return Math.max(offset, this.#start);
  }

  /** Ends the stream with no further byte, so that the offset stays true. */
  leave(): void {
    if (this.#leftAt !== undefined || this.stream.destroyed) return;
    const offset = this.offset;
    this.#leftAt = offset;
    (Object.getPrototypeOf(this.stream) as Readable).push.call(this.stream, null);
    while (this.stream.read() !== null);
  }

  /** A decoder holds the start of a character back. */
  get #decoded(): number {
    return this.#pushed - (this.stream.readableEncoding === "utf8" ? unfinishedBytes(this.#tail) : 0);
  }

  #count(chunk: Buffer | null, push: (chunk: Buffer | null) => boolean): boolean {
    const [offset, buffered] = [this.#decoded, this.stream.readableLength];
    this.#pushed += chunk?.length ?? 0;
    this.#tail = chunk ? Buffer.concat([this.#tail, chunk.subarray(-3)]).subarray(-3) : Buffer.alloc(0);
    if (buffered === 0) this.#texts = [];
    const hasRoom = push(chunk);
    if (this.stream.readableEncoding) this.#texts.push({ offset, length: this.stream.readableLength - buffered });
    return hasRoom;
  }
}
