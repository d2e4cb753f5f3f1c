// A Temporal dev server on loopback, which is installed on first use.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { createServer } from "node:net";
import { fileURLToPath } from "node:url";

const PREFIX = fileURLToPath(new URL(".temporal", import.meta.url));

/** @returns {string} */
function ensureCli() {
  const cli = process.env.TEMPORAL_CLI ?? `${PREFIX}/bin/temporal`;
  if (process.env.TEMPORAL_CLI || existsSync(cli)) return cli;
  try {
    execFileSync("micromamba", ["create", "-qy", "-p", PREFIX, "--override-channels", "-c", "conda-forge", "temporalio-cli"], { stdio: ["ignore", 2, 2] });
  } catch (cause) {
    throw new Error("Install micromamba, which gets Temporal from conda-forge, or name a `temporal` program in TEMPORAL_CLI", { cause });
  }
  return cli;
}

/** @returns {Promise<number>} */
async function freePort() {
  const probe = createServer();
  await once(probe.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (probe.address());
  await once(probe.close(), "close");
  return port;
}

/** @returns {Promise<string>} its address. It ends with this process. */
export async function startServer() {
  const [cli, port] = [ensureCli(), await freePort()];
  const args = ["server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", `${port}`, "--log-level", "never", "--dynamic-config-value", "frontend.enableServerVersionCheck=false"];
  const server = spawn(cli, args, { stdio: ["ignore", "pipe", "inherit"] });
  process.on("exit", () => server.kill());
  // It prints its address once it serves.
  await new Promise((resolve, reject) => {
    server.on("error", reject).on("exit", (code) => reject(new Error(`The Temporal server ended with ${code}`)));
    server.stdout.on("data", (text) => String(text).includes(`:${port}`) && resolve(undefined));
  });
  return `127.0.0.1:${port}`;
}
