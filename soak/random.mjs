import { createCipheriv, createHash } from "node:crypto";

/** Seeded choices, drawn from a cipher's key stream. */
export class Random {
  #stream;

  /** @param {string} seed */
  constructor(seed) {
    this.#stream = createCipheriv("aes-256-ctr", createHash("sha256").update(seed).digest(), Buffer.alloc(16));
  }

  /**
   * @param {number} count
   * @returns {Buffer}
   */
  bytes(count) {
    return this.#stream.update(Buffer.alloc(count));
  }

  /**
   * @param {number} limit
   * @returns {number} a whole number from 0 to `limit` - 1
   */
  below(limit) {
    return this.bytes(4).readUInt32BE() % limit;
  }

  /**
   * @template T
   * @param {T[]} choices
   * @returns {T}
   */
  pick(choices) {
    return choices[this.below(choices.length)];
  }

  /** @returns {string} */
  word() {
    return this.bytes(8).toString("hex");
  }
}
