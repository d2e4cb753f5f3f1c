import { describe, expect, test } from "vitest";
import { execOutput, failWith } from "./double";
import { BOX, expectError, expectExactly, launched, notFound, owns, rejection, setup } from "./support";

const MISSING = [
  ["null", () => null],
  ["not-found", failWith(notFound())],
] as const;

describe("ownership", () => {
  test("comes from a claim, and a later lookup does not take it away", async () => {
    const context = setup();
    context.double.servePages(["box"]);
    await context.runtime.getById("box");
    expect(await owns(context, "box")).toBe(false);
    await context.runtime.getById("box", { owned: true });
    await context.runtime.getById("box", { owned: false });
    await context.runtime.findAllByLabels({});
    expect(await owns(context, "box")).toBe(true);
  });

  test("belongs to one runtime", async () => {
    const context = await launched();
    expect(await owns(setup({}, context.double), "box")).toBe(false);
    expect(await owns(context, "box")).toBe(true);
  });

  test("does not come from connecting", async () => {
    const context = setup();
    await context.runtime.exec(BOX, "true");
    expect(await owns(context, "box")).toBe(false);
  });

  test("a lookup keeps the cached instance", async () => {
    const { runtime, double } = await launched();
    double.servePages(["box"]);
    await runtime.getById("box");
    await runtime.findByLabels({}, { owned: true });
    await runtime.exec(BOX, "true");
    expect(double.argsOf("connectWithTimeout")).toStrictEqual([]);
  });
});

describe.each([
  ["exec", ["true"], ""],
  ["runScript", [{ command: "true" }], ""],
  ["startScript", [{ command: "true" }], "ADMITTED 1"],
  ["startExec", ["true"], "ADMITTED 1"],
  ["getScriptStatus", ["s", "1"], "RUNNING"],
  ["getExecStatus", ["s", "1"], "RUNNING"],
  ["getScriptLogs", ["s", "1"], ""],
  ["getExecLogs", ["s", "1"], "EXIT 0"],
  ["uploadFile", [Buffer.from("x"), "/f"], ""],
  ["uploadBundle", [{ files: [{ source: "/host", destination: "/f" }] }], ""],
  ["downloadFile", ["/f"], ""],
])("%s", (method, args, stdout) => {
  test("connects once, off the gate, whatever the status", async () => {
    const { runtime, double } = setup();
    double.on.get = (name) => double.handle(name, { status: "stopped" });
    double.on.exec = () => execOutput(stdout);
    await runtime[method](BOX, ...args);
    const [connecting, work] = [double.timeline.slice(0, 4), double.timeline.slice(4)];
    expect(connecting).toStrictEqual(["open", "get", "close", "connectWithTimeout"]);
    double.clear();
    await runtime[method]({ id: "box" }, ...args);
    expect(double.timeline).toStrictEqual(work);
    expect(double.scopes).toStrictEqual([]);
  });

  test.each(MISSING)("says that a sandbox is gone when get gives %s", async (_title, get) => {
    const { runtime, double } = setup();
    double.on.get = get;
    expectError(await rejection(runtime[method](BOX, ...args)), Error, { code: "sandboxNotFound" }, "box", "no longer available");
  });

  test.each(["get", "connect"] as const)("passes a failed %s through, and tries again next time", async (step) => {
    const { runtime, double } = setup();
    const failure = new Error("unreachable");
    double.on[step] = failWith(failure);
    expect(await rejection(runtime[method](BOX, ...args))).toBe(failure);
    expect(await rejection(runtime[method](BOX, ...args))).toBe(failure);
    expect(double.argsOf("get")).toHaveLength(2);
  });
});

test("a failed command does not evict the cached instance", async () => {
  const { runtime, double } = await launched();
  double.on.exec = failWith(notFound());
  await rejection(runtime.exec(BOX, "true"));
  await rejection(runtime.exec(BOX, "true"));
  expect(double.names).toStrictEqual(["execWith", "args", "execWith", "args"]);
});

describe.each(["unknown", "looked up", "connected"])("a sandbox that is %s but not owned", (how) => {
  test("is never started, stopped or destroyed", async () => {
    const { runtime, double } = setup();
    if (how === "looked up") await runtime.getById("box");
    if (how === "connected") await runtime.exec(BOX, "true");
    double.clear();
    expect(await runtime.start(BOX)).toBe(BOX);
    expect(await runtime.stop(BOX)).toBeUndefined();
    expect(await runtime.destroy(BOX)).toBeUndefined();
    expect(double.timeline).toStrictEqual([]);
  });
});

test.each([
  ["stop", 1],
  ["destroy", 2],
])("after %s of a sandbox that is not owned, there have been %i connections", async (method, connections) => {
  const { runtime, double } = setup();
  await runtime.exec(BOX, "true");
  await runtime[method](BOX);
  await runtime.exec(BOX, "true");
  expect(double.argsOf("connectWithTimeout")).toHaveLength(connections);
});

describe("start", () => {
  test.each(["running", "stopped"])("starts a %s sandbox, and caches the new instance", async (status) => {
    const { runtime, double } = await launched();
    double.on.get = (name) => double.handle(name, { status });
    double.on.start = () => double.sandbox("restarted");
    await runtime.start(BOX);
    await runtime.exec(BOX, "true");
    expect(double.timeline.join(" ")).toBe("open get close start execWith args");
    expect(double.execs[0].sandbox).toBe("restarted");
  });

  test("uses start for a detached sandbox too", async () => {
    const { runtime, double } = setup();
    await runtime.start(await runtime.launchDetached());
    expect(double.names.slice(-2)).toStrictEqual(["get", "start"]);
  });

  test("returns a shallow copy", async () => {
    const { runtime } = await launched();
    const handle = Object.freeze({ extra: {}, state: "STOPPED", id: "box" });
    const started = await runtime.start(handle);
    expectExactly(started, { extra: {}, state: "STARTED", id: "box" });
    expect(started.extra).toBe(handle.extra);
  });

  test.each(MISSING)("says that a sandbox is gone when get gives %s", async (_title, get) => {
    const { runtime, double } = await launched();
    double.on.get = get;
    expectError(await rejection(runtime.start(BOX)), Error, { code: "sandboxNotFound" }, "box", "no longer available");
  });

  test("passes a failure through", async () => {
    const { runtime, double } = await launched();
    const failure = new Error("already running");
    double.on.start = failWith(failure);
    expect(await rejection(runtime.start(BOX))).toBe(failure);
  });
});

describe("stop", () => {
  test("stops off the gate, drops the instance and keeps ownership", async () => {
    const context = await launched();
    expect(await context.runtime.stop(BOX)).toBeUndefined();
    await context.runtime.exec(BOX, "true");
    expect(context.double.timeline.join(" ")).toBe("open get close stop open get close connectWithTimeout execWith args");
    expect(await owns(context, "box")).toBe(true);
  });

  test.each(MISSING)("succeeds and keeps the instance when get gives %s", async (_title, get) => {
    const { runtime, double } = await launched();
    double.on.get = get;
    await runtime.stop(BOX);
    await runtime.exec(BOX, "true");
    expect(double.names).toStrictEqual(["get", "execWith", "args"]);
  });

  test.each([new Error("boom"), new Error("already stopped"), notFound()])("passes %s through, with the instance dropped", async (failure) => {
    const context = await launched();
    context.double.on.stop = failWith(failure);
    expect(await rejection(context.runtime.stop(BOX))).toBe(failure);
    await context.runtime.exec(BOX, "true");
    expect(context.double.argsOf("connectWithTimeout")).toHaveLength(1);
    expect(await rejection(context.runtime.stop(BOX))).toBe(failure);
  });
});
