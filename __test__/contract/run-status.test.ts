import { MicrosandboxRunLostError, MicrosandboxStatusProbeError } from "@agent-relay/microsandbox";
import { MICROSANDBOX_RUN_STATUS_SCRIPT } from "@agent-relay/microsandbox/internal";
import { describe, expect, test } from "vitest";
import { execOutput, failWith } from "./double";
import { expectError, expectExactly, rejection, setup } from "./support";

const RUN = { sessionId: "job", commandId: "any text" };
const UNREADABLE = "its recorded exit code is unreadable";
const PROCESS_GONE = "its process is gone and it never recorded an exit code";

describe.each(["getScriptStatus", "getExecStatus"])("%s", (method) => {
  function probe(answer: () => unknown) {
    const { runtime, double } = setup({ shell: "/bin/bash" });
    double.on.exec = answer;
    return { double, status: runtime[method]({ id: "box", workdir: "/w" }, RUN.sessionId, RUN.commandId) };
  }
  const statusFrom = (...output: Parameters<typeof execOutput>) => probe(() => execOutput(...output)).status;

  function expectProbeError(error: any, reason: string, ...words: string[]) {
    expectError(error, MicrosandboxStatusProbeError, { ...RUN, reason, retryable: true }, ...words);
  }

  test("makes one exact call", async () => {
    const { double, status } = probe(() => execOutput("RUNNING"));
    await status;
    const args = ["-c", MICROSANDBOX_RUN_STATUS_SCRIPT, "msb-status", "/tmp/microsandbox-run/job", "/proc"];
    expect(double.execs).toStrictEqual([{ sandbox: "box", program: "/bin/bash", args }]);
  });

  test.each([
    ["EXIT 0\n", 0],
    ["  EXIT 137 \n", 137],
    ["EXIT 7x", 7],
    ["EXIT   +08.9", 8],
    ["EXIT -1", -1],
    ["EXIT 4294967297", 4294967297],
    ["RUNNING\n", null],
  ])("reads %j as %s, with or without a code from the probe", async (stdout, exitCode) => {
    expectExactly(await statusFrom(stdout, "noise"), { exitCode });
    expectExactly(await statusFrom(stdout, "", null), { exitCode });
  });

  test.each([
    ["EXIT x7", UNREADABLE],
    ["EXIT -", UNREADABLE],
    ["MISSING\n", "its run-state directory is gone"],
    ["LOST sandbox-restarted\n", "the sandbox restarted while it was running"],
    ["LOST pid-reused", "its process is gone and the guest has since reused its pid for something else"],
    ["LOST process-gone", PROCESS_GONE],
    ["LOST something-new", PROCESS_GONE],
    ["LOST", PROCESS_GONE],
  ])("reads %j as lost", async (stdout, reason) => {
    expectError(await rejection(statusFrom(stdout)), MicrosandboxRunLostError, { ...RUN, reason }, reason);
  });

  test.each([
    ["EXIT 0", "denied", 2, ["exited 2", "denied"]],
    ["RUNNING", "", -1, ["exited -1", "RUNNING"]],
    ["", "", 1, ["exited 1", "(no output)"]],
    ["UNKNOWN starttime-unreadable\n", "", 0, ["start time", "could not be read"]],
  ])("reads %j, %j and code %i as a transport failure", async (stdout, stderr, code, words) => {
    const error = await rejection(statusFrom(stdout, stderr, code));
    expectProbeError(error, "transport", ...words);
    expect("cause" in error).toBe(false);
  });

  test.each([
    [new Error("reset"), "reset"],
    ["just text", "just text"],
    [null, "null"],
  ])("wraps a rejection with %s", async (cause, text) => {
    const error = await rejection(probe(failWith(cause)).status);
    expectProbeError(error, "transport", text);
    expect(error.cause).toBe(cause);
  });

  test.each([
    [" \n", "(no output)"],
    ["€".repeat(201), `${"€".repeat(200)}…`],
    ["😀".repeat(101), `${"😀".repeat(100)}…`],
    ...["EXIT", "EXIT7", "UNKNOWN other", "RUNNING late", "running", "MISSING x", "what?"].map((text) => [`${text} \n`, text]),
  ])("does not recognise answer %#", async (stdout, summary) => {
    expectProbeError(await rejection(statusFrom(stdout)), "unrecognized", summary);
  });

  test("quotes an answer of 200 units whole", async () => {
    const { message } = await rejection(statusFrom("€".repeat(200)));
    expect(message).toContain("€".repeat(200));
    expect(message).not.toContain("€…");
  });
});
