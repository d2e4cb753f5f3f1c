// One frame near the agent's limit of 4 MiB would end the whole sandbox.

import { expect, test } from "vitest";
import { MIB, outputOf } from "../support/observe";
import { isNative, ON_MICROVM, sharedSandbox, tempFolder } from "../support/sandboxes";

const huge = "x".repeat(4 * MIB - 400);

test.skipIf(!isNative).each([
  ["env", (runtime, handle) => runtime.exec(handle, "true", { env: { A: huge }, stdin: "x".repeat(16 * 1024) })],
  ["env", (runtime, handle) => runtime.startExec(handle, "true", { env: { A: huge.slice(MIB / 2) } })],
  ["cwd", (runtime, handle) => runtime.exec(handle, "true", { cwd: huge })],
  ["owner", (runtime, handle) => runtime.uploadFile(handle, Buffer.from("x"), "/tmp/x", { owner: huge })],
  ["destination", (runtime, handle) => runtime.uploadFile(handle, Buffer.from("x"), huge)],
  ["source", (runtime, handle) => runtime.downloadFile(handle, huge)],
  ["guestDir", (runtime, handle) => runtime.downloadDirectory(handle, huge, tempFolder())],
])("a huge %s is refused by its name, and the sandbox lives on", ON_MICROVM, async (field, call) => {
  const sandbox = await sharedSandbox();
  await expect(call(sandbox.runtime, sandbox.handle)).rejects.toMatchObject({ name: "RangeError", field, message: expect.stringContaining("3 MiB") });
  expect(await outputOf(sandbox, "echo alive")).toBe("alive\n");
});
