// What this package costs its own process, on the loopback cloud. Each measure has a process to itself.
//
//   node bench/costs.mjs MEASURE CLOUD_URL CLOUD_PID

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { statSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { checkout } from "../testbed/setup.mjs";
import { measureBuilds } from "./builds.mjs";
import { CHECKPOINT_MEASURES } from "./checkpoints.mjs";
import { FILE_MEASURES } from "./files.mjs";
import { LIVE_MEASURES } from "./live.mjs";
import { cloud, collect, extraMemory, GIB, MIB, runtime, withSandbox } from "./measuring.mjs";
import { POOL_MEASURES } from "./pools.mjs";
import { RTT_MS } from "./report.mjs";
import { grep } from "./search.mjs";
import { SOCKET_MEASURES } from "./sockets.mjs";
import { median, quantile, rounded } from "./stats.mjs";
import { bundleOf, ROUNDS, timed } from "./work.mjs";

/** @typedef {import("./measuring.mjs").Row} Row */

/** @param {string} title @param {number} smallMs @param {number} largeMs @returns {Row} */
function growth(title, smallMs, largeMs) {
  const ratio = largeMs / smallMs;
  const result = `${rounded(smallMs)} ms and ${rounded(largeMs)} ms: ${rounded(ratio)}× for 10× the work`;
  return { title, result, target: "10× at most", isMet: ratio <= 10 };
}

/** @type {Record<string, () => Promise<Row | Row[]>>} */
const MEASURES = {
  async import() {
    // From a file, as in an application: under `node -e` the first import also starts the module loader.
    const script = join(checkout, "target/bench/import.mjs");
    /** @param {string} work */
    const inFreshProcess = (work) => {
      writeFileSync(script, `const start = performance.now(); ${work}; const ms = performance.now() - start; console.log(String(ms));`);
      return Number(execFileSync(process.execPath, [script]));
    };
    const construct = 'new (await import("@agent-relay/microsandbox")).MicrosandboxRuntime({ backend: "local", image: "x" })';
    // One copy of the code serves `import` and `require`, so the probe is an empty CommonJS file behind an ES module.
    writeFileSync(join(checkout, "target/bench/empty.cjs"), "");
    writeFileSync(join(checkout, "target/bench/empty.mjs"), 'import { createRequire } from "node:module"; createRequire(import.meta.url)("./empty.cjs");');
    const turns = await collect(25, () => ['await import("microsandbox")', construct, 'await import("./empty.mjs")'].map(inFreshProcess));
    const [sdk, ours, probe] = [0, 1, 2].map((side) => median(turns.map((turn) => turn[side])));
    const result = `${rounded(ours)} ms against ${rounded(sdk)} ms for the SDK's import: ${rounded(sdk / ours)}×. Probe: ${rounded(probe)} ms`;
    return { title: "Import and construct", result, target: "5×", isMet: sdk / ours >= 5 };
  },

  loop: withSandbox(async (handle) => {
    /** @param {() => Promise<unknown>} work */
    async function busyMs(work) {
      const before = performance.eventLoopUtilization();
      await work();
      return performance.eventLoopUtilization(before).active;
    }
    // The probe only wakes the loop once.
    const pairs = await collect(1100, async () => [await busyMs(() => runtime.exec(handle, "true")), await busyMs(() => sleep(RTT_MS))]);
    const [warm, probe] = [0, 1].map((side) => pairs.slice(100).map((pair) => pair[side]));
    const p99 = quantile(warm, 0.99);
    const result = `${rounded(p99)} ms at p99, ${rounded(median(warm))} ms at the median. Probe: ${rounded(quantile(probe, 0.99))} and ${rounded(median(probe))} ms`;
    return { title: "Event loop busy for a warm exec, all its steps together", result, target: "0.5 ms at p99", isMet: p99 <= 0.5 };
  }),

  upload: withSandbox((handle, folder) => {
    const path = join(folder, "large");
    writeFileSync(path, "");
    truncateSync(path, GIB);
    return extraMemory("Upload of 1 GiB by path", () => runtime.uploadFile(handle, path, "/var/tmp/large"));
  }),

  download: withSandbox(async (handle, folder) => {
    await runtime.exec(handle, `truncate -s ${GIB} /var/tmp/large`);
    const path = join(folder, "large");
    const row = await extraMemory("Download of 1 GiB by path", () => runtime.downloadFile(handle, "/var/tmp/large", path));
    assert.equal(statSync(path).size, GIB);
    return row;
  }),

  follow: withSandbox(async (handle) => {
    const { sessionId } = await runtime.startScript(handle, { command: `dd if=/dev/zero bs=${MIB} count=1024 2>/dev/null` });
    /** @param {number} stallMs */
    async function follow(stallMs) {
      let bytes = 0;
      for await (const { data } of runtime.getRun(handle, sessionId).output({ follow: true })) {
        if (bytes === 0) await sleep(stallMs);
        bytes += data.length;
      }
      assert.equal(bytes, GIB);
    }
    const memory = await extraMemory("", () => follow(2000));
    const copy = () => runtime.downloadFile(handle, `/tmp/microsandbox-run/${sessionId}/out`, "/dev/null");
    const pairs = await collect(ROUNDS, async () => [await timed(() => follow(0)), await timed(copy)]);
    const [following, download] = [0, 1].map((side) => median(pairs.map((pair) => pair[side])) / 1000);
    return {
      title: "Following 1 GiB of a run's output, beside its download",
      result: `${rounded(following)} s against ${rounded(download)} s: ${rounded(following / download)}×. With a 2 s stall, as it is written: ${memory.result}`,
      target: `1.5× at most; ${memory.target}`,
      isMet: following / download <= 1.5 && memory.isMet,
    };
  }),

  wait: withSandbox(async (handle) => {
    await runtime.exec(handle, "mkfifo /var/tmp/go");
    const delays = await collect(20, async () => {
      const { sessionId } = await runtime.startScript(handle, { command: "read -r line </var/tmp/go" });
      const waiting = runtime.getRun(handle, sessionId).wait();
      await sleep(300 + Math.random() * 300);
      return timed(() => Promise.all([runtime.exec(handle, "echo >/var/tmp/go"), waiting]));
    });
    const worst = Math.max(...delays);
    const result = `${rounded(median(delays))} ms at the median, ${rounded(worst)} ms at worst`;
    return { title: "From telling a run to exit until `wait` answers", result, target: "under 200 ms", isMet: worst < 200 };
  }),

  ...LIVE_MEASURES,
  ...POOL_MEASURES,
  ...SOCKET_MEASURES,

  async drain() {
    const times = [];
    for (const count of [1000, 10_000]) {
      const labels = { drain: String(count) };
      await cloud.seed(count, labels, { prefix: `drain-${count}` });
      const drain = () => timed(() => runtime.findAllByLabels(labels), (found) => assert.equal(found.length, count));
      times.push(median(await collect(ROUNDS, drain)));
    }
    return growth("Drain of 1,000 and of 10,000 sandboxes", times[0], times[1]);
  },

  bundles: withSandbox(async (handle) => {
    const times = [];
    for (const count of [200, 2000]) {
      const upload = (files = bundleOf(count)) => timed(() => runtime.uploadBundle(handle, { files }));
      times.push(median(await collect(ROUNDS, upload)));
    }
    return growth("Bundles of 200 and of 2,000 files", times[0], times[1]);
  }),

  ...FILE_MEASURES,
  ...CHECKPOINT_MEASURES,
  builds: () => measureBuilds(cloud.backend, 5),
  grep,
};

console.log(JSON.stringify(await MEASURES[process.argv[2]]()));
