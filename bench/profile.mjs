// Splits the work on a microVM into its parts, to show what no client can speed up.
//
//   MICROSANDBOX_ADDON_PATH=target/bench/release.node node testbed/microvm.mjs node bench/profile.mjs

import { randomUUID } from "node:crypto";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { BUSYBOX } from "../testbed/images.mjs";
import { median, rounded } from "./stats.mjs";
import { bundleOf, timed } from "./work.mjs";

const runtime = new MicrosandboxRuntime({ backend: "local", image: BUSYBOX, homeDir: "/root" });

/** @param {string} title @param {number} count @param {() => () => Promise<unknown>} prepare */
async function profile(title, count, prepare) {
  /** @type {number[][]} */
  const [elapsed, own] = [[], []];
  while (elapsed.length < count) {
    const work = prepare();
    const before = process.cpuUsage();
    elapsed.push(await timed(work));
    const { user, system } = process.cpuUsage(before);
    own.push((user + system) / 1000);
  }
  console.log(`| ${title} | ${rounded(median(elapsed))} | ${rounded(median(own))} |`);
}

console.log("| Work | Elapsed, ms | Processor time of the calling process, ms |\n| --- | --- | --- |");
const handle = { id: randomUUID() };
await runtime.countByLabels({});
await profile("Launch", 1, () => () => runtime.launch({ name: handle.id }));
await profile("First exec", 1, () => () => runtime.exec(handle, "true"));
await profile('Warm exec("true")', 40, () => () => runtime.exec(handle, "true"));
await profile("A file request that starts no process", 40, () => () => runtime.downloadFile(handle, "/missing").catch(() => {}));
for (const [title, bytes] of /** @type {const} */ ([["1 byte", 1], ["2 KiB", 2048]])) {
  await profile(`Bundle of 200 files of ${title}`, 3, () => {
    const files = bundleOf(200).map(({ source, destination }) => ({ source: source.subarray(0, bytes), destination }));
    return () => runtime.uploadBundle(handle, { files });
  });
}
await profile("8 MiB up", 1, () => () => runtime.uploadFile(handle, Buffer.alloc(8 << 20), "/var/tmp/large"));
await profile("Destroy", 1, () => () => runtime.destroy(handle));
