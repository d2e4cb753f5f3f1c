// The work that both sides do. Each piece checks its result, so a side cannot win by failing.

import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { countFiles, editThree, npmTree } from "./npm-tree.mjs";

/**
 * @typedef {{ source: Buffer, destination: string }} File
 * @typedef {{ backend: any, image: string, sandbox: string, run: { sessionId: string, commandId: string } }} Setting
 * @typedef {object} Side
 * @property {(command: string) => Promise<number>} exec
 * @property {() => Promise<unknown>} status
 * @property {(files: File[]) => Promise<void>} upload
 * @property {(path: string) => Promise<Buffer>} download
 * @property {(hostDir: string, guestDir: string, isSync?: boolean) => Promise<unknown>} uploadTree
 * @property {(guestDir: string, hostDir: string) => Promise<unknown>} downloadTree
 * @property {(labels: Record<string, string>) => Promise<string | undefined>} find
 * @property {() => Promise<number>} launchExecDestroy
 * @typedef {(setting: Setting) => Promise<Side>} OpenSide
 * @typedef {object} Work
 * @property {string} title
 * @property {{ microvm?: number, cloud: number }} target the least ratio wanted, where it is measured
 * @property {number} rounds the sides take turns, a round each
 * @property {number} repeats samples in a round, after one untimed if there are several
 * @property {(side: Side, setting: Setting) => Promise<number>} sample gives milliseconds
 */

export const LABELS = { bench: "warm" };
const LARGE_BYTES = 32 << 20;
const LARGE_PATH = "/var/tmp/large";
const TREE_PATH = "/var/tmp/tree";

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

/** @param {Side} side @param {string} guestDir */
const holdsTree = async (side, guestDir) => is(0)(await side.exec(`[ $(find ${guestDir} -type f | wc -l) = ${countFiles(npmTree())} ]`));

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
  "tree-up": {
    title: "An npm tree up, beside one tar",
    target: { microvm: 1, cloud: 1 },
    rounds: 3,
    repeats: 1,
    async sample(side) {
      const top = `/var/tmp/${randomUUID()}`;
      const ms = await timed(() => side.uploadTree(npmTree(), top), () => holdsTree(side, top));
      is(0)(await side.exec(`rm -rf ${TREE_PATH}; mv ${top} ${TREE_PATH}; sync`));
      return ms;
    },
  },
  "tree-down": {
    title: "An npm tree down, beside one tar",
    target: { microvm: 1, cloud: 1 },
    rounds: 3,
    repeats: 1,
    async sample(side) {
      if (await side.exec(`[ -d ${TREE_PATH} ]`)) await side.uploadTree(npmTree(), TREE_PATH);
      const copy = join(tmpdir(), `msb-bench-${randomUUID()}`);
      const ms = await timed(() => side.downloadTree(TREE_PATH, copy), () => is(countFiles(npmTree()))(countFiles(copy)));
      rmSync(copy, { recursive: true });
      return ms;
    },
  },
  "tree-sync": {
    title: "That tree again, with 3 files changed",
    target: { cloud: 5 },
    rounds: 3,
    repeats: 3,
    async sample(side) {
      const top = `/var/tmp/sync-${process.pid}`;
      if (await side.exec(`[ -d ${top} ]`)) await side.uploadTree(npmTree(), top, true);
      const { paths, mark } = editThree();
      return timed(
        () => side.uploadTree(npmTree(), top, true),
        async () => is(0)(await side.exec(`cd ${top} && [ $(grep -l ${mark} ${paths.join(" ")} | wc -l) = 3 ]`)),
      );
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
