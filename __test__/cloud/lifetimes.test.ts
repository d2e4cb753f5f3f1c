// A clean stop and a restart are in `suite/lifetimes`.

import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { eventually, outputOf, recordOf } from "../support/observe";
import { privateCloud, privateSandbox } from "../support/private-cloud";
import { NONROOT, rejectionOf } from "../support/sandboxes";

const minutesTo = ({ endsAt }) => Math.round((Date.parse(endsAt) - Date.now()) / 60_000);
const timeUp = (limit) => ({ name: "SandboxNotRunningError", code: "sandboxNotRunning", message: expect.stringContaining(`its time was up (\`${limit}\`)`) });

describe.concurrent("a lifetime", () => {
  test("can be moved either way from any runtime, and `maxDurationSeconds` caps it", async (context) => {
    const { runtime, another } = await privateCloud(context);
    const [handle, capped] = await Promise.all([runtime.launch({ lifetimeMs: 3000 }), runtime.launch({ maxDurationSeconds: 600 })]);
    expect(minutesTo(await runtime.setLifetime(handle, 1_200_000))).toBe(20);
    await sleep(4500);
    expect(minutesTo(await another().getLifetime(handle))).toBe(20);
    expect(await another().setLifetime(handle, Infinity)).toEqual({ endsAt: null });
    expect([minutesTo(await another().setLifetime(capped, 1_200_000)), minutesTo(await runtime.setLifetime(capped, 120_000))]).toEqual([10, 2]);
    expect(await runtime.getLabels(handle)).toEqual({});
  });

  test("is kept whatever a user who is not root does, and on a full disk", async (context) => {
    const { runtime } = await privateCloud(context, { image: NONROOT });
    const handle = await runtime.launch({ lifetimeMs: 600_000, labels: { "testbed.disk-mib": "16" } });
    await runtime.exec(handle, "cat /dev/zero >/var/tmp/ballast; rm -rf /dev/.msb-timer/*; echo - >/dev/.msb-timer/ends; killall -9 msb-timer; kill -ALRM -1");
    await runtime.startExec(handle, "true").catch(() => {});
    expect(minutesTo(await runtime.getLifetime(handle))).toBe(10);
    await runtime.setLifetime(handle, 1);
    await eventually(() => runtime.getById(handle.id)).toMatchObject({ state: "STOPPED" });
  });

  test("whose timer root has killed is taken up by the next connection", async (context) => {
    const { runtime, handle, another } = await privateSandbox(context);
    await runtime.setLifetime(handle, 3000);
    await outputOf({ runtime, handle }, "kill -9 $(grep -l msb-timer /proc/[0-9]*/comm | cut -d/ -f3); sleep 4");
    await another().exec(handle, "true").catch(() => {});
    await eventually(() => runtime.getById(handle.id)).toMatchObject({ state: "STOPPED" });
  });

  test("is never shortened by `getOrLaunch`", async (context) => {
    const { runtime } = await privateCloud(context);
    const after = async (minutes) => minutesTo(await runtime.getLifetime((await runtime.getOrLaunch({ name: "box", lifetimeMs: minutes * 60_000 })).handle));
    expect([await after(10), await after(20), await after(5)]).toEqual([10, 20, 20]);
    await runtime.setLifetime({ id: "box" }, Infinity);
    await runtime.getOrLaunch({ name: "box", lifetimeMs: 60_000 });
    expect(await runtime.getLifetime({ id: "box" })).toEqual({ endsAt: null });
  });

  test("begins at the first connection to a boot whose starter got no answer", async (context) => {
    const { cloud, runtime, another } = await privateCloud(context);
    const handle = await runtime.launchDetached({ lifetimeMs: 600_000 });
    await runtime.stop(handle);
    await cloud.fault({ route: "start", action: "drop", afterEffect: true });
    await rejectionOf(runtime.start(handle));
    await eventually(async () => minutesTo(await another().getLifetime(handle))).toBe(10);
  });

  test("that has just ended makes `getOrLaunch` wait for the stop, and start the sandbox again", async (context) => {
    const { runtime, another } = await privateCloud(context);
    const { handle } = await runtime.getOrLaunch({ name: "box" });
    await runtime.startExec(handle, "trap '' TERM; sleep 600");
    await runtime.setLifetime(handle, 1);
    await rejectionOf(runtime.exec(handle, "sleep 600"));
    await outputOf({ runtime, handle: (await another().getOrLaunch({ name: "box" })).handle }, "true");
  });

  test.for([0, -1, Number.NaN, "1000", undefined])("of %s is refused", async (lifetimeMs, context) => {
    const { runtime } = await privateCloud(context);
    await expect(runtime.setLifetime({ id: "any" }, lifetimeMs)).rejects.toMatchObject({ name: "TypeError", field: "lifetimeMs" });
  });
});

test.concurrent("every call says so when `maxDurationSeconds` is up, and none does after a stop that came earlier", async (context) => {
  const { runtime, another } = await privateCloud(context);
  const [handle, stopped] = await Promise.all([runtime.launch({ maxDurationSeconds: 4 }), runtime.launch({ maxDurationSeconds: 600 })]);
  await runtime.startExec(handle, "sleep 600", { sessionId: "job" });
  const open = [another().exec(handle, "sleep 600"), runtime.getRun(handle, "job").wait()].map(rejectionOf);
  expect(await Promise.all(open)).toMatchObject([timeUp("maxDurationSeconds"), timeUp("maxDurationSeconds")]);
  await expect(another().exec(handle, "true")).rejects.toMatchObject(timeUp("maxDurationSeconds"));
  await runtime.stop(stopped);
  await expect(runtime.exec(stopped, "true")).rejects.toThrow("(status: stopped)");
});

test.concurrent("a launch's limits replace its runtime's, and its `env` goes over the runtime's", async (context) => {
  const { cloud, runtime } = await privateCloud(context, { idleTimeoutSeconds: 500, maxDurationSeconds: 600, lifetimeMs: 120_000, env: { A: "runtime", B: "runtime" } });
  const plain = await runtime.launch();
  const own = await runtime.launch({ idleTimeoutSeconds: 50, maxDurationSeconds: Infinity, lifetimeMs: Infinity, env: { B: "launch" } });
  const factsOf = async (handle) => [(await recordOf(cloud, handle.id)).spec.lifecycle, await outputOf({ runtime, handle }, "echo $A $B"), await runtime.getLifetime(handle)];
  expect(await factsOf(plain)).toMatchObject([{ idle_timeout_secs: 500, max_duration_secs: 600 }, "runtime runtime\n", expect.toSatisfy((lifetime) => minutesTo(lifetime) === 2)]);
  expect(await factsOf(own)).toMatchObject([{ idle_timeout_secs: 50, max_duration_secs: null }, "runtime launch\n", { endsAt: null }]);
  await expect(runtime.updateSecrets(own, [])).rejects.toMatchObject({ name: "MicrosandboxUnsupportedError", feature: "updateSecrets" });
});
