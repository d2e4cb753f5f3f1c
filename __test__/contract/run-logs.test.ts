import { MicrosandboxLogReadError, MicrosandboxRunLostError, MicrosandboxRunNotFinishedError, MicrosandboxStatusProbeError } from "@agent-relay/microsandbox";
import { MICROSANDBOX_RUN_LOG_SCRIPT, MICROSANDBOX_RUN_STATUS_SCRIPT } from "@agent-relay/microsandbox/internal";
import { describe, expect, test } from "vitest";
import { execOutput, failWith } from "./double";
import { BOX, expectError, expectExactly, rejection, setup } from "./support";

const PATH = "/tmp/microsandbox-run/job/out";

function guest(log: () => unknown, status = "EXIT 3") {
  const context = setup();
  context.double.on.exec = ({ args }) => (args[1] === MICROSANDBOX_RUN_STATUS_SCRIPT ? execOutput(status) : log());
  return context;
}

/** What the SDK gives for a log file: its last 200,001 bytes, decoded lossily. */
const tailOf = (log: string | Buffer) => () => execOutput(Buffer.from(log).subarray(-200_001).toString());

test("getScriptLogs makes one exact call, and asks for no status", async () => {
  const { runtime, double } = guest(tailOf(""), "RUNNING");
  await runtime.getScriptLogs({ id: "box", workdir: "/w" }, "job", "9");
  const args = ["-c", MICROSANDBOX_RUN_LOG_SCRIPT, "msb-log", PATH, "200001"];
  expect(double.execs).toStrictEqual([{ sandbox: "box", program: "/bin/sh", args }]);
});

describe.each([
  ["getScriptLogs", { exitCode: null, cmdId: "9" }],
  ["getExecLogs", { exitCode: 3 }],
])("%s", (method, fields) => {
  const read = (log: () => unknown) => guest(log).runtime[method](BOX, "job", "9");

  test.each(["", " a\0\n\n", "\uFFFDa"])("returns %j as it is, without stderr", async (output) => {
    expectExactly(await read(() => execOutput(output, "noise")), { output, ...fields });
  });

  test.each([
    ["200,000 ASCII", "a".repeat(200_000), "a".repeat(200_000), false],
    ["100,000 é", "é".repeat(100_000), "é".repeat(100_000), false],
    ["200,001 ASCII", `b${"a".repeat(200_000)}`, "a".repeat(200_000), true],
    ["100,001 é and one more byte", `${"é".repeat(100_001)}a`, `${"é".repeat(99_999)}a`, true],
    ["70,000 €", "€".repeat(70_000), "€".repeat(66_666), true],
    ["70,000 € and one more byte", `${"€".repeat(70_000)}a`, `${"€".repeat(66_666)}a`, true],
    ["70,000 € and two more bytes", `${"€".repeat(70_000)}ab`, `${"€".repeat(66_666)}ab`, true],
    ...["", "a", "ab", "abc"].map((end) => [`50,001 emoji and "${end}"`, "😀".repeat(50_001) + end, "😀".repeat(end ? 49_999 : 50_000) + end, true]),
    ["70,000 invalid bytes", Buffer.alloc(70_000, 0xff), "\uFFFD".repeat(70_000), false],
  ] as [string, string | Buffer, string, boolean][])("cuts a log of %s on a character, by its raw size", async (_title, log, expected, cut) => {
    const result = await read(tailOf(log));
    const outline = (text: string) => [text.length, text.slice(0, 4), text === expected];
    expectExactly({ ...result, output: outline(result.output) }, { output: outline(expected), ...fields, ...(cut && { truncated: true }) });
  });

  test.each([
    [execOutput("partial", " denied\n", 1), ["exited 1", "denied"]],
    [execOutput("", "", -1), ["exited -1", "(no output)"]],
    [execOutput("text", "", null), ["without an exit code"]],
    [execOutput("text", "", "0"), ["without an exit code"]],
  ])("refuses failed read %#", async (output, words) => {
    const error = await rejection(read(() => output));
    expectError(error, MicrosandboxLogReadError, { sessionId: "job", path: PATH }, ...words);
    expect("cause" in error).toBe(false);
  });

  test("wraps a rejection", async () => {
    const cause = new Error("reset");
    const error = await rejection(read(failWith(cause)));
    expectError(error, MicrosandboxLogReadError, { sessionId: "job", path: PATH }, "reset");
    expect(error.cause).toBe(cause);
  });
});

describe("getExecLogs", () => {
  test("asks for the status, then the log", async () => {
    const { runtime, double } = guest(tailOf("done"), "EXIT 0");
    expectExactly(await runtime.getExecLogs(BOX, "job", "9"), { output: "done", exitCode: 0 });
    expect(double.execs.map(({ args }) => args[2])).toStrictEqual(["msb-status", "msb-log"]);
  });

  test.each([
    ["RUNNING", MicrosandboxRunNotFinishedError, {}],
    ["MISSING", MicrosandboxRunLostError, { reason: "its run-state directory is gone" }],
    ["?", MicrosandboxStatusProbeError, { reason: "unrecognized", retryable: true }],
  ])("reads no log after %s", async (status, type, fields) => {
    const { runtime, double } = guest(tailOf("partial"), status);
    expectError(await rejection(runtime.getExecLogs(BOX, "job", "9")), type, { sessionId: "job", commandId: "9", ...fields });
    expect(double.execs).toHaveLength(1);
  });
});
