import { CancellationScope, proxyActivities, sleep, workflowInfo } from "@temporalio/workflow";

/** How long the package itself expects a create to land after its reply was lost. */
const LATE_CREATE_MS = 95_000;

/** @type {ReturnType<typeof import("./activities.js").createActivities>} */
const { takeSandbox, runJob, readFile, destroySandbox } = proxyActivities({
  startToCloseTimeout: "1 hour",
  // A worker that dies stops its heartbeats, and its activities go to another.
  heartbeatTimeout: "6 seconds",
  retry: { maximumAttempts: 10 },
});

/**
 * @param {string} name
 * @param {number} inDoubtForMs how much longer a create may bring the sandbox back
 * @returns {Promise<void>}
 */
async function cleanUp(name, inDoubtForMs) {
  await destroySandbox(name);
  if (inDoubtForMs <= 0) return;
  await sleep(inDoubtForMs);
  await destroySandbox(name);
}

/**
 * @param {{ command: string, logPath: string, resultPath: string, lateCreateMs?: number }} job
 * @returns {Promise<import("./activities.js").JobOutcome & { result: string }>}
 */
export async function sandboxJob({ command, logPath, resultPath, lateCreateMs = LATE_CREATE_MS }) {
  // Unlike `runId`, this outlasts a reset or a retry of the workflow. Another execution has its own.
  const { workflowId, firstExecutionRunId } = workflowInfo();
  const name = `job-${firstExecutionRunId}`;
  /** @type {number | undefined} */
  let inDoubtUntil;
  try {
    // A create cannot be called back, so a cancel waits until there is a sandbox to destroy.
    const { handle, attempt, runId } = await CancellationScope.nonCancellable(() => takeSandbox(name));
    // The create of an earlier attempt or run may still be on its way.
    const isFirstTry = attempt === 1 && runId === firstExecutionRunId;
    inDoubtUntil = Date.now() + (isFirstTry ? 0 : lateCreateMs);
    const outcome = await runJob({ handle, sessionId: `${workflowId}/${firstExecutionRunId}`, command, logPath });
    return { ...outcome, result: await readFile(handle, resultPath) };
  } finally {
    const inDoubtForMs = inDoubtUntil === undefined ? lateCreateMs : inDoubtUntil - Date.now();
    // A step of its own: had the job's activity done this, its retry would find no record of the run.
    await CancellationScope.nonCancellable(() => cleanUp(name, inDoubtForMs));
  }
}
