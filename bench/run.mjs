// npm run bench [-- [--published] [--write] [microvm] [cloud] [costs] [WORK or MEASURE...]]
//
// Each run replaces its own rows in target/bench/results.json, and keeps the others. --published chooses
// the rows that the docs show. --write puts those into docs/ and the README, and needs them all.

import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { cpus, totalmem } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { ensureNodeModules } from "../scripts/bootstrap.mjs";
import { checkout, ensureMsb, hasHardwareVirtualization } from "../testbed/setup.mjs";
import { npmTree } from "./npm-tree.mjs";
import { chart, headlines, markdown, RTT_MS } from "./report.mjs";
import { WORK } from "./work.mjs";

const PARTS = ["cloud", "costs", "microvm"];
const MEASURES = [
  "import", "loop", "upload", "download", "follow", "wait", "echo", "answer", "writes", "stall", "flood", "waiters", "watch", "kills",
  "keystroke", "acquire", "crowd", "socket", "fetch", "full-link", "drain", "bundles", "small-file", "sync-bytes", "trees", "grep", "checkpoints", "checkpoint-growth", "builds",
];
/** Each is a script that runs on microVMs, and writes a row or a list of rows. */
const MICROVM_MEASURES = { "warm-start": "bench/acquire.mjs", "beside-exec": "bench/beside-exec.mjs", "local-builds": "bench/local-builds.mjs" };
/** The rows that a user would choose by. */
const PUBLISHED = ["exec", "status", "run", "bundle", "parallel", "upload", "download", "text-up", "tree-up", "tree-down", "tree-sync", "launch", "kills", "acquire", "small-file", "trees", "grep", "checkpoints", "builds", "warm-start", "local-builds"];

const { values, positionals } = parseArgs({ options: { published: { type: "boolean" }, write: { type: "boolean" } }, allowPositionals: true });
if (values.published) positionals.push(...PUBLISHED);
const known = [...PARTS, ...Object.keys(WORK), ...MEASURES, ...Object.keys(MICROVM_MEASURES)];
const unknown = positionals.find((name) => !known.includes(name));
if (unknown) throw new Error(`There is no benchmark "${unknown}". Choose from ${[...new Set(known)].join(", ")}`);
/** Of these parts or rows, the ones named on the command line, or all if it names none of that kind. @param {string[]} names */
function chosen(names) {
  const named = positionals.filter((name) => PARTS.includes(name) === (names === PARTS));
  return names.filter((name) => named.length === 0 || named.includes(name));
}

await ensureNodeModules();
ensureMsb();
const { startCloud } = await import("../testbed/cloud/index.mjs");
const { BUILDER, BUSYBOX } = await import("../testbed/images.mjs");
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

const machine =
  `Measured on ${cpus().length} cores of ${cpus()[0].model.trim()}, with ${Math.round(totalmem() / 2 ** 30)} GiB of memory, ` +
  `Linux and Node ${process.versions.node}.${hasHardwareVirtualization() ? "" : " The microVM figures come from an emulated host."}`;
const read = (/** @type {string} */ name) => JSON.parse(readFileSync(join(out, name), "utf8"));
const earlier = existsSync(join(out, "results.json")) ? read("results.json") : {};
/** @type {import("./report.mjs").Results} */
const results = earlier.machine === machine ? earlier : { machine, microvm: {}, cloud: {}, costs: {} };
const save = () => writeFileSync(join(out, "results.json"), JSON.stringify(results));

/** @param {string[]} args */
async function onMicroVms(...args) {
  const status = await runWithMicroVms([process.execPath, ...args], { images: args[0].includes("builds") ? [BUSYBOX, BUILDER] : [BUSYBOX], outDir: out });
  if (status !== 0) throw new Error(`${args[0]} ended with ${status}. The rows that it finished are kept, so name the others to go on`);
}

const work = chosen(Object.keys(WORK));
for (const part of chosen(PARTS)) {
  console.error(part);
  if (part === "costs") {
    for (const measure of chosen(MEASURES)) {
      console.error(`  ${measure}`);
      results.costs[measure] = JSON.parse(await withCloud((cloud) => node("bench/costs.mjs", measure, cloud.url, String(cloud.pid))));
      save();
    }
  } else if (work.length > 0) {
    writeFileSync(join(out, `${part}.json`), "{}");
    try {
      if (part === "cloud") await withCloud((cloud) => node("bench/compare.mjs", join(out, "cloud.json"), JSON.stringify(cloud.backend), ...work));
      else await onMicroVms("bench/compare.mjs", "microvm.json", '"local"', ...work);
    } finally {
      Object.assign(results[/** @type {import("./report.mjs").Place} */ (part)], read(`${part}.json`));
      save();
    }
  }
  for (const [name, script] of Object.entries(MICROVM_MEASURES)) {
    if (part !== "microvm" || chosen([name]).length === 0) continue;
    await onMicroVms(script, `${name}.json`);
    results.costs[name] = read(`${name}.json`);
    save();
  }
}

const costs = [...MEASURES, ...Object.keys(MICROVM_MEASURES)];
results.costs = Object.fromEntries(costs.filter((name) => results.costs[name]).map((name) => [name, results.costs[name]]));
console.log(markdown(results));
writeFileSync(join(out, "performance.svg"), chart(results));
if (values.write) {
  const places = /** @type {const} */ (["microvm", "cloud"]);
  const absent = [...costs.filter((name) => !results.costs[name]), ...places.flatMap((place) => Object.keys(WORK).filter((name) => WORK[name].target[place] && !results[place][name]))];
  const missing = absent.filter((name) => PUBLISHED.includes(name));
  if (missing.length > 0) throw new Error(`--write needs every published row. Still to measure: ${missing.join(", ")}`);
  for (const rows of [results.microvm, results.cloud, results.costs]) {
    for (const name of Object.keys(rows)) if (!PUBLISHED.includes(name)) delete rows[name];
  }
  writeFileSync("docs/performance.svg", chart(results));
  for (const [page, text] of [["docs/performance.md", markdown(results)], ["README.md", headlines(results)]]) {
    writeFileSync(page, readFileSync(page, "utf8").replace(/(?<=<!-- figures -->)[^]*(?=<!-- \/figures -->)/, () => `\n${text}\n`));
  }
}
