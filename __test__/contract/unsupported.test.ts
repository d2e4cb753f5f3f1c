import { MicrosandboxUnsupportedError } from "@agent-relay/microsandbox";
import { inspect } from "node:util";
import { describe, expect, test } from "vitest";
import { execOutput } from "./double";
import { BOX, expectError, launched, rejection, setup, temporaryFolder } from "./support";

const SECRET = "secret_77f0";

async function expectUnsupported(feature: string, { double }: ReturnType<typeof setup>, call: Promise<unknown>) {
  const error = await rejection(call);
  expectError(error, MicrosandboxUnsupportedError, { feature, code: "unsupported" }, feature);
  expect(inspect(error)).not.toContain(SECRET);
  expect(double.timeline).toStrictEqual([]);
}

describe.each(["launch", "launchDetached"])("%s refuses, before anything is created,", (method) => {
  const OPTIONS: [string, unknown][] = [
    ["network", "none"],
    ["network", { allow: ["example.test"] }],
    ["network", { allow: [] }],
    ["secrets", [{ env: "TOKEN", value: SECRET, hosts: ["example.test"] }]],
    ["diskMiB", 8192],
    ["user", "agent"],
    ["registryAuth", { username: "agent", password: SECRET }],
  ];

  test.each(OPTIONS)("its own %s (%#)", async (feature, value) => {
    const context = setup();
    await expectUnsupported(feature, context, context.runtime[method]({ [feature]: value }));
  });

  test.each(OPTIONS)("the runtime's %s (%#)", async (feature, value) => {
    const context = setup({ [feature]: value });
    expect(inspect(context.runtime, { showHidden: true, depth: Infinity })).not.toContain(SECRET);
    await expectUnsupported(feature, context, context.runtime[method]({ [feature]: undefined }));
  });

  test("none of them when they are undefined", async () => {
    const unset = Object.fromEntries(OPTIONS.map(([feature]) => [feature, undefined]));
    const { runtime, double } = setup(unset);
    await runtime[method](unset);
    expect(double.argsOf("create")).toHaveLength(1);
  });
});

test.each([
  ["stdin", "input"],
  ["stdin", ""],
  ["stdin", Buffer.from("input")],
  ["user", "root"],
  ["onStdout", () => {}],
  ["onStderr", () => {}],
  // Nothing that the SDK declares can kill a command that it has started.
  ["signal", new AbortController().signal],
])("a command with %s is not run (%#)", async (feature, value) => {
  const context = setup();
  await expectUnsupported(feature, context, context.runtime.exec(BOX, "c", { [feature]: value }));
  await expectUnsupported(feature, context, context.runtime.runScript(BOX, { command: "c", [feature]: value }));
  expect((await context.runtime.exec(BOX, "c", { [feature]: undefined })).exitCode).toBe(0);
});

test("a durable run with keepAwake is not submitted", async () => {
  const context = setup();
  context.double.on.exec = () => execOutput("ADMITTED 1");
  await expectUnsupported("keepAwake", context, context.runtime.startScript(BOX, { command: "c", keepAwake: true }));
  await expectUnsupported("keepAwake", context, context.runtime.startExec(BOX, "c", { keepAwake: true }));
  expect((await context.runtime.startExec(BOX, "c", { keepAwake: false })).commandId).toBe("1");
});

test.each([
  ["getLabels", () => [BOX]],
  ["getMetrics", () => [BOX]],
  ["createSnapshot", () => [BOX, "snap"]],
  ["listSnapshots", () => []],
  ["removeSnapshot", () => ["snap"]],
  ["acquireLease", () => [{ pool: "a" }, { ttlMs: 1000 }]],
  ["waitForPort", () => [BOX, 80]],
  ["connect", () => [BOX, 80]],
  ["forwardPort", () => [BOX, 80]],
  ["uploadDirectory", () => [BOX, temporaryFolder(), "/project"]],
  ["downloadDirectory", () => [BOX, "/project", temporaryFolder()]],
])("%s is refused", async (method, args) => {
  const context = await launched();
  await expectUnsupported(method, context, context.runtime[method](...args()));
});

test.each([
  ["mode", {}, (runtime) => runtime.uploadFile(BOX, Buffer.from("x"), "/x", { mode: 0o755 })],
  ["owner", {}, (runtime) => runtime.uploadBundle(BOX, { files: [{ source: Buffer.from("x"), destination: "/x", owner: "agent" }] })],
  ["maxBytes", {}, (runtime) => runtime.downloadFile(BOX, "/x", undefined, { maxBytes: 1 })],
  ["filesAsUser", { filesAsUser: true }, (runtime) => runtime.uploadFile(BOX, Buffer.from("x"), "x")],
])("a transfer with %s is refused", async (feature, options, call) => {
  const context = setup(options);
  await expectUnsupported(feature, context, call(context.runtime));
});

describe("what the SDK's members can do is not ignored", () => {
  test("onProgress hears the stages of a launch that can be seen", async () => {
    const stages: string[] = [];
    await setup().runtime.launch({ onProgress: ({ stage }: any) => stages.push(stage) });
    expect(stages).toStrictEqual(["booting", "ready"]);
  });

  test("killAfterMs reaches the guest in further arguments", async () => {
    const { runtime, double } = setup();
    double.on.exec = () => execOutput("ADMITTED 1");
    for (const killAfterMs of [undefined, 1000, 2000]) await runtime.startExec(BOX, "c", { sessionId: "s", killAfterMs });
    const [plain, sooner, later] = double.execs.map(({ args }) => args);
    expect(sooner.slice(0, plain.length)).toStrictEqual(plain);
    expect(sooner).not.toStrictEqual(later);
  });

  test("maxOutputBytes keeps the tail, and says so", async () => {
    const { runtime, double } = setup({ maxOutputBytes: 3 });
    double.on.exec = ({ args }) => execOutput(args[1]);
    expect(await runtime.exec(BOX, "abc")).toStrictEqual({ output: "abc", exitCode: 0 });
    expect(await runtime.exec(BOX, "abcd")).toStrictEqual({ output: "bcd", exitCode: 0, truncated: true });
  });
});

test.each([
  ["spawn", (runtime) => runtime.spawn(BOX, "c").wait()],
  ["encoding", (runtime) => runtime.exec(BOX, "c", { encoding: "buffer" })],
  ["user", (runtime) => runtime.startExec(BOX, "c", { user: "root" })],
  ["interactive", (runtime) => runtime.startExec(BOX, "c", { interactive: true })],
  ["write", (runtime) => runtime.getRun(BOX, "s").write(SECRET)],
  ["endInput", (runtime) => runtime.getRun(BOX, "s").endInput()],
])("%s needs the agent, and sends nothing", async (feature, call) => {
  const context = setup();
  await expectUnsupported(feature, context, call(context.runtime));
});
