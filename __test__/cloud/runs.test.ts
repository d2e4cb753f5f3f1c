import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { eventually, MIB, sha256 } from "../support/observe";
import { collect, runsIn, sharedRuns, textOf } from "../support/runs";
import { cloudControls, ownSandbox, rejectionOf } from "../support/sandboxes";

const framesSent = async (cloud) => (await cloud.requests()).frames;

test("wait holds one request open, and does not poll", async () => {
  const { submit, gate } = await sharedRuns();
  const { passed, open } = gate();
  const { run } = await submit(passed);
  const cloud = await cloudControls();
  await cloud.clearRequests();
  const waiting = run.wait();
  await sleep(1000);
  await open();
  expect(await waiting).toEqual({ exitCode: 0, reason: "exited" });
  // One request learnt which run was meant, and the gate was opened by another.
  expect((await framesSent(cloud)).toGuest["core.exec.stdin"]).toBeLessThanOrEqual(4);
});

test("a stream fetches at most 8 MiB ahead of its reader, and splits no character between its reads", async () => {
  const { submit } = await sharedRuns();
  const { run } = await submit(`yes a€😀 | head -c ${9 * 2_300_000}`);
  await run.wait();
  const cloud = await cloudControls();
  await cloud.clearRequests();
  const reading = run.text({ follow: true });
  const first = await reading.next();
  await sleep(500);
  expect((await cloud.requests()).bytes.toClient).toBeLessThan(8.1 * MIB);
  const rest = await collect(reading);
  expect(sha256([first.value, ...rest].map(({ data }) => data).join(""))).toBe(sha256("a€😀\n".repeat(2_300_000)));
  await run.remove();
});

test("a run that is still printing is followed whole through cuts at random frames", async () => {
  const { handle, submit } = await sharedRuns();
  const { run } = await submit("for n in $(seq 60); do echo €$n; sleep 0.03; done");
  const cloud = await cloudControls();
  await cloud.fault({ route: "agent", name: handle.id, action: "cut", direction: "toClient", probability: 0.08, seed: 1 });
  expect(await textOf(run, { follow: true })).toBe(Array.from({ length: 60 }, (_, index) => `€${index + 1}\n`).join(""));
  expect((await cloud.faults())[0].fired).toBeGreaterThan(0);
});

test("a kill whose connection is cut during the grace still ends in KILL", async () => {
  const { handle, submit } = await sharedRuns();
  const job = await submit("trap 'echo term' TERM; echo ready; while :; do sleep 600 & wait; done");
  await job.printed("ready");
  const killing = job.run.kill({ graceMs: 1500 });
  await job.printed("term");
  await (await cloudControls()).cutConnections(handle.id);
  await killing;
  expect(await job.run.wait()).toEqual({ exitCode: 137, reason: "killed" });
});

test("wait and a stream do not go on with a run in another sandbox that now has the name", async () => {
  const { runtime, handle, submit } = runsIn(await ownSandbox());
  const { run, sessionId } = await submit("echo old; sleep 600");
  const reading = run.text({ follow: true });
  await reading.next();
  const waiting = rejectionOf(run.wait());
  await runtime.destroy(handle);
  await runtime.launch({ name: handle.id });
  await (await submit("echo old; echo new", { sessionId })).run.wait();
  expect((await waiting).message).toMatch(/not running|no longer available/);
  expect((await rejectionOf(reading.next())).name).toBe("MicrosandboxRunLostError");
});

test("a run that fills the disk can still be killed, and removed to make room", async () => {
  const { submit, finish } = runsIn(await ownSandbox({ diskMiB: 32 }));
  const job = await submit("cat /dev/zero 2>/dev/null; sleep 600");
  await eventually(async () => (await job.logs()).truncated).toBe(true);
  await eventually(() => finish("true").then(() => false, () => true)).toBe(true);
  await job.run.kill();
  expect(await job.run.wait()).toEqual({ exitCode: 143, reason: "killed" });
  await job.run.remove();
  expect(await finish("echo room")).toEqual({ output: "room\n", exitCode: 0 });
});

test("keepAwake survives a cut connection, and ends with the run", async () => {
  const { runtime, handle, submit } = runsIn(await ownSandbox({}, { idleTimeoutSeconds: 2 }));
  const state = async () => (await runtime.getById(handle.id)).state;
  const job = await submit("sleep 600", { keepAwake: true });
  expect(await (await cloudControls()).cutConnections(handle.id)).toBe(1);
  await sleep(4000);
  expect(await state()).toBe("STARTED");
  await job.run.kill();
  await eventually(state).toBe("STOPPED");
});
