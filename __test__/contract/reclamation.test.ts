import { MicrosandboxCreateTimeoutError } from "@agent-relay/microsandbox";
import { beforeAll, describe, expect, test, vi } from "vitest";
import { failWith, sdkError } from "./double";
import { SHORT_MS, expectError, holdGate, owns, quiesce, rejection, setup, track, until, waiters, warmUp } from "./support";

beforeAll(warmUp);

const IN_A_MOMENT = { name: "box", createTimeoutSeconds: SHORT_MS / 1000 };

/** A launch of "box" that has timed out, with one step of it still held. */
async function timedOut({ method = "launch", step = "create" as "create" | "restore", hook = () => {} } = {}) {
  const onReclaimFailure = vi.fn<(name: string, error: unknown) => void>(hook);
  const context = setup({ onReclaimFailure });
  const late = context.double.hold(step);
  const error = await rejection(context.runtime[method](IN_A_MOMENT));
  expectError(error, MicrosandboxCreateTimeoutError, { sandboxName: "box", timeoutMs: SHORT_MS });
  await late.reached;
  context.double.clear();
  return { ...context, late, onReclaimFailure };
}

describe("the create deadline", () => {
  test.each([
    [0.02, 20],
    [0.0125, 12.5],
  ])("of %d s is %d ms, and a queued launch leaves without building", async (createTimeoutSeconds, timeoutMs) => {
    const holder = await holdGate();
    const { runtime, double } = setup();
    const error = await rejection(runtime.launch({ name: "box", createTimeoutSeconds }));
    expectError(error, MicrosandboxCreateTimeoutError, { sandboxName: "box", timeoutMs });
    expect(waiters()).toBe(0);
    await holder.release();
    await quiesce();
    expect(double.timeline).toStrictEqual([]);
    expect((await runtime.launch({ name: "box" })).id).toBe("box");
  });

  test("builds nothing if it passes while the scope is opening", async () => {
    const { runtime, double } = setup();
    const entry = double.hold("enter");
    expect(await rejection(runtime.launch(IN_A_MOMENT))).toBeInstanceOf(MicrosandboxCreateTimeoutError);
    entry.release();
    await until(() => double.timeline.includes("close"));
    await quiesce();
    expect(double.calls).toStrictEqual([]);
  });

  test.each([[undefined], [null], [0], [NaN], [Infinity], [2 ** 31 / 1000], [(2 ** 32 + 1) / 1000], [1e300]])(
    "of %s does not fire",
    async (createTimeoutSeconds) => {
      const { runtime, double } = setup();
      const boot = double.hold("create");
      const launch = track(runtime.launch({ name: "box", createTimeoutSeconds }));
      await boot.reached;
      await quiesce();
      boot.release();
      expect(await launch.done).toMatchObject({ id: "box" });
      await quiesce();
      expect(double.names).toStrictEqual(["builder", "image", "create"]);
    },
  );
});

describe("a late create", () => {
  test.each([
    ["launch", "create"],
    ["launchDetached", "create"],
    ["launch", "restore"],
  ] as const)("from %s, held in %s, is torn down and never owned", async (method, step) => {
    const context = await timedOut({ method, step });
    context.late.release();
    await until(() => context.double.names.includes("remove"));
    await quiesce();
    expect(context.double.calls).toStrictEqual([["get", "box"], ["kill", "box"], ["remove", "box"]]);
    expect(context.onReclaimFailure).not.toHaveBeenCalled();
    expect(await owns(context, "box")).toBe(false);
  });

  test("falls back from kill to stop", async () => {
    const { double, late } = await timedOut();
    double.on.kill = failWith(sdkError("no", { code: "unsupported" }));
    late.release();
    await until(() => double.names.includes("remove"));
    expect(double.names).toStrictEqual(["get", "kill", "stop", "remove"]);
  });

  test("leaves ownership as it is", async () => {
    const context = await timedOut();
    const claim = context.runtime.getById("box", { owned: true });
    await until(() => context.double.names.includes("get"));
    context.late.release();
    await claim;
    await until(() => context.double.names.includes("remove"));
    await quiesce();
    expect(await owns(context, "box")).toBe(true);
  });

  test("that fails is consumed in silence", async () => {
    const { runtime, double, late, onReclaimFailure } = await timedOut();
    late.fail(new Error("boot failed"));
    await runtime.launch({ name: "box" });
    expect(double.names).toStrictEqual(["builder", "image", "create"]);
    expect(onReclaimFailure).not.toHaveBeenCalled();
  });

  test.each([
    ["get", "returns", () => {}],
    ["kill", "throws", () => expect.unreachable("the hook's own failure")],
    ["remove", "rejects", async () => expect.unreachable("the hook's own failure")],
  ] as const)("whose %s fails is reported once to a hook that %s, and frees the name", async (step, _how, hook) => {
    const { runtime, double, late, onReclaimFailure } = await timedOut({ hook });
    const failure = new Error("cannot");
    double.on[step] = failWith(failure);
    late.release();
    expect((await runtime.launch({ name: "box" })).id).toBe("box");
    await quiesce();
    expect(onReclaimFailure.mock.calls).toStrictEqual([["box", failure]]);
    expect(onReclaimFailure.mock.calls[0][1]).toBe(failure);
    expect(double.argsOf(step)).toHaveLength(1);
  });

  test("whose teardown fails with no hook frees the name too", async () => {
    const { runtime, double } = setup();
    const late = double.hold("create");
    double.on.kill = failWith(new Error("cannot"));
    await rejection(runtime.launch(IN_A_MOMENT));
    late.release();
    expect((await runtime.launch({ name: "box" })).id).toBe("box");
    expect(double.argsOf("kill")).toHaveLength(1);
  });
});

describe("a relaunch", () => {
  test("made as the error is seen waits until the reclamation has ended", async () => {
    const { runtime, double } = setup();
    const [late, removal] = [double.hold("create"), double.hold("remove")];
    const relaunch = track(runtime.launch(IN_A_MOMENT).catch(() => {
      queueMicrotask(late.release);
      return runtime.launch({ name: "box" });
    }));
    await removal.reached;
    await quiesce();
    expect(double.argsOf("builder")).toHaveLength(1);
    removal.release();
    expect(await relaunch.done).toMatchObject({ id: "box" });
    expect(double.names.join(" ")).toBe("builder image create get kill remove builder image create");
  });

  test("behind a hung create honours its own deadline, and builds nothing later", async () => {
    const { runtime, double, late } = await timedOut();
    const error = await rejection(runtime.launch({ name: "box", createTimeoutSeconds: 0.02 }));
    expectError(error, MicrosandboxCreateTimeoutError, { sandboxName: "box", timeoutMs: 20 });
    const patient = runtime.launch({ name: "box" });
    await quiesce();
    expect(double.calls).toStrictEqual([]);
    late.release();
    await patient;
    await quiesce();
    expect(double.names.join(" ")).toBe("get kill remove builder image create");
  });

  test("under another name, or by another runtime, does not wait", async () => {
    const { runtime, double, late } = await timedOut();
    const removal = double.hold("remove");
    late.release();
    await removal.reached;
    expect((await runtime.launch({ name: "other" })).id).toBe("other");
    expect((await setup().runtime.launch({ name: "box" })).id).toBe("box");
    removal.release();
  });
});
