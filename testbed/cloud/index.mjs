// The loopback cloud: microsandbox's cloud API on 127.0.0.1, in a process of its own.
import { fork } from "node:child_process";
import { once } from "node:events";
import { request } from "node:http";
import { json } from "node:stream/consumers";
import { ensureAgent } from "./agent-binary.mjs";

/** @import { Cloud, CloudConnection, CloudOptions, Controls } from "./types.d.mts" */

/** @type {(keyof Controls)[]} */
const CONTROLS = [
  "setRtt", "setBandwidth", "sandboxes", "seed", "requests", "clearRequests", "connections",
  "cutConnections", "stallConnections", "crash", "rename", "show", "fault", "faults", "clearFaults",
];

/**
 * @param {string} url
 * @param {string} control
 * @param {unknown[]} args
 * @returns {Promise<any>}
 */
async function call(url, control, args) {
  const body = JSON.stringify(args, (_, value) => (value === Infinity ? Number.MAX_SAFE_INTEGER : value));
  const [response] = await once(request(`${url}/control/${control}`, { method: "POST", agent: false }).end(body), "response");
  const { result, error } = /** @type {{ result?: unknown, error?: { message: string } }} */ (await json(response));
  if (error) throw new Error(`${control}: ${error.message}`);
  return result;
}

/**
 * The controls of a cloud that is already running.
 * @param {string} url
 * @returns {Promise<CloudConnection>}
 */
export async function connectCloud(url) {
  const apiKey = await call(url, "apiKey", []);
  const entries = CONTROLS.map((name) => [name, (/** @type {unknown[]} */ ...args) => call(url, name, args)]);
  return { .../** @type {Controls} */ (Object.fromEntries(entries)), url, apiKey, backend: { kind: "cloud", url, apiKey } };
}

/**
 * Starts a cloud. It does not keep this process alive, and it ends with it.
 * @param {CloudOptions} [options]
 * @returns {Promise<Cloud>}
 */
export async function startCloud(options = {}) {
  const server = fork(new URL("server.mjs", import.meta.url), [await ensureAgent(), JSON.stringify(options)], {
    execArgv: [],
    env: { ...process.env, NODE_OPTIONS: "" },
    stdio: ["ignore", "ignore", "inherit", "ipc"],
  });
  const exited = once(server, "exit");
  const [url] = await Promise.race([once(server, "message"), exited.then(() => [])]);
  if (!url) throw new Error("The loopback cloud exited as it started");
  server.unref();
  server.channel?.unref();
  return {
    ...(await connectCloud(url)),
    pid: /** @type {number} */ (server.pid),
    async close() {
      server.ref();
      server.kill();
      await exited;
    },
  };
}
