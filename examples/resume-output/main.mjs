// node examples/resume-output/main.mjs
// A worker is killed mid-job, and another picks up the output where it stopped.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { runtimeOptions } from "../runtime-options.mjs";

const runtime = new MicrosandboxRuntime(runtimeOptions);
const handle = await runtime.launch();
const folder = await mkdtemp(join(tmpdir(), "resume-output-"));
const logPath = join(folder, "job.log");

/**
 * @param {string} name
 * @param {string} [fatalLine] the worker is killed when it prints this
 * @returns {Promise<number | null>} its exit code
 */
async function work(name, fatalLine) {
  const script = fileURLToPath(new URL("worker.mjs", import.meta.url));
  const worker = spawn(process.execPath, [script, handle.id, logPath], { stdio: ["ignore", "pipe", "inherit"] });
  createInterface(worker.stdout).on("line", (line) => {
    console.log(`[${name}] ${line}`);
    if (line === fatalLine) worker.kill("SIGKILL");
  });
  const [code, signal] = await once(worker, "close");
  if (signal) console.log(`[${name}] died of ${signal}`);
  return code;
}

try {
  await work("first", "step 3 of 8");
  process.exitCode = (await work("second")) ?? 1;
  process.stdout.write(`The log:\n${await readFile(logPath, "utf8")}`);
} finally {
  await runtime.destroy(handle);
  await rm(folder, { recursive: true });
}
