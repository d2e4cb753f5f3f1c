// What the two workers agree on. They share nothing else but the sandbox's name.

import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { runtimeOptions } from "../runtime-options.mjs";

export const SESSION_ID = "tests";
/** In the guest. A relative path starts at the image's workdir, for commands and files alike. */
export const REPOSITORY = "job/repository";
export const PATCH = "job/change.patch";
export const DIFF = "job/changes.diff";
export const REPORT = "job/report.xml";

/** Starts a script in the repository, where git uses an index of the job's own, whatever the tests do to theirs. */
export const IN_REPOSITORY = `job=$PWD/job; export GIT_INDEX_FILE="$job/index"; cd ${REPOSITORY}`;

export const runtime = new MicrosandboxRuntime({
  ...runtimeOptions,
  image: process.env.SANDBOX_IMAGE ?? "local/debian:1",
  homeDir: "/home/agent",
  // In case nobody ever collects the job.
  maxDurationSeconds: 4 * 3600,
  connectTimeoutMs: 60_000,
});

/**
 * @param {import("@agent-relay/microsandbox").RuntimeHandle} sandbox
 * @param {string} command
 * @returns {Promise<string>} its output, if it succeeds
 */
export async function sh(sandbox, command) {
  const { exitCode, output } = await runtime.exec(sandbox, command);
  if (exitCode !== 0) throw new Error(`\`${command}\` exited with ${exitCode}:\n${output}`);
  return output.trim();
}
