import { MicrosandboxLeaseLostError } from "@agent-relay/microsandbox";
import { expect, onTestFinished, test } from "vitest";
import { agentProxy } from "../support/faults-proxy";
import { eventually } from "../support/observe";
import { cloudControls, newRuntime, ownSandbox, rejectionOf, unique } from "../support/sandboxes";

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
  const type = direction === "toGuest" ? "core.exec.request" : "core.exec.exited";
  const cutNext = () => cloud.fault({ route: "agent", name: handle.id, action: "cut", direction, type, afterEffect: direction === "toGuest" });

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
  await runtime.exec(handle, "rm -rf /var/tmp; : >/var/tmp");
  expect((await runtime.acquireLease(labels, LONG)).handle.id).toBe(sound.handle.id);
  expect((await rejectionOf(runtime.acquireLease(labels, LONG))).message).toContain(handle.id);
});

test("an acquisition that is aborted after the guest has granted it leaves the sandbox free", async () => {
  const labels = { pool: unique() };
  const { runtime, handle } = await ownSandbox({ labels });
  const controller = new AbortController();
  const { signal } = controller;
  const proxy = await agentProxy(handle.id, ({ type, forward }) => (type === "core.exec.exited" && !signal.aborted ? controller.abort() : forward()));
  onTestFinished(proxy.close);
  expect(await rejectionOf(newRuntime(proxy.overrides).acquireLease(labels, { ...LONG, signal }))).toBe(signal.reason);
  await eventually(async () => (await runtime.acquireLease(labels, LONG))?.token, 20_000).toBe(2);
});
