import { describe, expect, test } from "vitest";
import { failWith } from "./double";
import { BOX, launched, rejection, setup } from "./support";

describe.each([[null], [undefined], [0], ["text"], [Symbol("reason")], [Object.create(null)]])("rejection value %#", (value) => {
  test.each([
    ["create", "launch", []],
    ["get", "getById", ["box"]],
    ["list", "countByLabels", [{}]],
    ["connect", "exec", [{ id: "other" }, "true"]],
    ["exec", "exec", [BOX, "true"]],
    ["exec", "startExec", [BOX, "true"]],
    ["write", "uploadFile", [BOX, Buffer.alloc(1), "/f"]],
    ["read", "downloadFile", [BOX, "/f"]],
    ["start", "start", [BOX]],
    ["stop", "stop", [BOX]],
    ["remove", "destroy", [BOX]],
  ] as const)("comes back from %s through %s as it is", async (operation, method, args) => {
    const { runtime, double } = await launched();
    double.on[operation] = failWith(value);
    expect(await rejection(runtime[method](...args))).toBe(value);
  });
});

test("a double may answer without promises, and declare only what is used", async () => {
  const builder: any = { image: () => builder, args: () => builder, limit: () => builder, create: () => ({ name: "box" }) };
  const sandbox = { execWith: (_program: string, configure: any) => configure(builder) && { stdout: () => "hi", stderr: () => "" } };
  const Sandbox = {
    builder: () => builder,
    get: (name: string) => ({ name, status: "running", connectWithTimeout: () => sandbox }),
    listWith: (configure: any) => configure(builder) && { sandboxes: [{ name: "a", status: "running" }] },
  };
  const { runtime } = setup({ sdk: { Sandbox, withDefaultBackend: (_backend: unknown, callback: any) => callback() } });
  expect((await runtime.launch({ name: "box" })).id).toBe("box");
  expect(await runtime.findAllByLabels({})).toStrictEqual([{ id: "a", state: "STARTED" }]);
  expect(await runtime.runScript({ id: "a" }, { command: "c" })).toStrictEqual({ output: "hi", stdout: "hi", exitCode: null });
});

test("members are looked up at each call, so a test can swap them", async () => {
  const { runtime, double } = setup();
  await runtime.getById("box");
  const failure = new Error("thrown at once");
  double.sdk.Sandbox.get = () => {
    throw failure;
  };
  expect(await rejection(runtime.getById("box"))).toBe(failure);
  expect(double.timeline.at(-1)).toBe("close");
});

test("only declared members of the SDK are read", async () => {
  const { double } = setup();
  const read = new Set<PropertyKey>();
  const watched = (target: any): any =>
    new Proxy(target, {
      get(_target, key) {
        read.add(key);
        return key === "Sandbox" ? watched(target[key]) : target[key]?.bind(target);
      },
    });
  const { runtime } = setup({ sdk: watched(double.sdk) });
  await runtime.countByLabels({});
  await runtime.destroy(await runtime.launch());
  read.delete("then");
  expect([...read].sort()).toStrictEqual(["Sandbox", "builder", "get", "listWith", "withDefaultBackend"]);
});

test("an entry's members may be getters on its prototype, as in the real SDK", async () => {
  class Entry {
    #name = "a";
    get name() {
      return this.#name;
    }
    get status() {
      return "running";
    }
  }
  const { runtime, double } = setup();
  double.servePages([new Entry()]);
  expect(await runtime.findByLabels({})).toStrictEqual({ id: "a", state: "STARTED" });
});

test("an SDK call may call the runtime again", async () => {
  const { runtime, double } = await launched();
  double.on.get = async (name) => double.handle(`${name}-${(await runtime.exec(BOX, "true")).exitCode}`);
  expect((await runtime.getById("a")).id).toBe("a-0");
});

test("parallel steps on one runtime each get, use and destroy a sandbox of their own", async () => {
  const { runtime, double } = setup();
  const step = async (label: string) => {
    const handle = await runtime.launch({ label, env: undefined, workdir: undefined });
    await runtime.exec(handle, `step ${handle.id}`);
    await runtime.destroy(handle);
    return handle.id;
  };
  const names = await Promise.all(Array.from({ length: 20 }, () => step("build")));
  expect(new Set(names).size).toBe(20);
  expect(double.execs.map(({ sandbox, args }) => args[1] === `step ${sandbox}`)).toStrictEqual(names.map(() => true));
  expect(double.argsOf("remove").flat().sort()).toStrictEqual(names.sort());
});
