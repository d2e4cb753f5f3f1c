// node __test__/released/record.mjs BUILT_CHECKOUT >records.json
// Has a release write its runs, its leases and its pools, and prints what it left in the cloud and in each guest.

import { isUtf8 } from "node:buffer";
import { createRequire } from "node:module";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { startCloud } from "../../testbed/cloud/index.mjs";

/** @import { DurableRunOptions, PoolOptions, RunInfo, RuntimeHandle } from "@agent-relay/microsandbox" */
/** @typedef {DurableRunOptions & { sessionId: string, command: string }} Submission */
/** @typedef {{ mode: string, owner: string, modified: number, text?: string, target?: string }} Entry A folder has no `text` or `target`. */

/** The release's folders, and its link to one of them. */
const STATE = "/tmp/microsandbox-* /var/tmp/microsandbox-* /var/lib/microsandbox-*";
/** A lease this long is still held whenever its record is opened. */
const TWENTY_YEARS_MS = 20 * 365 * 86_400_000;

/** @type {typeof import("@agent-relay/microsandbox")} */
const { MicrosandboxRuntime } = createRequire(import.meta.url)(resolve(process.argv[2], "dist/index.js"));
const cloud = await startCloud();
const runtime = new MicrosandboxRuntime({ backend: cloud.backend, image: "local/busybox:1", homeDir: "/root" });

/**
 * @param {RuntimeHandle} handle
 * @param {string} command
 * @returns {Promise<string>}
 */
async function sh(handle, command) {
  const { output, exitCode } = await runtime.exec(handle, command, { user: "root" });
  if (exitCode !== 0) throw new Error(`${command} exited ${exitCode}: ${output}`);
  return output.trim();
}

/**
 * @param {RuntimeHandle} handle
 * @param {string} path
 * @returns {Promise<Entry>}
 */
async function entryAt(handle, path) {
  const [mode, owner, modified, kind] = (await sh(handle, `stat -c '%a %u:%g %Y %F' '${path}'`)).split(" ");
  const entry = { mode, owner, modified: Number(modified) };
  if (kind === "directory") return entry;
  if (kind === "symbolic") return { ...entry, target: await sh(handle, `readlink '${path}'`) };
  const bytes = await runtime.downloadFile(handle, path);
  if (!isUtf8(bytes)) throw new Error(`${path} is not text, so JSON would not keep its bytes`);
  return { ...entry, text: String(bytes) };
}

/**
 * The cloud's record of a sandbox, and all that the release keeps in its guest.
 * @param {RuntimeHandle} handle
 * @returns {Promise<object>}
 */
async function takeDown(handle) {
  const { id, spec } = (await cloud.sandboxes()).find(({ name }) => name === handle.id);
  const paths = await sh(handle, `find ${STATE} 2>/dev/null | sort`);
  /** @type {Record<string, Entry>} */
  const entries = {};
  for (const path of paths.split("\n")) entries[path] = await entryAt(handle, path);
  return { cloudId: id, spec, bootId: await sh(handle, "cat /proc/sys/kernel/random/boot_id"), entries };
}

/**
 * Starts a run, and waits for its first output.
 * @param {RuntimeHandle} handle
 * @param {Submission} submission
 * @returns {Promise<string>} its command id
 */
async function begin(handle, submission) {
  const { commandId } = await runtime.startScript(handle, submission);
  const chunks = runtime.getRun(handle, submission.sessionId).text({ follow: true });
  await chunks.next();
  await chunks.return();
  return commandId;
}

/**
 * Adds the command id and the times that the release itself gives.
 * @param {RuntimeHandle} handle
 * @param {Submission} submission
 * @returns {Promise<Submission & Pick<RunInfo, "commandId" | "startedAt" | "endedAt">>}
 */
async function withStatus(handle, submission) {
  const { commandId, startedAt, endedAt } = await runtime.getRun(handle, submission.sessionId).status();
  return { ...submission, commandId, startedAt, endedAt };
}

/**
 * Runs that end in each way, and a lease that is held.
 * @returns {Promise<object>}
 */
async function recordRuns() {
  const handle = await runtime.launch({ name: "runs" });
  /** @type {Submission[]} */
  const submissions = [
    { sessionId: "finished", command: "echo out; echo err >&2; printf 'é'; exit 3" },
    { sessionId: "killed", command: "echo started; sleep 600" },
    { sessionId: "timed/out", command: "echo started; sleep 600", killAfterMs: 500 },
    { sessionId: "lost", command: "echo started; sleep 600" },
    { sessionId: "a long id/".repeat(20), command: "echo hashed" },
    { sessionId: "two logs", command: "echo out; echo err >&2; exit 5", separateStderr: true },
  ];
  const runs = [];
  for (const submission of submissions) {
    const commandId = await begin(handle, submission);
    const run = runtime.getRun(handle, submission.sessionId);
    if (run.sessionId === "killed") await run.kill();
    if (run.sessionId === "lost") await sh(handle, `kill -9 ${commandId}`);
    else await run.wait();
    runs.push(await withStatus(handle, submission));
  }
  await (await runtime.acquireLeaseById(handle.id, { ttlMs: 1000 })).release();
  await runtime.acquireLeaseById(handle.id, { ttlMs: TWENTY_YEARS_MS });
  return { runs, ...(await takeDown(handle)) };
}

/**
 * A run that read its input to the end, and one that a crash cut short with a message still to deliver.
 * @returns {Promise<object>}
 */
async function recordInput() {
  const handle = await runtime.launch({ name: "input" });
  const options = { interactive: true, separateStderr: true };
  const answered = { sessionId: "answered", command: "echo asking >&2; echo ready; cat; exit 4", ...options };
  const cutShort = { sessionId: "cut-short", command: "echo asking >&2; echo ready; cat", ...options };

  await begin(handle, answered);
  const first = runtime.getRun(handle, answered.sessionId);
  await first.write("one\n", { key: "turn 1" });
  await first.write("no key\n");
  await first.write("twö\n", { key: "turn 2" });
  await first.endInput();
  await first.wait();

  await begin(handle, cutShort);
  const second = runtime.getRun(handle, cutShort.sessionId);
  const folder = `/tmp/microsandbox-run/${cutShort.sessionId}`;
  await second.write("one\n", { key: "turn 1" });
  await sh(handle, `until grep -q one ${folder}/out && grep -q ' 1$' ${folder}/in/feeder; do sleep 0.1; done`);
  // With its feeder stopped, the next message is recorded and never delivered.
  await sh(handle, `read -r feeder _ <${folder}/in/feeder; kill -STOP $feeder`);
  await second.write("twö\n", { key: "turn 2" });
  await cloud.crash(handle.id);
  await runtime.start(handle);

  const runs = [await withStatus(handle, answered), await withStatus(handle, cutShort)];
  return { runs, ...(await takeDown(handle)) };
}

/**
 * A second holder's lease, tied to a run that is going on. Its own time is soon up, so only the tie can hold it.
 * @returns {Promise<object>}
 */
async function recordTiedLease() {
  const handle = await runtime.launch({ name: "tied" });
  const submission = { sessionId: "tied/build", command: "echo started; sleep 600" };
  await (await runtime.acquireLeaseById(handle.id, { ttlMs: 1000 })).release();
  const lease = await runtime.acquireLeaseById(handle.id, { ttlMs: 60_000 });
  await lease.tieToRun(submission.sessionId);
  await begin(handle, submission);
  return { runs: [await withStatus(handle, submission)], ...(await takeDown(handle)) };
}

/**
 * A full pool of two: one member that is ready, and one that a tenant holds.
 * `nextToken` is the one that the release went on to give the ready member's tenant.
 * @param {Pick<PoolOptions, "labels" | "launch" | "reuse">} identity
 * @returns {Promise<object>}
 */
async function recordPool(identity) {
  const options = { ...identity, size: 2, ttlMs: TWENTY_YEARS_MS };
  const pool = runtime.createPool(options);
  const tenant = await pool.acquire();
  while ((await pool.stats()).ready === 0) await sleep(100);
  const members = await runtime.findAllByLabels(options.labels);
  const ready = await takeDown(members.find(({ id }) => id !== tenant.handle.id));
  const held = await takeDown(tenant.handle);
  const { token: nextToken } = await pool.acquire();
  await pool.close();
  return { options, ready: { nextToken, ...ready }, held: { token: tenant.token, ...held } };
}

const records = {
  runs: await recordRuns(),
  input: await recordInput(),
  tiedLease: await recordTiedLease(),
  pools: {
    plain: await recordPool({ labels: { pool: "plain" } }),
    // It sets all that goes into a pool's identity, and a member's two leases belong to different users.
    reusing: await recordPool({
      labels: { pool: "reusing" },
      reuse: true,
      launch: { labels: { team: "a" }, network: "none", user: "agent", mounts: [{ guestPath: "/cache", volume: "cache" }] },
    }),
  },
};
console.log(JSON.stringify(records, null, 2));
await runtime.close();
await cloud.close();
