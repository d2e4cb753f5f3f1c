// The second worker: collects a run that another process started, and destroys its sandbox.
//
//   node collect.mjs SANDBOX RESULTS_FOLDER

import { rm } from "node:fs/promises";
import { join } from "node:path";
import { DIFF, IN_REPOSITORY, REPORT, SESSION_ID, runtime, sh } from "./job.mjs";

const [name, results] = process.argv.slice(2);
const maxBytes = 100 * 2 ** 20;

// Without `owned`, `destroy` would leave it alone.
const sandbox = await runtime.getById(name, { owned: true });
if (!sandbox) throw new Error(`There is no sandbox ${name}`);

const run = runtime.getRun(sandbox, SESSION_ID);
console.log("[second] found the run. Its output:");
for await (const { data } of run.output({ follow: true })) process.stdout.write(data);
const { exitCode, reason } = await run.wait();
console.log(`[second] the tests ended with code ${exitCode} (${reason})`);

const report = join(results, "report.xml");
try {
  await runtime.downloadFile(sandbox, REPORT, report, { maxBytes });
  console.log("[second] downloaded report.xml");
} catch (error) {
  if (/** @type {{ errno?: string }} */ (error).errno !== "ENOENT") throw error;
  // An earlier job's must not pass for this one's.
  await rm(report, { force: true });
  console.log("[second] the tests wrote no report");
}

// git leaves out what it cannot add, such as a repository with no commit, and says so.
const added = await runtime.exec(sandbox, `${IN_REPOSITORY} && git add --all --ignore-errors`);
if (added.exitCode !== 0) console.log(`[second] the diff is not whole:\n${added.output.trim()}`);
// By way of a file, since a command's output is decoded as UTF-8 and a diff need not be.
await sh(sandbox, `(${IN_REPOSITORY} && git diff-index --cached --patch --binary --full-index "$(cat "$job/base")") >${DIFF}`);
await runtime.downloadFile(sandbox, DIFF, join(results, "changes.diff"), { maxBytes });
console.log("[second] downloaded changes.diff");

await runtime.destroy(sandbox);
console.log("[second] destroyed the sandbox");
process.exitCode = exitCode;
