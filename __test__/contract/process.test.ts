import { describe, expect, test } from "vitest";
import { runInChild } from "./support";

describe("in a process of its own", { timeout: 30_000 }, () => {
  test("finished calls leave no timer behind, and print nothing", async () => {
    const output = await runInChild(`
      const builder = { image: () => builder, create: async () => ({ name: "box" }) };
      const Sandbox = { builder: () => builder, get: async () => null, listWith: async () => ({ sandboxes: [] }) };
      const options = { ...base, sdk: { Sandbox, withDefaultBackend }, lookupTimeoutMs: 1e6, backendQueueTimeoutMs: 1e6, onReclaimFailure() {} };
      const [first, second] = [options, { ...options, backend: { profile: "p" } }].map((each) => new MicrosandboxRuntime(each));
      await Promise.all([first.launch({ createTimeoutSeconds: 1e3 }), second.countByLabels({}), first.getById("a")]);
      console.log("done");`);
    expect(output).toStrictEqual({ stdout: "done\n", stderr: "" });
  });

  test("a pending call keeps the event loop alive until its deadline", async () => {
    const { stdout } = await runInChild(`
      const runtime = new MicrosandboxRuntime({ ...base, sdk: { Sandbox: { listWith: () => new Promise(() => {}) }, withDefaultBackend } });
      runtime.countByLabels({}, { timeoutMs: 300 }).catch((error) => { console.log(error.name); process.exit(0); });`);
    expect(stdout).toBe("MicrosandboxLookupTimeoutError\n");
  });

  test("what create and start return is kept from the garbage collector until it is replaced", async () => {
    const { stdout } = await runInChild(
      `const made = [];
      const make = async () => { const sandbox = { name: "box" }; made.push(new WeakRef(sandbox)); return sandbox; };
      const builder = { image: () => builder, create: make };
      const Sandbox = { builder: () => builder, get: async (name) => ({ name, status: "running", start: make, kill() {}, remove() {} }) };
      const runtime = (globalThis.runtime = new MicrosandboxRuntime({ ...base, sdk: { Sandbox, withDefaultBackend } }));
      async function report() {
        for (let round = 0; round < 10; round++) { await new Promise((resolve) => setTimeout(resolve, 5)); gc(); }
        console.log(made.map((reference) => (reference.deref() ? "kept" : "freed")).join());
      }
      const handle = await runtime.launch();
      await report();
      await runtime.start(handle);
      await report();
      await runtime.destroy(handle);
      await report();`,
      ["--expose-gc"],
    );
    expect(stdout).toBe("kept\nfreed,kept\nfreed,freed\n");
  });

  test("importing and constructing load no native code; the first call does", async () => {
    const { stdout } = await runInChild(`
      const addons = () => process.report.getReport().sharedObjects.filter((path) => path.endsWith(".node")).length;
      const runtime = new MicrosandboxRuntime({ ...base, sdk: { Sandbox: { get: async () => null }, withDefaultBackend } });
      const before = addons();
      await runtime.getById("a");
      console.log(before, addons());`);
    expect(stdout).toBe("0 1\n");
  });
});
