// Mastra edits a file by reading it and writing it whole, and orders edits by the text of their paths.
// Two that spell one path differently would overwrite each other, so the later one is refused as stale.

import { StaleFileError } from "@mastra/core/workspace";

interface Write {
  spelling: string;
  /** `Infinity` while it is under way. */
  endedAt: number;
}

export class Spellings {
  #clock = 0;
  /** By spelling, when its last read began. */
  readonly #reads = new Map<string, number>();
  /** By absolute path, the last write. */
  readonly #writes = new Map<string, Write>();

  noteRead(spelling: string): void {
    this.#reads.set(spelling, ++this.#clock);
  }

  async write(spelling: string, file: string, work: () => Promise<void>): Promise<void> {
    const [readAt, last] = [this.#reads.get(spelling), this.#writes.get(file)];
    this.#reads.delete(spelling);
    if (readAt !== undefined && last && last.spelling !== spelling && last.endedAt > readAt) throw new StaleFileError(spelling, new Date(), new Date());
    const write = { spelling, endedAt: Infinity };
    this.#writes.set(file, write);
    try {
      await work();
    } finally {
      write.endedAt = ++this.#clock;
    }
  }
}
