import { describe, expect, test } from "vitest";
import { runsIn, textOf } from "../support/runs";
import { BUSYBOX, isNative, newRuntime, NONROOT, ON_MICROVM, ownSandbox, rejectionOf, sharedSandbox } from "../support/sandboxes";

describe.skipIf(!isNative).each([
  [NONROOT, "root", "0"],
  [BUSYBOX, "agent", "1000"],
  [NONROOT, 1234, "1234"],
])("on %s as the user %s", (image, user, uid) => {
  test("a command has that user, with a large stdin and a large text too", async () => {
    const { runtime, handle } = await sharedSandbox(image);
    expect(await runtime.exec(handle, "id -u >/dev/stdout", { user })).toEqual({ output: `${uid}\n`, exitCode: 0 });
    const command = `id -u; wc -c #${"x".repeat(140_000)}`;
    expect((await runtime.runScript(handle, { command, user, stdin: "x".repeat(20_000) })).output).toBe(`${uid}\n20000\n`);
  });

  test("a run has that user, and any runtime can adopt, list, write to, follow, kill and remove it", user === "root" ? ON_MICROVM : {}, async () => {
    const { handle, submit } = runsIn(await ownSandbox({ image }));
    const command = `id -u; cat >/dev/stdout #${"x".repeat(140_000)}`;
    const own = await submit("true");
    const { sessionId, commandId } = await submit(command, { user, interactive: true });
    const runtime = newRuntime();
    const run = runtime.getRun(handle, sessionId);
    expect(await runtime.startScript(handle, { command, sessionId })).toEqual({ sessionId, commandId, reconciled: true });
    expect(await rejectionOf(runtime.startScript(handle, { command: "other", sessionId }))).toMatchObject({ code: "sessionConflict" });
    expect(await runtime.startScript(handle, { command: "true", sessionId: own.sessionId, user })).toMatchObject({ reconciled: true });

    const followed = run.text({ follow: true });
    expect((await followed.next()).value.data).toBe(`${uid}\n`);
    await run.write("hello\n");
    expect((await followed.next()).value.data).toBe("hello\n");
    expect([await runtime.getScriptStatus(handle, sessionId, commandId), (await run.status()).state]).toEqual([{ exitCode: null }, "running"]);
    expect((await runtime.listRuns(handle)).map((each) => each.sessionId).sort()).toEqual([own.sessionId, sessionId].sort());

    await run.kill();
    expect([(await run.wait()).reason, (await followed.next()).done]).toEqual(["killed", true]);
    expect((await newRuntime().getExecLogs(handle, sessionId, commandId)).output).toBe(`${uid}\nhello\n`);
    await run.remove();
    await runtime.startScript(handle, { command: "echo again", sessionId });
    expect(await textOf(run, { follow: true })).toBe("again\n");
  });
});

test.skipIf(!isNative)("an unknown user is named, and nothing runs", async () => {
  const { runtime, handle } = await sharedSandbox();
  for (const call of ["runScript", "startScript"]) {
    expect((await rejectionOf(runtime[call](handle, { command: "true", user: "nobody-at-all" }))).message).toContain("nobody-at-all");
  }
});
