// Temporal runs each of these at least once, so each can be repeated.

import { constants } from "node:fs";
import { open } from "node:fs/promises";
import { activityInfo, ApplicationFailure, cancellationSignal, heartbeat } from "@temporalio/activity";

/** @typedef {{ id: string }} Handle */
/** @typedef {{ exitCode: number, attempt: number, resumedAt: number }} JobOutcome */

/**
 * Beats while `work` runs, since a job may be silent for long.
 * @template T
 * @param {() => Promise<T>} work
 * @param {() => number} [progress]
 * @returns {Promise<T>}
 */
function beating(work, progress) {
  const timer = setInterval(() => heartbeat(progress?.()), 500);
  return work().finally(() => clearInterval(timer));
}

/**
 * Ends the retries once the run or its sandbox is gone: the job may have had its effect, and no retry can learn its outcome.
 * @param {NodeJS.ErrnoException} error
 * @returns {never}
 */
function failForGoodIfLost(error) {
  const isLost = ["runLost", "sandboxNotRunning", "sandboxNotFound"].includes(error.code ?? "");
  throw isLost ? ApplicationFailure.fromError(error, { nonRetryable: true }) : error;
}

/** @param {import("@agent-relay/microsandbox").MicrosandboxRuntime} runtime */
export const createActivities = (runtime) => ({
  /** @param {string} name @returns {Promise<{ handle: Handle, attempt: number, runId: string | undefined }>} */
  async takeSandbox(name) {
    const { attempt, workflowExecution } = activityInfo();
    // The label is for finding what a terminated workflow has left.
    const options = { name, memoryMiB: 256, labels: { app: "temporal-jobs" }, signal: cancellationSignal() };
    const { handle } = await beating(() => runtime.getOrLaunch(options));
    return { handle, attempt, runId: workflowExecution?.runId };
  },

  /** @param {{ handle: Handle, sessionId: string, command: string, logPath: string }} job @returns {Promise<JobOutcome>} */
  async runJob({ handle, sessionId, command, logPath }) {
    const [{ attempt, heartbeatDetails: resumedAt = 0 }, signal] = [activityInfo(), cancellationSignal()];
    const log = await open(logPath, constants.O_CREAT | constants.O_WRONLY);
    let offset = resumedAt;
    async function follow() {
      // A later attempt adopts the first one's run.
      await runtime.startScript(handle, { sessionId, command, signal });
      const run = runtime.getRun(handle, sessionId);
      for await (const { data, nextOffset } of run.output({ from: offset, follow: true, signal })) {
        // The last heartbeat may lag the last write, so each chunk goes to its own place.
        await log.write(data, 0, data.length, offset);
        offset = nextOffset;
      }
      // The file may hold a longer log of an earlier job.
      await log.truncate(offset);
      return { exitCode: (await run.wait({ signal })).exitCode, attempt, resumedAt };
    }
    try {
      return await beating(follow, () => offset).catch(failForGoodIfLost);
    } finally {
      await log.close();
    }
  },

  /** @param {Handle} handle @param {string} path @returns {Promise<string>} */
  readFile: (handle, path) => beating(() => runtime.fs(handle).readFile(path, "utf8")).catch(failForGoodIfLost),

  /** @param {string} name @returns {Promise<void>} */
  destroySandbox: (name) =>
    beating(async () => {
      const handle = await runtime.getById(name, { owned: true });
      if (handle) await runtime.destroy(handle);
    }),
});
