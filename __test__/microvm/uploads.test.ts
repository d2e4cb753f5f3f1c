import { spawn } from "node:child_process";
import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { eventually, MIB, outputOf } from "../support/observe";
import { hostFifo, rejectionOf, sharedSandbox } from "../support/sandboxes";

// The agent passes on no output while it has input to read, and the loopback cloud's never has for long.
test("commands get their answers during an upload that never ends", async () => {
  const sandbox = await sharedSandbox();
  const source = hostFifo();
  const writer = spawn("sh", ["-c", 'exec cat /dev/zero >"$0"', source]);
  onTestFinished(() => void writer.kill());
  const controller = new AbortController();
  const upload = rejectionOf(sandbox.runtime.uploadFile(sandbox.handle, source, "/var/tmp/endless", { signal: controller.signal }));
  await eventually(() => Number(/wchar: (\d+)/.exec(readFileSync(`/proc/${writer.pid}/io`, "utf8"))[1]), 60_000).toBeGreaterThan(8 * MIB);
  for (let round = 0; round < 10; round++) expect(await outputOf(sandbox, `echo ${round}`)).toBe(`${round}\n`);
  controller.abort();
  expect(await upload).toBe(controller.signal.reason);
});
