// How many of the bytes that a stream was given are still unread. After `setEncoding` it counts only characters.

import { Buffer } from "node:buffer";
import type { Readable } from "node:stream";

/** In the sense of a string's `length`. */
const MAX_BYTES_PER_CHARACTER = 3;

interface Piece {
  bytes: Buffer;
  characters?: number;
}

/** How many bytes at the end begin a character of UTF-8 and do not finish it. */
function unfinishedBytes(tail: Buffer): number {
  const lead = tail.findLastIndex((byte) => (byte & 0xc0) !== 0x80);
  const [length, has] = [Math.clz32(~((tail[lead] ?? 0) << 24)), tail.length - lead];
  return length > has && length <= 4 ? has : 0;
}

/** How many bytes the first characters have come from. Encoding them again would miscount bytes that are not valid. */
function bytesOfFirst(characters: number, bytes: Buffer, encoding: BufferEncoding): number {
  let [low, high] = [0, bytes.length];
  while (low < high) {
    const middle = Math.ceil((low + high) / 2);
    if (bytes.toString(encoding, 0, middle).length <= characters) low = middle;
    else high = middle - 1;
  }
  return low;
}

export class UnreadBytes {
  readonly #stream: Readable;
  /** What may still be buffered, cut between characters of UTF-8. */
  readonly #pieces: Piece[] = [];
  #piecesBytes = 0;
  #unfinished: Buffer = Buffer.alloc(0);

  constructor(stream: Readable) {
    this.#stream = stream;
  }

  /** Call this just before each push. */
  add(chunk: Buffer | null): void {
    const neededBytes = this.#stream.readableLength * MAX_BYTES_PER_CHARACTER;
    while (this.#pieces[0] && this.#piecesBytes - this.#pieces[0].bytes.length >= neededBytes) {
      this.#piecesBytes -= this.#pieces[0].bytes.length;
      this.#pieces.shift();
    }
    const bytes = Buffer.concat(chunk ? [this.#unfinished, chunk] : [this.#unfinished]);
    const isFlushed = chunk === null && this.#stream.readableEncoding !== null;
    const end = bytes.length - (isFlushed ? 0 : unfinishedBytes(bytes.subarray(-3)));
    this.#pieces.push({ bytes: bytes.subarray(0, end) });
    this.#piecesBytes += end;
    this.#unfinished = bytes.subarray(end);
  }

  get count(): number {
    const { readableEncoding: encoding, readableLength } = this.#stream;
    if (!encoding) return readableLength;
    // A decoder of UTF-8 holds the start of a character back.
    const isHeldBack = encoding === "utf8";
    const pieces: Piece[] = isHeldBack ? this.#pieces : [...this.#pieces, { bytes: this.#unfinished }];
    let [count, characters] = [isHeldBack ? this.#unfinished.length : 0, readableLength];
    for (const piece of pieces.toReversed()) {
      if (characters <= 0) break;
      piece.characters ??= piece.bytes.toString(encoding).length;
      count += piece.bytes.length;
      characters -= piece.characters;
      if (characters < 0) count -= bytesOfFirst(-characters, piece.bytes, encoding);
    }
    return count;
  }
}
