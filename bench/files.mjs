// The measures of `runtime.fs` and of folders.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { collect, MIB, runtime, withSandbox } from "./measuring.mjs";
import { countFiles, editThree, npmTree, tarBytes } from "./npm-tree.mjs";
import { RTT_MS } from "./report.mjs";
import { median, rounded } from "./stats.mjs";
import { timed } from "./work.mjs";

/** Both ways, with every header. Nothing else uses the loopback device meanwhile. */
const bytesOnWire = () => Number(readFileSync("/proc/net/dev", "utf8").match(/\blo: *(\d+)/)?.[1]);

/** Random files of 2 KiB, 20 to a folder. @param {string} top @param {number} count */
function makeTree(top, count) {
  for (let index = 0; index < count; index++) {
    const folder = join(top, `package-${Math.floor(index / 500)}`, `folder-${Math.floor(index / 20)}`);
    if (index % 20 === 0) mkdirSync(folder, { recursive: true });
    writeFileSync(join(folder, `file-${index}.js`), randomBytes(2048));
  }
}

/** @type {Record<string, () => Promise<import("./measuring.mjs").Row>>} */
export const FILE_MEASURES = {
  "small-file": withSandbox(async (handle) => {
    const [fs, data] = [runtime.fs(handle, { cwd: "/var/tmp" }), randomBytes(2048)];
    const calls = [
      () => timed(() => fs.writeFile("file", data)),
      () => timed(() => fs.readFile("file"), (read) => assert.deepEqual(read, data)),
      () => timed(() => fs.stat("file"), ({ size }) => assert.equal(size, data.length)),
    ];
    const trips = [];
    for (const call of calls) trips.push(median(await collect(200, call)) / RTT_MS);
    const result = `${trips.map(rounded).join(", ")} round trips`;
    return { title: "`writeFile`, `readFile` and `stat` of 2 KiB", result, target: "1 each: under 1.5", isMet: Math.max(...trips) < 1.5 };
  }),

  "sync-bytes": withSandbox(async (handle) => {
    const sync = () => runtime.uploadDirectory(handle, npmTree(), "/var/tmp/tree", { skipUnchanged: true, delete: true });
    await sync();
    editThree();
    const before = bytesOnWire();
    assert.equal((await sync()).entries, 3);
    const [bytes, whole] = [bytesOnWire() - before, tarBytes()];
    return {
      title: `A sync of the npm tree (${countFiles(npmTree()).toLocaleString("en-US")} files, a tar of ${rounded(whole / MIB)} MiB) with 3 files changed`,
      result: `${rounded(bytes / 1024)} KiB on the wire: ${rounded((100 * bytes) / whole)}% of the tar`,
      target: "under 2%",
      isMet: bytes / whole < 0.02,
    };
  }),

  trees: withSandbox(async (handle, folder) => {
    const counts = [5000, 50_000];
    for (const count of counts) makeTree(join(folder, String(count)), count);
    const before = process.memoryUsage.rss();
    const times = [];
    for (const count of counts) {
      const [source, top, options] = [join(folder, String(count)), `/var/tmp/${count}`, { skipUnchanged: true, delete: true }];
      const sends = (/** @type {number} */ files) => (/** @type {{ bytes: number }} */ { bytes }) => assert.equal(bytes, files * 2048);
      execFileSync("sync");
      times.push([
        await timed(() => runtime.uploadDirectory(handle, source, top, options), sends(count)),
        await timed(() => runtime.uploadDirectory(handle, source, top, options), sends(0)),
        await timed(() => runtime.downloadDirectory(handle, top, `${source}-copy`), sends(count)),
      ]);
    }
    const ratios = times[1].map((ms, index) => ms / times[0][index]);
    const extraMiB = (process.resourceUsage().maxRSS * 1024 - before) / MIB;
    return {
      title: "50,000 files beside 5,000: a first sync up, a second, and a download",
      result: `${times[1].map((ms, index) => `${rounded(ms / 1000)} s (${rounded(ratios[index])}×)`).join(", ")}; ${rounded(extraMiB)} MiB more memory`,
      target: "11× at most; under 64 MiB",
      isMet: Math.max(...ratios) <= 11 && extraMiB < 64,
    };
  }),
};
