import { describe, expect, test } from "vitest";
import { eventually, recordOf, requestsTo } from "../support/observe";
import { privateSandbox } from "../support/private-cloud";

describe.concurrent("destroy on the cloud", () => {
  test("waits out a stop that takes longer than 10 s, which it asks for once", async (context) => {
    const { cloud, runtime, handle } = await privateSandbox(context);
    await cloud.fault({ route: "stop", action: "slow", ms: 11_000 });
    await runtime.destroy(handle);
    expect(await cloud.sandboxes()).toEqual([]);
    expect([await requestsTo(cloud, "stop"), await requestsTo(cloud, "delete")]).toMatchObject([[{ status: 200 }], [{ status: 200 }]]);
  });

  test.for([
    { route: "get", action: "status", status: 500 },
    { route: "stop", action: "status", status: 500 },
    { route: "stop", action: "status", status: 500, message: "the host is not running" },
    { route: "stop", action: "drop" },
    { route: "delete", action: "status", status: 503 },
    { route: "delete", action: "drop" },
  ])("fails on %j, and works when called again", async (fault, context) => {
    const { cloud, runtime, handle } = await privateSandbox(context);
    await cloud.fault(fault);
    await expect(runtime.destroy(handle)).rejects.toBeInstanceOf(Error);
    expect(await recordOf(cloud, handle.id)).toBeDefined();
    await runtime.destroy(handle);
    expect(await cloud.sandboxes()).toEqual([]);
  });

  test.for(["stop", "delete"])("does not take a 404 from the %s route for a sandbox that is gone", async (route, context) => {
    const { cloud, runtime, handle } = await privateSandbox(context);
    await cloud.fault({ route, action: "status", status: 404 });
    await expect(runtime.destroy(handle)).rejects.toMatchObject({ code: "cloudHttp" });
    await runtime.destroy(handle);
    expect(await cloud.sandboxes()).toEqual([]);
  });

  test("asks again when a stop meets a sandbox between states", async (context) => {
    const { cloud, runtime, handle } = await privateSandbox(context);
    await cloud.fault({ route: "stop", action: "status", status: 409, times: 2 });
    await runtime.destroy(handle);
    expect(await cloud.sandboxes()).toEqual([]);
  });

  test("removes a sandbox that has crashed", async (context) => {
    const { cloud, runtime, handle } = await privateSandbox(context);
    await cloud.crash(handle.id);
    await runtime.destroy(handle);
    expect(await cloud.sandboxes()).toEqual([]);
  });

  test("succeeds for each of several owners at once", async (context) => {
    const { cloud, runtime, another, handle } = await privateSandbox(context);
    const others = [another(), another()];
    for (const other of others) await other.getById(handle.id, { owned: true });
    await Promise.all([runtime, runtime, ...others].map((owner) => owner.destroy(handle)));
    expect(await cloud.sandboxes()).toEqual([]);
  });

  test.for(["stop", "delete"])("spares a sandbox that takes the name while its %s request is on the way", async (route, context) => {
    const { cloud, runtime, another, handle } = await privateSandbox(context);
    const rival = another();
    await rival.getById(handle.id, { owned: true });
    await cloud.fault({ route, action: "delay", ms: 5000 });
    const destroyed = runtime.destroy(handle);
    await eventually(() => requestsTo(cloud, route)).toHaveLength(1);
    await rival.destroy(handle);
    await rival.launch({ name: handle.id });
    await destroyed;
    expect(await recordOf(cloud, handle.id)).toMatchObject({ status: "running" });
  });
});
