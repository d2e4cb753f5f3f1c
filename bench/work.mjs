// The work that both sides do. Each piece checks its result, so a side cannot win by failing.

import assert from "node:assert/strict";
import { randomBytes, randomUUID } from "node:crypto";
import { rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { countFiles, editThree, npmTree, sourceText } from "./npm-tree.mjs";

/**
 * @typedef {{ source: Buffer, destination: string }} File
 * @typedef {{ sessionId: string, commandId: string, exitCode: number | null }} Run
 * @typedef {{ backend: any, image: string, sandbox: string, live: Run, ended: Run }} Setting
 * @typedef {object} Side
 * @property {(command: string) => Promise<number>} exec
 * @property {() => Promise<void>} [prepareParallel]
 * @property {(command: string) => Promise<number[]>} execAtOnce
 * @property {(run: Run) => Promise<number | null>} status
 * @property {(command: string) => Promise<number>} runToEnd
 * @property {(files: File[]) => Promise<void>} upload
 * @property {(path: string) => Promise<Buffer>} download
 * @property {(hostDir: string, guestDir: string, isSync?: boolean) => Promise<unknown>} uploadTree
 * @property {(guestDir: string, hostDir: string) => Promise<unknown>} downloadTree
 * @property {(labels: Record<string, string>) => Promise<string | undefined>} find
 * @property {() => Promise<{ exec: Side["exec"], destroy: () => Promise<void> }>} launch
 * @typedef {(setting: Setting) => Promise<Side>} OpenSide
 * @typedef {object} Work
 * @property {string} title
 * @property {{ microvm?: number, cloud?: number }} target the least ratio wanted, where it is measured, against the original's calls if it has any
 * @property {boolean} [isNew] whether the original has no such call
 * @property {boolean} [hasProbe] on the microVM
 * @property {number} [mbitPerS] of the cloud's link. Such work runs on Debian
 * @property {number} [repeats] samples in each round, after one untimed. Unset, a round is one sample
 * @property {(side: Side, setting: Setting) => Promise<number | Record<string, number>>} [sample] gives milliseconds, perhaps of other work too
 */

export const ROUNDS = Number(process.env.TESTBED_BENCH_ROUNDS ?? 9);
export const LABELS = { bench: "warm" };
export const AT_ONCE = 16;
const LARGE_BYTES = 32 << 20;
const LARGE_PATH = "/var/tmp/large";
const TEXT_PATH = "/var/tmp/text";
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

/** An emulated host would take an hour over the whole tree. @param {Setting} setting */
const treeFor = ({ backend }) => (backend === "local" ? join(npmTree(), "npm/node_modules/@sigstore") : npmTree());

/** @param {Side} side @param {Buffer} source @param {string} destination */
const timeUpload = (side, source, destination) =>
  timed(
    () => side.upload([{ source, destination }]),
    async () => is(0)(await side.exec(`[ $(stat -c %s ${destination}) = ${source.length} ] && sync`)),
  );

/** @param {Side} side */
async function timeLaunch(side) {
  let firstMs = 0;
  const launch = await timed(async () => {
    const launched = await side.launch();
    firstMs = await timed(() => launched.exec("true"), is(0));
    await launched.destroy();
  });
  return { launch, "first-exec": firstMs };
}

/** @type {Record<string, Work>} */
export const WORK = {
  exec: {
    title: 'Warm exec("true")',
    target: { microvm: 1.25, cloud: 2.5 },
    hasProbe: true,
    repeats: 10,
    sample: (side) => timed(() => side.exec("true"), is(0)),
  },
  status: {
    title: "Status of a live run",
    target: { microvm: 2.5, cloud: 2.5 },
    hasProbe: true,
    repeats: 10,
    sample: (side, { live }) => timed(() => side.status(live), is(null)),
  },
  "status-ended": {
    title: "Status of a finished run",
    target: { microvm: 2.5, cloud: 2.5 },
    hasProbe: true,
    repeats: 10,
    sample: (side, { ended }) => timed(() => side.status(ended), is(ended.exitCode)),
  },
  run: {
    title: "A durable run, from submit to exit code",
    target: { microvm: 2, cloud: 2 },
    hasProbe: true,
    repeats: 2,
    sample: (side) => timed(() => side.runToEnd("exit 3"), is(3)),
  },
  bundle: {
    title: "200 new files of 2 KiB",
    target: { microvm: 8, cloud: 50 },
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
    title: `${AT_ONCE} × sleep 1 at once`,
    target: { microvm: 8, cloud: 12 },
    async sample(side) {
      await side.prepareParallel?.();
      return timed(() => side.execAtOnce("sleep 1"), is(Array(AT_ONCE).fill(0)));
    },
  },
  find: {
    title: "findByLabels",
    target: { microvm: 5, cloud: 1 },
    repeats: 10,
    sample: (side, { sandbox }) => timed(() => side.find(LABELS), is(sandbox)),
  },
  upload: {
    title: "32 MiB up",
    target: { microvm: 1, cloud: 1 },
    hasProbe: true,
    sample: (side) => timeUpload(side, randomBytes(LARGE_BYTES), LARGE_PATH),
  },
  download: {
    title: "32 MiB down",
    target: { microvm: 1, cloud: 1 },
    async sample(side) {
      is(0)(await side.exec(`[ -s ${LARGE_PATH} ] || head -c ${LARGE_BYTES} /dev/urandom >${LARGE_PATH}`));
      return timed(async () => (await side.download(LARGE_PATH)).length, is(LARGE_BYTES));
    },
  },
  "text-up": {
    title: "32 MiB of source up, at 100 Mbit/s",
    target: { cloud: 2 },
    mbitPerS: 100,
    async sample(side) {
      const text = sourceText(LARGE_BYTES);
      const up = await timeUpload(side, text, TEXT_PATH);
      return { "text-up": up, "text-down": await timed(() => side.download(TEXT_PATH), (copy) => assert(text.equals(copy))) };
    },
  },
  "text-down": { title: "32 MiB of source down, at 100 Mbit/s", target: { cloud: 2 } },
  "tree-up": {
    title: "An npm tree up",
    target: { microvm: 1.25, cloud: 1.25 },
    isNew: true,
    async sample(side, setting) {
      const [top, tree] = [`/var/tmp/${randomUUID()}`, treeFor(setting)];
      const holdsTree = async () => is(0)(await side.exec(`[ $(find ${top} -type f | wc -l) = ${countFiles(tree)} ]`));
      const ms = await timed(() => side.uploadTree(tree, top), holdsTree);
      is(0)(await side.exec(`rm -rf ${TREE_PATH}; mv ${top} ${TREE_PATH}; sync`));
      return ms;
    },
  },
  "tree-down": {
    title: "An npm tree down",
    target: { microvm: 1.25, cloud: 1.25 },
    isNew: true,
    async sample(side, setting) {
      if (await side.exec(`[ -d ${TREE_PATH} ]`)) await side.uploadTree(treeFor(setting), TREE_PATH);
      const copy = join(tmpdir(), `msb-bench-${randomUUID()}`);
      const ms = await timed(() => side.downloadTree(TREE_PATH, copy), () => is(countFiles(treeFor(setting)))(countFiles(copy)));
      rmSync(copy, { recursive: true });
      return ms;
    },
  },
  "tree-sync": {
    title: "An npm tree again, with 3 files changed",
    target: { cloud: 10 },
    isNew: true,
    async sample(side) {
      const top = `/var/tmp/sync-${process.pid}`;
      // The second pass learns that the first one's files have settled.
      if (await side.exec(`[ -d ${top} ]`)) for (const _ of [1, 2]) await side.uploadTree(npmTree(), top, true);
      const { paths, mark } = editThree();
      return timed(
        () => side.uploadTree(npmTree(), top, true),
        async () => is(0)(await side.exec(`cd ${top} && [ $(grep -l ${mark} ${paths.join(" ")} | wc -l) = 3 ]`)),
      );
    },
  },
  "first-exec": { title: "The first exec after a launch", target: { microvm: 1, cloud: 1 } },
  launch: {
    title: "Launch, first exec, destroy",
    target: { microvm: 0.9, cloud: 1 },
    sample: timeLaunch,
  },
  "slow-launch": {
    title: "The same at 100 Mbit/s",
    target: { cloud: 1 },
    mbitPerS: 100,
    sample: async (side) => (await timeLaunch(side)).launch,
  },
};
