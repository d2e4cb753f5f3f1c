// The guest's disk fills, and then its VM is killed. The tests share one boot, in this order.

import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { eventually } from "../support/observe";
import { crash } from "../support/outages";
import { isLocal, isNative, newRuntime, ON_MICROVM, rejectionOf, unique } from "../support/sandboxes";

const DISK_MIB = isLocal ? 96 : 16;
/** The small files take the blocks that a large write leaves. */
const FILL = `cat /dev/zero >/var/tmp/ballast 2>/dev/null; sync
i=0; while [ $i -lt 2000 ] && echo x >/var/tmp/ballast$i; do i=$((i + 1)); done 2>/dev/null`;
const EMPTY = "rm -f /var/tmp/ballast*; sync";

describe("a sandbox in trouble", ON_MICROVM, () => {
  const runtime = newRuntime(isLocal ? { diskMiB: DISK_MIB } : {});
  const labels = { "testbed.disk-mib": `${DISK_MIB}`, pool: unique() };
  let handle, lease;
  const sh = async (command) => (await runtime.exec(handle, command)).output;
  const submit = (sessionId, command, through = runtime) => through.startScript(handle, { sessionId, command });

  beforeAll(async () => {
    handle = await runtime.launch({ labels });
  });
  afterAll(() => runtime.destroy(handle));

  test.skipIf(!isNative)("a run that fills the disk records its exit code and keeps its log", async () => {
    lease = await runtime.acquireLease(labels, { ttlMs: 3_600_000 });
    const { commandId } = await submit("filler", `echo before; ${FILL}; exit 5`);
    expect(await runtime.getRun(handle, "filler").wait()).toEqual({ exitCode: 5, reason: "exited" });
    expect(await runtime.getExecLogs(handle, "filler", commandId)).toEqual({ output: "before\n", exitCode: 5 });
  });

  test.skipIf(!isNative)("on a full disk a new run is refused and not started, and an old one is still adopted", async () => {
    const newcomer = newRuntime();
    for (const padding of [0, 200_000]) {
      const error = await rejectionOf(submit("refused", `echo ran >>/tmp/refused #${"x".repeat(padding)}`, newcomer));
      expect(error).toMatchObject({ code: "diskFull", message: expect.stringMatching(/no space left on device/i) });
    }
    expect(await submit("filler", `echo before; ${FILL}; exit 5`, newcomer)).toMatchObject({ reconciled: true });
    expect(await newcomer.listRuns(handle)).toMatchObject([{ sessionId: "filler", state: "exited", exitCode: 5 }]);
    expect(await sh("cat /tmp/refused 2>/dev/null")).toBe("");
    await newcomer.close();
  });

  test.skipIf(!isNative)("on a full disk a lease is renewed, released and taken, with a token that rises", async () => {
    const take = () => runtime.acquireLease(labels, { ttlMs: 3_600_000 });
    await lease.renew();
    expect(await take()).toBeNull();
    await lease.release();
    const next = await take();
    expect(next.token).toBe(lease.token + 1);
    await expect(lease.renew()).rejects.toMatchObject({ name: "MicrosandboxLeaseLostError" });
    lease = next;
  });

  test.skipIf(!isNative)("an upload that does not fit rejects, and names the file and the cause", async () => {
    await sh("truncate -s $(($(wc -c </var/tmp/ballast) - 1048576)) /var/tmp/ballast");
    // The agent writes the first, and the helper the second, which is a little more than there is room for.
    for (const bytes of [4 << 20, 100_000]) {
      if (bytes < 1 << 20) await sh("cat /dev/zero >/var/tmp/ballast-rest; truncate -s $(($(wc -c </var/tmp/ballast-rest) - 40000)) /var/tmp/ballast-rest");
      const path = `/var/tmp/ballast-upload-${bytes}`;
      const { message, errno } = await rejectionOf(runtime.uploadFile(handle, Buffer.alloc(bytes, 1), path));
      expect(message).toContain(path);
      expect([message, errno]).toEqual([expect.stringContaining("No space left on device"), "ENOSPC"]);
      await sh(`test ! -e ${path}`);
    }
  });

  test.skipIf(!isNative)("with room again, the refused session id is free", async () => {
    await sh(EMPTY);
    expect((await submit("refused", "echo ran >>/tmp/refused")).reconciled).toBeUndefined();
    await runtime.getRun(handle, "refused").wait();
    expect(await sh("cat /tmp/refused")).toBe("ran\n");
    await lease.release();
    expect(await runtime.acquireLease(labels, { ttlMs: 1000 })).toMatchObject({ token: lease.token + 1 });
  });

  test.skipIf(!isNative)("a log that did not fit says so, and its run keeps its own exit code", async () => {
    const { commandId } = await submit("printer", `head -c ${(DISK_MIB + 1) << 20} /dev/zero; exit 6`);
    const run = runtime.getRun(handle, "printer");
    expect(await run.wait()).toEqual({ exitCode: 6, reason: "exited" });
    await expect(run.output({ from: DISK_MIB << 20, follow: true }).next()).rejects.toMatchObject({ name: "MicrosandboxLogReadError" });
    expect(await runtime.getExecLogs(handle, "printer", commandId)).toMatchObject({ truncated: true });
    await run.remove();
  });

  /** Calls that wait side by side, which an injected SDK cannot make. The VM's end is to fail them. */
  const waiting = [];
  test.skipIf(!isNative)("a wait, a stream and a second command are under way", async () => {
    await submit("followed", "echo started; sleep 600");
    const run = runtime.getRun(handle, "followed");
    const output = run.text({ follow: true });
    expect((await output.next()).value.data).toBe("started\n");
    waiting.push(...[runtime.runScript(handle, { command: "sleep 600" }), run.wait(), output.next()].map(rejectionOf));
  });

  test("killing the VM fails every call on it, and none gets an exit code", async () => {
    const { commandId } = await submit("cut-short", "sleep 600");
    const errors = Promise.all([...waiting, rejectionOf(runtime.exec(handle, "touch /tmp/began; sleep 600"))]);
    const observer = newRuntime();
    await eventually(() => observer.exec(handle, "test -e /tmp/began")).toMatchObject({ exitCode: 0 });

    await crash({ runtime: observer, handle });

    for (const error of await errors) {
      expect(error.message).toMatch(isNative ? /the outcome is unknown|not running/ : /without exit event/);
      expect(error.exitCode).toBeUndefined();
    }
    await rejectionOf(runtime.getScriptStatus(handle, "cut-short", commandId));
  });
});
