// A warm sandbox from a pool. Run by itself, it compares that with a cold launch on a microVM:
//
//   node bench/acquire.mjs FILE

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { BUSYBOX } from "../testbed/images.mjs";
import { isMain } from "../testbed/setup.mjs";
import { median, rounded } from "./stats.mjs";
import { ROUNDS, timed } from "./work.mjs";

/**
 * @param {MicrosandboxRuntime} runtime
 * @param {number} count
 * @param {(ms: number) => void} [onBoot] hears how long a cold launch and its first result take, after each turn
 * @returns {Promise<number[]>} the times from `acquire` to the first command's result
 */
export async function firstResults(runtime, count, onBoot) {
  const pool = runtime.createPool({ labels: { bench: "acquire" }, size: 1 });
  const succeeded = (/** @type {{ exitCode: number }} */ { exitCode }) => assert.equal(exitCode, 0);
  const times = [];
  while (times.length < count) {
    while ((await pool.stats()).ready < 1) await sleep(onBoot ? 3000 : 100);
    await sleep(300);
    const start = performance.now();
    const lease = await pool.acquire();
    succeeded(await runtime.exec(lease.handle, "true"));
    times.push(performance.now() - start);
    if (onBoot) {
      /** @type {{ id: string } | undefined} */
      let cold;
      onBoot(await timed(async () => runtime.exec((cold = await runtime.launch()), "true"), succeeded));
      if (cold) await runtime.destroy(cold);
    }
    await lease.release();
  }
  await pool.destroy();
  return times;
}

if (isMain(import.meta.url)) {
  /** @type {number[]} */
  const colds = [];
  const warm = median(await firstResults(new MicrosandboxRuntime({ backend: "local", image: BUSYBOX, homeDir: "/root" }), ROUNDS, (ms) => colds.push(ms)));
  const [cold, title] = [median(colds), "From `pool.acquire()` to the first result on a microVM, beside a cold launch"];
  const row = { title, result: `${rounded(warm)} ms against ${rounded(cold)} ms: ${rounded(cold / warm)}×`, target: "100×", isMet: cold / warm >= 100 };
  writeFileSync(resolve(process.env.TESTBED_OUT ?? ".", process.argv[2]), JSON.stringify(row));
}
