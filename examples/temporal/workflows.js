import { CancellationScope, proxyActivities, workflowInfo } from "@temporalio/workflow";

/** @type {ReturnType<typeof import("./activities.js").createActivities>} */
const { takeSandbox, runJob, readFile, destroySandbox } = proxyActivities({
  startToCloseTimeout: "1 hour",
  // A worker that dies stops its heartbeats, and its activities go to another.
  heartbeatTimeout: "6 seconds",
  retry: { maximumAttempts: 10 },
});

/**
 * @param {{ command: string, logPath: string, resultPath: string }} job
 * @returns {Promise<import("./activities.js").JobOutcome & { result: string }>}
 */
export async function sandboxJob({ command, logPath, resultPath }) {
  // The same on every attempt, and on no other workflow run.
  const { workflowId, runId } = workflowInfo();
  const name = `job-${runId}`;
  try {
    const handle = await takeSandbox(name);
    const outcome = await runJob({ handle, sessionId: `${workflowId}/${runId}`, command, logPath });
    return { ...outcome, result: await readFile(handle, resultPath) };
  } finally {
    // A step of its own: had the job's activity done this, its retry would find no record of the run.
    await CancellationScope.nonCancellable(() => destroySandbox(name));
  }
}
