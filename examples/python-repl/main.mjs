// node examples/python-repl/main.mjs
// A Python REPL keeps its variables through the death of the Node process that drives it.

import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { runtimeOptions } from "../runtime-options.mjs";

const runtime = new MicrosandboxRuntime({ ...runtimeOptions, image: process.env.SANDBOX_IMAGE ?? "python:3-slim" });
const handle = await runtime.launch();

/** @param {string[]} args */
const drive = (...args) => spawnSync(process.execPath, [fileURLToPath(new URL("driver.mjs", import.meta.url)), handle.id, ...args], { stdio: "inherit" });

try {
  console.log(`The first driver died of ${drive("--die-after", "2").signal}`);
  process.exitCode = drive().status ?? 1;
} finally {
  await runtime.destroy(handle);
}
