import { describe, expect, test } from "vitest";
import { failWith, sdkError } from "./double";
import { BOX, launched, notFound, owns, rejection, setup, track } from "./support";

const boom = new Error("boom");
const alreadyStopped = new Error("it is already stopped");
const unsupported = sdkError("no", { code: "unsupported" });

/** Destroys an owned sandbox whose operations fail as given, and says what was called and how it ended. */
async function destroyWith(failures: Record<string, unknown>) {
  const context = await launched();
  for (const [operation, value] of Object.entries(failures)) Object.assign(context.double.on, { [operation]: failWith(value) });
  const destroy = track(context.runtime.destroy(BOX));
  const outcome = await destroy.done;
  return { ...context, calls: context.double.names.join(" "), state: destroy.state, outcome };
}

describe("destroy", () => {
  test("gates only the get, and then forgets the sandbox", async () => {
    const context = await destroyWith({});
    expect(context.double.timeline.join(" ")).toBe("open get close kill remove");
    expect(context.double.calls).toStrictEqual([["get", "box"], ["kill", "box"], ["remove", "box"]]);
    expect(await owns(context, "box")).toBe(false);
  });

  test("is done when get gives nothing", async () => {
    const context = await launched();
    context.double.on.get = () => null;
    await context.runtime.destroy(BOX);
    expect(context.double.names).toStrictEqual(["get"]);
    expect(await owns(context, "box")).toBe(false);
  });

  test.each([
    ["get: not found", { get: notFound() }, "get"],
    ["kill: not found", { kill: notFound() }, "get kill remove"],
    ["kill: already stopped", { kill: alreadyStopped }, "get kill remove"],
    ["kill: unsupported", { kill: unsupported }, "get kill stop remove"],
    ["stop: not found", { kill: unsupported, stop: notFound() }, "get kill stop remove"],
    ["stop: already stopped", { kill: unsupported, stop: alreadyStopped }, "get kill stop remove"],
    ["remove: not found", { remove: notFound() }, "get kill remove"],
  ])("tolerates %s", async (_title, failures, calls) => {
    const result = await destroyWith(failures);
    expect([result.state, result.outcome, result.calls]).toStrictEqual(["resolved", undefined, calls]);
    expect(await owns(result, "box")).toBe(false);
  });

  test.each([
    ["get", { get: boom }, "get"],
    ["get: already stopped", { get: alreadyStopped }, "get"],
    ["kill", { kill: boom }, "get kill"],
    ["stop", { kill: unsupported, stop: boom }, "get kill stop"],
    ["stop: unsupported", { kill: unsupported, stop: sdkError("nor this", { code: "unsupported" }) }, "get kill stop"],
    ["remove", { remove: boom }, "get kill remove"],
    ["remove: already stopped", { remove: alreadyStopped }, "get kill remove"],
    ["remove: unsupported", { remove: unsupported }, "get kill remove"],
  ])("throws a failure of %s, and can be retried", async (_title, failures, calls) => {
    const result = await destroyWith(failures);
    expect([result.state, result.calls]).toStrictEqual(["rejected", calls]);
    expect(result.outcome).toBe(Object.values(failures).at(-1));
    expect(await rejection(result.runtime.destroy(BOX))).toBe(result.outcome);
  });

  test("drops the cached instance even when it fails", async () => {
    const { runtime, double } = await destroyWith({ kill: boom });
    await runtime.exec(BOX, "true");
    expect(double.argsOf("connectWithTimeout")).toHaveLength(1);
  });
});

describe("classes of SDK errors", () => {
  const [NOT_FOUND, STOPPED, UNSUPPORTED, OTHER] = ["not-found", "already-stopped", "unsupported", "other"];
  const CALLS = { [NOT_FOUND]: "get kill remove", [STOPPED]: "get kill remove", [UNSUPPORTED]: "get kill stop remove", [OTHER]: "get kill" };

  test.each([
    [{ code: "sandboxNotFound" }, NOT_FOUND],
    [{ name: "SandboxNotFoundError" }, NOT_FOUND],
    [{ message: "the SANDBOX \n Not\tFound here" }, NOT_FOUND],
    [{ code: 404, message: "sandbox not found" }, NOT_FOUND],
    [{ code: "io", name: "SandboxNotFoundError", message: "sandbox not found" }, OTHER],
    [{ code: "", message: "sandbox not found" }, OTHER],
    [{ code: "SandboxNotFound" }, OTHER],
    [{ message: "image not found" }, OTHER],
    [{ message: "sandbox box not found" }, OTHER],
    [{ message: "sandboxnotfound" }, OTHER],
    [{ message: "Already \t STOPPED" }, STOPPED],
    [{ code: "io", message: "it is NOT  running" }, STOPPED],
    [{ code: "unsupported", message: "not running" }, STOPPED],
    [{ code: "alreadyStopped", message: "stopped already" }, OTHER],
    [{ message: "notrunning" }, OTHER],
    [{ code: "unsupported" }, UNSUPPORTED],
    [{ code: "unsupportedOperation" }, UNSUPPORTED],
    [{ name: "UnsupportedError" }, UNSUPPORTED],
    [{ code: 501, name: "UnsupportedOperationError" }, UNSUPPORTED],
    [{ code: "io", name: "UnsupportedError" }, OTHER],
    [{ message: "unsupported operation" }, OTHER],
    ["sandbox not found", OTHER],
    ["already stopped", OTHER],
    [null, OTHER],
    [undefined, OTHER],
  ])("%j is %s", async (value, kind) => {
    expect((await destroyWith({ kill: value })).calls).toBe(CALLS[kind]);
    const { runtime, double } = setup();
    double.on.get = failWith(value);
    const lookup = track(runtime.getById("box"));
    expect(await lookup.done).toBe(kind === NOT_FOUND ? null : value);
    expect(lookup.state).toBe(kind === NOT_FOUND ? "resolved" : "rejected");
  });
});
