// node examples/temporal/main.js [JOBS] [LOG_FOLDER]
// Runs jobs on two Temporal workers, and kills one of them in the middle of a job.

import { fork } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ensurePackages } from "./packages.js";
import { startServer } from "./server.js";

const STEPS = 12;
const jobs = Number(process.argv[2] ?? 20);
if (!Number.isInteger(jobs) || jobs < 1) throw new Error("JOBS must be a whole number, 1 or more");
const folder = resolve(process.argv[3] ?? mkdtempSync(join(tmpdir(), "temporal-jobs-")));
const here = new URL(".", import.meta.url);

ensurePackages();
const { Client, Connection } = await import("@temporalio/client");
process.on("SIGINT", () => process.exit(130)).on("SIGTERM", () => process.exit(143));
const address = await startServer();

const workers = [0, 1].map(() => fork(new URL("worker.js", here), [address], { stdio: ["ignore", 2, 2, "ipc"] }));
for (const worker of workers) worker.on("exit", (code) => worker.killed || (console.error(`A worker ended with ${code}`), process.exit(1)));
await Promise.all(workers.map((worker) => once(worker, "message")));

async function killOneMidJob() {
  const [worker, logPath] = await Promise.race(workers.map(async (each) => [each, (await once(each, "message"))[0]]));
  while ((statSync(logPath, { throwIfNoEntry: false })?.size ?? 0) < 35) await sleep(100);
  worker.kill("SIGKILL");
  console.log("killed a worker in the middle of a job");
}

const client = new Client({ connection: await Connection.connect({ address }) });

/** @param {number} job @returns {Promise<boolean>} whether all went as it should */
async function runJob(job) {
  const logPath = join(folder, `job-${job}.log`);
  const command = `echo charged >>/var/tmp/effects; for step in $(seq ${STEPS}); do echo "step $step"; sleep 1; done`;
  // The killed worker may have been launching, and a demonstration should not wait long for that create.
  const args = [{ command, logPath, resultPath: "/var/tmp/effects", lateCreateMs: 15_000 }];
  const { exitCode, attempt, resumedAt, result } = await client.workflow.execute("sandboxJob", { workflowId: `job-${job}`, taskQueue: "jobs", args });
  const effects = result.split("\n").length - 1;
  const isWhole = readFileSync(logPath, "utf8") === Array.from({ length: STEPS }, (_, step) => `step ${step + 1}\n`).join("");
  console.log(`job ${job}: exit code ${exitCode}, attempt ${attempt} from byte ${resumedAt}, side effects ${effects}, output ${isWhole ? "whole" : "BROKEN"}`);
  return exitCode === 0 && effects === 1 && isWhole;
}

const [, ...outcomes] = await Promise.all([killOneMidJob(), ...Array.from({ length: jobs }, (_, job) => runJob(job))]);
console.log(`The logs are in ${folder}`);
process.exit(outcomes.every(Boolean) ? 0 : 1);
