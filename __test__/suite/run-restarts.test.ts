// What outlasts a boot. The tests share one sandbox and go in order, since each boot is slow.
import { MicrosandboxLeaseLostError, MicrosandboxRunLostError } from "@agent-relay/microsandbox";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { eventually } from "../support/observe";
import { crash } from "../support/outages";
import { collect, RESTARTED, runsIn, textOf } from "../support/runs";
import { isNative, newRuntime, ON_MICROVM, ownSandbox, rejectionOf, unique } from "../support/sandboxes";

const PAY = "echo x >>$HOME/paid; echo paid; exit 3";
const ENDLESS = "echo x >>$HOME/begun; echo begun; sleep 600";

describe.skipIf(!isNative)("with the default options", ON_MICROVM, () => {
  const labels = { pool: unique() };
  let sandbox;
  beforeAll(async () => {
    const runtime = newRuntime();
    sandbox = runsIn({ runtime, handle: await runtime.launch({ labels }) });
  });
  afterAll(() => sandbox.runtime.destroy(sandbox.handle));
  const nextLease = (ttlMs) => sandbox.runtime.acquireLease(labels, { ttlMs });

  describe("after a stop and a start", () => {
    let paid, cutShort, lease, interrupted;
    beforeAll(async () => {
      const { runtime, handle, submit } = sandbox;
      paid = await submit(PAY, { sessionId: "pay" });
      cutShort = await submit(ENDLESS, { sessionId: "cut-short" });
      await Promise.all([paid.run.wait(), cutShort.printed("begun")]);
      lease = await nextLease(3_600_000);
      const waiting = Promise.allSettled([cutShort.run.wait(), collect(cutShort.run.output({ follow: true }))]);
      await runtime.stop(handle);
      interrupted = await waiting;
      await runtime.start(handle);
    });

    test("a wait and a stream that the stop interrupted have rejected", () => {
      for (const { reason } of interrupted) expect(reason?.message).toMatch(/not running/);
    });

    test("a finished run is adopted, with its exit code and its log", async () => {
      const again = await runsIn({ ...sandbox, runtime: newRuntime() }).submit(PAY, { sessionId: "pay" });
      expect(again).toMatchObject({ commandId: paid.commandId, reconciled: true });
      expect(await again.result()).toEqual({ output: "paid\n", exitCode: 3 });
      expect(await sandbox.original.status("pay")).toBe("EXIT 3");
      expect(await sandbox.sh("cat $HOME/paid")).toBe("x\n");
    });

    test("a run that was cut short is lost to the restart, and is not started again", async () => {
      expect(await sandbox.submit(ENDLESS, { sessionId: "cut-short" })).toMatchObject({ reconciled: true });
      await cutShort.run.kill();
      for (const error of [await rejectionOf(cutShort.status()), await rejectionOf(cutShort.run.wait())]) {
        expect(error).toBeInstanceOf(MicrosandboxRunLostError);
        expect(error.reason).toBe(RESTARTED);
      }
      expect(await cutShort.listed()).toMatchObject({ state: "lost", exitCode: null });
      expect(await textOf(cutShort.run)).toBe("begun\n");
      expect(await sandbox.sh("cat $HOME/begun")).toBe("x\n");
    });

    test("a lease is still held, and the next holder's token is higher", async () => {
      expect(await nextLease(1000)).toBeNull();
      await lease.renew();
      await lease.release();
      await using next = await nextLease(1000);
      expect(next.token).toBe(lease.token + 1);
    });
  });

  describe("after a crash and a start", () => {
    let job, lease, theirs;
    beforeAll(async () => {
      const { runtime, handle, submit, original } = sandbox;
      // The command syncs its own file alone, so the claim is on disk only if admission put it there.
      job = await submit("echo x >>$HOME/charged; sync $HOME/charged $HOME; echo charged; sleep 600", { sessionId: "charge" });
      await job.printed("charged");
      lease = await nextLease(100);
      await crash(sandbox);
      await runtime.start(handle);
      // The original comes first in this boot, and so makes a real directory at the default path.
      theirs = await original.admit("theirs", "exit 4");
    });

    test("a run that had started is lost, and is not started again", async () => {
      const command = await job.run.getCommand();
      expect(await sandbox.submit(command, { sessionId: "charge" })).toMatchObject({ commandId: job.commandId, reconciled: true });
      expect((await rejectionOf(job.run.wait())).reason).toBe(RESTARTED);
      expect(await sandbox.sh("cat $HOME/charged")).toBe("x\n");
    });

    test("a real directory at the default path serves its own runs beside those of earlier boots", async () => {
      const { sh, submit, finish } = sandbox;
      await sh("[ -d /tmp/microsandbox-run ] && [ ! -h /tmp/microsandbox-run ]");
      const adopted = await submit("exit 4", { sessionId: "theirs" });
      expect(theirs).toBe(`ADMITTED ${adopted.commandId}`);
      expect(await adopted.run.wait()).toEqual({ exitCode: 4, reason: "exited" });
      expect(await finish(PAY, { sessionId: "pay" })).toEqual({ output: "paid\n", exitCode: 3 });
      expect(await sh("cat $HOME/paid")).toBe("x\n");

      await job.run.remove();
      expect(await finish("echo free", { sessionId: "charge" })).toEqual({ output: "free\n", exitCode: 0 });
    });

    test("the token granted just before the crash is not granted again", async () => {
      await eventually(async () => (await nextLease(1000))?.token).toBe(lease.token + 1);
      expect(await rejectionOf(lease.renew())).toBeInstanceOf(MicrosandboxLeaseLostError);
    });
  });
});

test.skipIf(isNative)("with an injected SDK, runs outlast a restart if runStateDir is on the disk", async () => {
  const { runtime, handle, sh, submit, finish } = runsIn(await ownSandbox({}, { runStateDir: "/var/tmp/runs" }));
  await finish(PAY, { sessionId: "pay" });
  const cutShort = await submit(ENDLESS);
  await runtime.stop(handle);
  await runtime.start(handle);
  expect(await finish(PAY, { sessionId: "pay" })).toEqual({ output: "paid\n", exitCode: 3 });
  expect(await sh("cat $HOME/paid")).toBe("x\n");
  expect((await rejectionOf(cutShort.run.wait())).reason).toBe(RESTARTED);
});
