// Where the service differs from what the 0.6.18 client expects of it.

import { describe, expect, test } from "vitest";
import { eventually, outputOf, recordOf, requestsTo } from "../support/observe";
import { privateCloud, privateSandbox } from "../support/private-cloud";
import { NONROOT, rejectionOf } from "../support/sandboxes";

const labels = { pool: "a" };

describe.concurrent("a record", () => {
  test.for([
    ["as published", undefined],
    ["with its env masked", { image: "any", env: [{ key: "A", value: "***" }], runtime: 7 }],
    ["with no spec", null],
  ])("%s leaves another process the sandbox's workdir, user and env", async ([, spec], context) => {
    const { cloud, runtime, another } = await privateCloud(context, { image: NONROOT, workdir: "/etc", user: "root" });
    const { id } = await runtime.launch({ env: { A: "given" } });
    await cloud.show(id, { spec });
    expect(await outputOf({ runtime: another({ workdir: undefined }), handle: { id } }, 'echo "$PWD $(id -u) $A"')).toBe("/etc 0 given\n");
  });

  test("with new fields and values fails no call", async (context) => {
    const { cloud, runtime, handle } = await privateSandbox(context);
    await cloud.show(handle.id, { status_reason: "new_reason", ephemeral: "sometimes", slug: null, created_at: 5, region: { name: "x" } });
    expect(await runtime.findAllByLabels({})).toEqual([{ id: handle.id, state: "STARTED", updatedAt: expect.stringMatching(/^\d{4}-.*Z$/) }]);
    await runtime.stop(handle);
    await runtime.start(handle);
    await runtime.destroy(handle);
    expect(await cloud.sandboxes()).toEqual([]);
  });

  test("may be removed with an empty reply", async (context) => {
    const { cloud, runtime, handle } = await privateSandbox(context);
    await cloud.fault({ route: "delete", action: "status", status: 204, afterEffect: true });
    await runtime.destroy(handle);
    expect(await cloud.sandboxes()).toEqual([]);
  });

  test("without its labels does not pass for one that has none", async (context) => {
    const { cloud, runtime, handle } = await privateSandbox(context);
    await cloud.show(handle.id, { spec: { image: "any" } });
    await expect(runtime.getLabels(handle)).rejects.toThrow("did not give the labels");
  });
});

describe.concurrent("a status that we do not know", () => {
  test("is not taken for the end of a run or a lease", async (context) => {
    const { cloud, runtime, handle } = await privateSandbox(context);
    await runtime.acquireLease({}, { ttlMs: 600_000 });
    await runtime.startExec(handle, "until [ -e /go ]; do sleep 0.1; done", { sessionId: "job" });
    const waited = runtime.getRun(handle, "job").wait();
    await cloud.show(handle.id, { status: "saving_state" });
    await cloud.cutConnections();
    await expect(runtime.getLease(handle)).rejects.toMatchObject({ code: "sandboxNotRunning" });
    await cloud.show(handle.id, {});
    // A call may still join a dial of the waiter's that has seen the other status.
    await eventually(() => outputOf({ runtime, handle }, ": >/go")).toBe("");
    expect(await waited).toEqual({ exitCode: 0, reason: "exited" });
  });

  test.for(["saving_state", { saving: 3 }, null])("%j is not started, is listed, and can be destroyed", async (status, context) => {
    const { cloud, runtime, another, handle } = await privateSandbox(context);
    const [other] = await cloud.seed(1);
    await cloud.show(handle.id, { status });
    expect(await runtime.findAllByLabels({}, { states: null })).toMatchObject([{ id: other, state: "STARTED" }, { id: handle.id, state: "STOPPED" }]);
    await expect(another().exec(handle, "true")).rejects.toMatchObject({ code: "sandboxNotRunning" });
    await runtime.destroy(handle);
    expect(await recordOf(cloud, handle.id)).toBeUndefined();
  });

  test.for(["stop", "start"])("is waited out by %s", async (method, context) => {
    const { cloud, runtime, handle } = await privateSandbox(context);
    if (method === "start") await runtime.stop(handle);
    await cloud.show(handle.id, { status: "between_states" });
    await cloud.clearRequests();
    const call = runtime[method](handle).then(() => "done", String);
    await eventually(async () => (await requestsTo(cloud, "get")).length > 2).toBe(true);
    expect(await Promise.race([call, "waiting"])).toBe("waiting");
    await cloud.show(handle.id, {});
    expect(await call).toBe("done");
  });
});

test.runIf(process.env.TESTBED_LONG_WAITS)("a stop may take 360 s", { timeout: 420_000 }, async (context) => {
  const { cloud, runtime, handle } = await privateSandbox(context);
  await cloud.fault({ route: "stop", action: "slow", ms: 355_000 });
  await runtime.destroy(handle);
  expect(await cloud.sandboxes()).toEqual([]);
});

describe.concurrent("an error", () => {
  test.for(["the backend is not running", "already stopped", "sandbox not found"])("that says %j is only an error", async (message, context) => {
    const { cloud, runtime, another } = await privateCloud(context);
    await runtime.launch({ labels });
    const lease = await runtime.acquireLease(labels, { ttlMs: 60_000 });
    await cloud.cutConnections();
    await cloud.fault({ route: "get", action: "status", status: 500, message, times: Infinity });
    await expect(another().acquireLease(labels, { ttlMs: 1000 })).rejects.toMatchObject({ code: "cloudHttp" });
    // The release does without the lookup, and must not take the lease for gone.
    await lease.release();
    await cloud.clearFaults();
    expect(await runtime.getLease(lease.handle)).toBeNull();
  });

  test("that quotes the record shows no secret", async (context) => {
    const { cloud, runtime, handle } = await privateSandbox(context, { secrets: [{ env: "KEY", value: "hunter2", hosts: ["a.test"] }] });
    await cloud.fault({ route: "stop", action: "status", status: 500, message: "bad value hunter2" });
    await expect(runtime.stop(handle)).rejects.toThrow("bad value [redacted]");
  });

  test.for(["<html><h1>404 sandbox not found</h1></html>", '{"error":{"code":"no_such_route"}}'])("404 with the body %s does not mean gone", async (body, context) => {
    const { cloud, runtime, another, handle } = await privateSandbox(context);
    for (const route of ["get", "list"]) await cloud.fault({ route, action: "status", status: 404, body, times: Infinity });
    for (const call of [runtime.getById(handle.id), runtime.countByLabels({}), another().exec(handle, "true"), runtime.destroy(handle)].map(rejectionOf)) {
      expect(await call).toMatchObject({ code: "cloudHttp", message: expect.stringContaining("`url`") });
    }
    await cloud.clearFaults();
    await runtime.destroy(handle);
    expect(await cloud.sandboxes()).toEqual([]);
  });
});

describe.concurrent("a sandbox that was renamed in the service", () => {
  test("is stopped, started, used and destroyed by its old handle, and the name's new holder is spared", async (context) => {
    const { cloud, runtime, another, handle } = await privateSandbox(context);
    await cloud.rename(handle.id, "renamed");
    await runtime.stop(handle);
    expect(await recordOf(cloud, "renamed")).toMatchObject({ status: "stopped" });
    await another().launch({ name: handle.id });
    await runtime.start(handle);
    await outputOf({ runtime, handle }, ": >/mark");
    await outputOf({ runtime: another(), handle: { id: "renamed" } }, "test -e /mark");
    await runtime.destroy(handle);
    expect(await cloud.sandboxes()).toMatchObject([{ name: handle.id, status: "running" }]);
  });

  test("is spared once its old name means another sandbox of ours", async (context) => {
    const { cloud, runtime, handle } = await privateSandbox(context);
    await cloud.rename(handle.id, "kept");
    await runtime.destroy(await runtime.launch({ name: handle.id }));
    expect(await cloud.sandboxes()).toMatchObject([{ name: "kept", status: "running" }]);
  });
});

describe.concurrent("Retry-After", () => {
  const throttle = (route, wait, more?) => ({ route, action: "status", status: 429, headers: { "retry-after": wait }, ...more });

  test.for([
    ["get", () => "2"],
    ["get", () => new Date(Date.now() + 3000).toUTCString()],
    ["agent", () => "2"],
    ["stop", () => "2"],
    ["delete", () => "2"],
  ])("on the %s route is waited for", async ([route, wait], context) => {
    const { cloud, runtime, another, handle } = await privateSandbox(context);
    const began = performance.now();
    await cloud.fault(throttle(route, wait()));
    await another().exec(handle, "true");
    await runtime.destroy(handle);
    expect(performance.now() - began).toBeGreaterThanOrEqual(1990);
    expect(await cloud.sandboxes()).toEqual([]);
  });

  test("on a create that took effect holds back the look for it, which reclaims it", async (context) => {
    const { cloud, runtime, reports } = await privateCloud(context);
    await cloud.fault(throttle("create", "2", { afterEffect: true }));
    const began = performance.now();
    await expect(runtime.launch()).rejects.toMatchObject({ code: "cloudHttp" });
    await runtime.close();
    expect(performance.now() - began).toBeGreaterThanOrEqual(1990);
    expect([await cloud.sandboxes(), reports]).toEqual([[], []]);
  });

  test("on a create that lands just afterwards is no reason to stop looking", async (context) => {
    const { cloud, runtime, reports } = await privateCloud(context);
    for (const fault of [{ action: "late-effect", ms: 300 }, { action: "status" }]) {
      await cloud.fault({ route: "create", status: 429, ...fault });
      await rejectionOf(runtime.launch());
    }
    await runtime.close();
    expect([await cloud.sandboxes(), reports]).toEqual([[], []]);
    expect(await requestsTo(cloud, "delete")).toHaveLength(1);
  });

  test("of an hour fails the call at once, and says so", async (context) => {
    const { cloud, runtime } = await privateCloud(context);
    await cloud.fault(throttle("get", "3600"));
    await expect(runtime.getById("any")).rejects.toThrow("a wait of 3600 s");
    expect(await requestsTo(cloud, "get")).toHaveLength(1);
  });
});

describe.concurrent("the backend's url", () => {
  test.for(["127.0.0.1:8080", "localhost:8080", "", "ws://127.0.0.1", "http://user:hunter2@127.0.0.1", "http://127.0.0.1/?key=hunter2"])("%j is refused by its name", async (url, context) => {
    const { cloud, another } = await privateCloud(context);
    const error = await rejectionOf(another({ backend: { ...cloud.backend, url } }).getById("any"));
    expect(error).toMatchObject({ code: "invalidArgument", field: "backend.url", message: expect.stringContaining("https://") });
    expect(error.message).not.toContain("hunter2");
  });

  test("is the same with capitals, spaces and slashes around it", async (context) => {
    const { cloud, another, handle } = await privateSandbox(context);
    const runtime = another({ backend: { ...cloud.backend, url: ` ${cloud.url.toUpperCase()}//\r\n` } });
    expect(await outputOf({ runtime, handle }, "echo reached")).toBe("reached\n");
  });
});
