import { describe, expect, onTestFinished, test } from "vitest";
import { requestsTo } from "../support/observe";
import { cloudControls, isLocal, newRuntime, NONROOT, ON_MICROVM, rejectionOf, SHARED_LABELS, sharedSandbox, unique } from "../support/sandboxes";

const ISO_TIME = /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z$/;
const idsOf = (handles) => handles.map((handle) => handle.id);

async function twoSharedIds() {
  return [(await sharedSandbox()).handle.id, (await sharedSandbox(NONROOT)).handle.id];
}

test("getById gives the record, and the folders that the call names", ON_MICROVM, async () => {
  const { handle } = await sharedSandbox();
  const runtime = newRuntime();
  const found = await runtime.getById(handle.id);
  expect(found).toMatchObject({ id: handle.id, state: "STARTED", createdAt: expect.stringMatching(ISO_TIME) });
  expect(Object.keys(found)).toEqual(["id", "state", "createdAt", "updatedAt"]);
  expect(await runtime.getById(handle.id, { homeDir: "/h", workdir: "/w" })).toMatchObject({ homeDir: "/h", workdir: "/w" });
  expect(await runtime.getById(handle.id, { states: ["STOPPED"] })).toBeNull();
  expect(await runtime.getById(unique("absent"))).toBeNull();
});

test("the label lookups agree, at any page size", ON_MICROVM, async () => {
  const ids = await twoSharedIds();
  const runtime = newRuntime();
  const all = idsOf(await runtime.findAllByLabels(SHARED_LABELS));
  expect(all).toEqual(expect.arrayContaining(ids));
  expect(idsOf(await runtime.findAllByLabels(SHARED_LABELS, { pageSize: 1 }))).toEqual(all);
  expect(idsOf(await runtime.findAllByLabels(SHARED_LABELS, { limit: 500 }))).toEqual(all);
  expect(idsOf(await runtime.findAllByLabels(SHARED_LABELS, { limit: 1 }))).toEqual([all[0]]);
  expect(await runtime.countByLabels(SHARED_LABELS, { pageSize: 1 })).toBe(all.length);
  expect(await runtime.countByLabels(SHARED_LABELS, { maxCount: 1 })).toBe(1);
  expect((await runtime.findByLabels(SHARED_LABELS, { excludeIds: [all[0]], pageSize: 1 })).id).toBe(all[1]);
});

test("every label and the state must match", ON_MICROVM, async () => {
  await sharedSandbox();
  const runtime = newRuntime();
  expect(await runtime.findByLabels({ ...SHARED_LABELS, other: "label" })).toBeNull();
  expect(await runtime.findAllByLabels({ "suite.shared": "no" })).toEqual([]);
  expect(await runtime.countByLabels(SHARED_LABELS, { states: ["STOPPED"] })).toBe(0);
});

test.skipIf(isLocal).each([Infinity, 2 ** 31 + 1, 2 ** 32 + 1])("a lookup budget of %d ms is a long one", async (ms) => {
  const { handle } = await sharedSandbox();
  await (await cloudControls()).setRtt(40);
  expect(idsOf(await newRuntime({ lookupTimeoutMs: ms }).findAllByLabels(SHARED_LABELS))).toContain(handle.id);
  expect(idsOf(await newRuntime().findAllByLabels(SHARED_LABELS, { timeoutMs: ms }))).toContain(handle.id);
});

describe.skipIf(isLocal)("a long listing", () => {
  async function seeded(count) {
    const cloud = await cloudControls();
    const labels = { fleet: unique() };
    const names = await cloud.seed(count, labels, { prefix: unique(), status: "stopped" });
    onTestFinished(async () => {
      await Promise.all([cloud.clearFaults(), cloud.setRtt(0)]);
      const owner = newRuntime();
      await Promise.all((await owner.findAllByLabels(labels, { states: null, owned: true })).map((handle) => owner.destroy(handle)));
    });
    await cloud.clearRequests();
    return { cloud, labels, newestFirst: names.toReversed() };
  }

  test("with limit 500 comes in pages of 100", async () => {
    const { cloud, labels, newestFirst } = await seeded(130);
    expect(idsOf(await newRuntime().findAllByLabels(labels, { limit: 500, states: null }))).toEqual(newestFirst);
    expect((await requestsTo(cloud, "list")).map(({ path }) => path.match(/limit=(\d+)/)[1])).toEqual(["100", "100"]);
  });

  test("counts a sandbox that is on two pages once, and goes on past an empty page", async () => {
    const { cloud, labels, newestFirst } = await seeded(7);
    await cloud.fault({ route: "list", action: "page", kind: "empty" });
    await cloud.fault({ route: "list", action: "page", kind: "overlap", times: Infinity });
    const options = { states: null, pageSize: 3 };
    expect(idsOf(await newRuntime().findAllByLabels(labels, options))).toEqual(newestFirst);
    expect(await newRuntime().countByLabels(labels, options)).toBe(7);
  });

  test.each([
    [{ action: "page", kind: "repeat-cursor" }, { name: "MicrosandboxPaginationError" }],
    [{ action: "page", kind: "no-data" }, { name: "CustomError", code: "custom" }],
    [{ action: "status", status: 500 }, { name: "CloudHttpError", code: "cloudHttp" }],
  ])("that breaks on its second page with %j gives no part of the list", async (fault, expected) => {
    const { cloud, labels } = await seeded(4);
    await cloud.fault({ route: "list", skip: 1, times: Infinity, ...fault });
    expect(await rejectionOf(newRuntime().findAllByLabels(labels, { states: null, pageSize: 2 }))).toMatchObject(expected);
  });

  test("has one deadline for all of its pages", async () => {
    const { cloud, labels } = await seeded(8);
    await cloud.setRtt(100);
    const error = await rejectionOf(newRuntime().countByLabels(labels, { states: null, pageSize: 1, timeoutMs: 400 }));
    expect(error).toMatchObject({ name: "MicrosandboxLookupTimeoutError", timeoutMs: 400 });
  });
});
