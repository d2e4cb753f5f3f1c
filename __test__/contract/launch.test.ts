import { MicrosandboxNameTooLongError } from "@agent-relay/microsandbox";
import { describe, expect, test } from "vitest";
import { failWith } from "./double";
import { UUID, expectError, expectExactly, owns, quiesce, rejection, setup, track } from "./support";

describe("names", () => {
  test.each(["box", "", "no charset check/é", "x".repeat(128), "é".repeat(64)])("%j is used verbatim", async (name) => {
    const { runtime, double } = setup({ namePrefix: "pre-" });
    expect((await runtime.launch({ name, label: "step" })).id).toBe(name);
    expect(double.argsOf("builder")).toStrictEqual([[name]]);
  });

  test.each([[undefined], [{ name: undefined }], [{ name: null }], [{ label: "step" }]])(
    "%j gives the prefix and a fresh UUID",
    async (options) => {
      const { runtime, double } = setup({ namePrefix: "pre-" });
      const [first, second] = [await runtime.launch(options), await runtime.launch(options)];
      expect(first.id).toMatch(new RegExp(`^pre-${UUID}$`));
      expect(second.id).not.toBe(first.id);
      expect(double.argsOf("builder")).toStrictEqual([[first.id], [second.id]]);
    },
  );

  test.each([
    ["launch", "x".repeat(129), 129],
    ["launch", "é".repeat(65), 130],
    ["launchDetached", "😀".repeat(33), 132],
  ])("%s refuses a name that is too long (%#)", async (method, name, byteLength) => {
    const { runtime, double } = setup();
    const error = await rejection(runtime[method]({ name }));
    expectError(error, MicrosandboxNameTooLongError, { sandboxName: name, byteLength, maxByteLength: 128 });
    expect(double.timeline).toStrictEqual([]);
  });

  test("the prefix counts towards the limit", async () => {
    expect((await setup({ namePrefix: "p".repeat(92) }).runtime.launch()).id).toHaveLength(128);
    expect((await rejection(setup({ namePrefix: "p".repeat(93) }).runtime.launch())).byteLength).toBe(129);
  });
});

describe("the builder", () => {
  const EVERYTHING = { cpus: 2, memoryMiB: 512, idleTimeoutSeconds: 60, maxDurationSeconds: 900, workdir: "/w", replaceExisting: true };

  test("gets every step in order, inside one scope and one turn", async () => {
    const { runtime, double } = setup(EVERYTHING);
    let stepsInFirstTurn = 0;
    double.observe = (name) => {
      if (name === "builder") queueMicrotask(() => (stepsInFirstTurn = double.calls.length));
    };
    await runtime.launchDetached({ name: "box", env: { A: "1" }, labels: { team: "x" }, label: "step" });
    expect(double.calls).toStrictEqual([
      ["builder", "box"],
      ["image", "img"],
      ["cpus", 2],
      ["memory", 512],
      ["idleTimeout", 60],
      ["maxDuration", 900],
      ["workdir", "/w"],
      ["envs", { A: "1" }],
      ["labels", { team: "x", label: "step" }],
      ["detached", true],
      ["replace"],
      ["create"],
    ]);
    expect(stepsInFirstTurn).toBe(12);
    expect(double.timeline).toStrictEqual(["open", ...double.names, "close"]);
  });

  test.each([
    ["nothing set", {}, {}, []],
    ["options that are undefined", {}, { env: undefined, labels: undefined, label: undefined, workdir: undefined, createTimeoutSeconds: undefined }, []],
    ["zeros", { cpus: 0, memoryMiB: 0, idleTimeoutSeconds: 0, maxDurationSeconds: 0 }, {}, [["cpus", 0], ["memory", 0], ["idleTimeout", 0], ["maxDuration", 0]]],
    ["the runtime's workdir", { workdir: "/r" }, {}, [["workdir", "/r"]]],
    ["the launch's workdir", { workdir: "/r" }, { workdir: "/l" }, [["workdir", "/l"]]],
    ["a null workdir", { workdir: "/r" }, { workdir: null }, [["workdir", "/r"]]],
    ["an empty workdir", { workdir: "/r" }, { workdir: "" }, [["workdir", ""]]],
    ["empty maps and an empty label", {}, { env: {}, labels: {}, label: "" }, []],
    ["maps with inherited keys only", {}, { env: Object.create({ A: "1" }), labels: Object.create({ a: "1" }) }, []],
    ["an env with an empty value", {}, { env: { A: "" } }, [["envs", { A: "" }]]],
    ["a label alone", {}, { label: "s" }, [["labels", { label: "s" }]]],
    ["a label over labels.label", {}, { label: "s", labels: Object.freeze({ label: "old" }) }, [["labels", { label: "s" }]]],
    ["an empty label under labels.label", {}, { label: "", labels: { label: "old" } }, [["labels", { label: "old" }]]],
    ["replaceExisting", { replaceExisting: true }, {}, [["replace"]]],
    ["replaceExisting off", { replaceExisting: false }, {}, []],
    ["a create deadline", {}, { createTimeoutSeconds: 600 }, []],
    ["an image for this launch", {}, { image: "other" }, []],
    ["a size for this launch", { cpus: 1, memoryMiB: 128 }, { cpus: 4, memoryMiB: 2048 }, [["cpus", 4], ["memory", 2048]]],
  ])("with %s", async (_title, runtimeOptions, options: any, steps) => {
    const { runtime, double } = setup(runtimeOptions);
    await runtime.launch({ name: "box", ...options });
    expect(double.calls).toStrictEqual([["builder", "box"], ["image", options.image ?? "img"], ...steps, ["create"]]);
  });

  test("boots from a snapshot in place of an image", async () => {
    const { runtime, double } = setup({ image: "", snapshot: "snap" });
    await runtime.launch({ name: "box" });
    expect(double.calls).toStrictEqual([["builder", "box"], ["fromSnapshot", "snap"], ["create"]]);
  });
});

describe.each(["launch", "launchDetached"])("%s", (method) => {
  test.each([
    [{}, {}, {}],
    [{ workdir: "/r" }, {}, { workdir: "/r" }],
    [{ workdir: "/r" }, { workdir: "/l" }, { workdir: "/l" }],
    [{ homeDir: undefined }, {}, { homeDir: undefined }],
  ])("gives the handle for %j and %j", async (runtimeOptions, options, fields) => {
    const { runtime, double } = setup(runtimeOptions);
    double.on.create = () => ({ name: "renamed-by-the-provider" });
    const handle = await runtime[method]({ name: "box", ...options });
    expectExactly(handle, { id: "box", state: "STARTED", homeDir: "/home/agent", ...fields });
  });

  test("waits for the boot, then owns the sandbox and keeps its instance", async () => {
    const context = setup();
    const { runtime, double } = context;
    const boot = double.hold("create");
    const launch = track(runtime[method]({ name: "box" }));
    await boot.reached;
    await quiesce();
    expect(launch.state).toBe("pending");
    boot.release();
    await runtime.exec(await launch.done, "true");
    expect(double.argsOf("get")).toStrictEqual([]);
    expect(await owns(context, "box")).toBe(true);
  });

  test("passes a failure through, and neither owns nor tears down the name", async () => {
    const context = setup();
    const failure = new Error("name taken");
    context.double.on.create = failWith(failure);
    expect(await rejection(context.runtime[method]({ name: "box" }))).toBe(failure);
    await quiesce();
    expect(context.double.names.at(-1)).toBe("create");
    expect(await owns(context, "box")).toBe(false);
  });

  test("passes through what a builder throws, and frees the gate", async () => {
    const { runtime, double } = setup();
    const failure = new Error("bad image");
    double.observe = (name) => {
      if (name === "image") throw failure;
    };
    expect(await rejection(runtime[method]())).toBe(failure);
    expect(double.timeline).toStrictEqual(["open", "builder", "image", "close"]);
  });
});
