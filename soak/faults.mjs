// The faults that stay on through a soak. None of them gives a well-formed false answer.

/** @import { Fault, PageFault, Route } from "../testbed/cloud/types.d.mts" */

/** From this many calls, a soak is long enough to wait out the 95 s search for a create that never lands. */
const LONG_SOAK_CALLS = 20_000;

/** @type {Route[]} */
const REPEATABLE_ROUTES = ["get", "list", "agent", "start", "stop", "delete"];
/** @type {PageFault[]} */
const PAGE_FAULTS = ["not-json", "no-data", "repeat-cursor", "empty", "overlap"];

/** @type {Fault[]} */
const ALWAYS = [
  ...REPEATABLE_ROUTES.flatMap((route) => /** @type {Fault[]} */ ([
    { route, action: "status", status: 503, probability: 0.01 },
    { route, action: "status", status: 500, probability: 0.005 },
    { route, action: "drop", probability: 0.01 },
    { route, action: "delay", ms: 50, probability: 0.01 },
  ])),
  ...PAGE_FAULTS.map((kind) => /** @type {Fault} */ ({ route: "list", action: "page", kind, probability: 0.005 })),
  { route: "create", action: "status", status: 429, probability: 0.04 },
  { route: "create", action: "status", status: 502, afterEffect: true, probability: 0.04 },
  { route: "create", action: "drop", afterEffect: true, probability: 0.04 },
  { route: "create", action: "late-effect", ms: 300, probability: 0.04 },
  { route: "start", action: "drop", afterEffect: true, probability: 0.04 },
  { route: "stop", action: "drop", afterEffect: true, probability: 0.04 },
  { route: "stop", action: "slow", ms: 200, probability: 0.04 },
  { route: "agent", action: "cut", direction: "toGuest", probability: 0.001 },
  { route: "agent", action: "cut", direction: "toGuest", afterEffect: true, probability: 0.001 },
  { route: "agent", action: "cut", direction: "toClient", probability: 0.001 },
  { route: "agent", action: "cut", direction: "toClient", afterEffect: true, probability: 0.001 },
  { route: "agent", action: "garbage", kind: "cbor", probability: 0.001 },
  { route: "agent", action: "garbage", kind: "length", probability: 0.001 },
  { route: "agent", action: "garbage", kind: "payload", probability: 0.001 },
];

/** Each can leave a reclamation with nothing to find. @type {Fault[]} */
const WHEN_LONG = [
  { route: "create", action: "drop", probability: 0.02 },
  { route: "delete", action: "drop", afterEffect: true, probability: 0.02 },
];

/**
 * @param {number} calls
 * @param {number} seed
 * @returns {Fault[]}
 */
export function faultsFor(calls, seed) {
  const faults = calls >= LONG_SOAK_CALLS ? [...ALWAYS, ...WHEN_LONG] : ALWAYS;
  return faults.map((fault, index) => ({ ...fault, seed: seed * faults.length + index }));
}
