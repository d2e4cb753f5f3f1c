import { getEventListeners } from "node:events";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { failWith } from "./double";
import { BOX, holdGate, launched, owns, quiesce, rejection, setup, track, until, waiters, warmUp } from "./support";

beforeAll(warmUp);

const reason = new Error("the caller gave up");
const listeners = (signal: AbortSignal) => getEventListeners(signal, "abort");

describe.each([
  ["launch", "create", (runtime: any, signal: unknown) => runtime.launch({ signal })],
  ["launchDetached", "create", (runtime: any, signal: unknown) => runtime.launchDetached({ signal })],
  ["findByLabels", "list", (runtime: any, signal: unknown) => runtime.findByLabels({}, { signal })],
  ["findAllByLabels", "list", (runtime: any, signal: unknown) => runtime.findAllByLabels({}, { signal })],
  ["countByLabels", "list", (runtime: any, signal: unknown) => runtime.countByLabels({}, { signal })],
  ["getById", "get", (runtime: any, signal: unknown) => runtime.getById("box", { signal })],
  ["uploadFile", "write", (runtime: any, signal: unknown) => runtime.uploadFile(BOX, Buffer.alloc(1), "/f", { signal })],
  ["downloadFile", "read", (runtime: any, signal: unknown) => runtime.downloadFile(BOX, "/f", undefined, { signal })],
] as const)("%s", (_method, operation, call) => {
  test.each([[reason], ["text"], [null]])("with a signal already aborted rejects with %s, and calls nothing", async (value) => {
    const { runtime, double } = setup();
    const signal = AbortSignal.abort(value);
    expect(await rejection(call(runtime, signal))).toBe(value);
    await quiesce();
    expect([double.timeline, listeners(signal)]).toStrictEqual([[], []]);
  });

  test("aborted in the queue is withdrawn, and the next waiter goes on", async () => {
    const holder = await holdGate();
    const { runtime, double } = setup();
    const controller = new AbortController();
    const aborted = rejection(call(runtime, controller.signal));
    const behind = setup().runtime.getById("behind");
    await until(() => waiters() === 2);
    controller.abort(reason);
    expect(await aborted).toBe(reason);
    expect(waiters()).toBe(1);
    await holder.release();
    await behind;
    await quiesce();
    expect([double.timeline, listeners(controller.signal)]).toStrictEqual([[], []]);
  });

  test("aborted in flight rejects without waiting for the SDK, whose late failure is consumed", async () => {
    const { runtime, double } = setup();
    const inFlight = double.hold(operation);
    const controller = new AbortController();
    const aborted = rejection(call(runtime, controller.signal));
    await inFlight.reached;
    controller.abort();
    expect(await aborted).toBe(controller.signal.reason);
    expect(listeners(controller.signal)).toStrictEqual([]);
    inFlight.fail(new Error("late"));
    await until(() => double.timeline.includes("close"));
    await quiesce();
  });

  test.each(["resolved", "rejected"])("that has %s leaves no listener, and a later abort does nothing", async (state) => {
    const { runtime, double } = setup();
    if (state === "rejected") double.on[operation] = failWith(new Error("boom"));
    const controller = new AbortController();
    const result = track(call(runtime, controller.signal));
    await result.done;
    expect([result.state, listeners(controller.signal)]).toStrictEqual([state, []]);
    double.clear();
    controller.abort();
    await quiesce();
    expect(double.timeline).toStrictEqual([]);
  });

  test("refuses a signal that is not one", async () => {
    const { runtime, double } = setup();
    expect((await rejection(call(runtime, "stop"))).message).toMatch(/^(?!.*is not a function).*signal/);
    expect(double.timeline).toStrictEqual([]);
  });
});

test.each([
  ["exec", (signal: unknown) => ["c", { signal }]],
  ["runScript", (signal: unknown) => [{ command: "c", signal }]],
  ["startScript", (signal: unknown) => [{ command: "c", signal }]],
])("%s with a signal already aborted runs nothing", async (method, args) => {
  const { runtime, double } = await launched();
  expect(await rejection(runtime[method](BOX, ...args(AbortSignal.abort(reason))))).toBe(reason);
  await quiesce();
  expect(double.timeline).toStrictEqual([]);
});

test("one signal aborts many calls, also after another of its calls has finished", async () => {
  const { runtime } = setup();
  const controller = new AbortController();
  const { signal } = controller;
  await runtime.getById("finished", { signal });
  await holdGate();
  const calls = Array.from({ length: 20 }, () => rejection(runtime.getById("a", { signal })));
  await until(() => waiters() === 20);
  controller.abort(reason);
  expect(new Set(await Promise.all(calls))).toStrictEqual(new Set([reason]));
  expect([waiters(), listeners(signal)]).toStrictEqual([0, []]);
});

describe("an aborted launch", () => {
  async function abortedInBoot() {
    const onReclaimFailure = vi.fn<(name: string, error: unknown) => void>();
    const context = setup({ onReclaimFailure });
    const boot = context.double.hold("create");
    const controller = new AbortController();
    const launch = rejection(context.runtime.launch({ name: "box", signal: controller.signal }));
    await boot.reached;
    controller.abort(reason);
    expect(await launch).toBe(reason);
    context.double.clear();
    return { ...context, boot, onReclaimFailure };
  }

  test("is reclaimed when its create lands, and never owned", async () => {
    const context = await abortedInBoot();
    context.boot.release();
    await until(() => context.double.names.includes("remove"));
    expect(context.double.calls).toStrictEqual([["get", "box"], ["kill", "box"], ["remove", "box"]]);
    expect(await owns(context, "box")).toBe(false);
  });

  test("is reported if it cannot be reclaimed, before a relaunch builds", async () => {
    const { runtime, double, boot, onReclaimFailure } = await abortedInBoot();
    const failure = new Error("cannot");
    double.on.kill = failWith(failure);
    const relaunch = runtime.launch({ name: "box" });
    boot.release();
    await relaunch;
    expect(double.names.join(" ")).toBe("get kill builder image create");
    expect(onReclaimFailure.mock.calls).toStrictEqual([["box", failure]]);
  });

  test("that waits behind a reclamation builds nothing", async () => {
    const { runtime, double, boot } = await abortedInBoot();
    const controller = new AbortController();
    const relaunch = rejection(runtime.launch({ name: "box", signal: controller.signal }));
    controller.abort(reason);
    expect(await relaunch).toBe(reason);
    boot.release();
    await until(() => double.names.includes("remove"));
    await quiesce();
    expect(double.names).toStrictEqual(["get", "kill", "remove"]);
  });

  test.each([0, 1, 2, 3, 5, 8, 13, 21])("%i microtasks after its create is either returned or destroyed", async (microtasks) => {
    const { runtime, double } = setup();
    const boot = double.hold("create");
    const controller = new AbortController();
    const launch = track(runtime.launch({ name: "box", signal: controller.signal }));
    await boot.reached;
    boot.release();
    for (let step = 0; step < microtasks; step++) await Promise.resolve();
    controller.abort(reason);
    const returned = (await launch.done) !== reason;
    await (returned ? quiesce() : until(() => double.names.includes("remove")));
    expect(double.argsOf("remove")).toStrictEqual(returned ? [] : [["box"]]);
    expect(launch.state).toBe(returned ? "resolved" : "rejected");
  });
});

test.each([
  ["lookup asks for no further page", "list", (runtime: any, signal: unknown) => runtime.countByLabels({}, { signal })],
  ["bundle sends no further file", "write", (runtime: any, signal: unknown) => runtime.uploadBundle(BOX, { files: ["/a", "/b"].map((destination) => ({ source: Buffer.alloc(1), destination })), signal })],
] as const)("an aborted %s", async (_title, operation, call) => {
  const { runtime, double } = await launched();
  double.servePages(["a"], ["b"]);
  const first = double.hold(operation);
  const controller = new AbortController();
  const aborted = rejection(call(runtime, controller.signal));
  await first.reached;
  controller.abort(reason);
  expect(await aborted).toBe(reason);
  double.clear();
  first.release();
  await quiesce();
  expect(double.calls).toStrictEqual([]);
});
