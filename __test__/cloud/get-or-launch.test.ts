import { MicrosandboxCreateTimeoutError } from "@agent-relay/microsandbox";
import { expect, test } from "vitest";
import { eventually, everythingIn, recordOf } from "../support/observe";
import { privateCloud } from "../support/private-cloud";
import { rejectionOf } from "../support/sandboxes";

const name = "shared";

test.concurrent("one that exists is owned only on request, and is never replaced", async (context) => {
  const { cloud, runtime, another } = await privateCloud(context, { replaceExisting: true });
  const first = await runtime.getOrLaunch({ name, workdir: "/var" });
  expect(first).toEqual({ handle: { id: name, state: "STARTED", homeDir: "/root", workdir: "/var" }, created: true });
  await runtime.stop(first.handle);
  const guest = another();
  await guest.destroy((await guest.getOrLaunch({ name })).handle);
  expect(await recordOf(cloud, name)).toMatchObject({ status: "running" });
  await guest.destroy((await guest.getOrLaunch({ name, owned: true })).handle);
  expect(await cloud.sandboxes()).toEqual([]);
  await expect(runtime.getOrLaunch({})).rejects.toMatchObject({ name: "TypeError", field: "name" });
});

test.concurrent.for([
  ["starting", "create", () => {}],
  ["stopping", "stop", (runtime, handle) => runtime.stop(handle).catch(() => {})],
])("one that is %s is waited for", async ([status, route, then], context) => {
  const { cloud, runtime, another } = await privateCloud(context);
  await cloud.fault({ route, action: "slow", ms: 1500 });
  const first = runtime.launch({ name }).then((handle) => void then(runtime, handle));
  await eventually(() => recordOf(cloud, name)).toMatchObject({ status });
  const second = another();
  const { handle, created } = await second.getOrLaunch({ name });
  expect([created, (await second.exec(handle, "true")).exitCode]).toEqual([false, 0]);
  await first;
});

test.concurrent("one launched under another policy or other secrets is refused, and not started", async (context) => {
  const { cloud, runtime } = await privateCloud(context);
  const secrets = (value, env = "KEY") => [{ env, value, hosts: ["a.example"] }];
  const policy = { network: { allow: ["a.example"] }, secrets: secrets("hunter2") };
  await runtime.stop((await runtime.getOrLaunch({ name, ...policy })).handle);
  for (const other of [{}, { network: "none" }, { ...policy, secrets: secrets("hunter3") }, { ...policy, secrets: secrets("hunter2", "OTHER") }]) {
    const error = await rejectionOf(runtime.getOrLaunch({ name, ...other }));
    expect(error.code).toBe("policyMismatch");
    expect(everythingIn(error)).not.toContain("hunter");
  }
  expect(await recordOf(cloud, name)).toMatchObject({ status: "stopped" });
  expect((await runtime.getOrLaunch({ name, ...policy })).created).toBe(false);

  await runtime.launch({ name: "open" });
  await expect(runtime.getOrLaunch({ name: "open", network: "none" })).rejects.toMatchObject({ code: "policyMismatch" });
});

test.concurrent.for([
  ["times out", { action: "delay", ms: 1500, afterEffect: true }, MicrosandboxCreateTimeoutError],
  ["loses its reply", { action: "drop", afterEffect: true }, Error],
])("if its creator %s, it is reported and left to whoever else has it", async ([, fault, type], context) => {
  const { cloud, runtime, another, reports } = await privateCloud(context);
  await cloud.fault({ route: "create", ...fault });
  expect(await rejectionOf(runtime.getOrLaunch({ name, createTimeoutSeconds: 1 }))).toBeInstanceOf(type);
  await eventually(() => reports).toMatchObject([{ name, error: { code: "sandboxLeftRunning" } }]);
  expect((await another().getOrLaunch({ name })).created).toBe(false);
});

test.concurrent("a start that keeps failing gives its error", async (context) => {
  const { cloud, runtime } = await privateCloud(context);
  await runtime.stop(await runtime.launch({ name }));
  await cloud.fault({ route: "start", action: "status", status: 500, message: "no capacity", times: Infinity });
  await expect(runtime.getOrLaunch({ name })).rejects.toThrow("no capacity");
});
