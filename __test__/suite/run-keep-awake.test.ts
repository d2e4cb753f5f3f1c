import { setTimeout as sleep } from "node:timers/promises";
import { MicrosandboxUnsupportedError } from "@agent-relay/microsandbox";
import { expect, test } from "vitest";
import { eventually } from "../support/observe";
import { sharedRuns } from "../support/runs";
import { isLocal, isNative, ON_MICROVM, ownSandbox, rejectionOf, startProcess, unique } from "../support/sandboxes";

const idleTimeoutSeconds = isLocal ? 6 : 2;

test.skipIf(!isNative)("keepAwake holds off the idle timeout while its process lives, and does not keep that process alive", ON_MICROVM, async () => {
  const { runtime, handle } = await ownSandbox({}, { idleTimeoutSeconds });
  const state = async () => (await runtime.getById(handle.id)).state;
  // An open command keeps the sandbox up until the other process has taken over.
  const handOver = new AbortController();
  runtime.exec(handle, "sleep 600", { signal: handOver.signal }).catch(() => {});
  const { child, output, ended } = startProcess(
    `await newRuntime().startScript(input, { command: "sleep 600", keepAwake: true });
    console.log("submitted");
    globalThis.gc();
    process.stdin.resume();`,
    handle,
    { nodeFlags: ["--expose-gc"] },
  );
  await eventually(() => output).toEqual({ stdout: "submitted\n", stderr: "" });
  handOver.abort();

  await sleep(idleTimeoutSeconds * 2500);
  expect(await state()).toBe("STARTED");
  child.stdin.end();
  expect(await ended).toMatchObject({ code: 0, stderr: "" });
  await eventually(state).toBe("STOPPED");
});

test.skipIf(isNative)("an injected SDK refuses keepAwake, and submits nothing", async () => {
  const { runtime, handle, submit } = await sharedRuns();
  const sessionId = unique();
  const error = await rejectionOf(submit("true", { sessionId, keepAwake: true }));
  expect(error).toBeInstanceOf(MicrosandboxUnsupportedError);
  expect(error).toMatchObject({ code: "unsupported", feature: "keepAwake" });
  expect(await runtime.listRuns(handle)).not.toContainEqual(expect.objectContaining({ sessionId }));
});
