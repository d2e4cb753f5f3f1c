/** Runs steps in order, each after the delay in force when it was added. The delays overlap. */
export class DelayLine {
  /** @type {{ due: number, step: () => void }[]} */
  #queue = [];

  /**
   * @param {number} delayMs
   * @param {() => void} step
   */
  add(delayMs, step) {
    if (delayMs === 0 && this.#queue.length === 0) return step();
    if (this.#queue.push({ due: performance.now() + delayMs, step }) === 1) this.#drain();
  }

  #drain() {
    while (this.#queue.length > 0) {
      const waitMs = this.#queue[0].due - performance.now();
      if (waitMs > 0) return void setTimeout(() => this.#drain(), Math.ceil(waitMs));
      this.#queue[0].step();
      this.#queue.shift();
    }
  }
}
