import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { MicrosandboxLeaseLostError, MicrosandboxUnsupportedError } from "@agent-relay/microsandbox";
import { expect, onTestFinished, test } from "vitest";
import { eventually } from "../support/observe";
import { BUSYBOX, isLocal, isNative, MINIMAL, newRuntime, NONROOT, ON_MICROVM, ownSandbox, rejectionOf, SHARED_LABELS, sharedSandbox, startProcess, unique } from "../support/sandboxes";

const LONG = { ttlMs: 600_000 };

/** The shared sandboxes as a pool: a root one, a non-root one and one with few tools. */
async function sharedPool() {
  for (const image of [BUSYBOX, NONROOT, MINIMAL]) await sharedSandbox(image);
  const runtime = newRuntime();
  const ids = (await runtime.findAllByLabels(SHARED_LABELS)).map(({ id }) => id).sort();
  async function acquire(options = LONG) {
    const lease = await runtime.acquireLease(SHARED_LABELS, options);
    if (lease) onTestFinished(() => lease.release());
    return lease;
  }
  return { runtime, labels: SHARED_LABELS, ids, acquire };
}

/** The same pool with all of its sandboxes leased but one. */
async function poolOfOne() {
  const pool = await sharedPool();
  for (let free = pool.ids.length; free > 1; free--) await pool.acquire();
  return pool;
}

async function ownPool(size) {
  const labels = { pool: unique() };
  const sandboxes = await Promise.all(Array.from({ length: size }, () => ownSandbox({ labels })));
  return { runtime: newRuntime(), labels, ids: sandboxes.map(({ handle }) => handle.id).sort() };
}

/** Prints a line for each lease that it held. A doomed worker dies holding its first. */
const WORKER = `
  import { once } from "node:events";
  import { writeSync } from "node:fs";
  import { setTimeout as sleep } from "node:timers/promises";
  const runtime = newRuntime();
  await runtime.countByLabels(input.labels);
  writeSync(2, "ready");
  await once(process.stdin.resume(), "end");
  for (let held = 0; held < 2; ) {
    const lease = await runtime.acquireLease(input.labels, { ttlMs: input.ttlMs });
    if (!lease) { await sleep(input.ttlMs / 8 * (1 + Math.random())); continue; }
    const from = Date.now(), expiry = Date.parse(lease.expiresAt);
    await runtime.exec(lease.handle, "sleep 0.1");
    const until = input.isDoomed ? expiry : Math.min(Date.now(), expiry);
    writeSync(1, JSON.stringify({ id: lease.handle.id, token: lease.token, from, until }) + "\\n");
    if (input.isDoomed) process.kill(process.pid, "SIGKILL");
    await lease.release();
    held++;
  }`;

test.skipIf(!isNative)("callers at once each get a sandbox of their own, and the rest get null", async () => {
  const { runtime, ids, acquire } = await sharedPool();
  const began = Date.now();
  const leases = (await Promise.all(Array.from({ length: ids.length + 2 }, () => acquire()))).filter((lease) => lease !== null);
  expect(leases.map(({ handle }) => handle.id).sort()).toEqual(ids);
  for (const { handle, expiresAt } of leases) {
    expect(Date.parse(expiresAt) - LONG.ttlMs).toSatisfy((granted) => granted >= began && granted <= Date.now());
    expect(await runtime.exec(handle, "echo hi")).toEqual({ output: "hi\n", exitCode: 0 });
  }
  expect(await runtime.acquireLease({ pool: unique() }, LONG)).toBeNull();
});

test.skipIf(!isNative)("an expired lease is taken over; its holder's renew then fails, and its release is harmless", async () => {
  const { acquire } = await poolOfOne();
  const stale = await acquire({ ttlMs: 700 });
  let next;
  await eventually(async () => (next = await acquire())).not.toBeNull();
  expect(Date.now()).toBeGreaterThanOrEqual(Date.parse(stale.expiresAt));
  expect(next).toMatchObject({ handle: { id: stale.handle.id }, token: stale.token + 1 });

  const error = await rejectionOf(stale.renew());
  expect(error).toBeInstanceOf(MicrosandboxLeaseLostError);
  expect(error).toMatchObject({ sandboxName: stale.handle.id, token: stale.token });
  await stale.release();
  expect(await acquire()).toBeNull();
  await next.renew();
});

test.skipIf(!isNative)("renewing moves the expiry in the guest, even of a lease that has run out with no taker", async () => {
  const { acquire } = await poolOfOne();
  const lease = await acquire({ ttlMs: 1000 });
  await sleep(1100);
  const renewed = Date.now();
  await lease.renew();
  expect(Date.parse(lease.expiresAt)).toBeGreaterThanOrEqual(renewed + 1000);
  await eventually(acquire).not.toBeNull();
  expect(Date.now()).toBeGreaterThanOrEqual(renewed + 1000);
});

test.skipIf(!isNative)("`await using` releases a lease, which gave no ownership", async () => {
  const { runtime, acquire } = await poolOfOne();
  let released;
  {
    await using lease = await runtime.acquireLease(SHARED_LABELS, { ttlMs: Infinity });
    released = lease;
    await runtime.stop(lease.handle);
    await runtime.destroy(lease.handle);
    expect(await runtime.getById(lease.handle.id)).toMatchObject({ state: "STARTED" });
    expect(await acquire()).toBeNull();
  }
  expect(await rejectionOf(released.renew())).toBeInstanceOf(MicrosandboxLeaseLostError);
  expect(await acquire()).toMatchObject({ token: released.token + 1 });
});

test.skipIf(!isNative).each([{ network: "none" }, { secrets: [{ env: "KEY", value: "v", hosts: ["api.example"] }] }])(
  "a runtime with %j is handed no sandbox that was launched without it, though its listings have them",
  ON_MICROVM,
  async (policy) => {
    await sharedSandbox();
    const runtime = newRuntime(policy);
    expect(await runtime.acquireLease(SHARED_LABELS, LONG)).toBeNull();
    expect(await runtime.findByLabels(SHARED_LABELS)).toBeNull();
    expect(await runtime.findAllByLabels(SHARED_LABELS)).not.toEqual([]);
  },
);

test.skipIf(!isNative).each([undefined, {}, { ttlMs: 0 }, { ttlMs: -1 }, { ttlMs: Number.NaN }, { ttlMs: "1" }])("the options %o are refused", async (options) => {
  expect((await rejectionOf(newRuntime().acquireLease(SHARED_LABELS, options))).message).toContain("ttlMs");
});

const [processes, doomed] = isLocal ? [5, 2] : [32, 8];
test.skipIf(!isNative)(`${processes} processes, of which ${doomed} are killed holding a lease, never hold one sandbox together`, async () => {
  const { runtime, labels, ids } = isLocal ? await sharedPool() : await ownPool(4);
  const ttlMs = isLocal ? 6000 : 2500;
  const workers = Array.from({ length: processes }, (_, index) => startProcess(WORKER, { labels, ttlMs, isDoomed: index < doomed }));
  await Promise.all(workers.map(({ child }) => once(child.stderr, "data")));
  for (const { child } of workers) child.stdin.end();
  const ends = await Promise.all(workers.map(({ ended }) => ended));
  expect(ends.map(({ code, signal, stderr }) => [signal ?? code, stderr])).toEqual(ends.map((_, index) => [index < doomed ? "SIGKILL" : 0, "ready"]));

  const holdings = ends.flatMap(({ stdout }) => stdout.trim().split("\n").map((line) => JSON.parse(line)));
  expect(holdings).toHaveLength(2 * processes - doomed);
  // Every sandbox comes free again, whatever became of its last holder.
  for (const _ of ids) {
    let lease;
    await eventually(async () => (lease = await runtime.acquireLease(labels, LONG))).not.toBeNull();
    onTestFinished(() => lease.release());
    holdings.push({ id: lease.handle.id, token: lease.token, from: Date.now() });
  }
  for (const id of ids) {
    const turns = holdings.filter((holding) => holding.id === id).sort((a, b) => a.token - b.token);
    for (const [index, turn] of turns.slice(1).entries()) {
      // A grant that came too late to be used takes a token too.
      expect(turn.token).toBeGreaterThan(turns[index].token);
      expect(turn.from).toBeGreaterThanOrEqual(turns[index].until);
    }
  }
});

test.skipIf(isNative)("an injected SDK refuses to lease", async () => {
  const error = await rejectionOf(newRuntime().acquireLease(SHARED_LABELS, LONG));
  expect(error).toBeInstanceOf(MicrosandboxUnsupportedError);
  expect(error).toMatchObject({ code: "unsupported", feature: "acquireLease" });
});
