// The loopback cloud's process, which `startCloud` forks.
import { randomBytes } from "node:crypto";
import { mkdtempSync } from "node:fs";
import { createServer } from "node:http";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { errorReply, send, serveRequest, serveUpgrade } from "./api.mjs";
import { controls, emptyLog } from "./controls.mjs";
import { Faults } from "./faults.mjs";
import { removeTree } from "./guest.mjs";
import { Sandboxes } from "./sandboxes.mjs";

/** @import { AddressInfo, Socket } from "node:net" */
/**
 * @typedef {object} State
 * @property {string} apiKey
 * @property {number} rttMs
 * @property {number} mbitPerS 0 for no limit
 * @property {Record<import("./types.d.mts").Direction, number>} busyUntil when the shared link has sent what it was given
 * @property {number} maxPageSize
 * @property {Sandboxes} sandboxes
 * @property {Faults} faults
 * @property {Set<import("./connection.mjs").Connection>} connections
 * @property {import("./types.d.mts").RequestLog} log
 */

/** @type {import("./types.d.mts").CloudOptions} */
const options = JSON.parse(process.argv[3]);

/** @type {State} */
const state = {
  apiKey: options.apiKey ?? `msb_test_${randomBytes(16).toString("hex")}`,
  rttMs: options.rttMs ?? 0,
  mbitPerS: 0,
  busyUntil: { toGuest: 0, toClient: 0 },
  maxPageSize: options.maxPageSize ?? 100,
  sandboxes: new Sandboxes(process.argv[2], mkdtempSync(join(tmpdir(), "testbed-cloud-"))),
  faults: new Faults(),
  connections: new Set(),
  log: emptyLog(),
};

/** @type {Map<string, Function>} */
const controlRoutes = new Map(Object.entries(controls(state)).map(([name, control]) => [`/control/${name}`, control]));

// With no timeouts, the only connections that it drops are those that a fault names.
const server = createServer({ noDelay: true, requestTimeout: 0, headersTimeout: 0, keepAliveTimeout: 0 }, async (request, response) => {
  try {
    const control = controlRoutes.get(request.url ?? "");
    if (!control) return await serveRequest(state, request, response);
    send(response, { status: 200, body: { result: await control(.../** @type {unknown[]} */ (await json(request))) } });
  } catch (error) {
    send(response, errorReply(error));
  }
});
server.on("upgrade", (request, socket, head) => serveUpgrade(state, request, /** @type {Socket} */ (socket), head));
server.listen({ host: "127.0.0.1", port: 0, backlog: 4096 }, () => {
  process.send?.(`http://127.0.0.1:${/** @type {AddressInfo} */ (server.address()).port}`);
});

/** @param {number} code */
async function shutDown(code) {
  if (!server.listening) return;
  server.close();
  server.closeAllConnections();
  state.sandboxes.closed = true;
  try {
    await Promise.all(state.sandboxes.all.map((sandbox) => sandbox.guest?.powerOff()));
    await removeTree(state.sandboxes.folder);
  } finally {
    process.exit(code);
  }
}

for (const event of ["disconnect", "SIGINT", "SIGTERM", "SIGHUP"]) process.on(event, () => shutDown(0));
process.on("uncaughtException", (error) => {
  console.error("The loopback cloud failed:", error);
  void shutDown(1);
});
