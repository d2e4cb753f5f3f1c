import { MicrosandboxLookupTimeoutError } from "@agent-relay/microsandbox";
import { setTimeout as delay } from "node:timers/promises";
import { beforeAll, expect, test } from "vitest";
import { SHORT_MS, cloud, expectError, holdGate, quiesce, rejection, setup, track, until, waiters, warmUp } from "./support";

beforeAll(warmUp);

const never = () => new Promise(() => {});

test.each([
  ["findByLabels", /listing matching sandboxes$/],
  ["findAllByLabels", /listing matching sandboxes$/],
  ["countByLabels", /counting matching sandboxes$/],
])("%s says what timed out", async (method, ending) => {
  const { runtime, double } = setup();
  double.on.list = never;
  expectError(await rejection(runtime[method]({}, { timeoutMs: 20 })), MicrosandboxLookupTimeoutError, { timeoutMs: 20 }, "20", ending);
});

test.each([
  ...[undefined, null, Infinity, NaN, 0, -5, -Infinity].map((value) => [value, 12.5]),
  [0.2, 1],
  [1, 1],
  [20.1, 21],
])("timeoutMs %s is a budget of %d when lookupTimeoutMs is 12.5", async (given, timeoutMs) => {
  const { runtime, double } = setup({ lookupTimeoutMs: 12.5 });
  double.on.list = never;
  expectError(await rejection(runtime.findAllByLabels({}, { timeoutMs: given })), MicrosandboxLookupTimeoutError, { timeoutMs });
});

test.each([0, -1])("lookupTimeoutMs %d times out at once, unless the call has a budget", async (lookupTimeoutMs) => {
  const { runtime, double } = setup({ lookupTimeoutMs });
  expectError(await rejection(runtime.countByLabels({})), MicrosandboxLookupTimeoutError, { timeoutMs: lookupTimeoutMs });
  await quiesce();
  expect(double.calls).toStrictEqual([]);
  expect(await runtime.countByLabels({}, { timeoutMs: 60_000 })).toBe(0);
});

test.each([
  [{ lookupTimeoutMs: Infinity }, {}],
  [{ lookupTimeoutMs: 2 ** 31 }, {}],
  [{ lookupTimeoutMs: 1 }, { timeoutMs: 2 ** 32 + 1 }],
  [{ lookupTimeoutMs: 1 }, { timeoutMs: Number.MAX_VALUE }],
])("the huge budget in %o and %o does not fire", async (runtimeOptions, options) => {
  const { runtime, double } = setup(runtimeOptions);
  const page = double.hold("list");
  const count = track(runtime.countByLabels({}, options));
  await page.reached;
  await quiesce();
  page.release();
  expect(await count.done).toBe(0);
});

test("one deadline covers all pages, and gives no partial result", async () => {
  const { runtime, double } = setup();
  double.on.list = async () => {
    await delay(10);
    return { sandboxes: [double.handle(`s${double.lists.length}`)], nextCursor: `c${double.lists.length}` };
  };
  expectError(await rejection(runtime.findAllByLabels({}, { timeoutMs: 100 })), MicrosandboxLookupTimeoutError, { timeoutMs: 100 });
  const requests = double.lists.length;
  await until(() => double.activeBackend === undefined);
  await quiesce();
  expect(double.lists).toHaveLength(requests);
});

test("a request that is still queued is withdrawn and never sent", async () => {
  const holder = await holdGate();
  const { runtime, double } = setup();
  expect(await rejection(runtime.findByLabels({}, { timeoutMs: 20 }))).toBeInstanceOf(MicrosandboxLookupTimeoutError);
  expect(waiters()).toBe(0);
  await holder.release();
  await quiesce();
  expect(double.timeline).toStrictEqual([]);
});

test.each(["release", "fail"] as const)("a request in flight keeps the scope until it settles (%s)", async (settle) => {
  const { runtime, double } = setup();
  double.servePages(["a"], ["b"]);
  const page = double.hold("list");
  expect(await rejection(runtime.countByLabels({}, { timeoutMs: SHORT_MS }))).toBeInstanceOf(MicrosandboxLookupTimeoutError);
  const other = track(setup({ backend: cloud() }, double).runtime.getById("box"));
  await quiesce();
  expect([other.state, waiters()]).toStrictEqual(["pending", 1]);
  page[settle]();
  await other.done;
  await quiesce();
  expect(double.timeline.join(" ")).toBe("open listWith limit close open get close");
});
