// What this process holds, and whether that stays flat.

import assert from "node:assert/strict";
import { readdirSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";

/**
 * How far each may rise from the second quarter of the run to the last. The first is warm-up. The pool
 * of threads for file I/O steps up whenever more workers than before need it at once, by up to one each.
 */
const ALLOWED_GROWTH = { "MiB resident": 16, "MiB of JS heap": 2, "MiB of buffers": 2, descriptors: 8, threads: 12 };

/** @typedef {Record<keyof typeof ALLOWED_GROWTH, number>} Usage */

setFlagsFromString("--expose-gc");
/** @type {() => void} */
const collectGarbage = runInNewContext("gc");

/** @param {number} bytes */
const mib = (bytes) => Math.round((bytes / 2 ** 20) * 10) / 10;

/** @returns {Promise<Usage>} */
export async function sampleUsage() {
  // What one collection finalizes, the next frees.
  for (let pass = 0; pass < 2; pass++) {
    collectGarbage();
    await sleep(20);
  }
  const { rss, heapUsed, external } = process.memoryUsage();
  return {
    "MiB resident": mib(rss),
    "MiB of JS heap": mib(heapUsed),
    "MiB of buffers": mib(external),
    descriptors: readdirSync("/proc/self/fd").length,
    threads: readdirSync("/proc/self/task").length,
  };
}

/** @param {number[]} values */
const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/**
 * @param {Usage[]} samples evenly spaced
 * @returns {void}
 */
export function checkFlat(samples) {
  const quarter = Math.floor(samples.length / 4);
  const rows = Object.entries(ALLOWED_GROWTH).map(([what, allowed]) => {
    const amounts = samples.map((sample) => sample[/** @type {keyof Usage} */ (what)]);
    return { what, "after warm-up": median(amounts.slice(quarter, 2 * quarter)), "at the end": median(amounts.slice(-quarter)), allowed };
  });
  console.table(rows);
  const grown = rows.filter((row) => row["at the end"] - row["after warm-up"] > row.allowed);
  assert.deepEqual(grown, [], "usage did not stay flat");
}
