// One boot of a sandbox: the agent's process, and the byte stream that its connections share.
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdirSync, openSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { FrameReader, TERMINAL, encodeFrame } from "./frames.mjs";

/** @import { Socket } from "node:net" */
/** @import { Connection } from "./connection.mjs" */
/** @import { Unpacked } from "./pull.mjs" */
/** @import { Spec } from "./types.d.mts" */

const MAX_CONNECTIONS = 128;
/** More ranges than connections, used in turn, so that a closed connection's late frames reach no newcomer. */
const ID_RANGES = 1024;
const IDS_PER_RANGE = Math.floor(0xffffffff / ID_RANGES);

const run = promisify(execFile);

/**
 * Removes a folder in which a guest may have left files that nobody may read.
 * @param {string} folder
 */
export async function removeTree(folder) {
  await run("sh", ["-c", 'rm -rf "$0" 2>/dev/null || { chmod -R u+rwX "$0" && rm -rf "$0"; }', folder]);
}

/**
 * @param {Spec} spec
 * @param {Unpacked} image
 * @param {string} stateDir
 * @param {number} diskMib
 */
function agentArguments(spec, { rootfs, config }, stateDir, diskMib) {
  const imageEnv = config.Env.map((pair) => ({ key: pair.split("=", 1)[0], value: pair.slice(pair.indexOf("=") + 1) }));
  const bootstrap = {
    user: spec.runtime?.user ?? config.User,
    default_cwd: spec.runtime?.workdir ?? config.WorkingDir,
    default_env: [...imageEnv, ...(spec.env ?? [])],
  };
  const tmpMib = Math.min(Math.ceil((spec.resources?.memory_mib ?? 512) / 4), 512);
  return [rootfs, stateDir, spec.name, `${tmpMib}`, `${diskMib}`, JSON.stringify(bootstrap)];
}

export class Guest {
  /** The host's pid of PID 1. @type {number | null} */
  pid = null;
  /** @type {Buffer} */
  readyFrame = Buffer.alloc(0);
  #lastTraffic = performance.now();
  /** By id range. @type {Map<number, Connection>} */
  #connections = new Map();
  /** The connections whose clients are behind with their reading. @type {Set<Connection>} */
  #congested = new Set();
  #nextRange = 0;
  /** Keeps a size-limited disk, which is a tmpfs, alive until it is saved. @type {number | undefined} */
  #diskFd;
  #process;
  #stream;

  /**
   * @param {string} binary
   * @param {Spec} spec
   * @param {Unpacked} image
   * @param {string} stateDir
   * @param {unknown[]} binds
   */
  constructor(binary, spec, image, stateDir, binds) {
    const diskMib = Number(spec.labels?.["testbed.disk-mib"] ?? spec.resources?.disk_size_mib ?? 0);
    const args = [...agentArguments(spec, image, stateDir, diskMib), JSON.stringify(binds)];
    mkdirSync(join(stateDir, "root"), { recursive: true });
    const child = spawn(binary, args, { env: {}, stdio: ["ignore", "pipe", "pipe", "pipe"] });
    this.#process = child;
    this.#stream = /** @type {Socket} */ (child.stdio[3]);

    let complaint = "";
    child.stderr?.on("data", (chunk) => (complaint = (complaint + chunk).slice(-2000)));
    child.on("error", (error) => (complaint = error.message));
    /** Resolves, to the agent's last words, once every process is gone and the disk is saved. @type {Promise<string>} */
    this.exited = new Promise((resolve) => child.on("close", resolve)).then(async () => {
      this.pid = null;
      await this.#saveDisk(stateDir).catch((error) => console.error(error));
      return complaint.trim();
    });

    const greeted = new Promise((resolve) => this.#relayFrames(resolve));
    const booted = Promise.all([once(/** @type {Socket} */ (child.stdout), "data"), greeted]).then(([[pid]]) => {
      this.pid = Number(pid);
      if (diskMib > 0) this.#diskFd = openSync(`/proc/${this.pid}/root`, "r");
      return true;
    });
    /** Whether it booted. @type {Promise<boolean>} */
    this.ready = Promise.race([booted, this.exited.then(() => false)]).catch(() => false);
  }

  /** @param {(value: void) => void} onReady */
  #relayFrames(onReady) {
    const reader = new FrameReader();
    this.#stream.on("error", () => this.powerOff());
    this.#stream.on("close", () => this.#connections.forEach((connection) => connection.guestGone()));
    this.#stream.on("data", (chunk) => {
      this.#lastTraffic = performance.now();
      for (const frame of reader.push(chunk)) {
        if (frame.type === "core.ready") {
          this.readyFrame = Buffer.from(frame.bytes);
          onReady();
          continue;
        }
        const connection = this.#connections.get(Math.floor(frame.id / IDS_PER_RANGE));
        if (frame.flags & TERMINAL) connection?.execs.delete(frame.id);
        connection?.fromGuest(frame);
      }
      for (const connection of this.#connections.values()) connection.flush();
    });
  }

  /** @param {string} stateDir */
  async #saveDisk(stateDir) {
    if (this.#diskFd === undefined) return;
    try {
      await removeTree(join(stateDir, "copy"));
      await run("cp", ["-ax", `/proc/${process.pid}/fd/${this.#diskFd}/.`, join(stateDir, "copy")]);
    } finally {
      closeSync(this.#diskFd);
    }
  }

  /** Open exec sessions and protocol traffic are activity; background processes are not. */
  get idleMs() {
    return [...this.#connections.values()].some((connection) => connection.execs.size > 0) ? 0 : performance.now() - this.#lastTraffic;
  }

  /**
   * @param {Connection} connection
   * @returns {{ start: number, end: number } | undefined} its ids, unless the sandbox is full or gone
   */
  attach(connection) {
    if (this.#connections.size >= MAX_CONNECTIONS || this.#stream.destroyed) return undefined;
    let range;
    do range = this.#nextRange++ % ID_RANGES;
    while (this.#connections.has(range));
    this.#connections.set(range, connection);
    return { start: range * IDS_PER_RANGE + 1, end: (range + 1) * IDS_PER_RANGE };
  }

  /**
   * Kills a closed connection's commands, and releases its file handles.
   * @param {Connection} connection
   * @param {{ start: number, end: number }} ids
   */
  detach(connection, { start, end }) {
    this.#connections.delete(Math.floor(start / IDS_PER_RANGE));
    this.setCongested(connection, false);
    for (const id of connection.execs) this.write(encodeFrame("core.exec.signal", id, { signal: 9 }));
    this.#stream.write(encodeFrame("core.relay.client.disconnected", 0, { id_start: start, id_end_exclusive: end }));
  }

  /**
   * @param {Buffer} bytes
   * @param {() => void} [done]
   */
  write(bytes, done) {
    this.#lastTraffic = performance.now();
    this.#stream.write(bytes, done);
  }

  /**
   * The agent has one stream, so one slow client holds up the sandbox's others.
   * @param {Connection} connection
   * @param {boolean} congested
   */
  setCongested(connection, congested) {
    if (congested) this.#congested.add(connection);
    else this.#congested.delete(connection);
    if (this.#congested.size > 0 && !this.#process.killed) this.#stream.pause();
    else this.#stream.resume();
  }

  powerOff() {
    this.#process.kill();
    this.#stream.resume();
    return this.exited;
  }
}
