import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { eventually, outputOf, requestsTo, untilExists } from "../support/observe";
import { privateCloud } from "../support/private-cloud";
import { DEBIAN, rejectionOf, tempFolder } from "../support/sandboxes";
import { startTemporal } from "../support/temporal";

test("on a real Temporal server, 20 jobs outlive a killed worker: each has its effect once, and its whole output", async (context) => {
  const [{ cloud }, folder] = [await privateCloud(context), tempFolder()];
  const env = { ...process.env, SANDBOX_IMAGE: DEBIAN, SANDBOX_API_URL: cloud.url, SANDBOX_API_KEY: cloud.apiKey };
  const main = fileURLToPath(new URL("../../examples/temporal/main.js", import.meta.url));
  const { stdout } = await promisify(execFile)(process.execPath, [main, "20", folder], { env, signal: context.signal });

  expect(stdout.match(/^job \d+: exit code 0, .* side effects 1,/gm)).toHaveLength(20);
  expect(stdout).toMatch(/^killed a worker[^]*attempt 2 from byte [1-9]/);
  const whole = Array.from({ length: 12 }, (_, step) => `step ${step + 1}\n`).join("");
  expect(readdirSync(folder).map((name) => readFileSync(join(folder, name), "utf8"))).toEqual(Array(20).fill(whole));
  expect(await cloud.sandboxes()).toEqual([]);
}, 600_000);

describe("the example's workflow", () => {
  const CHARGE = "echo charged | tee -a /var/tmp/effects";
  /** The end of a workflow's first task, which is the earliest point for a reset. */
  const START = 4;
  let cloud, runtime, client, close;

  beforeAll(async () => void ({ cloud, runtime, client, close } = await startTemporal()));
  afterAll(() => close?.());
  afterEach(async () => {
    for (const handle of await runtime.findAllByLabels({}, { states: null, owned: true })) await runtime.destroy(handle);
    await cloud.clearFaults();
    await cloud.clearRequests();
  });

  async function start(command, { workflowId = randomUUID(), lateCreateMs = 1 } = {}) {
    const logPath = join(tempFolder(), "log");
    writeFileSync(logPath, "");
    const args = [{ command, logPath, resultPath: "/var/tmp/effects", lateCreateMs }];
    await client.workflow.start("sandboxJob", { workflowId, taskQueue: "jobs", args });
    // This handle means the latest run, and so follows a reset.
    return { workflow: client.workflow.getHandle(workflowId), logPath, log: () => readFileSync(logPath, "utf8") };
  }

  function reset({ workflowId }, workflowTaskFinishEventId) {
    const request = { namespace: "default", workflowExecution: { workflowId }, workflowTaskFinishEventId, requestId: randomUUID(), reason: "a test" };
    return client.workflowService.resetWorkflowExecution(request);
  }

  const pendingIn = async (workflow) => (await workflow.describe()).raw.pendingActivities.map(({ activityType }) => activityType.name);
  const leftovers = async () => (await cloud.sandboxes()).map(({ name }) => name);

  test("adopts its sandbox and its job after each reset", async () => {
    const { workflow, log } = await start(`${CHARGE}; ${untilExists("/tmp/go")}`);
    await eventually(log).toBe("charged\n");
    for (let resets = 0; resets < 2; resets++) {
      await reset(workflow, START);
      await eventually(() => pendingIn(workflow)).toEqual(["runJob"]);
    }
    for (const handle of await runtime.findAllByLabels({})) await outputOf({ runtime, handle }, ": >/tmp/go");

    expect(await workflow.result()).toMatchObject({ exitCode: 0, result: "charged\n" });
    expect(await leftovers()).toEqual([]);
    expect(new Set((await requestsTo(cloud, "create")).map(({ body }) => body.name)).size).toBe(1);
  });

  test("once its sandbox is gone, fails after a reset to the middle, and runs again after a reset to the start", async () => {
    const { workflow, logPath, log } = await start(CHARGE);
    await workflow.result();
    const { events } = await workflow.fetchHistory();
    const readFile = events.map((event) => event.activityTaskScheduledEventAttributes).find((activity) => activity?.activityType.name === "readFile");
    await reset(workflow, readFile.workflowTaskCompletedEventId);
    expect((await rejectionOf(workflow.result())).cause).toMatchObject({ activityType: "readFile", retryState: "NON_RETRYABLE_FAILURE" });

    writeFileSync(logPath, "a longer log of the first time\n");
    await reset(workflow, START);
    await workflow.result();
    expect([log(), await leftovers()]).toEqual(["charged\n", []]);
  });

  test("destroys a sandbox whose create was on its way at a cancel", async () => {
    await cloud.fault({ route: "create", action: "delay", ms: 3000 });
    const { workflow } = await start("sleep 600", { lateCreateMs: 3000 });
    await eventually(() => requestsTo(cloud, "create")).not.toEqual([]);
    await workflow.cancel();

    expect((await rejectionOf(workflow.result())).cause.name).toBe("CancelledFailure");
    await eventually(async () => (await requestsTo(cloud, "create"))[0].status).toBeDefined();
    expect(await leftovers()).toEqual([]);
  });

  test.for([
    ["attempt", { action: "late-effect" }, () => {}],
    ["run", { action: "delay" }, (workflow) => reset(workflow, START)],
  ])("destroys a sandbox that the create of an earlier %s makes after the job", async ([, fault, interrupt]) => {
    const ms = 4000;
    await cloud.fault({ route: "create", ms, ...fault });
    const { workflow } = await start(CHARGE, { lateCreateMs: ms });
    await eventually(() => requestsTo(cloud, "create")).not.toEqual([]);
    // The cloud's log does not show when a create that it has dropped lands.
    const landed = sleep(ms);
    await interrupt(workflow);

    await Promise.all([workflow.result(), landed]);
    expect(await leftovers()).toEqual([]);
  });

  test("when terminated leaves a sandbox with a label and a time limit, which the next execution of its id does not adopt", async () => {
    const { workflow, log } = await start(`${CHARGE}; sleep 600`);
    await eventually(log).toBe("charged\n");
    await workflow.terminate();

    const next = await start(CHARGE, { workflowId: workflow.workflowId });
    expect(await next.workflow.result()).toMatchObject({ exitCode: 0, result: "charged\n" });
    expect(await cloud.sandboxes()).toMatchObject([{ labels: { app: "temporal-jobs" }, spec: { lifecycle: { max_duration_secs: 7200 } } }]);
  });
});
