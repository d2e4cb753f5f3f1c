// What calls take on a microVM, each beside the call that it should be close to:
//
//   node bench/beside-exec.mjs FILE

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { BUSYBOX } from "../testbed/images.mjs";
import { median, rounded } from "./stats.mjs";
import { ROUNDS, timed } from "./work.mjs";

const runtime = new MicrosandboxRuntime({ backend: "local", image: BUSYBOX, homeDir: "/root" });
const handle = await runtime.launch();
const [fs, small, large] = [runtime.fs(handle), randomBytes(2048), randomBytes(8 << 20)];

/** The calls take turns, after one turn that is not timed. @param {number} turns @param {Array<() => Promise<number>>} calls */
async function medians(turns, calls) {
  const times = calls.map(() => /** @type {number[]} */ ([]));
  for (let turn = 0; turn <= turns; turn++) {
    for (const [index, call] of calls.entries()) times[index].push(await call());
  }
  return times.map((each) => median(each.slice(1)));
}

/** @param {string} title @param {number[]} times @param {number} baselineMs @param {number} most */
function row(title, times, baselineMs, most) {
  const ratios = times.map((ms) => ms / baselineMs);
  const result = `${times.map(rounded).join(", ")} ms against ${rounded(baselineMs)} ms: ${ratios.map((ratio) => `${rounded(ratio)}×`).join(", ")}`;
  return { title, result, target: `${most}× at most`, isMet: Math.max(...ratios) <= most };
}

try {
  const [exec, spawn, ...files] = await medians(ROUNDS * 10, [
    () => timed(() => runtime.exec(handle, "true"), ({ exitCode }) => assert.equal(exitCode, 0)),
    () => timed(() => once(runtime.spawn(handle, "true"), "close"), ([code]) => assert.equal(code, 0)),
    () => timed(() => fs.writeFile("/var/tmp/small", small)),
    () => timed(() => fs.readFile("/var/tmp/small"), (read) => assert(small.equals(read))),
    () => timed(() => fs.stat("/var/tmp/small"), ({ size }) => assert.equal(size, small.length)),
  ]);
  await runtime.uploadFile(handle, large, "/var/tmp/large");
  const [download, read] = await medians(ROUNDS, [
    () => timed(() => runtime.downloadFile(handle, "/var/tmp/large"), (copy) => assert(large.equals(copy))),
    () => timed(() => fs.readFile("/var/tmp/large"), (copy) => assert(large.equals(copy))),
  ]);
  const rows = [
    row('`spawn("true")` to `close` on a microVM, beside an `exec`', [spawn], exec, 1.3),
    row("`writeFile`, `readFile` and `stat` of 2 KiB on a microVM, beside an `exec`", files, exec, 0.6),
    row("`readFile` of 8 MiB on a microVM, beside a `downloadFile`", [read], download, 2),
  ];
  writeFileSync(resolve(process.env.TESTBED_OUT ?? ".", process.argv[2]), JSON.stringify(rows));
} finally {
  await runtime.destroy(handle);
}
