// What each route of the API does.
import { ApiError } from "./api-error.mjs";

/** @import { State } from "./server.mjs" */
/** @import { Fault, PageFault, Route, Spec } from "./types.d.mts" */
/** @typedef {{ route: Route, query: URLSearchParams, name?: string, id?: string, body?: Spec }} Call */

/** @type {Record<string, Route>} */
const ROUTES = {
  "POST all": "create",
  "GET all": "list",
  "GET one": "get",
  "DELETE one": "delete",
  "POST one/start": "start",
  "POST one/stop": "stop",
  "GET one/agent": "agent",
};

/** @param {string} message */
const invalid = (message) => new ApiError(400, "invalid_request", message);

/**
 * @param {string} text
 * @param {string} what
 */
function parseObject(text, what) {
  try {
    const value = JSON.parse(text);
    if (value?.constructor === Object) return value;
  } catch {
    // Refused below.
  }
  throw invalid(`${what} must be a JSON object`);
}

/**
 * @param {string} method
 * @param {string} path with its query
 * @param {string} body
 * @returns {Call}
 */
export function parseCall(method, path, body) {
  const { pathname, searchParams: query } = new URL(path, "http://127.0.0.1");
  const [isOfVolumes, volumeId] = pathname.match(/^\/v1\/volumes(?:\/([^/]+))?$/) ?? [];
  if (isOfVolumes) return { route: "volumes", query, id: volumeId, name: method === "POST" ? parseObject(body, "the body").name : undefined };
  const [matched, name, id, verb = ""] = pathname.match(/^\/v1\/sandboxes(?:\/(?:by-name\/([^/]+)|([^/]+))(\/\w+)?)?$/) ?? [];
  const route = matched && ROUTES[`${method} ${name || id ? "one" : "all"}${verb}`];
  // Not 404, which the SDK reads as a missing sandbox.
  if (!route) throw new ApiError(501, "not_implemented", `the loopback cloud has no ${method} ${pathname}`);
  if (route !== "create") return { route, query, id, name: name && decodeURIComponent(name) };
  const spec = parseObject(body, "the body");
  return { route, query, name: spec.name, body: spec };
}

/**
 * @param {State} state
 * @param {{ id?: string, name?: string }} which
 */
export function find({ sandboxes }, { id, name = "" }) {
  const sandbox = id ? sandboxes.byId.get(id) : sandboxes.byName.get(name);
  if (!sandbox) throw new ApiError(404, "sandbox_not_found", `sandbox '${id ?? name}' not found`);
  return sandbox;
}

/**
 * @param {State} state
 * @param {URLSearchParams} query
 * @param {PageFault} [fault]
 */
function list(state, query, fault) {
  const limit = Number(query.get("limit") ?? 20);
  if (!Number.isInteger(limit) || limit < 1 || limit > 100) throw invalid("limit must be from 1 to 100");
  const cursor = query.get("cursor");
  const before = cursor === null ? Infinity : Number(Buffer.from(cursor, "base64url").toString().match(/^before:(\d+)$/)?.[1]);
  if (Number.isNaN(before)) throw invalid("invalid cursor");
  const labels = fault === "ignore-labels" ? {} : parseObject(query.get("labels") ?? "{}", "labels");
  const cursorAt = (/** @type {number} */ serial) => Buffer.from(`before:${serial}`).toString("base64url");
  const sameCursor = cursor ?? cursorAt(state.sandboxes.nextSerial);

  const { data, more } = state.sandboxes.page(labels, before, Math.min(limit, state.maxPageSize));
  const next = more ? cursorAt(data[data.length - 1].serial + (fault === "overlap" ? 1 : 0)) : undefined;
  switch (fault) {
    case "not-json":
      return JSON.stringify({ data }).slice(0, -2);
    case "no-data":
      return { next_cursor: next };
    case "unknown-status":
      return { data: data.map((sandbox) => ({ ...sandbox.toJSON(), status: "saving_state" })), next_cursor: next };
    case "repeat-cursor":
      return { data, next_cursor: sameCursor };
    case "empty":
      // The padding makes it a cursor that the client has not seen, for the same place.
      return { data: [], next_cursor: `${sameCursor}=` };
    default:
      return { data, next_cursor: next };
  }
}

/**
 * Carries out a call.
 * @param {State} state
 * @param {Call} call
 * @param {Fault} [fault]
 * @returns {Promise<unknown>} the reply: a string as it stands, anything else as JSON
 */
export async function perform(state, call, fault) {
  const slowMs = fault?.action === "slow" ? fault.ms : 0;
  if (call.route === "list") return list(state, call.query, fault?.action === "page" ? fault.kind : undefined);
  const { volumes } = state.sandboxes;
  if (call.route === "volumes") return call.id ? volumes.remove(call.id) : call.name ? volumes.add(call.name) : volumes.all;
  if (call.body) {
    // The registry's credentials are no part of the spec, so they never come back.
    const { registry: login, slug: _slug, ...spec } = call.body;
    if (typeof spec.name !== "string" || !/^[A-Za-z0-9][\w.-]{0,127}$/.test(spec.name)) throw invalid("invalid sandbox name");
    if (spec.image?.type !== "oci") throw invalid("the image must be an OCI reference");
    const created = state.sandboxes.add(spec);
    created.login = login;
    if (call.query.get("start") === "true") await created.start(slowMs);
    return created.toJSON();
  }

  const sandbox = find(state, call);
  if (call.route === "start") await sandbox.start(slowMs);
  if (call.route === "stop") sandbox.stop(slowMs);
  if (call.route === "delete") return state.sandboxes.remove(sandbox).then(() => ({ message: "sandbox deleted" }));
  if (call.route === "agent") throw invalid("this route takes a WebSocket upgrade");
  return sandbox.toJSON();
}
