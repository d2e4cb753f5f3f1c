import { inspect } from "node:util";
import { describe, expect, test } from "vitest";
import { execOutput, failWith } from "./double";
import { BOX, cloud, holdGate, launched, rejection, setup } from "./support";

const CHANGES = ["create", "execWith", "write", "copyFromHost", "copyToHost"];
const PAST_32_BITS = [2 ** 32 + 1, 1e300, Infinity];

/** The call fails with an error of ours that names the field, and changes nothing. */
async function expectRefusal(field: string, runtimeOptions: object, method: string, args: unknown[]) {
  const { runtime, double } = setup(runtimeOptions);
  const error = await rejection(runtime[method](...args));
  expect(error).toBeInstanceOf(Error);
  expect(error.message).toContain(field);
  expect(error.message).not.toMatch(/panic|Cannot read prop|is not a function|is not iterable/);
  expect(double.names.filter((name) => CHANGES.includes(name))).toStrictEqual([]);
}

describe("a wrong type is refused by name", () => {
  test.each([
    ["name", "launch", [{ name: 7 }]],
    ["workdir", "launch", [{ workdir: {} }]],
    ["env", "launch", [{ env: "A=1" }]],
    ["env", "launch", [{ env: { A: 1 } }]],
    ["labels", "launch", [{ labels: { a: {} } }]],
    ["label", "launch", [{ label: {} }]],
    ["createTimeoutSeconds", "launch", [{ createTimeoutSeconds: "soon" }]],
    ["labels", "findByLabels", ["team=x"]],
    ["states", "findAllByLabels", [{}, { states: 7 }]],
    ["excludeIds", "findAllByLabels", [{}, { excludeIds: 7 }]],
    ["limit", "findAllByLabels", [{}, { limit: "many" }]],
    ["maxCount", "countByLabels", [{}, { maxCount: 1n }]],
    ["id", "getById", [7]],
    ["handle", "exec", [undefined, "true"]],
    ["handle", "destroy", [null]],
    ["id", "exec", [{ id: 7 }, "true"]],
    ["command", "exec", [BOX]],
    ["command", "exec", [BOX, ["ls"]]],
    ["command", "runScript", [BOX, {}]],
    ["command", "startScript", [BOX, { command: Symbol("c") }]],
    ["cwd", "exec", [BOX, "true", { cwd: 7 }]],
    ["env", "exec", [BOX, "true", { env: { A: {} } }]],
    ["timeoutMs", "exec", [BOX, "true", { timeoutMs: "soon" }]],
    ["sessionId", "startExec", [BOX, "true", { sessionId: 7 }]],
    ["sessionId", "getScriptStatus", [BOX]],
    ["source", "uploadFile", [BOX, 7, "/f"]],
    ["destination", "uploadFile", [BOX, Buffer.alloc(1)]],
    ["files", "uploadBundle", [BOX, {}]],
    ["files", "uploadBundle", [BOX, { files: [null] }]],
    ["source", "downloadFile", [BOX, 7]],
  ])("%s of %s (%#)", async (field, method, args) => {
    await expectRefusal(field, {}, method, args);
  });

  test.each([
    ["cpus", "two", "launch", []],
    ["image", 7, "launch", []],
    ["shell", 7, "exec", [BOX, "true"]],
    ["lookupTimeoutMs", "soon", "countByLabels", [{}]],
  ])("the runtime's %s, at the first call", async (field, value, method, args) => {
    await expectRefusal(field, { [field]: value }, method, args);
  });
});

describe("an odd value arrives unchanged, or is refused by name", () => {
  async function expectIntactOrRefused(field: string, runtimeOptions: object, call: (runtime: any) => Promise<unknown>, arrived: (calls: unknown[]) => void) {
    const { runtime, double } = setup(runtimeOptions);
    const error = await call(runtime).then(() => undefined, (reason) => reason);
    if (error === undefined) return arrived(double.calls);
    expect(error.message).toContain(field);
    expect(double.names.filter((name) => CHANGES.includes(name))).toStrictEqual([]);
  }

  describe.each([["cpus", "cpus"], ["memoryMiB", "memory"], ["idleTimeoutSeconds", "idleTimeout"], ["maxDurationSeconds", "maxDuration"]])("%s", (field, step) => {
    test.each([NaN, -1, 1.5, 257, 2 ** 32 - 1, ...(field.endsWith("Seconds") ? [] : PAST_32_BITS)])("%d", async (value) => {
      await expectIntactOrRefused(field, { [field]: value }, (runtime) => runtime.launch(), (calls) => expect(calls).toContainEqual([step, value]));
    });
  });

  describe.each([
    ["name", (runtime: any, name: string) => runtime.launch({ name }), (text: string) => ["builder", text]],
    ["workdir", (runtime: any, workdir: string) => runtime.launch({ workdir }), (text: string) => ["workdir", text]],
    ["labels", (runtime: any, a: string) => runtime.countByLabels({ a }), (a: string) => ["labels", { a }]],
    ["id", (runtime: any, id: string) => runtime.getById(id), (text: string) => ["get", text]],
    ["command", (runtime: any, text: string) => runtime.exec(BOX, text), (text: string) => ["args", ["-c", text]]],
    ["cwd", (runtime: any, cwd: string) => runtime.exec(BOX, "c", { cwd }), (text: string) => ["cwd", text]],
    ["env", (runtime: any, A: string) => runtime.exec(BOX, "c", { env: { A } }), (A: string) => ["envs", { A }]],
    ["destination", (runtime: any, text: string) => runtime.uploadFile(BOX, "/h", text), (text: string) => ["copyFromHost", "/h", text]],
  ])("%s", (field, call, step) => {
    test("with a NUL byte", async () => {
      await expectIntactOrRefused(field, {}, (runtime) => call(runtime, "a\0b"), (calls) => expect(calls).toContainEqual(step("a\0b")));
    });

    // UTF-8 has no lone surrogates, so the SDK would send U+FFFD in any case.
    test("with a lone surrogate", async () => {
      const either = expect.toBeOneOf([step("a\uD800b"), step("a\uFFFDb")]);
      await expectIntactOrRefused(field, {}, (runtime) => call(runtime, "a\uD800b"), (calls) => expect(calls).toContainEqual(either));
    });
  });

  test("an env key named __proto__", async () => {
    const { runtime, double } = await launched();
    await runtime.exec(BOX, "c", { env: JSON.parse('{"Z":"1","__proto__":"2","A":"3"}') });
    expect(Object.entries(double.execs[0].envs!)).toStrictEqual([["Z", "1"], ["__proto__", "2"], ["A", "3"]]);
  });
});

test.each(PAST_32_BITS)("a lifetime of %d seconds is no limit, never a wrapped one", async (seconds) => {
  const { runtime, double } = setup({ idleTimeoutSeconds: seconds, maxDurationSeconds: seconds });
  await runtime.launch();
  expect(double.names).toStrictEqual(["builder", "image", "create"]);
});

describe("secrets", () => {
  const [KEY, TOKEN] = ["msb_key_8c1f", "token_51ab"];
  const env = { TOKEN };

  function expectNoSecret(value: unknown) {
    const shown = inspect(value, { depth: Infinity, showHidden: true, getters: true }) + JSON.stringify(value);
    expect(shown).not.toContain(KEY);
    expect(shown).not.toContain(TOKEN);
  }

  test("do not show in an instance or a handle", async () => {
    const { runtime, double } = setup({ backend: cloud(KEY) });
    expectNoSecret(runtime);
    expectNoSecret(await runtime.launch({ env }));
    expectNoSecret(runtime);
    expect(JSON.stringify([double.scopes, double.calls])).toMatch(new RegExp(`${KEY}.*${TOKEN}`));
  });

  test.each([
    ["a long name", "launch", [{ env, name: "x".repeat(129) }]],
    ["an env that is a string", "launch", [{ env: `A=${TOKEN}` }]],
    ["an env value that is a list", "launch", [{ env: { A: [TOKEN] } }]],
    ["a command that is a list", "exec", [BOX, [TOKEN]]],
    ["an unknown outcome", "exec", [BOX, `echo ${TOKEN}`, { env }]],
    ["a conflict", "startExec", [BOX, `echo ${TOKEN}`, { env }]],
    ["a refused timeout", "startExec", [BOX, `echo ${TOKEN}`, { env, timeoutMs: 1 }]],
    ["an oversized command", "exec", [BOX, TOKEN.repeat(1_000_000)]],
  ])("do not show in the error for %s", async (_title, method, args) => {
    const { runtime, double } = setup({ backend: cloud(KEY) });
    double.on.exec = () => execOutput("CONFLICT", "", null);
    expectNoSecret(await rejection(runtime[method](...args)));
  });

  test("do not show in the errors of the gate", async () => {
    const holder = await holdGate(cloud(KEY));
    const { runtime } = setup({ backend: cloud(`${KEY}-2`), backendQueueTimeoutMs: 0 });
    expectNoSecret(await rejection(runtime.launch({ env })));
    holder.double.on.restore = failWith(new Error("broken"));
    await holder.release();
    expectNoSecret(await rejection(runtime.launch({ env })));
  });

  test.each([[KEY], [{ kind: "cloud", apiKey: [KEY] }]])("do not show in the error for bad backend %#", async (backend) => {
    expectNoSecret(await rejection(setup({ backend }).runtime.getById("a")));
  });
});

describe("a getter that throws", () => {
  function get() {
    throw new Error("not set");
  }
  const throwing = (object, ...keys) => keys.reduce((all, key) => Object.defineProperty(all, key, { get }), object);

  test("is no obstacle to a call that does not need its field", async () => {
    const { runtime, double } = await launched({ backend: throwing({ kind: "cloud", profile: "work" }, "url", "apiKey") });
    await runtime.destroy(throwing({ ...BOX }, "homeDir", "workdir"));
    expect(double.names).toContain("remove");
    expect(await runtime.getHomeDir({ homeDir: "/own" })).toBe("/own");
  });

  test("fails a call that does, and nothing else", async () => {
    const { runtime } = setup({ backend: throwing({ kind: "cloud" }, "profile") });
    expect((await rejection(runtime.getById("a"))).message).toContain("profile` could not be read");
  });
});
