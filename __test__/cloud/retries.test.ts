import { describe, expect, test } from "vitest";
import { outputOf, requestsTo } from "../support/observe";
import { privateCloud } from "../support/private-cloud";
import { cloudControls, newRuntime, rejectionOf, SHARED_LABELS, sharedSandbox, unique } from "../support/sandboxes";

const TRANSIENT = [...[429, 502, 503, 504].map((status) => ({ action: "status", status })), { action: "drop" }];

/** The shared sandbox, with one fault set and an empty log. */
async function under(fault) {
  const [sandbox, cloud] = [await sharedSandbox(), await cloudControls()];
  await cloud.clearRequests();
  await cloud.fault(fault);
  return { ...sandbox, cloud };
}

describe.each([
  ["get", async (handle) => (await newRuntime().getById(handle.id)).id === handle.id],
  ["list", async (handle) => (await newRuntime().findAllByLabels(SHARED_LABELS)).some(({ id }) => id === handle.id)],
  ["agent", async (handle) => (await newRuntime().exec(handle, "true")).exitCode === 0],
])("a read of the %s route", (route, reaches) => {
  test.each(TRANSIENT)("is tried again after %j", async (fault) => {
    const { cloud, handle } = await under({ route, times: 2, ...fault });
    expect(await reaches(handle)).toBe(true);
    expect(await requestsTo(cloud, route)).toHaveLength(3);
  });

  test.each([400, 401, 403, 500])("is not tried again after a %i", async (status) => {
    const { cloud, handle } = await under({ route, action: "status", status });
    await expect(reaches(handle)).rejects.toThrow(status === 400 && route !== "agent" ? "injected" : `${status}`);
    expect(await requestsTo(cloud, route)).toHaveLength(1);
  });
});

describe.concurrent("a backend that stays down", () => {
  test("is asked at growing intervals, and not after the lookup's deadline", async (context) => {
    const { cloud, runtime } = await privateCloud(context);
    await cloud.fault({ route: "list", action: "status", status: 503, times: Infinity });
    await expect(runtime.countByLabels({}, { timeoutMs: 700 })).rejects.toMatchObject({ name: "MicrosandboxLookupTimeoutError" });
    await new Promise((resolve) => setTimeout(resolve, 3000));
    // The pauses are at least 25, 50, 100, 200 and 400 ms.
    expect((await requestsTo(cloud, "list")).length).toBeLessThanOrEqual(5);
  });

  test("fails a read that has no deadline, with the last error", async (context) => {
    const { cloud, runtime } = await privateCloud(context);
    await cloud.fault({ route: "get", action: "status", status: 503, times: Infinity });
    await expect(runtime.getById("any")).rejects.toMatchObject({ code: "cloudHttp", message: expect.stringContaining("503") });
    expect(await requestsTo(cloud, "get")).toHaveLength(8);
  });

  test.for([{ action: "hang" }, { action: "status", status: 503 }])("fails a dial that meets %j after connectTimeoutMs", async (fault, context) => {
    const { cloud, runtime } = await privateCloud(context, { connectTimeoutMs: 500 });
    const [id] = await cloud.seed(1);
    await cloud.fault({ route: "agent", times: Infinity, ...fault });
    await expect(runtime.exec({ id }, "true")).rejects.toThrow(`could not connect to the agent of sandbox "${id}"`);
  });
});

test("a retried page continues the listing", async (context) => {
  const { cloud, runtime } = await privateCloud(context);
  const names = await cloud.seed(5);
  await cloud.fault({ route: "list", action: "drop", skip: 1 });
  expect((await runtime.findAllByLabels({}, { pageSize: 2 })).map(({ id }) => id)).toEqual(names.toReversed());
  expect(await requestsTo(cloud, "list")).toHaveLength(4);
});

test.each(TRANSIENT)("a create is sent once, though it meets %j", async (fault) => {
  const name = unique();
  const { cloud } = await under({ route: "create", name, afterEffect: true, ...fault });
  const runtime = newRuntime();
  await expect(runtime.launch({ name })).rejects.toBeInstanceOf(Error);
  await runtime.close();
  expect(await requestsTo(cloud, "create", name)).toHaveLength(1);
  expect(await newRuntime().getById(name)).toBeNull();
});

test.each([
  ["its request", { direction: "toGuest", type: "core.exec.stdin" }, ""],
  ["its answer", { direction: "toClient" }, "ran\n"],
])("a command that loses %s with its connection is an error, and is never sent again", async (_, cut, ran) => {
  // Once the helper is up, the next frames each way are the command's.
  await outputOf(await sharedSandbox(), "sleep 0.2");
  const sandbox = await under({ route: "agent", action: "cut", ...cut });
  const path = `/tmp/${unique()}`;
  const error = await rejectionOf(sandbox.runtime.exec(sandbox.handle, `echo ran >>${path}; echo out`));
  expect(error).toMatchObject({ name: "RuntimeError", code: "runtime", message: expect.stringContaining("outcome is unknown") });
  expect(await outputOf(sandbox, `touch ${path}; cat ${path}`)).toBe(ran);
});
