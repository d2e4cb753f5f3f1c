// What each release stored, as `__test__/released/record.mjs` took it down, still opens whole.

import { describe, expect, test } from "vitest";
import { commandLine, DEFAULT_STATE_DIR, originalClient } from "../guest/original";
import of02268d0 from "../released/02268d0/records.json";
import a0543bbRecords from "../released/a0543bb/records.json";
import scripts from "../released/02268d0/scripts.json";
import { outputOf, recordOf, sha256, untilExists } from "../support/observe";
import { privateCloud, privateSandbox } from "../support/private-cloud";
import { fingerprintOf, fromFilesAlone, restore } from "../support/released";
import { RESTARTED, runsIn, textOf, withTimes } from "../support/runs";
import { BUSYBOX, NONROOT, rejectionOf } from "../support/sandboxes";

const ofA0543bb = fromFilesAlone(a0543bbRecords);
const A_MINUTE = { ttlMs: 60_000 };

/** A sandbox as it is after a restart, had the release used it before. */
async function restored(context, stored) {
  const started = await privateCloud(context);
  return { ...started, ...(await restore(started, stored)) };
}

const OUTCOMES = {
  finished: { state: "exited", exitCode: 3, output: "out\nerr\né" },
  killed: { state: "killed", exitCode: 143, output: "started\n" },
  "timed/out": { state: "timed-out", exitCode: 143, output: "started\n" },
  lost: { state: "lost", exitCode: null, output: "started\n" },
  ["a long id/".repeat(20)]: { state: "exited", exitCode: 0, output: "hashed\n" },
  "two logs": { state: "exited", exitCode: 5, output: "out\n", stderr: "err\n" },
  answered: { state: "exited", exitCode: 4, output: "ready\none\nno key\ntwö\n", stderr: "asking\n" },
  "cut-short": { state: "lost", exitCode: null, output: "ready\none\n", stderr: "asking\n" },
  "tied/build": { state: "lost", exitCode: null, output: "started\n" },
};

const runsOf = (release, stored) => stored.runs.map((run) => ({ release, stored, ...run, ...OUTCOMES[run.sessionId] }));

/** Files are restored with their times to the second. */
const toTheSecond = (time) => time && expect.stringContaining(time.slice(0, 19));

test.concurrent.for([
  ...runsOf("a0543bb", ofA0543bb),
  ...runsOf("02268d0", of02268d0.runs),
  ...runsOf("02268d0", of02268d0.input),
  ...runsOf("02268d0", of02268d0.tiedLease),
])("the $state run $sessionId of $release is listed, read, adopted and removed", async (recorded, context) => {
  const { stored, sessionId, commandId, command, interactive, separateStderr, startedAt, endedAt, state, exitCode, output, stderr } = recorded;
  const { runtime, handle } = await restored(context, stored);
  const run = runtime.getRun(handle, sessionId);
  const info = withTimes({ sessionId, commandId, state, exitCode });
  if (startedAt) Object.assign(info, { startedAt: toTheSecond(startedAt), endedAt: toTheSecond(endedAt) });
  expect(await runtime.listRuns(handle)).toContainEqual(info);
  expect(await run.status()).toEqual(info);
  expect(await run.getCommand()).toBe(command);

  const submission = { sessionId, command, interactive, separateStderr };
  expect(await runtime.startScript(handle, submission)).toEqual({ sessionId, commandId, reconciled: true });
  await expect(runtime.startScript(handle, { ...submission, command: "true" })).rejects.toMatchObject({ name: "MicrosandboxSessionConflictError" });

  await run.kill();
  expect(await run.wait().catch(({ reason }) => reason)).toEqual(state === "lost" ? RESTARTED : { exitCode, reason: state });
  expect(await textOf(run)).toBe(output);
  expect(await runtime.getScriptLogs(handle, sessionId, commandId)).toEqual({ output, exitCode: null, cmdId: commandId });
  if (separateStderr) expect(await textOf(run, { stream: "stderr" })).toBe(stderr);

  await run.remove();
  expect((await rejectionOf(run.status())).code).toBe("runNotFound");
  expect(await runtime.listRuns(handle)).toHaveLength(stored.runs.length - 1);
});

test.concurrent.for([
  ["answered", "inputClosed"],
  // Its second message was recorded, and never delivered.
  ["cut-short", "runLost"],
])("the run %s of 02268d0 knows the keys of its input until it is removed", async ([sessionId, refusal], context) => {
  const { runtime, handle } = await restored(context, of02268d0.input);
  const run = runtime.getRun(handle, sessionId);
  for (const [key, data] of Object.entries({ "turn 1": "one\n", "turn 2": "twö\n" })) {
    expect(await run.write(data, { key })).toEqual({ duplicate: true });
    expect((await rejectionOf(run.write("other\n", { key }))).code).toBe("inputConflict");
  }
  expect((await rejectionOf(run.write("three\n", { key: "turn 3" }))).code).toBe(refusal);

  await run.remove();
  await runtime.startScript(handle, { sessionId, command: "cat", interactive: true });
  expect(await run.write("other\n", { key: "turn 1" })).toEqual({ duplicate: false });
  await run.endInput();
  expect(await textOf(run, { follow: true })).toBe("other\n");
});

describe.concurrent("a lease", () => {
  test("of a0543bb is still held, and its token goes on rising once it has expired", async (context) => {
    const sandbox = await restored(context, ofA0543bb);
    expect(await sandbox.runtime.acquireLease({}, { ttlMs: 1000 })).toBeNull();
    await outputOf(sandbox, "sed -i 's/[0-9]* - 0 -$/1 - 0 -/' /var/lib/microsandbox-*/lease; ! ls /var/tmp/microsandbox-*/lease");
    expect(await sandbox.runtime.acquireLease({}, { ttlMs: 1000 })).toMatchObject({ token: 3 });
  });

  test.for([
    ["by its time", of02268d0.runs],
    // Its own time is up, and a run that was lost to a restart counts as ending now.
    ["by its tie", of02268d0.tiedLease],
  ])("of 02268d0 is still held %s, is resumed by its token alone, and passes on", async ([, stored], context) => {
    const { runtime, handle } = await restored(context, stored);
    expect(await runtime.getLease(handle)).toEqual({ token: 2, expiresAt: expect.any(String) });
    expect(await runtime.acquireLease({}, A_MINUTE)).toBeNull();
    await expect(runtime.resumeLease(handle, 1, A_MINUTE)).rejects.toMatchObject({ name: "MicrosandboxLeaseLostError" });

    const resumed = await runtime.resumeLease(handle, 2, A_MINUTE);
    await resumed.renew();
    await resumed.release();
    expect(await runtime.getLease(handle)).toBeNull();
    expect(await runtime.acquireLease({}, A_MINUTE)).toMatchObject({ token: 3 });
  });

  test("of 02268d0 has no end while the run that it is tied to lives, also once it is resumed", async (context) => {
    const { runtime, handle } = await restored(context, of02268d0.tiedLease);
    const [{ sessionId, command }] = of02268d0.tiedLease.runs;
    const run = runtime.getRun(handle, sessionId);
    // No process can be restored, but a tie is to a session id, which a new run can take.
    await run.remove();
    await runtime.startScript(handle, { sessionId, command });
    expect(await runtime.getLease(handle)).toEqual({ token: 2, expiresAt: null });
    expect(await runtime.acquireLease({}, A_MINUTE)).toBeNull();

    await runtime.resumeLease(handle, 2, A_MINUTE);
    expect(await runtime.getLease(handle)).toEqual({ token: 2, expiresAt: null });
    await run.kill();
    expect(await runtime.getLease(handle)).toEqual({ token: 2, expiresAt: expect.any(String) });
  });
});

describe.concurrent.for(Object.entries(of02268d0.pools))("the %s pool of 02268d0", ([, stored]) => {
  async function restoredPool(context) {
    const started = await privateCloud(context);
    const ready = await restore(started, stored.ready, { sameBoot: true });
    const held = await restore(started, stored.held, { sameBoot: true });
    return { ...started, ready, held };
  }
  const memberAt = (stage) => ({ pool: stored.held.spec.labels["agent-relay.pool"], version: null, stage });

  test("is listed and removed without its options, but for the member that has a tenant", async (context) => {
    const { cloud, runtime, ready, held } = await restoredPool(context);
    const { labels, launch } = stored.options;
    expect(await runtime.findAllByLabels(labels, { owned: true })).toHaveLength(2);
    expect([await runtime.getPoolMember(ready.handle), await runtime.getPoolMember(held.handle)]).toEqual([memberAt("ready"), memberAt("leased")]);
    expect(await runtime.getLabels(ready.handle)).toEqual({ ...labels, ...launch?.labels });
    expect(await runtime.acquireLease(labels, A_MINUTE)).toBeNull();

    expect([await runtime.destroyUnlessLeased(ready.handle), await runtime.destroyUnlessLeased(held.handle)]).toEqual([true, false]);
    expect(await runtime.getLease(held.handle)).toEqual({ token: stored.held.token, expiresAt: expect.any(String) });
    expect(await cloud.sandboxes()).toMatchObject([{ id: held.cloudId }]);
  });

  // Its name does not say which `env` or sizes it has.
  test("is an earlier version to a new pool, and its tenant can resume and release its lease", async (context) => {
    const { cloud, runtime, ready, held } = await restoredPool(context);
    await using pool = runtime.createPool(stored.options);
    expect([ready.handle.id, held.handle.id]).not.toContain((await pool.acquire()).handle.id);

    const resumed = await runtime.resumeLease(held.handle, stored.held.token, A_MINUTE);
    await outputOf({ runtime, handle: resumed.handle }, "true");
    await resumed.release();
    expect(await runtime.getById(held.handle.id)).toBeNull();
    await pool.destroy();
    expect(await recordOf(cloud, ready.handle.id)).toMatchObject({ status: "running" });
  });
});

test.concurrent.for([BUSYBOX, NONROOT])("the live runs of 02268d0 in %s are awaited, followed and killed, and know their keys", async (image, context) => {
  const sandbox = await privateSandbox(context, { image });
  const { cloud, runtime, handle } = sandbox;
  const home = `/var/tmp/microsandbox-${fingerprintOf((await recordOf(cloud, handle.id)).id)}`;
  const folder = `${home}/microsandbox-run`;
  const call = async (name, args, stdin?) => (await outputOf(sandbox, commandLine(["/bin/sh", "-c", scripts[name], name, ...args]), { stdin })).trim();
  const admit = (id, command) => call("admit", [command, `${folder}/${id}`, folder, "/bin/sh", "/proc", ...Array(7).fill(""), scripts.feeder]);
  await call("link", [DEFAULT_STATE_DIR, home]);
  await admit("ends", `head -n 1; ${untilExists("/tmp/go")}; echo done; exit 3`);
  await admit("endless", "setsid sleep 600 & echo $!; wait");
  expect(await call("write", [`${folder}/ends`, "/proc", "0", sha256("key"), sha256("one\n"), "c", "4"], "one\n")).toBe("WRITTEN");

  const [ends, endless] = ["ends", "endless"].map((id) => runtime.getRun(handle, id));
  expect(await ends.write("one\n", { key: "key" })).toEqual({ duplicate: true });
  expect(await rejectionOf(ends.write("two\n"))).toMatchObject({ code: "inputClosed", message: expect.stringContaining("earlier release") });
  const ending = Promise.all([ends.wait(), textOf(ends, { follow: true })]);
  await outputOf(sandbox, ": >/tmp/go");
  expect(await ending).toEqual([{ exitCode: 3, reason: "exited" }, "one\ndone\n"]);
  await endless.kill();
  expect([await endless.wait(), await runsIn(sandbox).alive([(await textOf(endless)).trim()])]).toEqual([{ exitCode: 143, reason: "killed" }, []]);
  await outputOf(sandbox, "rm -rf /tmp/* /var/tmp/*");
  expect(await runtime.listRuns(handle)).toHaveLength(2);
});

test("the original polls, adopts and reads an interactive run with two logs", async (context) => {
  const sandbox = await privateSandbox(context, { image: NONROOT });
  const older = originalClient((argv) => outputOf(sandbox, commandLine(argv)));
  const [sessionId, command] = ["chat", "cat; echo warning >&2; exit 4"];
  const { commandId } = await sandbox.runtime.startScript(sandbox.handle, { sessionId, command, interactive: true, separateStderr: true });
  const run = sandbox.runtime.getRun(sandbox.handle, sessionId);
  await run.write("hello");
  expect([await older.status(sessionId), await older.admit(sessionId, command)]).toEqual(["RUNNING", `CLAIMED ${commandId}`]);
  await run.endInput();
  await run.wait();
  expect([await older.status(sessionId), await older.log(sessionId)]).toEqual(["EXIT 4", "hello"]);
});
