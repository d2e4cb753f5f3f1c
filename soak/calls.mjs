// Counts calls, and tells the failures that a fault explains from those that none does.

import assert from "node:assert/strict";

/** Longer than any bound in the package that these faults can reach. */
const HUNG_AFTER_MS = 180_000;
const MOST_ATTEMPTS = 30;
/** Fewer calls of a method than this say nothing about how often it fails. */
const ENOUGH_CALLS = 30;

const EXPLAINED = new RegExp(
  [
    "injected fault",
    "error sending request",
    "the outcome is unknown",
    "unexpected or malformed core\\.",
    "could not connect to the agent",
    "GET /v1/sandboxes",
    "the listing is cycling",
  ].join("|"),
);

/** A call failed as a fault may make it fail. */
export class Faulted extends Error {}

export class Calls {
  total = 0;
  /** @type {Map<string, { calls: number, faulted: number }>} */
  byMethod = new Map();

  /**
   * Makes one call. Rejects with `Faulted` if a fault explains its failure, and otherwise with its own error.
   * @template T
   * @param {string} method
   * @param {() => Promise<T>} call
   * @returns {Promise<T>}
   */
  async once(method, call) {
    const counts = this.byMethod.get(method) ?? { calls: 0, faulted: 0 };
    this.byMethod.set(method, counts);
    counts.calls++;
    this.total++;
    let timer;
    /** @type {Promise<never>} */
    const hung = new Promise((_, reject) => (timer = setTimeout(() => reject(new Error(`${method} hung`)), HUNG_AFTER_MS)));
    try {
      return await Promise.race([call(), hung]);
    } catch (error) {
      if (error instanceof assert.AssertionError || !EXPLAINED.test(/** @type {Error} */ (error).message)) throw error;
      counts.faulted++;
      throw new Faulted(method, { cause: error });
    } finally {
      clearTimeout(timer);
    }
  }

  /**
   * Makes a call that is safe to repeat until it gets through.
   * @template T
   * @param {string} method
   * @param {() => Promise<T>} call
   * @returns {Promise<T>}
   */
  async insist(method, call) {
    for (let attempt = 1; ; attempt++) {
      try {
        return await this.once(method, call);
      } catch (error) {
        if (!(error instanceof Faulted)) throw error;
        if (attempt === MOST_ATTEMPTS) throw new Error(`${method} failed ${attempt} times in a row`, { cause: error });
      }
    }
  }

  /** A method that always failed would give no wrong answer either. */
  checkMostSucceeded() {
    for (const [method, { calls, faulted }] of this.byMethod) {
      assert.ok(calls < ENOUGH_CALLS || faulted < calls / 2, `${method} failed ${faulted} times in ${calls}`);
    }
  }
}
