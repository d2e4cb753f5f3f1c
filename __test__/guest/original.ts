// A client of the run-directory format, as @agent-relay/sandbox 0.1.3 is one.
import { createHash } from "node:crypto";
import { ORIGINAL_ADMIT, ORIGINAL_LOG, ORIGINAL_STATUS } from "../../testbed/original-scripts.mjs";

export const DEFAULT_STATE_DIR = "/tmp/microsandbox-run";

export function runDirectory(sessionId: string, stateDir = DEFAULT_STATE_DIR): string {
  const encoded = sessionId.replace(/[^A-Za-z0-9_-]/gu, (character) =>
    Buffer.from(character).toString("hex").toUpperCase().replace(/../g, "%$&"),
  );
  return `${stateDir}/${encoded.length > 120 ? `.${createHash("sha256").update(sessionId).digest("hex")}` : encoded}`;
}

/** One shell command that runs `argv`, for a guest that is reached through `runtime.exec`. */
export function commandLine(argv: string[]): string {
  return argv.map((word) => `'${word.replaceAll("'", `'\\''`)}'`).join(" ");
}

/**
 * The original's three calls, with its `scripts` or a release's. `run` executes an argv in the guest and gives its stdout:
 * `originalClient(async (argv) => (await runtime.exec(handle, commandLine(argv))).output)`.
 */
export function originalClient(
  run: (argv: string[]) => Promise<string>,
  { stateDir = DEFAULT_STATE_DIR, shell = "/bin/sh", scripts = { admit: ORIGINAL_ADMIT, status: ORIGINAL_STATUS, log: ORIGINAL_LOG } } = {},
) {
  const call = (script: string, ...args: string[]) => run([shell, "-c", script, ...args]);
  const dir = (sessionId: string) => runDirectory(sessionId, stateDir);
  return {
    admit: async (sessionId: string, command: string) =>
      (await call(scripts.admit, "msb-admit", command, dir(sessionId), stateDir, shell, "/proc")).trim(),
    status: async (sessionId: string) => (await call(scripts.status, "msb-status", dir(sessionId), "/proc")).trim(),
    log: (sessionId: string) => call(scripts.log, "msb-log", `${dir(sessionId)}/out`, "200001"),
  };
}
