// The agent protocol's framing: length u32be | id u32be | flags u8 | CBOR { v, t, p }.
import { decode, encode } from "cborg";

export const TERMINAL = 1;
export const SESSION_START = 2;
export const SHUTDOWN = 4;

const HEADER_BYTES = 9;
const MAX_FRAME_BYTES = 4 << 20;
const PROTOCOL_VERSION = 7;

/** @typedef {{ id: number, flags: number, type: string, bytes: Buffer }} Frame */

/**
 * @param {number} id
 * @param {number} flags
 * @param {Uint8Array} body
 * @returns {Buffer}
 */
export function rawFrame(id, flags, body) {
  const bytes = Buffer.concat([Buffer.alloc(HEADER_BYTES), body]);
  bytes.writeUInt32BE(bytes.length - 4, 0);
  bytes.writeUInt32BE(id, 4);
  bytes[8] = flags;
  return bytes;
}

/**
 * @param {string} type
 * @param {number} id
 * @param {unknown} payload
 * @param {number} [flags]
 * @returns {Buffer}
 */
export function encodeFrame(type, id, payload, flags = 0) {
  return rawFrame(id, flags, encode({ v: PROTOCOL_VERSION, t: type, p: encode(payload) }));
}

/** Splits a byte stream into frames, copying only those that span chunks. */
export class FrameReader {
  /** @type {Buffer[]} */
  #chunks = [];
  #held = 0;
  #needed = 4;

  /**
   * Throws on a frame that the agent could not decode.
   * @param {Buffer} chunk
   * @returns {Frame[]} the frames that this chunk completes
   */
  push(chunk) {
    this.#chunks.push(chunk);
    this.#held += chunk.length;
    if (this.#held < this.#needed) return [];

    let rest = this.#chunks.length === 1 ? chunk : Buffer.concat(this.#chunks);
    const frames = [];
    for (;;) {
      this.#needed = rest.length < 4 ? 4 : 4 + rest.readUInt32BE(0);
      if (this.#needed > 4 + MAX_FRAME_BYTES) throw new Error("frame too large");
      if (rest.length < this.#needed) break;
      const bytes = rest.subarray(0, this.#needed);
      // A second `t` could pass one type by the filter and hand the agent another.
      const { t: type } = decode(bytes.subarray(HEADER_BYTES), { rejectDuplicateMapKeys: true });
      if (typeof type !== "string") throw new Error("frame without a type");
      frames.push({ id: bytes.readUInt32BE(4), flags: bytes[8], type, bytes });
      rest = rest.subarray(this.#needed);
    }
    this.#chunks = rest.length > 0 ? [rest] : [];
    this.#held = rest.length;
    return frames;
  }
}
