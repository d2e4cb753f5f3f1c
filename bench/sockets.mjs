// The measures of sockets.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createWriteStream, statSync } from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { cloud, collect, MIB, roundTrips, runtime, withSandbox } from "./measuring.mjs";
import { rounded } from "./stats.mjs";
import { timed } from "./work.mjs";

/** Serves a file of this size, with bytes that do not shrink. @param {{ id: string }} handle @param {number} bytes */
async function serve(handle, bytes) {
  assert.equal((await runtime.exec(handle, `head -c ${bytes} /dev/urandom >/var/tmp/file && httpd -p 127.0.0.1:80 -h /var/tmp`)).exitCode, 0);
  await runtime.waitForPort(handle, 80);
  return runtime.forwardPort(handle, 80);
}

/** The peak size of the helper that serves this process. @param {{ id: string }} handle */
const helperPeakMiB = async (handle) => Number(/\d+/.exec((await runtime.exec(handle, "grep VmHWM /proc/$PPID/status")).output)) / 1024;

/** @type {Record<string, () => Promise<import("./measuring.mjs").Row>>} */
export const SOCKET_MEASURES = {
  socket: withSandbox(async (handle) => {
    await runtime.startExec(handle, "busybox nc -ll -p 7 -e cat");
    await runtime.waitForPort(handle, 7);
    const socket = await runtime.connect(handle, 7);
    const echo = () => (socket.write("ping"), once(socket, "data"));
    const times = await collect(200, () => timed(echo, ([data]) => assert.equal(String(data), "ping")));
    socket.destroy();
    return roundTrips("A small request on an open socket", times, 1.3);
  }),

  fetch: withSandbox(async (handle, folder) => {
    const [forward, path] = [await serve(handle, 200 * MIB), join(folder, "file")];
    // The first fetch loads Node's own client, which is not ours to count.
    await (await fetch(`${forward.url}/absent`)).text();
    const [helperBefore, before] = [await helperPeakMiB(handle), process.memoryUsage.rss()];
    const { body } = await fetch(`${forward.url}/file`);
    await sleep(5000);
    const hostMiB = (process.memoryUsage.rss() - before) / MIB;
    const ms = await timed(() => pipeline(/** @type {AsyncIterable<Uint8Array>} */ (body), createWriteStream(path)), () => assert.equal(statSync(path).size, 200 * MIB));
    const guestMiB = (await helperPeakMiB(handle)) - helperBefore;
    await forward.close();
    return {
      title: "`fetch` of 200 MiB through a forward into a file, after a stall of 5 s",
      result: `${rounded(ms / 1000)} s. Held during the stall: ${rounded(hostMiB)} MiB. The helper, at its peak: ${rounded(guestMiB)} MiB more`,
      target: "under 16 MiB each",
      isMet: Math.max(hostMiB, guestMiB) < 16,
    };
  }),

  "full-link": withSandbox(async (handle) => {
    const forward = await serve(handle, 16 * MIB);
    const content = await runtime.downloadFile(handle, "/var/tmp/file");
    await cloud.setBandwidth(20);
    const transfers = [
      async () => (await fetch(`${forward.url}/file`)).arrayBuffer(),
      () => runtime.exec(handle, "cat >/dev/null", { stdin: content }),
      () => runtime.downloadFile(handle, "/var/tmp/file"),
      () => runtime.uploadFile(handle, content, "/var/tmp/copy"),
    ];
    const slowest = [];
    for (const transfer of transfers) {
      await sleep(1000);
      const [done, times] = [transfer().then(() => true), [0]];
      while (!(await Promise.race([done, sleep(100)]))) times.push(await timed(() => runtime.exec(handle, "true")));
      slowest.push(Math.max(...times));
    }
    await forward.close();
    return {
      title: "The slowest `exec` beside a socket, a stdin, a download and an upload that fill 20 Mbit/s",
      result: `${slowest.map(rounded).join(", ")} ms`,
      target: "under 1,000 ms",
      isMet: Math.max(...slowest) < 1000,
    };
  }),
};
