// What the measures of costs.mjs share.

import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { connectCloud } from "../testbed/cloud/index.mjs";
import { BUSYBOX } from "../testbed/images.mjs";
import { RTT_MS } from "./report.mjs";
import { median, rounded } from "./stats.mjs";
import { timed } from "./work.mjs";

/** @typedef {{ title: string, result: string, target: string, isMet: boolean }} Row */

export const GIB = 2 ** 30;
export const MIB = 2 ** 20;
export const cloud = await connectCloud(process.argv[3]);
export const runtime = new MicrosandboxRuntime({ backend: cloud.backend, image: BUSYBOX, homeDir: "/root", lookupTimeoutMs: 60_000 });

/** @template T @param {number} count @param {() => Promise<T> | T} sample */
export async function collect(count, sample) {
  const samples = [];
  while (samples.length < count) samples.push(await sample());
  return samples;
}

/** @param {(handle: { id: string }, folder: string) => Promise<Row>} measure @returns {() => Promise<Row>} */
export const withSandbox = (measure) => async () => {
  const handle = await runtime.launch();
  const folder = mkdtempSync(join(tmpdir(), "msb-bench-"));
  try {
    await runtime.exec(handle, "true");
    return await measure(handle, folder);
  } finally {
    rmSync(folder, { recursive: true });
    await runtime.destroy(handle);
  }
};

/** @param {string} title @param {() => Promise<unknown>} work @returns {Promise<Row>} */
export async function extraMemory(title, work) {
  const before = process.memoryUsage.rss();
  const ms = await timed(work);
  const extraMiB = (process.resourceUsage().maxRSS * 1024 - before) / MIB;
  return { title, result: `${rounded(extraMiB)} MiB more memory, in ${rounded(ms / 1000)} s`, target: "under 64 MiB", isMet: extraMiB < 64 };
}

/** @param {string} title @param {number[]} times @param {number} limit @returns {Row} */
export function roundTrips(title, times, limit) {
  const trips = median(times) / RTT_MS;
  return { title, result: `${rounded(median(times))} ms: ${rounded(trips)} round trips`, target: `${limit} at most`, isMet: trips <= limit };
}
