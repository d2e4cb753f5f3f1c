// What a worker does. Each scenario knows the right answer to each of its calls.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Faulted } from "./calls.mjs";

/** @import { MicrosandboxRuntime, RuntimeHandle } from "@agent-relay/microsandbox" */

/**
 * @typedef {object} Worker
 * @property {string} name
 * @property {string} folder on the host, its own
 * @property {import("./random.mjs").Random} random
 * @property {import("./calls.mjs").Calls} calls
 * @property {MicrosandboxRuntime} runtime
 * @property {() => MicrosandboxRuntime} newRuntime
 * @property {RuntimeHandle[]} pool
 * @property {Map<string, number>} leaseTokens the highest seen, by sandbox
 */
/** @typedef {(worker: Worker, handle: RuntimeHandle) => Promise<void>} Scenario */

export const POOL_LABELS = { soak: "pool" };

/** Mostly small. The largest takes several frames and, as stdin, a staged file. */
const SIZES = [0, 1, 100, 100, 100, 100, 5000, 5000, 70_000, 600_000];

/**
 * Turns the one rejection that is due into a result.
 * @param {string} name
 * @returns {(error: Error) => string}
 */
const dueError = (name) => (error) => {
  if (error.name !== name) throw error;
  return name;
};

/** @type {Scenario} */
async function command({ runtime, calls, random }, handle) {
  const [word, exitCode] = [random.word(), random.below(200)];
  const result = await calls.once("exec", () => runtime.exec(handle, `echo "$WORD"; echo err >&2; exit ${exitCode}`, { env: { WORD: word } }));
  assert.deepEqual(result, { output: `${word}\nerr\n`, exitCode });
}

/** @type {Scenario} */
async function pipedCommand({ runtime, calls, random }, handle) {
  const stdin = random.bytes(random.pick(SIZES) >> 1).toString("hex");
  let heard = "";
  const { output, exitCode } = await calls.once("runScript", () => runtime.runScript(handle, { command: "cat", stdin, onStdout: (text) => (heard += text) }));
  assert.ok(output === stdin && heard === stdin && exitCode === 0, `cat changed its ${stdin.length} bytes`);
}

/** @type {Scenario} */
async function interruptedCommand({ runtime, calls, random }, handle) {
  const ms = 1 + random.below(20);
  const [options, name] = random.below(2) ? [{ timeoutMs: ms }, "ExecTimeoutError"] : [{ signal: AbortSignal.timeout(ms) }, "TimeoutError"];
  assert.equal(await calls.once("exec", () => runtime.exec(handle, "sleep 600", options).catch(dueError(name))), name);
}

/** @type {Scenario} */
async function file({ runtime, calls, random, name, folder }, handle) {
  const content = random.bytes(random.pick(SIZES));
  const [guestPath, hostPath] = [`/tmp/${name}/file`, join(folder, "file")];
  await calls.once("uploadFile", () => runtime.uploadFile(handle, content, guestPath));
  const toHostPath = random.below(4) === 0;
  const downloaded = await calls.once("downloadFile", () => runtime.downloadFile(handle, guestPath, toHostPath ? hostPath : undefined));
  assert.ok(content.equals(downloaded ?? readFileSync(hostPath)), `a file of ${content.length} bytes came back changed`);
}

/** @type {Scenario} */
async function directory({ runtime, calls, random, name, folder }, handle) {
  const [source, copy, guestDir] = [join(folder, "source"), join(folder, "copy"), `/tmp/${name}/${random.word()}`];
  const files = ["a", "b", "deep/c"].map((path) => ({ path, content: random.bytes(random.below(5000)) }));
  mkdirSync(join(source, "deep"), { recursive: true });
  rmSync(copy, { recursive: true, force: true });
  for (const { path, content } of files) writeFileSync(join(source, path), content);
  await calls.insist("uploadDirectory", () => runtime.uploadDirectory(handle, source, guestDir));
  await calls.insist("downloadDirectory", () => runtime.downloadDirectory(handle, guestDir, copy));
  for (const { path, content } of files) assert.ok(content.equals(readFileSync(join(copy, path))), `${path} came back changed`);
  await calls.insist("exec", () => runtime.exec(handle, `rm -rf ${guestDir}`));
}

/** @type {Scenario} */
async function durableRun({ runtime, calls, random }, handle) {
  const [sessionId, exitCode] = [random.word(), random.below(100)];
  const [tally, output] = [`/tmp/tally-${sessionId}`, `${sessionId}\n`];
  const submit = (text = `echo ran >>${tally}; echo ${sessionId}; exit ${exitCode}`) => runtime.startScript(handle, { sessionId, command: text });
  const run = runtime.getRun(handle, sessionId);

  const twins = await Promise.all([calls.insist("startScript", submit), calls.insist("startScript", submit)]);
  const { commandId } = twins[0];
  assert.ok(twins[1].commandId === commandId && twins.some(({ reconciled }) => reconciled), `admitted twice: ${JSON.stringify(twins)}`);
  const conflict = "MicrosandboxSessionConflictError";
  assert.equal(await calls.insist("startScript", () => submit(`echo rival >>${tally}`).catch(dueError(conflict))), conflict);

  const status = await calls.insist("getScriptStatus", () => runtime.getScriptStatus(handle, sessionId, commandId));
  assert.equal(status.exitCode ?? exitCode, exitCode);
  const followed = await calls.insist("run.text", async () => {
    let text = "";
    for await (const { data } of run.text({ follow: true })) text += data;
    return text;
  });
  assert.equal(followed, output);
  assert.deepEqual(await calls.insist("run.wait", () => run.wait()), { exitCode, reason: "exited" });
  assert.deepEqual(await calls.insist("getExecLogs", () => runtime.getExecLogs(handle, sessionId, commandId)), { output, exitCode });
  const listed = await calls.insist("listRuns", () => runtime.listRuns(handle));
  const { startedAt, endedAt } = await calls.insist("run.status", () => run.status());
  assert.ok(startedAt && endedAt && startedAt <= endedAt, "a run's times are missing or reversed");
  assert.deepEqual(listed.filter((entry) => entry.sessionId === sessionId), [{ sessionId, commandId, state: "exited", exitCode, startedAt, endedAt }]);

  assert.equal(String(await calls.insist("downloadFile", () => runtime.downloadFile(handle, tally))), "ran\n", "a command did not run exactly once");
  await calls.insist("run.remove", () => run.remove());
  await calls.insist("exec", () => runtime.exec(handle, `rm -f ${tally}`));
}

/** @type {Scenario} */
async function killedRun({ runtime, calls, random }, handle) {
  const run = runtime.getRun(handle, random.word());
  await calls.insist("startExec", () => runtime.startExec(handle, "sleep 600", { sessionId: run.sessionId, keepAwake: true }));
  await calls.insist("run.kill", () => run.kill({ graceMs: 100 }));
  const { exitCode, reason } = await calls.insist("run.wait", () => run.wait());
  assert.ok(reason === "killed" && exitCode !== 0, `a killed run ended as ${reason}, with ${exitCode}`);
  await calls.insist("run.remove", () => run.remove());
}

/** @type {Scenario} */
async function lookups({ runtime, calls, pool }, handle) {
  const ids = (/** @type {RuntimeHandle[]} */ handles) => handles.map(({ id }) => id).sort();
  const patient = { timeoutMs: 60_000 };
  assert.equal((await calls.once("getById", () => runtime.getById(handle.id)))?.state, "STARTED");
  assert.equal(await calls.once("getById", () => runtime.getById("nobody")), null);
  assert.deepEqual(await calls.once("getLabels", () => runtime.getLabels(handle)), POOL_LABELS);
  assert.deepEqual(ids(await calls.once("findAllByLabels", () => runtime.findAllByLabels(POOL_LABELS, patient))), ids(pool));
  assert.equal(await calls.once("countByLabels", () => runtime.countByLabels(POOL_LABELS, patient)), pool.length);
}

/** @type {Scenario} */
async function lease({ runtime, calls, leaseTokens }) {
  const before = new Map(leaseTokens);
  const held = await calls.once("acquireLease", () => runtime.acquireLease(POOL_LABELS, { ttlMs: 2000 }));
  if (!held) return;
  const { handle, token } = held;
  assert.ok(token > (before.get(handle.id) ?? 0), `the lease token of ${handle.id} did not rise`);
  leaseTokens.set(handle.id, Math.max(token, leaseTokens.get(handle.id) ?? 0));
  await calls.once("lease.release", () => held.release());
}

/** @type {Scenario} */
async function lifecycle(worker) {
  const { runtime, calls, random } = worker;
  // Some launches lose their callers, and must be reclaimed.
  const createTimeoutSeconds = random.pick([undefined, undefined, 0.001, 0.02]);
  const handle = await calls.once("launch", () => runtime.launch({ createTimeoutSeconds }).catch(dueError("MicrosandboxCreateTimeoutError")));
  if (typeof handle === "string") return;
  try {
    await command(worker, handle);
    await calls.once("stop", () => runtime.stop(handle));
    assert.equal((await calls.once("getById", () => runtime.getById(handle.id)))?.state, "STOPPED");
    await calls.once("start", () => runtime.start(handle));
    await command(worker, handle);
  } finally {
    await calls.insist("destroy", () => runtime.destroy(handle));
  }
}

/** Half are closed, and the rest left to the garbage collector. @type {Scenario} */
async function passingRuntime(worker, handle) {
  const runtime = worker.newRuntime();
  await command({ ...worker, runtime }, handle);
  if (worker.random.below(2)) await worker.calls.once("close", () => runtime.close());
}

/** @type {[Scenario, number][]} */
const WEIGHTS = [
  [command, 70],
  [file, 40],
  [pipedCommand, 20],
  [lookups, 16],
  [durableRun, 12],
  [interruptedCommand, 8],
  [lifecycle, 3],
  [lease, 3],
  [killedRun, 2],
  [directory, 2],
  [passingRuntime, 1],
];
/** @type {Scenario[]} */
const DECK = WEIGHTS.flatMap(([scenario, weight]) => Array(weight).fill(scenario));

/**
 * Plays one scenario, as far as the faults let it go.
 * @param {Worker} worker
 * @returns {Promise<void>}
 */
export async function playScenario(worker) {
  try {
    await worker.random.pick(DECK)(worker, worker.random.pick(worker.pool));
  } catch (error) {
    if (!(error instanceof Faulted)) throw error;
  }
}
