import { MicrosandboxBackendBusyError } from "@agent-relay/microsandbox";
import { __resetBackendGateForTests } from "@agent-relay/microsandbox/internal";
import { setTimeout as delay } from "node:timers/promises";
import { beforeAll, describe, expect, test } from "vitest";
import { SdkDouble, failWith } from "./double";
import { BOX, SHORT_MS, cloud, expectError, holdGate, launched, quiesce, rejection, setup, track, until, waiters, warmUp } from "./support";

beforeAll(warmUp);

const profile = (name: string) => ({ kind: "cloud", profile: name });
const runtimeOn = (double: SdkDouble, backend: unknown, options: object = {}) => setup({ backend, ...options }, double).runtime;

describe("identity", () => {
  test.each([
    ["local and local", "local", "local", true],
    ["equal keys and URLs", cloud(), cloud(), true],
    ["equal but for the kind", cloud(), { ...cloud(), kind: undefined }, true],
    ["a null URL and an empty one", { apiKey: "k", url: null }, { apiKey: "k", url: "" }, true],
    ["one profile with different keys", { ...cloud("a"), profile: "p" }, { ...cloud("b"), profile: "p" }, true],
    ["undefined profiles with different keys", { ...cloud("a"), profile: undefined }, { ...cloud("b"), profile: undefined }, true],
    ["local and the cloud", "local", cloud(), false],
    ["local and a profile named local", "local", profile("local"), false],
    ["two profiles", profile("p"), profile("q"), false],
    ["two keys", cloud("a"), cloud("b"), false],
    ["URLs that differ by a slash", cloud("a", "http://127.0.0.1:1"), cloud("a", "http://127.0.0.1:1/"), false],
    ["a URL that runs into the key", cloud("2a", "http://127.0.0.1:1"), cloud("a", "http://127.0.0.1:12"), false],
    ["a key with and without a profile", cloud(), { ...cloud(), profile: undefined }, false],
  ])("%s", async (_title, first, second, shared) => {
    const double = new SdkDouble();
    await Promise.all([runtimeOn(double, first).getById("a"), runtimeOn(double, second).getById("b")]);
    expect(double.timeline.join(" ")).toBe(shared ? "open get get close" : "open get close open get close");
    expect(double.scopes[0]).toBe(first);
    expect(double.scopes.at(-1)).toBe(shared ? first : second);
  });

  test("is worked out again on each call", async () => {
    const backend = cloud("old");
    const double = new SdkDouble();
    const [rotating, fixed] = [runtimeOn(double, backend), runtimeOn(double, cloud("new"))];
    await Promise.all([rotating.getById("a"), fixed.getById("b")]);
    expect(double.scopes).toHaveLength(2);
    backend.apiKey = "new";
    await Promise.all([rotating.getById("a"), fixed.getById("b")]);
    expect(double.scopes).toHaveLength(3);
  });

  test("takes no account of which SDK is injected", async () => {
    const [first, second] = [setup(), setup()];
    await Promise.all([first.runtime.getById("a"), second.runtime.getById("b")]);
    expect([first.double.timeline, second.double.timeline]).toStrictEqual([["open", "get", "close"], ["get"]]);
  });
});

describe("a scope", () => {
  test("is shared by the launches and lookups of one tick", async () => {
    const { runtime, double } = setup();
    await Promise.all([runtime.launch(), runtime.getById("a"), runtime.findByLabels({}), runtime.launchDetached(), runtime.countByLabels({})]);
    expect(double.scopes).toHaveLength(1);
  });

  test("can be joined while it opens, and runs nothing before its callback", async () => {
    const { runtime, double } = setup();
    const entry = double.hold("enter");
    const opener = runtime.getById("a");
    await entry.reached;
    const joiner = runtime.getById("b");
    await quiesce();
    expect([double.calls, waiters()]).toStrictEqual([[], 0]);
    entry.release();
    await Promise.all([opener, joiner]);
    expect(double.timeline.join(" ")).toBe("open get get close");
  });

  test("cannot be joined while it closes, and delivers nothing until it has", async () => {
    const { runtime, double } = setup();
    const restore = double.hold("restore");
    const first = track(runtime.getById("a"));
    await restore.reached;
    const second = runtime.getById("b");
    await until(() => waiters() === 1);
    await quiesce();
    expect(first.state).toBe("pending");
    restore.release();
    await second;
    expect(double.timeline.join(" ")).toBe("open get close open get close");
  });

  test.each([
    ["resolved", () => null],
    ["rejected", failWith(new Error("boom"))],
  ])("keeps back a call that %s early, until the last one leaves", async (state, get) => {
    const holder = await holdGate("local");
    const { runtime, double } = setup();
    double.on.get = get;
    const early = track(runtime.getById("a"));
    await until(() => double.calls.length === 1);
    await quiesce();
    expect(early.state).toBe("pending");
    await holder.release();
    await early.done;
    expect([early.state, holder.result.state]).toStrictEqual([state, "resolved"]);
  });

  test("runs the operation outside its callback, whose promise resolves even if the operation fails", async () => {
    const { runtime, double } = setup();
    const failure = new Error("boom");
    double.on.get = failWith(failure);
    double.on.scope = async (_backend, callback) => {
      const held = callback();
      double.timeline.push(held instanceof Promise ? "returned" : "not a promise");
      await held;
      double.timeline.push("resolved");
    };
    expect(await rejection(runtime.getById("a"))).toBe(failure);
    expect(double.timeline).toStrictEqual(["open", "returned", "get", "resolved"]);
  });

  test("is not needed for calls on a resolved sandbox", async () => {
    const { runtime, double } = await launched();
    await holdGate();
    await runtime.exec(BOX, "true");
    await runtime.downloadFile(BOX, "/f");
    expect([double.scopes, waiters()]).toStrictEqual([[], 0]);
  });
});

describe("the queue", () => {
  test("takes the calls of one tick in call order, each on its own backend", async () => {
    const double = new SdkDouble();
    const methods = ["launch", "getById", "findAllByLabels", "exec", "countByLabels", "launchDetached", "downloadFile", "getById"];
    const args: Record<string, unknown[]> = { getById: ["a"], exec: [BOX, "true"], downloadFile: [BOX, "/f"] };
    const backends = methods.map((_method, index) => profile(`p${index}`));
    const reached: unknown[] = [];
    double.observe = (name) => {
      if (["create", "get", "listWith"].includes(name)) reached.push(double.activeBackend);
    };
    await Promise.all(methods.map((method, index) => runtimeOn(double, backends[index])[method](...(args[method] ?? [{}]))));
    expect(reached).toStrictEqual(backends);
  });

  test("gives each waiter a scope of its own, and lets nobody overtake", async () => {
    const holder = await holdGate("local");
    const other = runtimeOn(holder.double, cloud());
    const calls = [other.getById("1"), other.getById("2"), holder.runtime.getById("3")];
    await until(() => waiters() === 3);
    await holder.release();
    await Promise.all(calls);
    expect(holder.double.argsOf("get").flat()).toStrictEqual(["holder", "1", "2", "3"]);
    expect(holder.double.scopes).toStrictEqual(["local", cloud(), cloud(), "local"]);
    expect(waiters()).toBe(0);
  });

  test("hands the gate to the oldest waiter ahead of a call made at the handover", async () => {
    const { runtime, double } = setup();
    const first = runtime.getById("first").then(() => runtime.getById("newcomer"));
    await Promise.all([first, runtimeOn(double, cloud()).getById("waiter")]);
    expect(double.argsOf("get").flat()).toStrictEqual(["first", "waiter", "newcomer"]);
  });

  test("does not let a waiter join the open scope when the one ahead leaves", async () => {
    const holder = await holdGate("local");
    const leaving = runtimeOn(holder.double, cloud(), { backendQueueTimeoutMs: SHORT_MS }).getById("leaving");
    const behind = holder.runtime.getById("behind");
    expect(await rejection(leaving)).toBeInstanceOf(MicrosandboxBackendBusyError);
    expect(waiters()).toBe(1);
    await quiesce();
    await holder.release();
    await behind;
    expect(holder.double.timeline.join(" ")).toBe("open get close open get close");
  });

  test("opens again to joiners once it is empty", async () => {
    const holder = await holdGate("local");
    await rejection(setup({ backend: cloud(), backendQueueTimeoutMs: 10 }).runtime.getById("a"));
    const joiner = holder.runtime.getById("joiner");
    await until(() => holder.double.calls.length === 2);
    await holder.release();
    await joiner;
    expect(holder.double.scopes).toHaveLength(1);
  });

  test("strands nobody when a waiter expires at the handover", async () => {
    const holder = await holdGate();
    const racing = track(setup({ backendQueueTimeoutMs: 20 }).runtime.getById("racing"));
    const behind = setup({ backend: cloud() }).runtime.getById("behind");
    await until(() => waiters() > 0);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 30);
    await holder.release();
    await racing.done;
    expect([(await behind).id, waiters()]).toStrictEqual(["behind", 0]);
  });
});

describe("the queue budget", () => {
  describe.each([15, 12.5, 0, -1])("of %d ms", (backendQueueTimeoutMs) => {
    test.each([["getById", "a"], ["launch", {}], ["countByLabels", {}]])("fails %s, which is never sent", async (method, argument) => {
      const holder = await holdGate();
      const { runtime, double } = setup({ backendQueueTimeoutMs });
      expectError(await rejection(runtime[method](argument)), MicrosandboxBackendBusyError, { waitedMs: backendQueueTimeoutMs });
      expect(waiters()).toBe(0);
      await holder.release();
      await quiesce();
      expect(double.timeline).toStrictEqual([]);
    });

    test("does not bind a call that opens or joins", async () => {
      const { runtime } = setup({ backendQueueTimeoutMs });
      expect(await Promise.all([runtime.countByLabels({}), runtime.countByLabels({})])).toStrictEqual([0, 0]);
    });
  });

  test.each([[undefined], [Infinity], [2 ** 31], [2 ** 32 + 1], [1e300]])("of %s waits", async (backendQueueTimeoutMs) => {
    const holder = await holdGate();
    const waiter = track(setup({ backendQueueTimeoutMs }).runtime.getById("a"));
    await until(() => waiters() === 1);
    await quiesce();
    await holder.release();
    expect(await waiter.done).toStrictEqual({ id: "a", state: "STARTED" });
  });

  test("starts afresh for each page", async () => {
    const { runtime, double } = setup({ backendQueueTimeoutMs: 1000 });
    double.servePages(["a"], ["b"]);
    const page = double.hold("list");
    const count = runtime.countByLabels({});
    await page.reached;
    await delay(1050);
    const between = runtimeOn(double, cloud()).getById("between");
    await until(() => waiters() === 1);
    page.release();
    expect(await count).toBe(2);
    await between;
    expect(double.scopes).toStrictEqual(["local", cloud(), "local"]);
  });
});

describe("the reset hook", () => {
  test("frees the gate and empties the queue without waking anyone", async () => {
    await holdGate();
    const { runtime, double } = setup({ backendQueueTimeoutMs: Infinity });
    const forgotten = track(runtime.getById("forgotten"));
    await until(() => waiters() === 1);
    __resetBackendGateForTests();
    expect(waiters()).toBe(0);
    await runtime.getById("fresh");
    await quiesce();
    expect([forgotten.state, double.calls]).toStrictEqual(["pending", [["get", "fresh"]]]);
  });

  test("keeps an older scope from clearing a newer one", async () => {
    const older = await holdGate();
    __resetBackendGateForTests();
    const newer = await holdGate(cloud());
    await older.release();
    const { runtime, double } = setup();
    const waiter = runtime.getById("a");
    await until(() => waiters() === 1);
    expect(double.timeline).toStrictEqual([]);
    await newer.release();
    expect((await waiter).id).toBe("a");
  });
});
