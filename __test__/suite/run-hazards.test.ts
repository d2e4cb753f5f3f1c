// What a job does to its own sandbox does not reach the calls that look after it.

import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { runDirectory } from "../guest/original";
import { eventually } from "../support/observe";
import { numbers, RECORD_GONE, runsIn, sharedRuns, textOf } from "../support/runs";
import { BUSYBOX, DEBIAN, isLocal, isNative, newRuntime, NONROOT, ON_MICROVM, ownSandbox, rejectionOf, unique } from "../support/sandboxes";

const REOPENING = "echo one; echo two >/dev/stdout; echo three >/dev/stderr";

test("a user who is not root can open its own streams again, and loses no output by it", ON_MICROVM, async () => {
  const { finish } = await sharedRuns(NONROOT);
  expect(await finish(REOPENING)).toEqual({ output: "one\ntwo\nthree\n", exitCode: 0 });
});

test.skipIf(!isNative)("so can a command of that user's, with its stdin", ON_MICROVM, async () => {
  const { sh } = await sharedRuns(NONROOT);
  expect(await sh(`cat /dev/stdin; ${REOPENING}`, { stdin: "zero\n" })).toBe("zero\none\ntwo\nthree\n");
});

test.skipIf(!isNative).each([BUSYBOX, NONROOT])("emptying the temporary folders of %s loses no run", async (image) => {
  const { submit, sh, original } = runsIn(await ownSandbox({ image }));
  const command = "echo x >>~/paid; echo before; read -r line; echo after";
  const job = await submit(command, { sessionId: "job", interactive: true });
  const following = textOf(job.run, { follow: true });
  await job.printed("before");
  await sh("rm -rf /tmp/* /var/tmp/*");
  expect(await submit(command, { sessionId: "job" })).toMatchObject({ commandId: job.commandId, reconciled: true });
  expect(await original.status("job")).toBe("RUNNING");
  await job.run.endInput();
  expect([await following, await sh("cat ~/paid")]).toEqual(["before\nafter\n", "x\n"]);
});

test.each(["rm -rf $RECORD", "mv $RECORD $RECORD.away"])("the waiters and followers of a live run hear at once of `%s`", ON_MICROVM, async (removal) => {
  const { submit, sh } = await sharedRuns();
  const { run, sessionId, printed } = await submit("echo $$; exec sleep 600");
  await printed("\n");
  const pid = await textOf(run);
  const calls = [run.wait(), textOf(run, { follow: true })].map(rejectionOf);
  await sleep(300);
  await sh(removal, { env: { RECORD: runDirectory(sessionId) } });
  const errors = await Promise.all(calls);
  await sh(`kill ${pid}`);
  expect(errors[0].reason).toBe(RECORD_GONE);
  // A log that goes before the rest of its record is seen to shrink.
  expect(errors[1].name).toBeOneOf(["MicrosandboxRunLostError", "MicrosandboxLogReadError"]);
});

test("a run that is removed while its result is read never gives its exit code without its log", async () => {
  const { submit, handle } = await sharedRuns();
  const remover = newRuntime();
  for (let round = 0; round < 20; round++) {
    const { run, result, sessionId } = await submit("echo out; exit 3");
    await run.wait();
    const poll = async () => {
      for (let read; (read = await result().catch((error) => expect(error.reason).toBe(RECORD_GONE))) && "output" in read; ) expect(read).toEqual({ output: "out\n", exitCode: 3 });
    };
    await Promise.all([poll(), poll(), remover.getRun(handle, sessionId).remove()]);
  }
});

test.skipIf(!isNative)("kill reaches a user's daemon that has cut every tie to its run, and one that has become root", ON_MICROVM, async () => {
  const { submit, alive, sh } = runsIn(await ownSandbox({ image: DEBIAN }));
  await sh("cp /usr/bin/setpriv /usr/local/bin/as-root; chmod u+s /usr/local/bin/as-root", { user: "root" });
  const daemon = (start) => `(setsid prlimit --rttime=unlimited ${start} sleep 600 >/dev/null 2>&1 & echo $!)`;
  const command = `${daemon("")}; ${daemon("as-root --reuid=0")}`;
  const [finished, limited] = [await submit(command), await submit(`${command}; sleep 600`, { killAfterMs: isLocal ? 8000 : 1000 })];
  await finished.run.wait();
  const pidsOf = async ({ run }) => (await textOf(run)).trim().split("\n");
  const pids = await pidsOf(finished);
  await eventually(() => sh(`cd /proc; cat ${pids.map((pid) => `${pid}/comm`).join(" ")}`)).toBe("sleep\nsleep\n");
  await finished.run.kill();
  expect((await limited.run.wait()).reason).toBe("timed-out");
  expect(await alive([...pids, ...(await pidsOf(limited))])).toEqual([]);
});

test.skipIf(!isNative)("a run as a third user lets nobody else take a session id", async () => {
  const { finish, sh } = runsIn(await ownSandbox({ image: NONROOT }));
  expect(await finish(`id -u #${"x".repeat(200_000)}`, { user: "1234" })).toEqual({ output: "1234\n", exitCode: 0 });
  expect(await sh(`mkdir ${runDirectory("taken")} 2>&1; :`, { user: "1234" })).toContain("Permission denied");
});

test.skipIf(!isNative)("a record that a user has forged gets no process of root's killed, and no file of root's written or removed", async () => {
  const { runtime, handle, submit, sh, alive } = runsIn(await ownSandbox({ image: NONROOT }));
  const victim = await submit("echo $$; exec sleep 600", { sessionId: "victim", user: "root" });
  await victim.printed("\n");
  const pids = [victim.commandId, (await textOf(victim.run)).trim()];
  const tag = await sh(`mkdir /kept; echo 9999 >/kept/pid; cat ${runDirectory("victim")}/tag`, { user: "root" });
  await sh(`cd ${runDirectory("")}; ln -s /kept linked; mkdir forged; cd forged; ln -s /kept/pid stop
    echo true >cmd; echo 0 >exit; echo ${pids[0]} >pid; echo ${pids[1]} >group; echo ${tag} >tag; echo 0 whole ${pids[0]} >relay`);
  const remove = (sessionId) => runtime.getRun(handle, sessionId).remove({ kill: true, graceMs: 0 });
  await remove("forged");
  expect((await rejectionOf(remove("linked"))).message).toMatch(/permission denied/i);
  expect([await alive(pids), await sh("cat /kept/*")]).toEqual([pids, "9999\n"]);
});

describe("maxLogBytes", () => {
  test("ends a print loop and its children, with a reason of its own and the log's start", ON_MICROVM, async () => {
    const { submit, alive } = await sharedRuns();
    const job = await submit("sleep 600 & echo $!; yes", { maxLogBytes: 100_000 });
    const { exitCode, reason } = await job.run.wait();
    expect([reason, exitCode === 0]).toEqual(["log-limit", false]);
    const log = await textOf(job.run);
    expect(log).toHaveLength(100_000);
    expect(await alive([log.split("\n", 1)[0]])).toEqual([]);
    expect(await job.result()).toEqual({ output: log, exitCode, truncated: true });
    expect(await job.listed()).toMatchObject({ state: "log-limit", exitCode });
    expect(await textOf(job.run, { follow: true })).toBe(log);
  });

  test("ends a print loop that the run left behind", async () => {
    const { submit, alive, gate } = await sharedRuns();
    const { passed, open } = gate();
    const job = await submit(`(${passed}; exec yes) & echo $!`, { maxLogBytes: 1000 });
    expect(await job.run.wait()).toEqual({ exitCode: 0, reason: "exited" });
    const pid = (await textOf(job.run)).trim();
    await open();
    await eventually(() => alive([pid])).toEqual([]);
  });

  test("is exact, is the runtime's unless a run has its own, and never passes for a success", async () => {
    const { handle } = await sharedRuns();
    const printed = numbers(1000);
    const { submit, finish } = runsIn({ runtime: newRuntime({ maxLogBytes: printed.length - 1 }), handle });
    for (const maxLogBytes of [printed.length, Infinity]) expect(await finish("seq 1000", { maxLogBytes })).toEqual({ output: printed, exitCode: 0 });
    const over = await submit("seq 1000");
    expect(await over.run.wait()).toEqual({ exitCode: 143, reason: "log-limit" });
    expect(await textOf(over.run)).toBe(printed.slice(0, -1));
  });

  test.each([-1, Number.NaN, "1 MB"])("refuses %o", async (maxLogBytes) => {
    expect(await rejectionOf((await sharedRuns()).submit("true", { maxLogBytes }))).toMatchObject({ field: expect.stringContaining("maxLogBytes") });
  });
});

test("remove({ kill: true }) ends a live run, and the server that a finished one left", ON_MICROVM, async () => {
  const { submit, alive } = await sharedRuns(NONROOT);
  // An injected SDK's run has no subreaper, by which to find a daemon that has let go of the log.
  const finished = await submit(`setsid sleep 600 ${isNative ? ">/dev/null 2>&1" : ""} & echo $!`);
  const live = await submit("echo $$; sleep 600");
  await Promise.all([finished.run.wait(), live.printed("\n")]);
  for (const job of [finished, live]) {
    const pid = (await textOf(job.run)).trim();
    expect(await alive([pid])).toEqual([pid]);
    await job.run.remove({ kill: true });
    expect([await alive([pid]), await job.listed()]).toEqual([[], undefined]);
    await job.run.remove({ kill: true });
  }
});

// The original's calls, which an injected SDK must get unchanged, run in the workdir.
test.skipIf(!isNative || isLocal).each([
  ["the image's", {}],
  ["a chosen", { workdir: "/home/agent" }],
])("after %s workdir is removed, only the user's commands miss it", async (_, options) => {
  const labels = { pool: unique() };
  const launched = await ownSandbox({ labels, ...options }, { image: NONROOT, user: "root" });
  const { handle } = launched;
  const lease = await launched.runtime.acquireLease(labels, { ttlMs: 60_000 });
  const command = "rm -rf /home/agent; echo removed; sleep 600";
  const job = await runsIn(launched).submit(command, { sessionId: "job" });
  await job.printed("removed");

  const runtime = newRuntime();
  const { submit, finish, sh } = runsIn({ runtime, handle });
  await expect(runtime.exec(handle, "true")).rejects.toThrow("working directory");
  expect(await submit(command, { sessionId: "job" })).toMatchObject({ reconciled: true });
  await expect(submit("true")).rejects.toThrow("working directory");
  expect([await job.status(), (await job.logs()).output]).toEqual([{ exitCode: null }, "removed\n"]);
  await job.run.kill();
  expect(await job.run.wait()).toEqual({ exitCode: 143, reason: "killed" });
  expect(await runtime.listRuns(handle)).toHaveLength(1);
  await job.run.remove();

  expect(await sh("wc -c", { cwd: "/", stdin: "x".repeat(20_000) })).toBe("20000\n");
  expect(await finish(`echo long #${"x".repeat(200_000)}`, { cwd: "/" })).toEqual({ output: "long\n", exitCode: 0 });
  await runtime.uploadBundle(handle, { files: ["/a", "/b", "/c"].map((destination) => ({ source: Buffer.from("x"), destination })) });
  await lease.renew();
  await lease.release();
  expect(await runtime.acquireLease(labels, { ttlMs: 1000 })).toMatchObject({ token: lease.token + 1 });
});
