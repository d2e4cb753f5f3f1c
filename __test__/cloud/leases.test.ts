import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { MicrosandboxLeaseLostError } from "@agent-relay/microsandbox";
import { expect, onTestFinished, test } from "vitest";
import { agentProxy } from "../support/faults-proxy";
import { eventually, outputOf, untilExists } from "../support/observe";
import { privateCloud, privateSandbox } from "../support/private-cloud";
import { BUSYBOX, cloudControls, inAnotherProcess, MINIMAL, newRuntime, NONROOT, ownSandbox, rejectionOf, unique } from "../support/sandboxes";

const LONG = { ttlMs: 600_000 };

test("a runtime with a policy leases only sandboxes launched under the same one, whose labels hold no secret", async () => {
  const labels = { pool: unique() };
  const secrets = (value) => [{ env: "KEY", value, hosts: ["a.example"] }];
  const policies = [
    { network: "none" },
    { network: { allow: ["a.example"] } },
    { network: { allow: ["a.example", "b.example"] } },
    { network: { allow: ["a.example"] }, secrets: secrets("hunter2") },
  ];
  const sandboxes = await Promise.all(policies.map((policy) => ownSandbox({ labels, ...policy })));
  for (const [index, policy] of policies.entries()) {
    const runtime = newRuntime(policy);
    const { handle } = await runtime.acquireLease(labels, LONG);
    expect(handle.id).toBe(sandboxes[index].handle.id);
    expect(await runtime.acquireLease(labels, LONG)).toBeNull();
    expect(JSON.stringify(await runtime.getLabels(handle))).not.toContain("hunter2");
  }
});

test.each(["toGuest", "toClient"])("a connection cut %s grants, renews and releases a lease once", async (direction) => {
  const labels = { pool: unique() };
  const { runtime, handle } = await ownSandbox({ labels });
  const cloud = await cloudControls();
  // Once the helper is up, the next frame each way is the lease's.
  async function cutNext() {
    await runtime.exec(handle, "sleep 0.2");
    await cloud.fault({ route: "agent", name: handle.id, action: "cut", direction, afterEffect: direction === "toGuest" });
  }

  await cutNext();
  const lease = await runtime.acquireLease(labels, LONG);
  expect(lease.token).toBe(1);
  await cutNext();
  await lease.renew();
  await cutNext();
  await lease.release();
  expect((await cloud.faults()).map(({ fired }) => fired)).toEqual([1, 1, 1]);
  expect((await runtime.acquireLease(labels, LONG)).token).toBe(2);
});

test("a stopped sandbox is not leased, and a lease does not pass to a new sandbox of the same name", async () => {
  const labels = { pool: unique() };
  const { runtime: owner, handle } = await ownSandbox({ labels });
  const runtime = newRuntime();
  const old = await runtime.acquireLease(labels, LONG);
  await owner.stop(handle);
  expect(await runtime.acquireLease(labels, LONG)).toBeNull();
  expect((await rejectionOf(old.renew())).message).toContain("not running");

  await owner.destroy(handle);
  await owner.launch({ name: handle.id, labels });
  const current = await runtime.acquireLease(labels, LONG);
  expect(await rejectionOf(old.renew())).toBeInstanceOf(MicrosandboxLeaseLostError);
  await old.release();
  expect(await runtime.acquireLease(labels, LONG)).toBeNull();
  await current.renew();
});

test("a sandbox that cannot keep a lease is passed over, and is an error rather than null when no other is free", async () => {
  const labels = { pool: unique() };
  const sound = await ownSandbox({ labels });
  const { runtime, handle } = await ownSandbox({ labels });
  await runtime.exec(handle, "rm -rf /var/lib; : >/var/lib");
  expect((await runtime.acquireLease(labels, LONG)).handle.id).toBe(sound.handle.id);
  expect((await rejectionOf(runtime.acquireLease(labels, LONG))).message).toContain(handle.id);
});

test("an acquisition that is aborted after the guest has granted it leaves the sandbox free", async () => {
  const labels = { pool: unique() };
  const { runtime, handle } = await ownSandbox({ labels });
  const controller = new AbortController();
  const { signal } = controller;
  const proxy = await agentProxy(handle.id, ({ direction, bytes, forward }) => (direction === "toClient" && /n-[0-9a-f]{32}/.test(bytes.toString("latin1")) && !signal.aborted ? controller.abort() : forward()));
  onTestFinished(proxy.close);
  expect(await rejectionOf(newRuntime(proxy.overrides).acquireLease(labels, { ...LONG, signal }))).toBe(signal.reason);
  await eventually(async () => (await runtime.acquireLease(labels, LONG))?.token, 20_000).toBe(2);
});

async function leased(context, options, overrides) {
  const sandbox = await privateSandbox(context, overrides);
  const { runtime, handle, another } = sandbox;
  const lease = await runtime.acquireLeaseById(handle.id, options);
  return { ...sandbox, lease, tryToTake: () => another().acquireLeaseById(handle.id, LONG) };
}

test.concurrent.for([BUSYBOX, NONROOT, MINIMAL])("emptying the temporary folders of %s frees no lease, and lowers no token", async (image, context) => {
  const sandbox = await leased(context, LONG, { image });
  const wipe = () => outputOf(sandbox, "rm -rf /var/tmp/* /tmp/*");
  await wipe();
  expect(await sandbox.tryToTake()).toBeNull();
  await sandbox.lease.renew();
  await sandbox.lease.release();
  await wipe();
  expect((await sandbox.tryToTake()).token).toBe(2);
});

test.concurrent("a lease by name is null for a sandbox that is absent, stopped or under another policy", async (context) => {
  const { runtime, handle, another } = await privateSandbox(context);
  expect([await runtime.acquireLeaseById("absent", LONG), await another({ network: "none" }).acquireLeaseById(handle.id, LONG)]).toEqual([null, null]);
  await runtime.stop(handle);
  expect(await runtime.acquireLeaseById(handle.id, LONG)).toBeNull();
});

test.concurrent("another process resumes a lease by its token, unless it has passed on", async (context) => {
  const { runtime, another, lease, tryToTake } = await leased(context, { ttlMs: 1 });
  const { handle, token } = JSON.parse(JSON.stringify(lease));
  const resumed = await another().resumeLease(handle, token, LONG);
  expect([resumed.token, resumed.handle.id, await tryToTake()]).toEqual([token, handle.id, null]);
  const isLost = (...args) => expect(another().resumeLease(...args, LONG)).rejects.toBeInstanceOf(MicrosandboxLeaseLostError);
  await isLost(handle, token + 1);
  await resumed.release();
  await isLost(handle, token);

  await runtime.destroy(handle);
  await isLost(handle, token);
  await runtime.launch({ name: handle.id });
  expect((await tryToTake()).token).toBe(token);
  await isLost(handle, token);
});

test.concurrent.for([[BUSYBOX], [NONROOT], [NONROOT, 0]])("in %s a lease holds while its run (of user %s) lives, and for `keepMs` after", async ([image, user], context) => {
  const ttlMs = 1500;
  const sandbox = await leased(context, { ttlMs }, { image });
  const { runtime, handle, lease, tryToTake } = sandbox;
  await runtime.startScript(handle, { sessionId: "a job", command: untilExists("/tmp/go"), user });
  await lease.tieToRun("a job", { keepMs: ttlMs });
  await sleep(ttlMs + 200);
  expect(await tryToTake()).toBeNull();
  const beforeEnd = Date.now();
  await outputOf(sandbox, ": >/tmp/go");
  if (image === BUSYBOX) await runtime.getRun(handle, "a job").remove({ kill: true });
  await eventually(tryToTake).toMatchObject({ token: 2 });
  expect(Date.now() - beforeEnd).toBeGreaterThanOrEqual(ttlMs - 20);
});

test.concurrent("a lease that is tied before its run starts holds too, and one whose run never comes expires", async (context) => {
  const { runtime, handle, another, lease, tryToTake } = await leased(context, { ttlMs: 1000 });
  await lease.tieToRun("never", { keepMs: 1000 });
  let next;
  await eventually(async () => (next = await another().acquireLeaseById(handle.id, { ttlMs: 1000 }))).not.toBeNull();
  await next.tieToRun("later");
  await runtime.startScript(handle, { sessionId: "later", command: "sleep 600" });
  await sleep(1200);
  expect(await tryToTake()).toBeNull();
  await next.release();
  expect(await tryToTake()).not.toBeNull();
});

test.concurrent("a lease that renews itself outlives its time, and its signal aborts once it cannot", async (context) => {
  const { cloud, handle, lease, tryToTake } = await leased(context, { ttlMs: 3000, autoRenew: true });
  const first = Date.parse(lease.expiresAt);
  await cloud.stallConnections(handle.id);
  await eventually(() => Date.parse(lease.expiresAt)).toBeGreaterThan(first + 3000);
  expect([lease.signal.aborted, await tryToTake()]).toEqual([false, null]);

  await cloud.fault({ route: "agent", action: "hang", times: Infinity });
  await cloud.stallConnections(handle.id);
  await once(lease.signal, "abort");
  expect(lease.signal.reason).toBeInstanceOf(MicrosandboxLeaseLostError);
});

test("a lease goes on renewing itself while its holder keeps 200 processes and a transfer going", async (context) => {
  const { runtime, handle, lease, tryToTake } = await leased(context, { ttlMs: 3000, autoRenew: true });
  const busy = Array.from({ length: 200 }, () => runtime.exec(handle, "sleep 5"));
  await Promise.all([...busy, runtime.uploadFile(handle, Buffer.alloc(64 << 20), "/var/tmp/large")]);
  expect([lease.signal.aborted, await tryToTake()]).toEqual([false, null]);
});

test.concurrent("the signal of a lease that does not renew itself aborts too, and so does a released one's", async (context) => {
  const { lease, tryToTake } = await leased(context, { ttlMs: 1000 });
  if (!lease.signal.aborted) await once(lease.signal, "abort");
  let next;
  await eventually(async () => (next = await tryToTake())).not.toBeNull();
  expect(next.signal.aborted).toBe(false);
  await next.release();
  expect(next.signal.aborted).toBe(true);
});

test("a lease that renews itself does not keep Node alive", async () => {
  const { handle } = await ownSandbox();
  expect(await inAnotherProcess("console.log((await newRuntime().acquireLeaseById(input, { ttlMs: 600_000, autoRenew: true })).signal.aborted)", handle.id)).toBe("false\n");
});

test("findByLabels gives the sandbox under the runtime's policy, though an open one is newer", async (context) => {
  const { runtime, another } = await privateCloud(context, { network: "none" });
  const labels = { role: "warm" };
  const closed = await runtime.launch({ labels });
  await another({ network: undefined }).launch({ labels });
  expect(await runtime.findByLabels(labels)).toMatchObject({ id: closed.id });
});
