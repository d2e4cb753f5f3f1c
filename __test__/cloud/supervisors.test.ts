// The helper and an injected SDK's scripts keep one format, so each works on the other's runs.
// `__test__/suite` holds both to the same behaviour on their own.

import * as sdk from "microsandbox";
import { describe, expect, test } from "vitest";
import { eventually } from "../support/observe";
import { PROCESS_GONE, RECORD_GONE, runsIn, textOf, withTimes } from "../support/runs";
import { BUSYBOX, newRuntime, NONROOT, ownSandbox, rejectionOf, sharedSandbox, unique } from "../support/sandboxes";

const SUPERVISORS = { helper: {}, scripts: { sdk } };

describe.each([
  ["helper", "scripts", BUSYBOX],
  ["helper", "scripts", NONROOT],
  ["scripts", "helper", BUSYBOX],
  ["scripts", "helper", NONROOT],
])("a run of the %s, through the %s, in %s,", (maker, reader, image) => {
  async function start(command, options = {}) {
    const { runtime, handle } = await sharedSandbox(image);
    await runtime.listRuns(handle);
    const [ours, theirs] = [maker, reader].map((name) => runsIn({ runtime: newRuntime(SUPERVISORS[name]), handle }));
    const { sessionId, commandId } = await ours.submit(command, options);
    const job = await theirs.submit(command, { sessionId });
    expect(job).toMatchObject({ commandId, reconciled: true });
    return { ...theirs, ...job };
  }

  test("is followed, awaited, read, listed and removed", async () => {
    const { passed, open } = runsIn(await sharedSandbox(image)).gate();
    const command = `echo out; echo err >&2; ${passed}; echo last; exit 3`;
    const { run, sessionId, commandId, submit, status, result, listed } = await start(command, { sessionId: unique("é/".repeat(40)), separateStderr: true });
    expect([await status(), await run.getCommand(), (await rejectionOf(run.remove())).code]).toEqual([{ exitCode: null }, command, "runNotFinished"]);
    expect((await rejectionOf(submit("true", { sessionId }))).name).toBe("MicrosandboxSessionConflictError");
    const ending = Promise.all([textOf(run, { follow: true }), run.wait()]);
    await open();
    expect(await ending).toEqual(["out\nlast\n", { exitCode: 3, reason: "exited" }]);
    expect([await result(), await textOf(run, { stream: "stderr" })]).toEqual([{ output: "out\nlast\n", exitCode: 3 }, "err\n"]);
    expect(await listed()).toEqual(withTimes({ sessionId, commandId, state: "exited", exitCode: 3 }));
    await run.remove();
    expect((await rejectionOf(status())).reason).toBe(RECORD_GONE);
  });

  test("is killed with its whole tree, after time to tidy up", async () => {
    const tree = `setsid sh -c 'trap "" TERM; echo $$; exec sleep 600' & trap 'echo tidied; exit 0' TERM; sleep 600 & wait`;
    const { run, printed, alive } = await start(tree, { killAfterMs: 600_000 });
    await printed("\n");
    await run.kill({ graceMs: 500 });
    const [pid, rest] = (await textOf(run)).split("\n");
    expect([await run.wait(), rest, await alive([pid])]).toEqual([{ exitCode: 143, reason: "killed" }, "tidied", []]);
  });

  test("says which limit ended it", async () => {
    const [late, loud] = [await start("sleep 600", { killAfterMs: 100 }), await start("yes", { maxLogBytes: 4 })];
    expect([(await late.run.wait()).reason, (await loud.run.wait()).reason]).toEqual(["timed-out", "log-limit"]);
    expect(await loud.result()).toMatchObject({ output: "y\ny\n", truncated: true });
  });

  test("is lost with its supervisor, and what it left can still be killed", async () => {
    const { run, commandId, printed, sh, alive } = await start("echo $$; exec sleep 600");
    await printed("\n");
    await sh(`kill -9 ${commandId}`);
    expect((await rejectionOf(run.wait())).reason).toBe(PROCESS_GONE);
    const pids = [(await textOf(run)).trim()];
    expect(await alive(pids)).toEqual(pids);
    // Only the helper goes by the tag, which is all that marks a process whose pipe nobody reads.
    await newRuntime().getRun((await sharedSandbox(image)).handle, run.sessionId).kill();
    await eventually(() => alive(pids)).toEqual([]);
  });
});

test("another sandbox's records on a mount are set aside, and never deleted", async () => {
  const [mounts, runStateDir] = [[{ volume: unique("runs"), guestPath: "/var/lib" }], "/var/lib/chosen"];
  for (const owner of ["first", "second"]) {
    const sandbox = await ownSandbox({ mounts });
    const { runtime, handle } = sandbox;
    for (const through of [runtime, newRuntime({ runStateDir })]) {
      expect(await through.listRuns(handle)).toEqual([]);
      await runsIn({ runtime: through, handle }).finish(`echo ${owner}`, { sessionId: "job" });
    }
    expect(await runsIn(sandbox).sh("find /var/lib -name out | xargs cat | grep -c first")).toBe("2\n");
  }
});
