import { MicrosandboxRunTimeoutUnsupportedError, MicrosandboxSessionConflictError } from "@agent-relay/microsandbox";
import { MICROSANDBOX_RUN_ADMIT_SCRIPT } from "@agent-relay/microsandbox/internal";
import { describe, expect, test } from "vitest";
import { execOutput, failWith } from "./double";
import { BOX, UUID, expectError, expectExactly, rejection, setup } from "./support";

const STARTERS = {
  startScript: (runtime: any, handle: object, options: object) => runtime.startScript(handle, { command: "make 'all'\n", ...options }),
  startExec: (runtime: any, handle: object, options: object) => runtime.startExec(handle, "make 'all'\n", { command: "overridden", ...options }),
};

describe.each(Object.entries(STARTERS))("%s", (_method, starter) => {
  function admitting(answer: object = execOutput("ADMITTED 42\n"), runtimeOptions: object = {}) {
    const { runtime, double } = setup(runtimeOptions);
    double.on.exec = () => answer;
    return { double, start: (options: object = {}, handle: object = BOX) => starter(runtime, handle, { sessionId: "s", ...options }) };
  }

  test.each([
    [{}, {}, {}],
    [{ suppressInputEcho: true, env: {} }, {}, {}],
    [{ env: { A: "1" } }, { workdir: "/h" }, { cwd: "/h", envs: { A: "1" } }],
    [{ cwd: "/c" }, { workdir: "/h" }, { cwd: "/c" }],
    ...[0, -1, NaN].map((timeoutMs) => [{ timeoutMs }, {}, {}]),
  ])("makes one exact call for %o", async (options, fields, extras) => {
    const { start, double } = admitting(undefined, { shell: "/bin/bash", runStateDir: "/state/", workdir: "/runtime" });
    await start(options, { id: "box", ...fields });
    const args = ["-c", MICROSANDBOX_RUN_ADMIT_SCRIPT, "msb-admit", "make 'all'\n", "/state/s", "/state", "/bin/bash", "/proc"];
    expect(double.execs).toStrictEqual([{ sandbox: "box", program: "/bin/bash", args, ...extras }]);
    expect(double.names).toStrictEqual(["get", "connectWithTimeout", "execWith", "args", ...Object.keys(extras)]);
  });

  test.each([[undefined], [null]])("makes up a session id in place of %s", async (sessionId) => {
    const { start, double } = admitting();
    const [first, second] = [await start({ sessionId }), await start({ sessionId })];
    expect(first.sessionId).toMatch(new RegExp(`^run-box-${UUID}$`));
    expect(second.sessionId).not.toBe(first.sessionId);
    expect(double.execs[0].args[4]).toBe(`/tmp/microsandbox-run/${first.sessionId}`);
  });

  test.each([
    ["ADMITTED 42\n", 0, { commandId: "42" }],
    ["\n ADMITTED   42 \n", 9, { commandId: "42" }],
    ["ADMITTED not-a-pid", null, { commandId: "not-a-pid" }],
    ["CLAIMED 007\n", 1, { commandId: "007", reconciled: true }],
  ])("reads %j, whatever the exit code", async (stdout, code, fields) => {
    expectExactly(await admitting(execOutput(stdout, "noise", code)).start(), { sessionId: "s", ...fields });
  });

  test("reads a conflict", async () => {
    expectError(await rejection(admitting(execOutput(" CONFLICT\n", "", 3)).start()), MicrosandboxSessionConflictError, { sessionId: "s" });
  });

  test.each([
    ["", " sh: not found\n", 127, "(exit 127): sh: not found"],
    ["odd", "complaint", 0, "(exit 0): complaint"],
    ["", "", 0, "(exit 0): (no output)"],
    ["x".repeat(201), "", 0, `(exit 0): ${"x".repeat(200)}…`],
    ...["ADMITTED", "CLAIMED", "ADMITTED42", "admitted 42", "CONFLICT 1", "motd ADMITTED 1"].map((stdout) => [`${stdout} \n`, "", 0, `(exit 0): ${stdout}`]),
  ] as [string, string, number, string][])("finds no verdict in answer %#", async (stdout, stderr, code, detail) => {
    const error = await rejection(admitting(execOutput(stdout, stderr, code)).start({ sessionId: "job-7" }));
    expectError(error, Error, { code: "guestHelperFailed" }, "job-7", `returned no verdict ${detail}`);
  });

  test("passes a transport failure through, and does not submit again", async () => {
    const { start, double } = admitting();
    const failure = new Error("reset");
    double.on.exec = failWith(failure);
    expect(await rejection(start())).toBe(failure);
    expect(double.execs).toHaveLength(1);
  });

  test.each([
    [5000, "s", "s"],
    [0.5, "s", "s"],
    [Infinity, undefined, expect.stringMatching(new RegExp(`^run-box-${UUID}$`))],
  ])("refuses a timeoutMs of %d before connecting", async (timeoutMs, given, sessionId) => {
    const { start, double } = admitting();
    expectError(await rejection(start({ timeoutMs, sessionId: given })), MicrosandboxRunTimeoutUnsupportedError, { sessionId, timeoutMs });
    expect(double.timeline).toStrictEqual([]);
  });
});

describe("run directories", () => {
  test.each([
    ["sess-1", "sess-1"],
    ["A_b", "A_b"],
    ["a/b", "a%2Fb"],
    ["a%2Fb", "a%252Fb"],
    ["a.b", "a%2Eb"],
    ["..", "%2E%2E"],
    ["a b~", "a%20b%7E"],
    ["!*'()\n", "%21%2A%27%28%29%0A"],
    ["a\0b", "a%00b"],
    ["é", "%C3%A9"],
    ["\u{1F600}", "%F0%9F%98%80"],
    ["\u{1F643}", "%F0%9F%99%83"],
    ["\uD800", "%EF%BF%BD"],
    ["x".repeat(120), "x".repeat(120)],
    ["x".repeat(121), ".79072a47bfaa54e6057a9ee21e0dea64b9edbfd160c4ccadbb657e64b6d22ee4"],
    ["/".repeat(40), "%2F".repeat(40)],
    ["/".repeat(41), ".bb432be69e6fe66042488d3161e20c6404e398defd27456fc456009e88788064"],
    [`${"x".repeat(200)}a`, ".f2e74f0adb0d3915f4c984036f6b5188d1d1a4dfcc5e344c43677c9e73d2a7a9"],
  ])("session id %# has its own folder", async (sessionId, segment) => {
    const { runtime, double } = setup({ runStateDir: "/state" });
    const answers = ["ADMITTED 1", "RUNNING", ""];
    double.on.exec = () => execOutput(answers.shift());
    expect((await runtime.startScript(BOX, { command: "c", sessionId })).sessionId).toBe(sessionId);
    await runtime.getScriptStatus(BOX, sessionId, "1");
    await runtime.getScriptLogs(BOX, sessionId, "1");
    const [admit, status, log] = double.execs.map(({ args }) => args);
    expect([admit[4], status[3], log[3]]).toStrictEqual([`/state/${segment}`, `/state/${segment}`, `/state/${segment}/out`]);
    if (!segment.startsWith(".")) expect(admit).toHaveLength(8);
  });

  test.each([
    ["startScript", [{ command: "c", sessionId: "" }]],
    ["startExec", ["c", { sessionId: "" }]],
    ...["getScriptStatus", "getExecStatus", "getScriptLogs", "getExecLogs"].map((method) => [method, ["", "1"]]),
  ] as [string, unknown[]][])("%s refuses an empty session id", async (method, args) => {
    const { runtime, double } = setup();
    expect((await rejection(runtime[method](BOX, ...args))).message).toContain("sessionId");
    expect(double.execs).toStrictEqual([]);
  });
});
