// What a0543bb stored in a guest, as `__test__/released/record.mjs` took it down, still opens whole,
// and its scripts still read what we store.

import { expect, test } from "vitest";
import { commandLine, originalClient } from "../guest/original";
import stored from "../released/a0543bb/records.json";
import scripts from "../released/a0543bb/scripts.json";
import { outputOf, recordOf, sha256 } from "../support/observe";
import { privateSandbox } from "../support/private-cloud";
import { RESTARTED, textOf, withTimes } from "../support/runs";

const folderFor = (cloudId) => `/var/tmp/microsandbox-${sha256(`cloud:${cloudId} None`).slice(0, 32)}`;

/** A sandbox as it is after a restart, had the release used it before. */
async function restored(context) {
  const sandbox = await privateSandbox(context);
  expect(folderFor(stored.cloudId)).toBe(stored.folder);
  const folder = folderFor((await recordOf(sandbox.cloud, sandbox.handle.id)).id);
  const files = Object.entries(stored.files).map(([path, text]) => ({ source: Buffer.from(text), destination: `${folder}/${path}` }));
  await sandbox.runtime.uploadBundle(sandbox.handle, { files, mode: 0o600 });
  return { ...sandbox, folder };
}

const EXPECTED = [
  { state: "exited", exitCode: 3, output: "out\nerr\né" },
  { state: "killed", exitCode: 143, output: "started\n" },
  { state: "timed-out", exitCode: 143, output: "started\n" },
  { state: "lost", exitCode: null, output: "started\n" },
  { state: "exited", exitCode: 0, output: "hashed\n" },
];

test.concurrent.for(stored.runs.map((run, index) => ({ ...run, ...EXPECTED[index] })))(
  "the $state run $sessionId is listed, read, adopted and removed",
  async ({ sessionId, commandId, command, state, exitCode, output }, context) => {
    const { runtime, handle } = await restored(context);
    const run = runtime.getRun(handle, sessionId);
    expect(await runtime.listRuns(handle)).toContainEqual(withTimes({ sessionId, commandId, state, exitCode }));
    expect(await runtime.startScript(handle, { sessionId, command })).toEqual({ sessionId, commandId, reconciled: true });
    await run.kill();
    expect(await run.wait().catch(({ reason }) => reason)).toEqual(state === "lost" ? RESTARTED : { exitCode, reason: state });
    expect([await textOf(run), await runtime.getScriptLogs(handle, sessionId, commandId)]).toEqual([output, { output, exitCode: null, cmdId: commandId }]);
    await run.remove();
    expect(await runtime.listRuns(handle)).toHaveLength(stored.runs.length - 1);
  },
);

test("a held lease is still held, and its token goes on rising once it has expired", async (context) => {
  const sandbox = await restored(context);
  expect(await sandbox.runtime.acquireLease({}, { ttlMs: 1000 })).toBeNull();
  await outputOf(sandbox, `sed -i 's/[0-9]*$/1/' ${sandbox.folder}/lease`);
  expect(await sandbox.runtime.acquireLease({}, { ttlMs: 1000 })).toMatchObject({ token: 3 });
});

test.for([["a0543bb", { scripts }], ["the original", {}]])("%s polls, adopts and reads an interactive run with two logs", async ([, options], context) => {
  const sandbox = await privateSandbox(context);
  const older = originalClient((argv) => outputOf(sandbox, commandLine(argv)), options);
  const [sessionId, command] = ["chat", "cat; echo warning >&2; exit 4"];
  const { commandId } = await sandbox.runtime.startScript(sandbox.handle, { sessionId, command, interactive: true, separateStderr: true });
  const run = sandbox.runtime.getRun(sandbox.handle, sessionId);
  await run.write("hello");
  expect([await older.status(sessionId), await older.admit(sessionId, command)]).toEqual(["RUNNING", `CLAIMED ${commandId}`]);
  await run.endInput();
  await run.wait();
  expect([await older.status(sessionId), await older.log(sessionId)]).toEqual(["EXIT 4", "hello"]);
});
