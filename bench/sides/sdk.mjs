// What the two baselines do alike.

import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { MICROSANDBOX_RUN_ADMIT_SCRIPT, MICROSANDBOX_RUN_STATUS_SCRIPT } from "@agent-relay/microsandbox/internal";
import { Sandbox } from "microsandbox";
import { AT_ONCE } from "../work.mjs";

const STATE_DIR = "/tmp/microsandbox-run";

/** @param {import("microsandbox").Sandbox} sandbox @param {string[]} args */
const shIn = (sandbox, ...args) => sandbox.execWith("/bin/sh", (builder) => builder.args(["-c", ...args]));

/**
 * @param {import("microsandbox").Sandbox} sandbox
 * @param {string} image
 * @param {<T>(call: () => Promise<T>) => Promise<T>} scoped runs a static call on the right backend
 */
export function sdkCalls(sandbox, image, scoped) {
  const sh = shIn.bind(null, sandbox);
  const exec = async (/** @type {string} */ command) => (await sh(command)).code;
  /** @param {{ sessionId: string }} run @returns {Promise<number | null>} */
  async function status({ sessionId }, script = MICROSANDBOX_RUN_STATUS_SCRIPT) {
    const answer = (await sh(script, "msb-status", `${STATE_DIR}/${sessionId}`, "/proc")).stdout().trim();
    // The original's `exit` is empty for a moment.
    return ["RUNNING", "EXIT"].includes(answer) ? null : Number(answer.replace("EXIT ", ""));
  }
  return {
    exec,
    status,
    execAtOnce: (/** @type {string} */ command) => Promise.all(Array.from({ length: AT_ONCE }, () => exec(command))),
    async runToEnd(/** @type {string} */ command, [admit, poll] = [MICROSANDBOX_RUN_ADMIT_SCRIPT, MICROSANDBOX_RUN_STATUS_SCRIPT]) {
      const sessionId = randomUUID();
      await sh(admit, "msb-admit", command, `${STATE_DIR}/${sessionId}`, STATE_DIR, "/bin/sh", "/proc");
      for (const deadline = Date.now() + 20_000; Date.now() < deadline; ) {
        const exitCode = await status({ sessionId }, poll);
        if (exitCode !== null) return exitCode;
      }
      const seen = await sh(`cd ${STATE_DIR}/${sessionId} && grep -r "" .; ps; grep "" /proc/$(cat pid)/wchan /proc/[0-9][0-9][0-9]*/stack; dmesg | tail`);
      throw new Error(`A run never ended:\n${seen.stdout()}`);
    },
    download: async (/** @type {string} */ path) => Buffer.from(await sandbox.fs().read(path)),
    unpack: (/** @type {Buffer} */ archive, /** @type {string} */ folder) => sandbox.execWith("tar", (builder) => builder.args(["-xf", "-", "-C", folder]).stdinBytes(archive)),
    async uploadTree(/** @type {string} */ hostDir, /** @type {string} */ guestDir) {
      const archive = join(tmpdir(), `${randomUUID()}.tar`);
      execFileSync("tar", ["-cf", archive, "--numeric-owner", "-C", hostDir, "."]);
      await sandbox.fs().copyFromHost(archive, `${guestDir}.tar`);
      rmSync(archive);
      await sh(`mkdir -p ${guestDir} && tar -xf ${guestDir}.tar -C ${guestDir}; rm ${guestDir}.tar`);
    },
    async downloadTree(/** @type {string} */ guestDir, /** @type {string} */ hostDir) {
      const archive = join(tmpdir(), `${randomUUID()}.tar`);
      await sh(`tar -cf ${guestDir}.tar -C ${guestDir} .`);
      await sandbox.fs().copyToHost(`${guestDir}.tar`, archive);
      await sandbox.fs().remove(`${guestDir}.tar`);
      mkdirSync(hostDir);
      execFileSync("tar", ["-xf", archive, "-C", hostDir]);
      rmSync(archive);
    },
    async find(/** @type {Record<string, string>} */ labels) {
      const page = await scoped(() => Sandbox.listWith((builder) => builder.limit(100).labels(labels)));
      return page.sandboxes.find((entry) => entry.status === "running")?.name;
    },
    async launch() {
      const id = randomUUID();
      const launched = await scoped(() => Sandbox.builder(id).image(image).create());
      return {
        exec: async (/** @type {string} */ command) => (await shIn(launched, command)).code,
        async destroy() {
          const handle = await scoped(() => Sandbox.get(id));
          await handle.kill().catch((error) => (error.code === "unsupported" ? handle.stop() : Promise.reject(error)));
          await handle.remove();
        },
      };
    },
  };
}
