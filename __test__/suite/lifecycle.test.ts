import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { eventually, everythingIn, outputOf, recordOf } from "../support/observe";
import { cloudControls, isLocal, isNative, newRuntime, ON_MICROVM, ownSandbox, rejectionOf, runtimeOptions, sharedSandbox, slowCreate, unique } from "../support/sandboxes";

// Boots are slow, so these steps follow one sandbox, and then its name, in order.
/** The npm SDK cannot read the workdir from a cloud's record. */
const withWorkdir = (handle) => (isNative ? handle : { ...handle, workdir: "/var/tmp" });

describe("the life of a sandbox", ON_MICROVM, () => {
  const name = unique("life");
  const labels = { life: name };
  const SECRET = "s3cret-in-the-env";
  const records = [];
  const owner = newRuntime({ workdir: "/var/tmp", logger: (record) => records.push(record) });
  /** Keeps a connection, and owns nothing. */
  const visitor = newRuntime();
  /** Owns the first sandbox too, and does not hear of its removal. */
  const stale = newRuntime();
  const successor = newRuntime();
  let handle;

  const failureOf = (runtime) => runtime.exec(handle, "true").then(() => "none", (error) => `${error.code}: ${error.message}`);
  const stateOf = async () => (await newRuntime().getById(name))?.state;

  beforeAll(async () => {
    handle = await owner.launch({ name, labels, label: "tag", env: { TOKEN: SECRET } });
  });
  afterAll(() => Promise.all([owner.destroy({ id: name }), successor.destroy({ id: name })]));

  test("a launch gives a handle, and a sandbox with its labels, env and workdir", async () => {
    expect(handle).toStrictEqual({ id: name, state: "STARTED", homeDir: "/root", workdir: "/var/tmp" });
    expect(await owner.getHomeDir(handle)).toBe("/root");
    const found = await visitor.findByLabels({ ...labels, label: "tag" });
    expect(await outputOf({ runtime: visitor, handle: withWorkdir(found) }, "echo $TOKEN $(pwd) | tee kept")).toBe(`${SECRET} /var/tmp\n`);
  });

  test("a second launch of its name fails, and does it no harm", async () => {
    const rival = newRuntime();
    expect(await rejectionOf(rival.launch({ name }))).toMatchObject({ name: "SandboxAlreadyExistsError", code: "sandboxAlreadyExists" });
    await rival.destroy(handle);
    await rival.close();
    expect(await failureOf(owner)).toBe("none");
  });

  test("a runtime that does not own it cannot stop or destroy it", async () => {
    await visitor.stop(handle);
    await visitor.destroy(handle);
    expect(await visitor.start(handle)).toBe(handle);
    expect([await stateOf(), await failureOf(visitor)]).toEqual(["STARTED", "none"]);
  });

  test("no key or env value shows in the runtime, the handle, an error or a log record", async () => {
    const env = { TOKEN: SECRET };
    const errors = [
      await rejectionOf(owner.launch({ name, env })),
      await rejectionOf(owner.launch({ name: "bad name", env })),
      await rejectionOf(owner.exec(handle, `: ${SECRET}`, { env, cwd: "/nope" })),
      await rejectionOf(owner.exec(handle, `sleep 600 # ${SECRET}`, { env, timeoutMs: 200 })),
    ];
    expect(records).not.toEqual([]);
    const shown = everythingIn([owner, handle, errors, records]);
    for (const secret of [SECRET, runtimeOptions().backend.apiKey ?? SECRET]) expect(shown).not.toContain(secret);
  });

  test("once stopped it is listed as such, and commands say so", async () => {
    await owner.stop(handle);
    await owner.stop(handle);
    expect(await stateOf()).toBe("STOPPED");
    expect([await visitor.countByLabels(labels), await visitor.countByLabels(labels, { states: null })]).toEqual([0, 1]);
    expect(await rejectionOf(newRuntime().exec(handle, "true"))).toMatchObject({ name: "SandboxNotRunningError", code: "sandboxNotRunning" });
    expect(await visitor.start(handle)).toBe(handle);
    expect(await stateOf()).toBe("STOPPED");
  });

  test.skipIf(!isNative)("a runtime that had a connection to the stopped sandbox says what a new one says", async () => {
    await eventually(() => failureOf(visitor)).toBe(await failureOf(newRuntime()));
  });

  test("started again, it has its disk, env and workdir", async () => {
    expect(await owner.start({ ...handle, state: "STOPPED", mine: 1 })).toStrictEqual({ ...handle, mine: 1 });
    for (const runtime of [owner, visitor]) {
      expect(await outputOf({ runtime, handle: withWorkdir({ id: name }) }, "cat kept; echo $TOKEN")).toBe(`${SECRET} /var/tmp\n${SECRET}\n`);
    }
  });

  test("once destroyed it is gone, and commands say so", async () => {
    expect(await failureOf(stale)).toBe("none");
    await stale.getById(name, { owned: true });
    await owner.destroy(handle);
    await owner.destroy(handle);
    expect(await stateOf()).toBeUndefined();
    expect(await failureOf(owner)).toContain(`"${name}" is no longer available`);
    await expect(stale.start(handle)).rejects.toThrow("no longer available");
  });

  test.skipIf(!isNative)("a runtime that had a connection to the destroyed sandbox says what a new one says", async () => {
    await eventually(() => failureOf(visitor)).toBe(await failureOf(newRuntime()));
  });

  let relaunched;
  let isBooting = false;
  const relaunch = () => (relaunched ??= successor.launch({ name, onProgress: ({ stage }) => (isBooting = stage === "booting") }));

  test.skipIf(!isNative)("lookups do not wait for the boot of its successor", async () => {
    await slowCreate(name, 2000);
    void relaunch();
    await eventually(stateOf).toBe("STOPPED");
    expect(await successor.findByLabels(labels)).toBeNull();
    expect(isBooting).toBe(true);
  });

  test("its name can be used again", async () => {
    expect(await outputOf({ runtime: successor, handle: await relaunch() }, "ls /var/tmp; echo $TOKEN")).toBe("\n");
  });

  test.skipIf(!isNative)("the first sandbox's owner leaves the name's new holder alone", async () => {
    await expect(stale.exec(handle, "touch /var/tmp/intruder")).rejects.toMatchObject({ code: "sandboxReplaced" });
    await expect(stale.start(handle)).rejects.toMatchObject({ code: "sandboxReplaced" });
    await stale.stop(handle);
    await stale.destroy(handle);
    expect(await outputOf({ runtime: successor, handle }, "ls /var/tmp")).toBe("");
  });

  test("a lookup with `owned` gives the right to destroy", async () => {
    const heir = newRuntime();
    await heir.destroy(await heir.getById(name, { owned: true }));
    expect(await stateOf()).toBeUndefined();
  });
});

describe("refusals", () => {
  test.each([{ name: "bad name" }, { name: "" }, { labels: { "service.x": "y" } }])("a launch with %j has the SDK's name and code", ON_MICROVM, async (options) => {
    expect(await rejectionOf(newRuntime().launch(options))).toMatchObject({ name: "InvalidConfigError", code: "invalidConfig" });
  });

  test("a name over 128 bytes has its own error", async () => {
    await expect(newRuntime().launch({ name: "x".repeat(129) })).rejects.toMatchObject({ name: "MicrosandboxNameTooLongError" });
  });

  test("a closed runtime refuses calls, and has stopped nothing", async () => {
    const sandbox = await sharedSandbox();
    const runtime = newRuntime();
    await runtime.exec(await runtime.getById(sandbox.handle.id, { owned: true }), "true");
    await runtime.close();
    await expect(runtime.exec(sandbox.handle, "true")).rejects.toMatchObject({ code: "runtimeClosed" });
    expect(await outputOf(sandbox, "echo up")).toBe("up\n");
  });
});

describe.skipIf(isLocal)("on the cloud", () => {
  test("a launch sends the runtime's settings, under a generated name", async () => {
    const settings = { namePrefix: "pre-", cpus: 2, memoryMiB: 256, idleTimeoutSeconds: 600, maxDurationSeconds: 900 };
    const { handle } = await ownSandbox({ createTimeoutSeconds: 2 ** 31 }, settings);
    expect(handle.id).toMatch(/^pre-[0-9a-f-]{36}$/);
    expect((await recordOf(await cloudControls(), handle.id)).spec).toMatchObject({
      resources: { vcpus: 2, memory_mib: 256 },
      lifecycle: { idle_timeout_secs: 600, max_duration_secs: 900 },
    });
  });

  test.each([
    [{ action: "status", status: 401 }, "CloudHttpError", "cloudHttp"],
    [{ action: "status", status: 422 }, "InvalidConfigError", "invalidConfig"],
    [{ action: "status", status: 502 }, "RuntimeError", "runtime"],
    [{ action: "status", status: 404, code: "sandbox_not_found" }, "SandboxNotFoundError", "sandboxNotFound"],
    [{ action: "drop" }, "HttpError", "http"],
  ])("a start that meets %j has the SDK's name and code", async (fault, name, code) => {
    const { runtime, handle } = await ownSandbox();
    await runtime.stop(handle);
    await (await cloudControls()).fault({ route: "start", name: handle.id, ...fault });
    expect(await rejectionOf(runtime.start(handle))).toMatchObject({ name, code });
  });

  test("a create that lands after its deadline is reclaimed", async () => {
    const [cloud, runtime, name] = [await cloudControls(), newRuntime(), unique()];
    await cloud.fault({ route: "create", name, action: "slow", ms: 3000 });
    const error = await rejectionOf(runtime.launch({ name, createTimeoutSeconds: 1 }));
    expect(error).toMatchObject({ name: "MicrosandboxCreateTimeoutError", timeoutMs: 1000 });
    await eventually(() => recordOf(cloud, name)).toBeDefined();
    await runtime.close();
    expect(await recordOf(cloud, name)).toBeUndefined();
  });
});
