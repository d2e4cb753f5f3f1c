// The cloud's records, and their lifecycle.
import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { dirname, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { ApiError } from "./api-error.mjs";
import { Guest, removeTree } from "./guest.mjs";
import { imageFor } from "./pull.mjs";
import { Volumes } from "./volumes.mjs";

/** @import { Labels, Spec, Status } from "./types.d.mts" */

const ORG_ID = randomUUID();
const LIMIT_CHECK_MS = 200;

export class Sandbox {
  id = randomUUID();
  /** @type {Status} */
  status = "created";
  /** @type {Guest | undefined} */
  guest;
  /** Fields that the API shows in place of the true ones. @type {object} */
  shown = {};
  #createdAt = new Date().toISOString();
  /** @type {string | null} */
  #startedAt = null;
  /** @type {string | null} */
  #stoppedAt = null;
  /** @type {string | null} */
  #failure = null;
  /** Counts starts, so that a slow one can tell that it was overtaken. */
  #starts = 0;
  /** @type {import("./pull.mjs").Unpacked | undefined} */
  #image;
  /** For its image. @type {import("./pull.mjs").Login | undefined} */
  login;
  #store;

  /**
   * @param {Sandboxes} store
   * @param {number} serial
   * @param {Spec} spec
   */
  constructor(store, serial, spec) {
    this.#store = store;
    this.serial = serial;
    this.spec = spec;
    this.name = spec.name;
    this.stateDir = join(store.folder, this.id);
  }

  toJSON() {
    return {
      id: this.id,
      org_id: ORG_ID,
      name: this.name,
      slug: `sandbox-${this.serial}`,
      status: this.status,
      // The service does not echo the request, and the SDK cannot decode what it gives.
      spec: { ...this.spec, image: this.spec.image.reference },
      ephemeral: this.spec.lifecycle?.ephemeral ?? false,
      created_at: this.#createdAt,
      started_at: this.#startedAt,
      stopped_at: this.#stoppedAt,
      last_failure_message: this.#failure,
      ...this.shown,
    };
  }

  /**
   * @param {string} verb
   * @param {...Status} allowed
   */
  require(verb, ...allowed) {
    if (!allowed.includes(this.status)) throw new ApiError(409, "invalid_state", `cannot ${verb} a sandbox that is ${this.status}`);
  }

  /** @param {number} slowMs */
  async start(slowMs) {
    this.require("start", "created", "stopped", "failed");
    this.status = "starting";
    this.#failure = null;
    const attempt = ++this.#starts;
    const wanted = () => this.status === "starting" && attempt === this.#starts;
    if (slowMs > 0) await sleep(slowMs);
    if (wanted() && (await this.boot()) && wanted()) {
      this.status = "running";
      this.#startedAt = new Date().toISOString();
    }
  }

  /** @returns {Promise<Guest | undefined>} its guest, booted if need be; nothing if that failed */
  async boot() {
    const { status } = this;
    try {
      this.#image ??= await imageFor(this.spec.image.reference, this.login, dirname(this.stateDir));
      if (this.#store.closed || (!this.guest && this.status !== status)) return undefined;
      this.guest ??= this.#watch(new Guest(this.#store.agentBinary, this.spec, this.#image, this.stateDir, this.#store.volumes.bindsOf(this.spec)));
    } catch (error) {
      this.#ended("failed", /** @type {Error} */ (error).message);
      return undefined;
    }
    const guest = this.guest;
    if (await guest.ready) return guest;
    await guest.powerOff();
    return undefined;
  }

  /** @param {Guest} guest */
  #watch(guest) {
    const { idle_timeout_secs: idle, max_duration_secs: max } = this.spec.lifecycle ?? {};
    const bootedAt = performance.now();
    const enforceLimits = () => {
      const over = (idle && guest.idleMs >= idle * 1000) || (max && performance.now() - bootedAt >= max * 1000);
      if (over && this.status === "running") this.stop(0);
    };
    const timer = idle || max ? setInterval(enforceLimits, LIMIT_CHECK_MS) : undefined;
    void guest.exited.then((complaint) => {
      clearInterval(timer);
      this.guest = undefined;
      if (this.status !== "stopping") this.#ended("failed", complaint || "the sandbox crashed");
    });
    return guest;
  }

  /** @param {number} slowMs */
  stop(slowMs) {
    this.require("stop", "starting", "running", "stopping");
    if (this.status === "stopping") return;
    this.status = "stopping";
    void sleep(slowMs).then(() => this.guest?.powerOff()).then(() => this.#ended("stopped", null));
  }

  async crash() {
    this.require("crash", "running");
    if (this.guest) await this.guest.powerOff();
    else this.#ended("failed", "the sandbox crashed");
  }

  /**
   * @param {Status} status
   * @param {string | null} failure
   */
  #ended(status, failure) {
    this.status = status;
    this.#failure = failure;
    this.#stoppedAt = new Date().toISOString();
    if (this.spec.lifecycle?.ephemeral) void this.#store.remove(this);
  }
}

export class Sandboxes {
  /** Oldest first. @type {Sandbox[]} */
  all = [];
  /** @type {Map<string, Sandbox>} */
  byName = new Map();
  /** @type {Map<string, Sandbox>} */
  byId = new Map();
  nextSerial = 1;
  /** Set at shutdown, when a late or slow request must not boot anything. */
  closed = false;

  /**
   * @param {string} agentBinary
   * @param {string} folder
   */
  constructor(agentBinary, folder) {
    this.agentBinary = agentBinary;
    this.folder = folder;
    this.volumes = new Volumes(this);
  }

  /** @param {Spec} spec */
  add(spec) {
    this.#requireFree(spec.name);
    const sandbox = new Sandbox(this, this.nextSerial++, spec);
    this.all.push(sandbox);
    this.byName.set(sandbox.name, sandbox);
    this.byId.set(sandbox.id, sandbox);
    return sandbox;
  }

  /**
   * @param {Sandbox} sandbox
   * @param {string} name
   */
  rename(sandbox, name) {
    this.#requireFree(name);
    this.byName.delete(sandbox.name);
    this.byName.set((sandbox.name = name), sandbox);
  }

  /** @param {string} name */
  #requireFree(name) {
    if (this.byName.has(name)) throw new ApiError(409, "name_already_exists", `a sandbox named '${name}' already exists`);
  }

  /** @param {Sandbox} sandbox */
  async remove(sandbox) {
    sandbox.require("delete", "created", "stopped", "failed");
    this.all.splice(this.all.indexOf(sandbox), 1);
    this.byName.delete(sandbox.name);
    this.byId.delete(sandbox.id);
    if (existsSync(sandbox.stateDir)) await removeTree(sandbox.stateDir);
  }

  /**
   * Newest first.
   * @param {Labels} labels all of which must match
   * @param {number} beforeSerial
   * @param {number} limit
   */
  page(labels, beforeSerial, limit) {
    const wanted = Object.entries(labels);
    const found = [];
    for (let index = this.all.length - 1; index >= 0 && found.length <= limit; index--) {
      const sandbox = this.all[index];
      if (sandbox.serial < beforeSerial && wanted.every(([key, value]) => sandbox.spec.labels?.[key] === value)) found.push(sandbox);
    }
    return { data: found.slice(0, limit), more: found.length > limit };
  }
}
