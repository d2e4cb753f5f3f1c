import { createHash } from "node:crypto";

/** @import { Direction, Fault, Route } from "./types.d.mts" */
/** @import { Frame } from "./frames.mjs" */
/** @typedef {{ fault: Fault, matches: number, fired: number, framesSeen: WeakMap<object, number> }} Rule */

const ROUTES = ["create", "get", "list", "start", "stop", "delete", "agent", "volumes"];
const FRAME_ACTIONS = ["cut", "flood", "garbage", "refuse"];

/** For each action: the routes that it applies to, and the fields that it needs. @type {Record<string, [string[], string[]]>} */
const ACTIONS = {
  status: [ROUTES, ["status"]],
  drop: [ROUTES, []],
  hang: [ROUTES, []],
  delay: [ROUTES, ["ms"]],
  "late-effect": [["create", "start", "stop", "delete"], ["ms"]],
  slow: [["create", "start", "stop"], ["ms"]],
  page: [["list"], ["kind"]],
  cut: [["agent"], ["direction"]],
  flood: [["agent"], []],
  garbage: [["agent"], []],
  refuse: [["agent"], ["type", "kind"]],
};

/** @type {Record<string, string[]>} */
const CHOICES = {
  "page.kind": ["not-json", "no-data", "unknown-status", "repeat-cursor", "empty", "overlap", "ignore-labels"],
  "garbage.kind": ["cbor", "length", "payload"],
  "refuse.kind": ["silence", "error"],
  "cut.direction": ["toGuest", "toClient"],
};

/**
 * A misspelt fault would never fire, and its test would pass for no reason.
 * @param {Fault} fault
 */
function validate(fault) {
  if (!Object.hasOwn(ACTIONS, fault.action)) throw new Error(`action must be one of ${Object.keys(ACTIONS).join(", ")}`);
  const [routes, fields] = ACTIONS[fault.action];
  if (!routes.includes(fault.route)) throw new Error(`the route of "${fault.action}" must be one of ${routes.join(", ")}`);
  for (const field of fields) if (!(field in fault)) throw new Error(`"${fault.action}" needs ${field}`);
  for (const [field, value] of Object.entries(fault)) {
    const choices = CHOICES[`${fault.action}.${field}`];
    if (choices && !choices.includes(String(value))) throw new Error(`${field} must be one of ${choices.join(", ")}`);
  }
}

/**
 * Counts a match, and says whether the rule fires on it.
 * @param {Rule} rule
 */
function fires(rule) {
  const { skip = 0, probability, seed = 0, times = probability === undefined ? 1 : Infinity } = rule.fault;
  if (++rule.matches <= skip || rule.fired >= times) return false;
  if (probability !== undefined) {
    const roll = createHash("sha256").update(`${seed} ${rule.matches}`).digest().readUInt32BE() / 2 ** 32;
    if (roll >= probability) return false;
  }
  rule.fired++;
  return true;
}

/** The faults that are set. Where several match, the first that fires wins. */
export class Faults {
  /** @type {Rule[]} */
  #rules = [];

  /** @param {Fault} fault */
  add(fault) {
    validate(fault);
    this.#rules.push({ fault, matches: 0, fired: 0, framesSeen: new WeakMap() });
  }

  clear() {
    this.#rules = [];
  }

  list() {
    return this.#rules.map(({ fault, fired }) => ({ ...fault, fired }));
  }

  /**
   * @param {Route} route
   * @param {string | undefined} name
   * @returns {Fault | undefined}
   */
  forRequest(route, name) {
    return this.#first(route, name, ({ fault }) => !FRAME_ACTIONS.includes(fault.action));
  }

  /**
   * @param {{ name: string }} connection
   * @param {Direction} direction
   * @param {Frame} frame
   * @returns {Fault | undefined}
   */
  forFrame(connection, direction, frame) {
    return this.#first("agent", connection.name, ({ fault, framesSeen }) => {
      if ("type" in fault && fault.type !== frame.type) return false;
      if (fault.action === "refuse") return true;
      if (fault.action !== "cut") return FRAME_ACTIONS.includes(fault.action) && frame.type.endsWith(".request");
      if (fault.direction !== direction) return false;
      const seen = (framesSeen.get(connection) ?? 0) + 1;
      framesSeen.set(connection, seen);
      return seen === (fault.frame ?? seen);
    });
  }

  /**
   * @param {Route} route
   * @param {string | undefined} name
   * @param {(rule: Rule) => boolean} applies
   */
  #first(route, name, applies) {
    return this.#rules.find((rule) => rule.fault.route === route && (rule.fault.name ?? name) === name && applies(rule) && fires(rule))?.fault;
  }
}
