import { expect } from "vitest";
import { processes } from "../../testbed/leftovers.mjs";

/** The `msb` processes of a sandbox in this run's home. */
export function vmPids(name) {
  const isOurs = ({ program, text }) => program === "msb" && text.includes(process.env.MSB_HOME) && text.split(/[\0\s]/).includes(name);
  return processes().filter(isOurs).map(({ pid }) => Number(pid));
}

/** SIGKILLs what `startProcess` gave, which must not have ended by itself. */
export async function killProcess({ child, output }) {
  expect(child.exitCode, output.stderr).toBeNull();
  // Not `close`, since an attached microVM holds the process's stderr.
  const exited = new Promise((resolve) => child.once("exit", resolve));
  child.kill("SIGKILL");
  await exited;
}

/** A submission that notes each time it is run. Past 128 KiB of padding, it travels as a file. */
export function countedRun(sessionId, paddingBytes = 0) {
  return { sessionId, command: `echo ran >>/tmp/${sessionId}.count; echo out; exit 7 #${"x".repeat(paddingBytes)}` };
}

/** Waits for each `countedRun`, and checks that it has run exactly once. */
export async function expectRanOnce({ runtime, handle }, sessionIds) {
  for (const sessionId of sessionIds) {
    expect(await runtime.getRun(handle, sessionId).wait(), sessionId).toEqual({ exitCode: 7, reason: "exited" });
  }
  const { output } = await runtime.exec(handle, `cd /tmp; grep -Hc ran ${sessionIds.map((id) => `${id}.count`).join(" ")}`);
  expect(output.trim().split("\n")).toEqual(sessionIds.map((id) => `${id}.count:1`));
}
