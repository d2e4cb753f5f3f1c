// npm run bench [-- [--write] [microvm] [cloud] [costs] [WORK or MEASURE...]]
//
// --write puts the figures and the chart into docs/, and needs a whole run.

import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { cpus, totalmem } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { ensureNodeModules } from "../scripts/bootstrap.mjs";
import { checkout, ensureMsb, hasHardwareVirtualization } from "../testbed/setup.mjs";
import { npmTree } from "./npm-tree.mjs";
import { chart, markdown, RTT_MS } from "./report.mjs";
import { WORK } from "./work.mjs";

const PARTS = ["cloud", "costs", "microvm"];
const MEASURES = ["import", "loop", "upload", "download", "follow", "wait", "echo", "answer", "writes", "stall", "flood", "waiters", "drain", "bundles", "small-file", "sync-bytes", "trees", "fleet"];

const { values, positionals } = parseArgs({ options: { write: { type: "boolean" } }, allowPositionals: true });
const known = [...PARTS, ...Object.keys(WORK), ...MEASURES];
const unknown = positionals.find((name) => !known.includes(name));
if (unknown) throw new Error(`There is no benchmark "${unknown}". Choose from ${[...new Set(known)].join(", ")}`);
if (values.write && positionals.length > 0) throw new Error("--write needs a whole run");
/** The names given on the command line, or all of them. @param {string[]} names */
const chosen = (names) => (names.some((name) => positionals.includes(name)) ? names.filter((name) => positionals.includes(name)) : names);

await ensureNodeModules();
ensureMsb();
const { startCloud } = await import("../testbed/cloud/index.mjs");
const { BUSYBOX } = await import("../testbed/images.mjs");
const { runWithMicroVms } = await import("../testbed/microvm.mjs");

const out = join(checkout, "target", "bench");
mkdirSync(out, { recursive: true });
process.chdir(checkout);
npmTree();
process.env.MICROSANDBOX_ADDON_PATH = join(out, "release.node");
/** @param {string[]} args */
const node = (...args) => execFileSync(process.execPath, args, { stdio: ["ignore", "pipe", "inherit"], encoding: "utf8" });
node("scripts/build.mjs", "--out", process.env.MICROSANDBOX_ADDON_PATH);

/** Each use gets a new cloud, so that none pays for another's records. @template T @param {(cloud: any) => T} use */
async function withCloud(use) {
  const cloud = await startCloud({ rttMs: RTT_MS });
  try {
    return use(cloud);
  } finally {
    await cloud.close();
  }
}

/** @type {import("./report.mjs").Results} */
const results = {
  machine:
    `Measured on ${cpus().length} cores of ${cpus()[0].model.trim()}, with ${Math.round(totalmem() / 2 ** 30)} GiB of memory, ` +
    `Linux and Node ${process.versions.node}.${hasHardwareVirtualization() ? "" : " The microVM figures come from an emulated host."}`,
  costs: [],
};
const work = chosen(Object.keys(WORK));
for (const part of chosen(PARTS)) {
  console.error(part);
  if (part === "costs") {
    for (const measure of chosen(MEASURES)) {
      console.error(`  ${measure}`);
      results.costs.push(JSON.parse(await withCloud((cloud) => node("bench/costs.mjs", measure, cloud.url, String(cloud.pid)))));
    }
    continue;
  }
  if (part === "cloud") {
    await withCloud((cloud) => node("bench/compare.mjs", join(out, "cloud.json"), JSON.stringify(cloud.backend), ...work));
  } else {
    const command = [process.execPath, "bench/compare.mjs", "microvm.json", '"local"', ...work];
    const status = await runWithMicroVms(command, { images: [BUSYBOX], outDir: out });
    if (status !== 0) process.exit(status);
  }
  results[/** @type {import("./report.mjs").Place} */ (part)] = JSON.parse(readFileSync(join(out, `${part}.json`), "utf8"));
}

console.log(markdown(results));
writeFileSync(join(out, "results.json"), JSON.stringify(results));
writeFileSync(values.write ? "docs/performance.svg" : join(out, "performance.svg"), chart(results));
if (values.write) {
  const page = readFileSync("docs/performance.md", "utf8");
  const figures = /(?<=<!-- figures -->)[^]*(?=<!-- \/figures -->)/;
  writeFileSync("docs/performance.md", page.replace(figures, () => `\n${markdown(results)}\n`));
}
