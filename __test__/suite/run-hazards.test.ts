// What a job does to its own sandbox does not reach the calls that look after it.

import { describe, expect, test } from "vitest";
import { eventually } from "../support/observe";
import { numbers, runsIn, sharedRuns, textOf } from "../support/runs";
import { isLocal, isNative, newRuntime, NONROOT, ON_MICROVM, ownSandbox, rejectionOf, unique } from "../support/sandboxes";

const REOPENING = "echo one; echo two >/dev/stdout; echo three >/dev/stderr";

test("a user who is not root can open its own streams again, and loses no output by it", ON_MICROVM, async () => {
  const { finish } = await sharedRuns(NONROOT);
  expect(await finish(REOPENING)).toEqual({ output: "one\ntwo\nthree\n", exitCode: 0 });
});

test.skipIf(!isNative)("so can a command of that user's, with its stdin", ON_MICROVM, async () => {
  const { sh } = await sharedRuns(NONROOT);
  expect(await sh(`cat /dev/stdin; ${REOPENING}`, { stdin: "zero\n" })).toBe("zero\none\ntwo\nthree\n");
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
  // An injected SDK's run has no tag, by which to find a daemon that has let go of the log.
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
