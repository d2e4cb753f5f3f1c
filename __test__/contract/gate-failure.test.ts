import { MicrosandboxBackendPoisonedError } from "@agent-relay/microsandbox";
import { __resetBackendGateForTests } from "@agent-relay/microsandbox/internal";
import { describe, expect, test } from "vitest";
import { failWith } from "./double";
import { BOX, cloud, expectError, launched, quiesce, rejection, setup, until, waiters } from "./support";

const failure = new Error("slot is broken");

function expectPoisoned(error: any, cause: unknown) {
  expectError(error, MicrosandboxBackendPoisonedError, {}, cause instanceof Error ? cause.message : String(cause));
  expect(Object.hasOwn(error, "cause")).toBe(true);
  expect(error.cause).toBe(cause);
}

describe("withDefaultBackend fails before its callback", () => {
  test("by throwing: the operation is not run, and the gate is free", async () => {
    const { runtime, double } = setup();
    double.on.scope = () => {
      throw failure;
    };
    const [opener, waiter] = [runtime.getById("a"), setup({ backend: cloud() }).runtime.getById("b")];
    expect(await rejection(opener)).toBe(failure);
    expect((await waiter).id).toBe("b");
    expect(double.calls).toStrictEqual([]);
  });

  test.each([[failure], [null], [undefined]])("by rejecting with %s: opener and joiner get it, and waiters go on", async (value) => {
    const { runtime, double } = setup();
    const entry = double.hold("enter");
    const participants = [runtime.getById("a"), runtime.launch()].map(rejection);
    const waiter = setup({ backend: cloud() }).runtime.getById("b");
    await entry.reached;
    await until(() => waiters() === 1);
    entry.fail(value);
    for (const participant of participants) expect(await participant).toBe(value);
    expect((await waiter).id).toBe("b");
    expect(double.calls).toStrictEqual([]);
    expect((await runtime.getById("c")).id).toBe("c");
  });
});

describe("a failed restore", () => {
  test.each([[failure], ["text"], [null], [undefined]])("with %s reaches every participant, then poisons the waiters in order", async (value) => {
    const { runtime, double } = setup();
    double.on.list = failWith(new Error("the participant's own failure"));
    const restore = double.hold("restore");
    const other = setup({ backend: cloud() });
    const order: number[] = [];
    const calls = [runtime.getById("a"), runtime.countByLabels({}), other.runtime.getById("b"), other.runtime.getById("c"), other.runtime.getById("d")];
    const errors = calls.map((call, index) => rejection(call).finally(() => order.push(index)));
    await restore.reached;
    await until(() => waiters() === 3);
    restore.fail(value);
    const [opener, joiner, ...poisoned] = await Promise.all(errors);
    expect(opener).toBe(value);
    expect(joiner).toBe(value);
    for (const error of poisoned) expectPoisoned(error, value);
    expect(order.filter((index) => index !== 1)).toStrictEqual([0, 2, 3, 4]);
    expect([other.double.timeline, waiters()]).toStrictEqual([[], 0]);
  });

  test("is heard by a launch in place of its handle, and the stranded sandbox is reported", async () => {
    const reported: string[] = [];
    const { runtime, double } = setup({ onReclaimFailure: (name: string) => reported.push(name) });
    double.on.restore = failWith(failure);
    expect(await rejection(runtime.launch({ name: "box" }))).toBe(failure);
    await until(() => reported.length > 0);
    expect(reported).toStrictEqual(["box"]);
  });

  test("thrown on the callback's own stack poisons, and the operation is not run", async () => {
    const { runtime, double } = setup();
    double.on.scope = (_backend, callback) => {
      callback();
      throw failure;
    };
    const [opener, waiter] = [runtime.getById("a"), setup({ backend: cloud() }).runtime.getById("b")].map(rejection);
    expect(await opener).toBe(failure);
    expectPoisoned(await waiter, failure);
    await quiesce();
    expect(double.calls).toStrictEqual([]);
  });
});

describe("a poisoned gate", () => {
  async function poisoned(options: object = {}) {
    const context = await launched(options);
    const culprit = setup({ backend: cloud() });
    culprit.double.on.restore = failWith(failure);
    await rejection(culprit.runtime.getById("a"));
    return context;
  }

  test.each([
    ["launch", []],
    ["launchDetached", []],
    ["getById", ["a"]],
    ["findByLabels", [{}]],
    ["findAllByLabels", [{}]],
    ["countByLabels", [{}]],
    ["start", [BOX]],
    ["stop", [BOX]],
    ["destroy", [BOX]],
    ["exec", [{ id: "not-cached" }, "true"]],
  ])("refuses %s for good, on any SDK", async (method, args) => {
    const { runtime, double } = await poisoned({ backendQueueTimeoutMs: 0 });
    expectPoisoned(await rejection(runtime[method](...args)), failure);
    expectPoisoned(await rejection(runtime[method](...args)), failure);
    expect(double.timeline).toStrictEqual([]);
  });

  test("leaves cached instances, and lookups with a cap of 0, working", async () => {
    const { runtime } = await poisoned();
    expect(await runtime.exec(BOX, "true")).toStrictEqual({ output: "", exitCode: 0 });
    expect(await runtime.findAllByLabels({}, { limit: 0 })).toStrictEqual([]);
    expect(await runtime.countByLabels({}, { maxCount: 0 })).toBe(0);
  });

  test("is cleared by the reset hook", async () => {
    const { runtime } = await poisoned();
    __resetBackendGateForTests();
    expect((await runtime.getById("a")).id).toBe("a");
  });
});
