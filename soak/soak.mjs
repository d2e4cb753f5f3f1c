// The soak from start to end: a pool of sandboxes, rounds of calls, and the final checks.

import assert from "node:assert/strict";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { startCloud } from "../testbed/cloud/index.mjs";
import { BUSYBOX } from "../testbed/images.mjs";
import { Calls } from "./calls.mjs";
import { faultsFor } from "./faults.mjs";
import { Random } from "./random.mjs";
import { POOL_LABELS, playScenario } from "./scenarios.mjs";
import { checkFlat, sampleUsage } from "./usage.mjs";

const POOL_SIZE = 5;
const WORKERS = 12;
const ROUNDS = 20;
/** Small, so that a listing of the pool takes three pages. */
const PAGE_SIZE = 2;

/**
 * @param {{ calls: number, seed: number }} options
 * @returns {Promise<void>}
 */
export async function soak({ calls: wanted, seed }) {
  console.log(`Soak: ${wanted} calls, seed ${seed}`);
  const cloud = await startCloud({ maxPageSize: PAGE_SIZE });
  const folder = mkdtempSync(join(tmpdir(), "soak-"));
  process.on("exit", () => rmSync(folder, { recursive: true, force: true }));
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

  /** @type {Set<string>} */
  const reported = new Set();
  const onReclaimFailure = (/** @type {string} */ name) => void reported.add(name);
  const newRuntime = () =>
    new MicrosandboxRuntime({ backend: cloud.backend, image: BUSYBOX, homeDir: "/root", connectTimeoutMs: 60_000, onReclaimFailure });
  const runtime = newRuntime();
  const pool = await Promise.all(Array.from({ length: POOL_SIZE }, () => runtime.launch({ labels: POOL_LABELS })));
  const calls = new Calls();
  const shared = { runtime, newRuntime, pool, calls, leaseTokens: new Map() };
  const workers = Array.from({ length: WORKERS }, (_, index) => ({
    ...shared,
    name: `worker-${index}`,
    folder: mkdtempSync(join(folder, "worker-")),
    random: new Random(`${seed} ${index}`),
  }));
  for (const fault of faultsFor(wanted, seed)) await cloud.fault(fault);

  const began = performance.now();
  const samples = [];
  for (let round = 1; round <= ROUNDS; round++) {
    const work = async (/** @type {import("./scenarios.mjs").Worker} */ worker) => {
      while (calls.total < (wanted * round) / ROUNDS) await playScenario(worker);
    };
    await Promise.all(workers.map(work));
    await cloud.clearRequests();
    const usage = await sampleUsage();
    samples.push(usage);
    console.log(`${calls.total} calls: ${Object.entries(usage).map(([what, amount]) => `${amount} ${what}`).join(", ")}`);
  }
  const seconds = Math.round((performance.now() - began) / 1000);
  const faultsFired = (await cloud.faults()).reduce((sum, { fired }) => sum + fired, 0);
  await cloud.clearFaults();

  for (const handle of pool) {
    assert.deepEqual(await runtime.listRuns(handle), [], "a removed run is still listed");
    await runtime.destroy(handle);
  }
  await runtime.close();
  const left = (await cloud.sandboxes()).map(({ name }) => name);
  await cloud.close();

  console.table(Object.fromEntries([...calls.byMethod].sort(([a], [b]) => a.localeCompare(b))));
  console.log(`${calls.total} calls in ${seconds} s, under ${faultsFired} faults.`);
  console.log(`${reported.size} creates were reported to onReclaimFailure, and ${left.length} sandboxes are left.`);
  assert.deepEqual(left.filter((name) => !reported.has(name)), [], "sandboxes were left and not reported");
  assert.ok(faultsFired > 0, "no fault fired");
  calls.checkMostSucceeded();
  checkFlat(samples);
}
