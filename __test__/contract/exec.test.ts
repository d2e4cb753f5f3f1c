import { MicrosandboxUnknownOutcomeError } from "@agent-relay/microsandbox";
import { describe, expect, test } from "vitest";
import { execOutput, failWith, sdkError } from "./double";
import { BOX, expectError, expectExactly, launched, rejection } from "./support";

const CALLERS = {
  runScript: (runtime: any, handle: object, command: string, options?: object) => runtime.runScript(handle, { command, ...options }),
  exec: (runtime: any, handle: object, command: string, options?: object) => runtime.exec(handle, command, options),
};

describe.each(Object.entries(CALLERS))("%s", (_method, run) => {
  test.each([
    ["no options", {}, undefined, []],
    ["undefined options", {}, { cwd: undefined, env: undefined, timeoutMs: undefined }, []],
    ["every option", {}, { timeoutMs: 5, env: { A: "1" }, cwd: "/c" }, [["cwd", "/c"], ["envs", { A: "1" }], ["timeout", 5]]],
    ["the handle's workdir", { workdir: "/h" }, { cwd: null }, [["cwd", "/h"]]],
    ["a cwd over the handle's", { workdir: "/h" }, { cwd: "/c" }, [["cwd", "/c"]]],
    ["an empty cwd", { workdir: "/h" }, { cwd: "" }, [["cwd", ""]]],
    ["the handle's homeDir", { homeDir: "/home" }, {}, []],
    ["an empty env", {}, { env: {} }, []],
    ["a sessionId", {}, { sessionId: "" }, []],
    ...[0.5, 1500.25, 2 ** 32 - 1].map((timeoutMs) => [`a timeout of ${timeoutMs}`, {}, { timeoutMs }, [["timeout", timeoutMs]]]),
    // The SDK would wrap the last two, to 1 ms and to 0.
    ...[0, -1, NaN, null, 2 ** 32 + 1, Infinity].map((timeoutMs) => [`a timeout of ${timeoutMs}`, {}, { timeoutMs }, []]),
  ] as [string, object, object, unknown[]][])("configures the call for %s", async (_title, fields, options, steps) => {
    const { runtime, double } = await launched({ shell: "/bin/bash", workdir: "/runtime" });
    await run(runtime, { id: "box", ...fields }, "echo 'a' \"$B\"\n", options);
    expect(double.calls).toStrictEqual([["execWith", "/bin/bash"], ["args", ["-c", "echo 'a' \"$B\"\n"]], ...steps]);
  });

  test("passes a timeout through as the SDK's own error, and does not retry", async () => {
    const { runtime, double } = await launched();
    const failure = sdkError("timed out", { code: "execTimeout" });
    double.on.exec = failWith(failure);
    expect(await rejection(run(runtime, BOX, "sleep 9", { timeoutMs: 1 }))).toBe(failure);
    expect(double.execs).toHaveLength(1);
  });

  test("does not cut a large output", async () => {
    const { runtime, double } = await launched();
    double.on.exec = () => execOutput("x".repeat(1_000_000));
    const result = await run(runtime, BOX, "true");
    expect([result.output.length, "truncated" in result]).toStrictEqual([1_000_000, false]);
  });
});

describe("results", () => {
  async function resultsOf(output: object) {
    const { runtime, double } = await launched();
    double.on.exec = () => output;
    return { script: await runtime.runScript(BOX, { command: "c" }), exec: () => runtime.exec(BOX, "c") };
  }

  test.each([
    ["", "", { output: "" }],
    ["o", "", { output: "o", stdout: "o" }],
    ["", "e", { output: "e", stderr: "e" }],
    ["o", "e", { output: "o\ne", stdout: "o", stderr: "e" }],
    ["o\n", "e", { output: "o\ne", stdout: "o\n", stderr: "e" }],
    ["o", "\ne", { output: "o\ne", stdout: "o", stderr: "\ne" }],
    ["o\n", "\ne", { output: "o\n\ne", stdout: "o\n", stderr: "\ne" }],
    [" \0é\uFFFD ", "", { output: " \0é\uFFFD ", stdout: " \0é\uFFFD " }],
  ])("for stdout %j and stderr %j", async (stdout, stderr, expected) => {
    const { script, exec } = await resultsOf(execOutput(stdout, stderr));
    expectExactly(script, { ...expected, exitCode: 0 });
    expectExactly(await exec(), { output: expected.output, exitCode: 0 });
  });

  test.each([1, 255, -1, 2 ** 32 + 1])("the exit code %d is a result", async (exitCode) => {
    const { script, exec } = await resultsOf(execOutput("", "", exitCode));
    expectExactly(script, { output: "", exitCode });
    expectExactly(await exec(), { output: "", exitCode });
  });

  test.each([[undefined], [null], ["0"], [false]])("the code %j is an unknown outcome", async (code) => {
    const { script, exec } = await resultsOf({ ...execOutput("o"), code });
    expectExactly(script, { output: "o", stdout: "o", exitCode: null });
    expectError(await rejection(exec()), MicrosandboxUnknownOutcomeError, { sandboxName: "box" });
  });
});
