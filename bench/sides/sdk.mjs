// The baseline: the npm SDK, called in the sequences that `@agent-relay/sandbox` uses.

import { execFileSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, posix } from "node:path";
import { MICROSANDBOX_RUN_STATUS_SCRIPT } from "@agent-relay/microsandbox/internal";
import { Sandbox, withDefaultBackend } from "microsandbox";

/** @param {import("microsandbox").Sandbox} sandbox @param {string[]} args */
async function sh(sandbox, args) {
  const output = await sandbox.execWith("/bin/sh", (builder) => builder.args(["-c", ...args]));
  return { code: output.code, stdout: output.stdout(), stderr: output.stderr() };
}

/** @type {import("../work.mjs").OpenSide} */
export async function open({ backend, image, sandbox: name, run }) {
  /** @template T @param {() => Promise<T>} call */
  const scoped = (call) => withDefaultBackend(backend, call);
  const sandbox = await (await scoped(() => Sandbox.get(name))).connectWithTimeout(10_000);
  return {
    exec: async (command) => (await sh(sandbox, [command])).code,
    async status() {
      const folder = `/tmp/microsandbox-run/${run.sessionId}`;
      const { stdout } = await sh(sandbox, [MICROSANDBOX_RUN_STATUS_SCRIPT, "msb-status", folder, "/proc"]);
      return stdout.trim() === "RUNNING" ? null : stdout;
    },
    async upload(files) {
      for (const { source, destination } of files) {
        const fs = sandbox.fs();
        await fs.mkdir(posix.dirname(destination));
        await fs.write(destination, source);
      }
    },
    download: async (path) => Buffer.from(await sandbox.fs().read(path)),
    async uploadTree(hostDir, guestDir) {
      const archive = join(tmpdir(), `${randomUUID()}.tar`);
      execFileSync("tar", ["-cf", archive, "--numeric-owner", "-C", hostDir, "."]);
      await sandbox.fs().copyFromHost(archive, `${guestDir}.tar`);
      rmSync(archive);
      await sh(sandbox, [`mkdir -p ${guestDir} && tar -xf ${guestDir}.tar -C ${guestDir}; rm ${guestDir}.tar`]);
    },
    async downloadTree(guestDir, hostDir) {
      const archive = join(tmpdir(), `${randomUUID()}.tar`);
      await sh(sandbox, [`tar -cf ${guestDir}.tar -C ${guestDir} .`]);
      await sandbox.fs().copyToHost(`${guestDir}.tar`, archive);
      await sandbox.fs().remove(`${guestDir}.tar`);
      mkdirSync(hostDir);
      execFileSync("tar", ["-xf", archive, "-C", hostDir]);
      rmSync(archive);
    },
    async find(labels) {
      const page = await scoped(() => Sandbox.listWith((builder) => builder.limit(100).labels(labels)));
      return page.sandboxes.find((entry) => entry.status === "running")?.name;
    },
    async launchExecDestroy() {
      const id = randomUUID();
      const launched = await scoped(() => Sandbox.builder(id).image(image).create());
      const { code } = await sh(launched, ["true"]);
      const handle = await scoped(() => Sandbox.get(id));
      await handle.kill().catch((error) => (error.code === "unsupported" ? handle.stop() : Promise.reject(error)));
      await handle.remove();
      return code;
    },
  };
}
