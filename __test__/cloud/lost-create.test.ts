import { describe, expect, test } from "vitest";
import { eventually, recordOf, requestsTo } from "../support/observe";
import { privateCloud } from "../support/private-cloud";
import { rejectionOf } from "../support/sandboxes";

const name = "wanted";

// The first four wait out the 95 s in which a create may land. Five tests run at once, so the rest fit in that wait.
describe.concurrent("a create whose reply is lost", { timeout: 180_000 }, () => {
  test("is reported if nothing has appeared after 95 s, and the name's holder is untouched", async (context) => {
    const { cloud, runtime, another, reports } = await privateCloud(context);
    await another().launch({ name });
    await cloud.fault({ route: "create", action: "drop", afterEffect: true });
    const began = performance.now();
    await expect(runtime.launch({ name })).rejects.toMatchObject({ code: "http" });
    expect(reports).toEqual([]);
    await runtime.close();
    expect(performance.now() - began).toBeGreaterThanOrEqual(95_000);
    expect(reports).toMatchObject([{ name, error: { message: expect.stringMatching(/agent-relay\.create=[0-9a-f-]{36}/) } }]);
    expect(await recordOf(cloud, name)).toMatchObject({ status: "running" });
    expect(await requestsTo(cloud, "stop")).toEqual([]);
  });

  test("is reported with the cause if its sandbox cannot be removed", async (context) => {
    const { cloud, runtime, reports } = await privateCloud(context);
    await cloud.fault({ route: "create", action: "drop", afterEffect: true });
    await cloud.fault({ route: "delete", action: "status", status: 500, message: "disk on fire", times: Infinity });
    await rejectionOf(runtime.launch({ name }));
    await runtime.close();
    expect(reports).toMatchObject([{ name, error: { code: "cloudHttp", message: expect.stringContaining("disk on fire") } }]);
  });

  test("times out a relaunch behind it, and is reclaimed once the request gives up", async (context) => {
    const { cloud, runtime, reports } = await privateCloud(context);
    await cloud.fault({ route: "create", action: "hang", afterEffect: true });
    for (const createTimeoutSeconds of [5, 0.2]) {
      await expect(runtime.launch({ name, createTimeoutSeconds })).rejects.toMatchObject({ name: "MicrosandboxCreateTimeoutError" });
    }
    await runtime.close();
    expect([await cloud.sandboxes(), reports]).toEqual([[], []]);
    expect(await requestsTo(cloud, "create")).toHaveLength(1);
  });

  test("does not hold up a relaunch, whose sandbox it spares even if the server ignores label filters", async (context) => {
    const { cloud, runtime } = await privateCloud(context);
    await cloud.fault({ route: "create", action: "drop" });
    await cloud.fault({ route: "list", action: "page", kind: "ignore-labels", times: Infinity });
    await rejectionOf(runtime.launch({ name }));
    await runtime.launch({ name, createTimeoutSeconds: 60 });
    await runtime.close();
    expect(await recordOf(cloud, name)).toMatchObject({ status: "running" });
  });

  test.for([
    { action: "drop", afterEffect: true },
    { action: "status", status: 500, afterEffect: true },
    { action: "late-effect", ms: 1000 },
    { action: "late-effect", ms: 12_000, status: 504 },
  ])("is reclaimed after %j", async (fault, context) => {
    const { cloud, runtime, reports } = await privateCloud(context);
    await cloud.fault({ route: "create", ...fault });
    await rejectionOf(runtime.launch({ name }));
    await runtime.close();
    expect(await requestsTo(cloud, "delete", name)).toMatchObject([{ status: 200 }]);
    expect([await cloud.sandboxes(), reports]).toEqual([[], []]);
  });

  test("is reclaimed though the first looks for it fail", async (context) => {
    const { cloud, runtime, reports } = await privateCloud(context);
    await cloud.fault({ route: "create", action: "drop", afterEffect: true });
    await cloud.fault({ route: "list", action: "status", status: 500, times: 3 });
    await rejectionOf(runtime.launch({ name }));
    await eventually(() => cloud.sandboxes()).toEqual([]);
    await runtime.close();
    expect(reports).toEqual([]);
  });
});

describe.concurrent("a create that fails in plain sight", () => {
  test("after making its record frees the name", async (context) => {
    const { cloud, runtime, reports } = await privateCloud(context);
    await expect(runtime.launch({ name, image: "local/absent:1" })).rejects.toMatchObject({ code: "runtime" });
    await runtime.close();
    expect([await cloud.sandboxes(), reports]).toEqual([[], []]);
  });

  test.for([400, 401, 409])("with a %i is neither looked for nor reported", async (status, context) => {
    const { cloud, runtime, reports } = await privateCloud(context);
    await cloud.fault({ route: "create", action: "status", status });
    await rejectionOf(runtime.launch({ name }));
    await runtime.close();
    expect([await requestsTo(cloud, "list"), reports]).toEqual([[], []]);
  });
});
