// The measures of pools.

import { setTimeout as sleep } from "node:timers/promises";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { BUSYBOX } from "../testbed/images.mjs";
import { firstResults } from "./acquire.mjs";
import { cloud, roundTrips, runtime } from "./measuring.mjs";
import { rounded } from "./stats.mjs";

const TURNS = 4;

/** Each worker has a runtime and a pool of its own, as a process would. @param {number} workers @param {boolean} reuse */
async function requestsForEachAcquire(workers, reuse) {
  const runtimes = Array.from({ length: workers }, () => new MicrosandboxRuntime({ backend: cloud.backend, image: BUSYBOX, homeDir: "/root", lookupTimeoutMs: 60_000 }));
  const open = (/** @type {MicrosandboxRuntime} */ each) => each.createPool({ labels: { workers: `${workers}` }, size: workers, reuse });
  const first = open(runtime);
  while ((await first.stats()).ready < workers) await sleep(1000);
  await first.close();
  const pools = runtimes.map(open);
  await cloud.clearRequests();
  await Promise.all(
    pools.map(async (pool) => {
      // Spread out, so that two cores can boot 100 sandboxes' replacements.
      await sleep(Math.random() * 4000);
      for (let turn = 0; turn < TURNS; turn++) await pool.acquire().then(async (lease) => (await sleep(4000), lease.release()));
      await pool.close();
    }),
  );
  const { http, frames } = await cloud.requests();
  await first.destroy();
  return (http.length + (frames.toGuest["core.exec.stdin"] ?? 0)) / workers / TURNS;
}

/** @type {Record<string, () => Promise<import("./measuring.mjs").Row>>} */
export const POOL_MEASURES = {
  acquire: async () => roundTrips("From `pool.acquire()` to the first command's result", await firstResults(runtime, 30), 3),

  async crowd() {
    const counts = [];
    for (const reuse of [false, true]) counts.push([await requestsForEachAcquire(10, reuse), await requestsForEachAcquire(100, reuse)]);
    const [fresh, reused] = counts.map(([few, many]) => `${rounded(few)} and ${rounded(many)}: ${rounded(many / few)}×`);
    const title = "Requests for each acquire, with 10 and with 100 sandboxes and workers";
    return { title, result: `${fresh}. With \`reuse\`, ${reused}`, target: "2× at most", isMet: counts.every(([few, many]) => many <= 2 * few) };
  },
};
