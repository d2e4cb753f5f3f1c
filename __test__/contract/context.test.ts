import { AsyncLocalStorage } from "node:async_hooks";
import { beforeAll, describe, expect, test } from "vitest";
import { type SdkDouble, deferred, execOutput, failWith } from "./double";
import { BOX, SHORT_MS, cloud, rejection, setup, warmUp } from "./support";

beforeAll(warmUp);

const storage = new AsyncLocalStorage<string>();

/** Records "<call>:<context>" for every call on the double. */
function watchContexts(double: SdkDouble) {
  const seen: string[] = [];
  double.observe = (name) => seen.push(`${name}:${storage.getStore()}`);
  return seen;
}

describe("the caller's AsyncLocalStorage context", () => {
  test.each([
    ["launch", []],
    ["findAllByLabels", [{}]],
    ["getById", ["box"]],
    ["exec", [BOX, "true"]],
    ["getExecLogs", [BOX, "s", "1"]],
    ["uploadFile", [BOX, Buffer.from("x"), "/d/f"]],
    ["downloadFile", [BOX, "/f"]],
    ["start", [BOX]],
    ["stop", [BOX]],
    ["destroy", [BOX]],
  ])("is present in every SDK call of %s, and afterwards", async (method, args) => {
    const { runtime, double } = storage.run("constructor", setup);
    await storage.run("earlier call", () => runtime.getById("box", { owned: true }));
    double.servePages(["a"], ["b"]);
    double.on.exec = () => execOutput("EXIT 0");
    const seen = watchContexts(double);
    const afterwards = await storage.run("caller", () => runtime[method](...args).then(() => storage.getStore()));
    expect(seen.length).toBeGreaterThan(1);
    expect(seen.filter((entry) => !entry.endsWith(":caller"))).toStrictEqual([]);
    expect(afterwards).toBe("caller");
  });

  test("is each caller's own for an opener, a joiner, a waiter and a caller with none", async () => {
    const { runtime, double } = setup();
    const other = setup({ backend: cloud() }, double).runtime;
    const seen = watchContexts(double);
    await Promise.all([
      storage.run("opener", () => runtime.getById("a")),
      storage.run("joiner", () => runtime.getById("b")),
      storage.run("waiter", () => other.getById("c")),
      runtime.getById("d"),
    ]);
    expect(seen).toStrictEqual([
      "withDefaultBackend:opener",
      "get:opener",
      "get:joiner",
      "withDefaultBackend:waiter",
      "get:waiter",
      "withDefaultBackend:undefined",
      "get:undefined",
    ]);
  });

  test("follows call order among many calls in one scope", async () => {
    const { runtime, double } = setup();
    const seen = watchContexts(double);
    const callers = Array.from({ length: 30 }, (_, index) => `caller-${index}`);
    await Promise.all(callers.map((caller) => storage.run(caller, () => runtime.getById(caller))));
    expect(seen).toStrictEqual(["withDefaultBackend:caller-0", ...callers.map((caller) => `get:${caller}`)]);
  });

  test("is the launch's in a reclamation and in onReclaimFailure", async () => {
    const reported = deferred();
    const { runtime, double } = storage.run("constructor", () => setup({ onReclaimFailure: () => reported.resolve(storage.getStore()) }));
    const late = double.hold("create");
    double.on.kill = failWith(new Error("cannot"));
    await rejection(storage.run("launch", () => runtime.launch({ createTimeoutSeconds: SHORT_MS / 1000 })));
    const seen = watchContexts(double);
    storage.run("someone else", late.release);
    expect(await reported.promise).toBe("launch");
    expect(seen).toStrictEqual(["withDefaultBackend:launch", "get:launch", "kill:launch"]);
  });
});
