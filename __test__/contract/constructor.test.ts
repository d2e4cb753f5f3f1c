import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { describe, expect, test } from "vitest";
import { BASE, BOX, cloud, expectError, expectExactly, rejection, setup } from "./support";

const untouchable = new Proxy({}, { get: (_target, key) => expect.unreachable(`read sdk.${String(key)}`) });
const construct = (options: object): any => new MicrosandboxRuntime({ sdk: untouchable, ...options } as any);

function refusal(options: object) {
  try {
    construct({ backend: "local", homeDir: "/h", ...options });
  } catch (error) {
    return error;
  }
  return expect.unreachable("constructed");
}

describe("refusals", () => {
  const NEITHER = ["requires either `image` or `snapshot`", "MicrosandboxRuntime"];
  const BOTH = ["not both", "image", "snapshot"];
  const NOT_LOCAL = [/snapshot/i, /cloud/i, /local/, /image/];

  test.each([
    ["neither source", {}, NEITHER],
    ["two empty sources", { image: "", snapshot: "" }, NEITHER],
    ["null sources on the cloud", { image: null, snapshot: null, backend: cloud() }, NEITHER],
    ["both sources", { image: "i", snapshot: "s" }, BOTH],
    ["both sources, ahead of the backend check", { image: "i", snapshot: "s", backend: cloud() }, BOTH],
    ["a snapshot on the cloud", { snapshot: "s", backend: cloud() }, NOT_LOCAL],
    ["a snapshot on a profile", { snapshot: "s", backend: { profile: "p" } }, NOT_LOCAL],
    ["a snapshot with no backend", { snapshot: "s", backend: undefined }, NOT_LOCAL],
    ["a snapshot on LOCAL", { snapshot: "s", backend: "LOCAL" }, NOT_LOCAL],
  ])("%s", (_title, options, words) => {
    expectError(refusal(options), Error, { code: "invalidArgument", field: expect.stringMatching(/^(image|snapshot)$/) }, ...words);
  });

  test.each([
    ["an image with an empty snapshot, on the cloud", { ...BASE, snapshot: "", backend: cloud() }],
    ["a local snapshot with an empty image", { ...BASE, image: "", snapshot: "s" }],
    ["no homeDir", { backend: "local", image: "i" }],
    ["no backend", { image: "i", homeDir: "/h" }],
    ["a null backend", { ...BASE, backend: null }],
    ["a numeric backend", { ...BASE, backend: 7 }],
    ["a backend with no kind", { ...BASE, backend: { profile: "p2" } }],
    ["nonsense numbers", { ...BASE, cpus: -1, memoryMiB: NaN, listPageSize: 0.5, lookupTimeoutMs: -Infinity }],
  ])("%s constructs without touching the SDK", (_title, options) => {
    expect(construct(options).id).toBe("microsandbox");
  });

  test.each([[undefined], [null], [7], ["remote"], [{ kind: "cloud" }]])(
    "the backend %j is a TypeError at the first gated call",
    async (backend) => {
      const { runtime, double } = setup({ backend });
      expect(await rejection(runtime.getById("box"))).toBeInstanceOf(TypeError);
      expect(double.timeline).toStrictEqual([]);
    },
  );

  test("a backend with no kind is used", async () => {
    const { runtime, double } = setup({ backend: { profile: "p2" } });
    await runtime.getById("box");
    expect(double.scopes).toStrictEqual([{ profile: "p2" }]);
  });
});

describe("defaults", () => {
  const DEFAULTED = ["replaceExisting", "namePrefix", "runStateDir", "shell", "connectTimeoutMs", "lookupTimeoutMs", "listPageSize", "backendQueueTimeoutMs"];
  const UNSET = ["snapshot", "workdir", "cpus", "memoryMiB", "idleTimeoutSeconds", "maxDurationSeconds", "onReclaimFailure"];
  const allAs = (keys: string[], value: unknown) => Object.fromEntries(keys.map((key) => [key, value]));

  test.each([
    ["absent", {}],
    ["undefined", allAs([...DEFAULTED, ...UNSET], undefined)],
    ["null", allAs(DEFAULTED, null)],
  ])("apply to options that are %s", async (_title, options) => {
    const { runtime, double } = setup(options);
    expect((await runtime.launch()).id).toHaveLength(36);
    expect(double.names).toStrictEqual(["builder", "image", "create"]);
    await runtime.countByLabels({});
    await runtime.getScriptLogs(BOX, "s", "1");
    expect(double.lists).toStrictEqual([{ limit: 100 }]);
    expect(double.argsOf("connectWithTimeout")).toStrictEqual([["box", 10_000]]);
    expect(double.execs[0].program).toBe("/bin/sh");
    expect(double.execs[0].args[3]).toBe("/tmp/microsandbox-run/s/out");
  });

  test.each([
    ["/state", "/state/s/out"],
    ["/state///", "/state/s/out"],
    ["/a//b/", "/a//b/s/out"],
    ["/", "/s/out"],
  ])("runStateDir %s puts a log at %s", async (runStateDir, path) => {
    const { runtime, double } = setup({ runStateDir });
    await runtime.getScriptLogs(BOX, "s", "1");
    expect(double.execs[0].args[3]).toBe(path);
  });

  test.each([0, 1, 1.5, 2500, 2 ** 32 - 1])("connectTimeoutMs %d is forwarded unchanged", async (connectTimeoutMs) => {
    const { runtime, double } = setup({ connectTimeoutMs });
    await runtime.exec(BOX, "true");
    expect(double.argsOf("connectWithTimeout")).toStrictEqual([["box", connectTimeoutMs]]);
  });

  test.each([2 ** 32 + 1, Infinity])("connectTimeoutMs %d, which the SDK would wrap, is the longest that it takes", async (connectTimeoutMs) => {
    const { runtime, double } = setup({ connectTimeoutMs });
    await runtime.exec(BOX, "true");
    expect(double.argsOf("connectWithTimeout")).toStrictEqual([["box", 2 ** 32 - 1]]);
  });
});

describe("properties", () => {
  test.each([
    ["local", true, "strong"],
    [cloud(), false, "unknown"],
    [{ profile: "p" }, false, "unknown"],
    [undefined, false, "unknown"],
  ])("on the backend %j", (backend, snapshots, isolation) => {
    const runtime = construct({ ...BASE, backend });
    expectExactly(runtime.capabilities, { pty: false, snapshots, isolation, persistentHandle: true, streamingLogs: false });
    expectExactly(runtime.declaredCapabilities, { warmLease: true, lifecycle: true });
    expect("declaredCapabilityModes" in runtime).toBe(false);
  });

  test("are three: own, enumerable, writable, unfrozen and per instance", async () => {
    const { runtime } = setup();
    await runtime.launch();
    const keys = ["id", "capabilities", "declaredCapabilities"];
    expect(Object.getOwnPropertyNames(runtime)).toStrictEqual(keys);
    for (const key of keys) {
      expect(Object.getOwnPropertyDescriptor(runtime, key)).toMatchObject({ enumerable: true, writable: true });
    }
    runtime.capabilities.pty = true;
    runtime.declaredCapabilities.lifecycle = false;
    const other = construct(BASE);
    expect([other.capabilities.pty, other.declaredCapabilities.lifecycle]).toStrictEqual([false, true]);
  });
});

describe("methods", () => {
  const METHODS = `launch launchDetached findByLabels findAllByLabels countByLabels getById exec runScript startScript
    getScriptStatus getScriptLogs startExec getExecStatus getExecLogs uploadFile uploadBundle downloadFile getHomeDir
    start stop destroy`.split(/\s+/);

  test.each(METHODS)("%s is on the prototype, and rejects rather than throws", async (method) => {
    expect(Object.hasOwn(MicrosandboxRuntime.prototype, method)).toBe(true);
    const hostile = new Proxy({}, { get: throwing, ownKeys: throwing });
    const result = setup().runtime[method](hostile, hostile, hostile);
    expect(result).toBeInstanceOf(Promise);
    expect(await rejection(result)).toBeInstanceOf(Error);
  });

  function throwing(): never {
    throw new Error("unreadable argument");
  }
});
