// The way of a request: delay, log, API key, faults, and then its route.
import { STATUS_CODES } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
// @ts-ignore: `ws` ships no types.
import { WebSocketServer } from "ws";
import { Connection } from "./connection.mjs";
import { find, parseCall, perform } from "./routes.mjs";
import { ApiError } from "./api-error.mjs";

/** @import { IncomingMessage, ServerResponse } from "node:http" */
/** @import { Socket } from "node:net" */
/** @import { Call } from "./routes.mjs" */
/** @import { State } from "./server.mjs" */
/** @import { Fault, LoggedRequest } from "./types.d.mts" */
/** @typedef {{ status: number, body?: unknown, headers?: Record<string, string> }} Reply */

const MAX_LOGGED_REQUESTS = 200_000;

const webSockets = new WebSocketServer({ noServer: true, clientTracking: false, perMessageDeflate: false });

/**
 * @param {unknown} error
 * @returns {Reply}
 */
export function errorReply(error) {
  const { status, code } = error instanceof ApiError ? error : { status: 500, code: "internal" };
  return { status, body: { error: { code, message: /** @type {Error} */ (error).message } } };
}

/**
 * @param {ServerResponse} response
 * @param {Reply} reply
 */
export function send(response, { status, body, headers }) {
  response.writeHead(status, { "content-type": "application/json", ...headers });
  response.end(typeof body === "string" ? body : JSON.stringify(body));
}

/**
 * @param {Fault | undefined} fault
 * @param {() => Promise<Reply>} effect
 * @returns {Promise<Reply | "drop" | "hang">}
 */
async function underFault(fault, effect) {
  const injected = (/** @type {number} */ status, code = "injected", message = "injected fault") => errorReply(new ApiError(status, code, message));
  const early = fault && "afterEffect" in fault && fault.afterEffect ? await effect() : undefined;
  switch (fault?.action) {
    case "drop":
    case "hang":
      return fault.action;
    case "status":
      return { ...injected(fault.status, fault.code, fault.message), ...("body" in fault && { body: fault.body }), headers: fault.headers };
    case "late-effect":
      void sleep(fault.ms).then(effect);
      return fault.status ? injected(fault.status) : "drop";
    case "delay":
      await sleep(fault.ms);
      return early ?? effect();
    default:
      return early ?? effect();
  }
}

/**
 * @param {State} state
 * @param {IncomingMessage} request
 * @param {string} body
 * @param {(call: Call, fault?: Fault) => Promise<Reply>} effect
 * @returns {Promise<Reply | undefined>} nothing if the request gets no answer
 */
async function answer(state, request, body, effect) {
  const oneWayMs = state.rttMs / 2;
  if (oneWayMs > 0) await sleep(oneWayMs);
  /** @type {LoggedRequest} */
  const entry = { method: request.method ?? "", path: request.url ?? "" };
  if (state.log.http.push(entry) > MAX_LOGGED_REQUESTS) state.log.http.splice(0, MAX_LOGGED_REQUESTS / 2);

  let outcome;
  try {
    const call = parseCall(entry.method, entry.path, body);
    const name = call.name ?? state.sandboxes.byId.get(call.id ?? "")?.name;
    Object.assign(entry, { route: call.route, name, body: call.body });
    if (request.headers.authorization !== `Bearer ${state.apiKey}`) throw new ApiError(401, "unauthorized", "invalid API key");
    const fault = state.faults.forRequest(call.route, name);
    outcome = await underFault(fault, () => effect(call, fault).catch(errorReply));
  } catch (error) {
    outcome = errorReply(error);
  }

  if (oneWayMs > 0) await sleep(oneWayMs);
  if (outcome === "drop") request.socket.destroy();
  if (typeof outcome === "string") return undefined;
  entry.status = outcome.status;
  return outcome;
}

/**
 * @param {State} state
 * @param {IncomingMessage} request
 * @param {ServerResponse} response
 */
export async function serveRequest(state, request, response) {
  const reply = await answer(state, request, await text(request), async (call, fault) => ({
    status: 200,
    body: await perform(state, call, fault),
  }));
  if (reply) send(response, reply);
}

/**
 * @param {State} state
 * @param {IncomingMessage} request
 * @param {Socket} socket
 * @param {Buffer} head
 */
export async function serveUpgrade(state, request, socket, head) {
  socket.on("error", () => socket.destroy());
  let upgrade = () => {};
  const reply = await answer(state, request, "", async (call) => {
    if (call.route !== "agent") throw new ApiError(400, "invalid_request", "this route takes no upgrade");
    const sandbox = find(state, call);
    sandbox.require("dial", "running", "stopping");
    // A sandbox on its way down keeps the guest that it has, and gets no new one.
    const guest = sandbox.status === "running" ? await sandbox.boot() : sandbox.guest;
    if (!guest) throw new ApiError(502, "agent_unavailable", "the sandbox has no agent");
    upgrade = () => webSockets.handleUpgrade(request, socket, head, (/** @type {unknown} */ ws) => new Connection(state, sandbox.name, guest, ws, socket));
    return { status: 101 };
  });

  if (reply?.status === 101) return upgrade();
  socket.resume().on("end", () => socket.destroy());
  if (!reply) return;
  const body = JSON.stringify(reply.body);
  const headers = { "content-type": "application/json", "content-length": Buffer.byteLength(body), connection: "close", ...reply.headers };
  const lines = Object.entries(headers).map(([name, value]) => `${name}: ${value}\r\n`);
  socket.end(`HTTP/1.1 ${reply.status} ${STATUS_CODES[reply.status]}\r\n${lines.join("")}\r\n${body}`);
}
