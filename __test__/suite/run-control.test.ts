import { MicrosandboxRunLostError, MicrosandboxRunNotFinishedError, MicrosandboxRunTimeoutUnsupportedError } from "@agent-relay/microsandbox";
import { describe, expect, test } from "vitest";
import { runDirectory } from "../guest/original";
import { eventually } from "../support/observe";
import { RECORD_GONE, runsIn, sharedRuns, textOf, withTimes } from "../support/runs";
import { BUSYBOX, isLocal, newRuntime, NONROOT, ON_MICROVM, rejectionOf, unique } from "../support/sandboxes";

/** Prints the pids of a child, a `setsid` child, an orphaned one that ignores TERM, and the shell. */
const TREE = `
  sleep 600 & echo pid $!
  setsid sh -c 'echo pid $$; exec sleep 600' &
  (setsid sh -c 'trap "" TERM; echo pid $$; exec sleep 600' &)
  echo pid $$; wait`;

async function pidsOf(run, count) {
  const printed = async () => (await textOf(run)).match(/(?<=pid )\d+(?=\n)/g) ?? [];
  await eventually(printed).toHaveLength(count);
  return printed();
}

describe("wait", () => {
  test.each([
    ["exit 0", 0],
    ["exit 143", 143],
    ["kill -9 $$", 137],
    ["trap 'exit 8' TERM; kill 0", 8],
    ["if then", 2],
  ])("`%s` has exited with %i", async (command, exitCode) => {
    const { run } = await (await sharedRuns()).submit(command);
    expect(await run.wait()).toEqual({ exitCode, reason: "exited" });
  });

  test("getRun does no I/O, and its calls reject for a run or a sandbox that is not there", async () => {
    const { runtime, handle } = await sharedRuns();
    const unknown = runtime.getRun(handle, unique());
    for (const error of [await rejectionOf(unknown.wait()), await rejectionOf(unknown.kill())]) {
      expect(error).toBeInstanceOf(MicrosandboxRunLostError);
      expect(error.reason).toBe(RECORD_GONE);
    }
    expect((await rejectionOf(runtime.getRun({ id: unique() }, "any").wait())).message).toContain("no longer available");
    for (const method of ["wait", "kill", "remove"]) {
      expect((await rejectionOf(runtime.getRun(handle, "")[method]())).message).toContain("sessionId");
    }
  });
});

describe("kill", () => {
  test.each([BUSYBOX, NONROOT])("resolves once the whole tree is gone, and touches no other run, on %s", ON_MICROVM, async (image) => {
    const { submit, alive } = await sharedRuns(image);
    const [job, bystander] = [await submit(TREE), await submit("sleep 600")];
    const pids = await pidsOf(job.run, 4);
    expect(await alive(pids)).toEqual(pids);

    await job.run.kill({ graceMs: 200 });
    expect(await alive(pids)).toEqual([]);
    expect(await job.status()).toEqual({ exitCode: 143 });
    expect(await job.run.wait()).toEqual({ exitCode: 143, reason: "killed" });
    expect(await bystander.status()).toEqual({ exitCode: null });
    await bystander.run.kill({ graceMs: 0 });
  });

  test("sends TERM first, does not sit out the grace, and never records a success", async () => {
    const job = await (await sharedRuns()).submit("trap 'echo tidied; exit 0' TERM; echo ready; sleep 600 & wait");
    await job.printed("ready");
    await job.run.kill({ graceMs: Infinity });
    expect(await job.result()).toEqual({ output: "ready\ntidied\n", exitCode: 143 });
  });

  test("sends KILL after the grace, and can be repeated, at once or later", async () => {
    const job = await (await sharedRuns()).submit("trap '' TERM; echo ready; sleep 600");
    await job.printed("ready");
    const began = performance.now();
    await Promise.all([job.run.kill({ graceMs: 500 }), job.run.kill({ graceMs: 500 })]);
    expect(performance.now() - began).toBeGreaterThan(480);
    await job.run.kill();
    expect(await job.run.wait()).toEqual({ exitCode: 137, reason: "killed" });
  });

  test("straight after the submit leaves nothing running", async () => {
    const { submit } = await sharedRuns();
    for (let round = 0; round < (isLocal ? 1 : 10); round++) {
      const { run } = await submit("sleep 600");
      await run.kill();
      expect((await run.wait()).reason).toBe("killed");
    }
  });

  test("leaves a finished run's result alone, and spares the process that now has its pid", async () => {
    const { sh, submit, alive } = await sharedRuns();
    const [finished, lost, heir] = [await submit("exit 0"), await submit("exit 0"), await submit("echo pid $$; exec sleep 600")];
    const pids = [heir.commandId, ...(await pidsOf(heir.run, 1))];
    for (const { run, sessionId } of [finished, lost]) {
      await run.wait();
      await sh(`cd ${runDirectory(sessionId)} && printf ${heir.commandId} | tee pid >group && printf 1 >start`);
    }
    await sh(`cd ${runDirectory(lost.sessionId)} && rm exit && echo >end`);

    await Promise.all([finished.run.kill({ graceMs: 0 }), lost.run.kill({ graceMs: 0 })]);
    expect(await finished.run.wait()).toEqual({ exitCode: 0, reason: "exited" });
    expect((await rejectionOf(lost.run.wait())).reason).toContain("reused its pid");
    expect(await alive(pids)).toEqual(pids);
    await heir.run.kill();
  });

  test("ends a run that the original started", async () => {
    const { runtime, handle, original, alive } = await sharedRuns();
    await runtime.listRuns(handle);
    const run = runtime.getRun(handle, unique());
    await original.admit(run.sessionId, TREE);
    const pids = await pidsOf(run, 4);
    await run.kill({ graceMs: 100 });
    expect(await alive(pids)).toEqual([]);
    expect(await run.wait()).toEqual({ exitCode: 143, reason: "killed" });
  });

  test.each([-1, Number.NaN, "1"])("refuses graceMs: %o", async (graceMs) => {
    const { runtime, handle } = await sharedRuns();
    expect((await rejectionOf(runtime.getRun(handle, "any").kill({ graceMs }))).message).toContain("graceMs");
  });
});

describe("killAfterMs", () => {
  test("ends the tree from inside the guest, after the submitter has gone", ON_MICROVM, async () => {
    const { runtime, handle, alive, original } = await sharedRuns();
    const submitter = newRuntime();
    const killAfterMs = isLocal ? 5000 : 1500;
    const began = performance.now();
    const { sessionId, commandId } = await submitter.startExec(handle, TREE, { killAfterMs });
    await submitter.close();

    // The original's probe only reads, so nothing of ours can be what ends the run.
    await eventually(() => original.status(sessionId)).toBe("EXIT 143");
    expect(performance.now() - began).toBeGreaterThan(killAfterMs);
    const run = runtime.getRun(handle, sessionId);
    expect(await alive(await pidsOf(run, 4))).toEqual([]);
    await run.kill();
    expect(await run.wait()).toEqual({ exitCode: 143, reason: "timed-out" });
    expect(await runtime.getExecStatus(handle, sessionId, commandId)).toEqual({ exitCode: 143 });
    expect(await runtime.listRuns(handle)).toContainEqual(withTimes({ sessionId, commandId, state: "timed-out", exitCode: 143 }));
  });

  test.each([2 ** 31 + 1, Infinity])("of %d lets a run finish, and leaves no timer in the guest", async (killAfterMs) => {
    const { submit, gate, aides } = await sharedRuns();
    const { passed, open } = gate();
    const job = await submit(passed, { killAfterMs });
    await eventually(() => aides(job.sessionId)).toBeGreaterThan(0);
    await open();
    expect(await job.run.wait()).toEqual({ exitCode: 0, reason: "exited" });
    await eventually(() => aides(job.sessionId)).toBe(0);
  });

  test("is where the refusal of timeoutMs points", async () => {
    const error = await rejectionOf((await sharedRuns()).submit("true", { timeoutMs: 1000 }));
    expect(error).toBeInstanceOf(MicrosandboxRunTimeoutUnsupportedError);
    expect(error.message).toContain("killAfterMs");
  });
});

test("remove refuses a live run, and frees the session id of a finished one", async () => {
  const { submit, finish, gate } = await sharedRuns();
  const { passed, open } = gate();
  const job = await submit(`${passed}; echo first`);
  const { sessionId, commandId } = job;
  const refusal = await rejectionOf(job.run.remove());
  expect(refusal).toBeInstanceOf(MicrosandboxRunNotFinishedError);
  expect(refusal).toMatchObject({ sessionId, commandId });
  await open();
  expect(await textOf(job.run, { follow: true })).toBe("first\n");

  await Promise.all([job.run.remove(), job.run.remove()]);
  expect(await job.listed()).toBeUndefined();
  expect((await rejectionOf(job.status())).reason).toBe(RECORD_GONE);
  expect(await finish("echo second", { sessionId })).toEqual({ output: "second\n", exitCode: 0 });
});

test("listRuns gives every session id as it was submitted", async () => {
  const { handle } = await sharedRuns();
  const { runtime, submit } = runsIn({ runtime: newRuntime({ runStateDir: `/var/tmp/${unique("it's a *")}` }), handle });
  expect(await runtime.listRuns(handle)).toEqual([]);

  const expected = [];
  for (const sessionId of ["-", "..", "a/b %2F\n*", "é😀", "x".repeat(121), "€".repeat(2000)]) {
    const exitCode = expected.length;
    const { run, commandId } = await submit(`exit ${exitCode}`, { sessionId });
    await run.wait();
    expected.push({ sessionId, commandId, state: "exited", exitCode });
  }
  expect((await runtime.listRuns(handle)).sort((a, b) => a.exitCode - b.exitCode)).toEqual(expected.map(withTimes));
});
