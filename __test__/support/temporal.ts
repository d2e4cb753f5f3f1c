// The Temporal example's server and one of its workers, on a loopback cloud of their own.

import { fork, spawn } from "node:child_process";
import { once } from "node:events";
import { createRequire } from "node:module";
import { ensurePackages } from "../../examples/temporal/packages.js";
import { startCloud } from "../../testbed/cloud/index.mjs";
import { newRuntime } from "./provider.mjs";
import { DEBIAN } from "./sandboxes";

const EXAMPLE = new URL("../../examples/temporal/", import.meta.url);
/** In a process of its own, since the server ends with the process that started it. */
const SERVER = `
  import { startServer } from "./server.js";
  process.on("disconnect", () => process.exit());
  process.send(await startServer());`;

/** Shows stderr only if the process fails to start, since a worker logs each failure that a test brings about. */
function firstMessageOf(child) {
  let complaints = "";
  child.stderr.on("data", (text) => (complaints += text));
  return new Promise((resolve, reject) => {
    child.once("message", resolve);
    child.once("close", (code) => reject(new Error(`It ended with ${code} before it was ready:\n${complaints}`)));
  });
}

export async function startTemporal() {
  ensurePackages();
  const { Client, Connection } = createRequire(EXAMPLE)("@temporalio/client");
  const cloud = await startCloud();
  const env = { ...process.env, SANDBOX_IMAGE: DEBIAN, SANDBOX_API_URL: cloud.url, SANDBOX_API_KEY: cloud.apiKey };
  const options = { cwd: EXAMPLE, env, execArgv: [], stdio: ["ignore", "ignore", "pipe", "ipc"] };
  const server = spawn(process.execPath, ["--input-type=module", "-e", SERVER], options);
  const address = await firstMessageOf(server);
  const worker = fork(new URL("worker.js", EXAMPLE), [address], options);
  await firstMessageOf(worker);
  const connection = await Connection.connect({ address });

  async function close() {
    await connection.close();
    for (const child of [worker, server].filter(({ connected }) => connected)) {
      child.disconnect();
      await once(child, "exit");
    }
    await cloud.close();
  }
  return { cloud, runtime: newRuntime({ backend: cloud.backend }), client: new Client({ connection }), close };
}
