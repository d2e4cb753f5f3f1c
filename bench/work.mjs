// The work that both sides do. Each piece checks its result, so a side cannot win by failing.

import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";

/**
 * @typedef {{ source: Buffer, destination: string }} File
 * @typedef {{ backend: any, image: string, sandbox: string, run: { sessionId: string, commandId: string } }} Setting
 * @typedef {object} Side
 * @property {(command: string) => Promise<number>} exec
 * @property {() => Promise<unknown>} status
 * @property {(files: File[]) => Promise<void>} upload
 * @property {(path: string) => Promise<Buffer>} download
 * @property {(labels: Record<string, string>) => Promise<string | undefined>} find
 * @property {() => Promise<number>} launchExecDestroy
 * @typedef {(setting: Setting) => Promise<Side>} OpenSide
 * @typedef {object} Work
 * @property {string} title
 * @property {{ microvm: number, cloud: number }} target the least ratio wanted
 * @property {number} rounds the sides take turns, a round each
 * @property {number} repeats samples in a round, after one untimed if there are several
 * @property {(side: Side, setting: Setting) => Promise<number>} sample gives milliseconds
 */

export const LABELS = { bench: "warm" };
const LARGE_BYTES = 32 << 20;
const LARGE_PATH = "/var/tmp/large";

/** @template T @param {() => Promise<T>} work @param {(result: T) => unknown} [check] */
export async function timed(work, check = () => {}) {
  const start = performance.now();
  const result = await work();
  const ms = performance.now() - start;
  await check(result);
  return ms;
}

/** Random files of 2 KiB, 20 to a new folder. @param {number} count @returns {File[]} */
export function bundleOf(count) {
  const top = `/var/tmp/${randomUUID()}`;
  return Array.from({ length: count }, (_, index) => ({
    source: randomBytes(2048),
    destination: `${top}/folder-${Math.floor(index / 20)}/file-${index}`,
  }));
}

/** @param {unknown} expected */
const is = (expected) => (/** @type {unknown} */ actual) => assert.deepEqual(actual, expected);

/** @type {Record<string, Work>} */
export const WORK = {
  exec: {
    title: 'Warm exec("true")',
    target: { microvm: 1.3, cloud: 2.5 },
    rounds: 5,
    repeats: 15,
    sample: (side) => timed(() => side.exec("true"), is(0)),
  },
  status: {
    title: "getScriptStatus",
    target: { microvm: 1.3, cloud: 2.5 },
    rounds: 5,
    repeats: 15,
    sample: (side) => timed(() => side.status(), is(null)),
  },
  bundle: {
    title: "uploadBundle, 200 files of 2 KiB",
    target: { microvm: 8, cloud: 50 },
    rounds: 3,
    repeats: 1,
    sample(side) {
      const files = bundleOf(200);
      const last = files[files.length - 1];
      return timed(
        () => side.upload(files),
        async () => is(last.source)(await side.download(last.destination)),
      );
    },
  },
  parallel: {
    title: "16 × sleep 1 at once",
    target: { microvm: 8, cloud: 12 },
    rounds: 2,
    repeats: 1,
    sample: (side) => timed(() => Promise.all(Array.from({ length: 16 }, () => side.exec("sleep 1"))), is(Array(16).fill(0))),
  },
  find: {
    title: "findByLabels",
    target: { microvm: 5, cloud: 1 },
    rounds: 5,
    repeats: 15,
    sample: (side, { sandbox }) => timed(() => side.find(LABELS), is(sandbox)),
  },
  upload: {
    title: "32 MiB up",
    target: { microvm: 1, cloud: 1 },
    rounds: 3,
    repeats: 1,
    sample(side) {
      const files = [{ source: randomBytes(LARGE_BYTES), destination: LARGE_PATH }];
      return timed(
        () => side.upload(files),
        async () => is(0)(await side.exec(`[ $(stat -c %s ${LARGE_PATH}) = ${LARGE_BYTES} ]`)),
      );
    },
  },
  download: {
    title: "32 MiB down",
    target: { microvm: 1, cloud: 1 },
    rounds: 3,
    repeats: 1,
    async sample(side) {
      is(0)(await side.exec(`[ -s ${LARGE_PATH} ] || head -c ${LARGE_BYTES} /dev/urandom >${LARGE_PATH}`));
      return timed(async () => (await side.download(LARGE_PATH)).length, is(LARGE_BYTES));
    },
  },
  launch: {
    title: "Launch, first exec, destroy",
    target: { microvm: 1, cloud: 1.2 },
    rounds: 3,
    repeats: 1,
    sample: (side) => timed(() => side.launchExecDestroy(), is(0)),
  },
};
