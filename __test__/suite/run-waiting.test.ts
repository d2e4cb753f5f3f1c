import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { eventually } from "../support/observe";
import { collect, numbers, runsIn, sharedRuns, textOf } from "../support/runs";
import { BUSYBOX, DEBIAN, isLocal, isNative, ON_MICROVM, ownSandbox, rejectionOf, unique } from "../support/sandboxes";

test.skipIf(!isNative)(
  "the waiters and followers of silent runs wake nothing in the guest, and all get their answers",
  ON_MICROVM,
  async () => {
    const { submit, sh } = runsIn(await ownSandbox());
    const count = isLocal ? 4 : 100;
    const jobs = [];
    while (jobs.length < count) jobs.push(await submit("echo before; read -r line; echo $line", { interactive: true, maxLogBytes: jobs.length % 2 ? 1000 : undefined }));
    const followers = jobs.map(({ run }) => textOf(run, { follow: true }));
    const waiters = jobs.flatMap(({ run }) => Array.from({ length: 10 }, () => run.wait()));

    // Whatever polls has to be scheduled. The agent, this probe, the helper that runs it and the kernel's threads are left out.
    const switches = () => sh("for p in /proc/[0-9]*; do [ $p != /proc/1 ] && [ $p != /proc/$$ ] && [ $p != /proc/$PPID ] && [ -e $p/exe ] && grep -H ctxt $p/status; done; :", { user: "root" });
    await eventually(async () => {
      const before = await switches();
      await sleep(1500);
      return before.includes("ctxt") && before === (await switches());
    }, 120_000).toBe(true);

    await Promise.all(jobs.map(({ run }, index) => run.write(`${index}\n`)));
    expect(await Promise.all(followers)).toEqual(jobs.map((_, index) => `before\n${index}\n`));
    expect(await Promise.all(waiters)).toEqual(waiters.map(() => ({ exitCode: 0, reason: "exited" })));
  },
);

test.skipIf(!isNative).for([undefined, 10_000_000])("followers lose nothing of a run that prints in fits and starts, with maxLogBytes %s", ON_MICROVM, async (maxLogBytes) => {
  const { submit } = await sharedRuns(BUSYBOX);
  const rounds = isLocal ? 40 : 300;
  const { run, result } = await submit(`for n in $(seq 0 ${rounds - 1}); do seq $((n * 20 + 1)) $((n * 20 + 20)); usleep $((n * 7919 % 12000)); done`, { maxLogBytes });
  expect(await Promise.all([0, 1, 2].map(() => textOf(run, { follow: true })))).toEqual(Array(3).fill(numbers(rounds * 20)));
  expect((await result()).truncated).toBeUndefined();
});

test.skipIf(!isNative)("waiting goes on after a command has killed the helper", async () => {
  const { submit, sh, watchers } = runsIn(await ownSandbox({ image: DEBIAN, user: "root" }));
  const { run } = await submit("cat", { interactive: true });
  const [outcome, chunks] = [run.wait(), collect(run.text({ follow: true }))];
  await eventually(watchers).toBe(2);
  await rejectionOf(sh("pkill -9 -x msb-helper; sleep 600"));
  await Promise.all([run.write("a"), run.endInput()]);
  expect([await outcome, await chunks]).toEqual([{ exitCode: 0, reason: "exited" }, [{ data: "a", nextOffset: 1 }]]);
});

test("status tells a live run from one that ended or was lost, with its times, as listRuns does", ON_MICROVM, async () => {
  const { submit, sh, runtime, handle, original } = await sharedRuns();
  const now = async () => Number(await sh("date +%s")) * 1000;
  const [before, job, doomed] = [await now(), await submit("sleep 600"), await submit("sleep 5")];
  const { sessionId, commandId, run } = job;
  const live = await run.status();
  expect(live).toEqual({ sessionId, commandId, state: "running", exitCode: null, startedAt: expect.stringMatching(/^20.*Z$/), endedAt: null });
  await sh(`kill -9 ${doomed.commandId}; sleep 1`);
  await run.kill();
  const dead = await run.status();
  expect([dead, await job.listed()]).toEqual([{ ...live, state: "killed", exitCode: 143, endedAt: expect.any(String) }, dead]);
  const times = [before, Date.parse(dead.startedAt), Date.parse(dead.startedAt) + 1000, Date.parse(dead.endedAt), (await now()) + 1000];
  expect(times).toEqual(times.toSorted((a, b) => a - b));
  expect(await doomed.run.status()).toMatchObject({ state: "lost", exitCode: null, endedAt: null });
  expect(await rejectionOf(runtime.getRun(handle, unique()).status())).toMatchObject({ code: "runNotFound" });

  const older = runtime.getRun(handle, unique());
  await original.admit(older.sessionId, "sleep 1");
  await older.wait();
  const { startedAt, endedAt } = await older.status();
  expect([Date.parse(startedAt) >= before, endedAt > startedAt]).toEqual([true, true]);
});
