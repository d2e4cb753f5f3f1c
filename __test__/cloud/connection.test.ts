import { describe, expect, test } from "vitest";
import { eventually, hangNoting, connectionsTo, outputOf, processesNotedIn, recordOf, requestsTo } from "../support/observe";
import { privateCloud, privateSandbox } from "../support/private-cloud";
import { cloudControls, inAnotherProcess, newRuntime, rejectionOf, sharedSandbox } from "../support/sandboxes";

describe.concurrent("a kept connection", () => {
  test("is opened by the launch, so the first command makes no HTTP request", async (context) => {
    const sandbox = await privateSandbox(context);
    await sandbox.cloud.clearRequests();
    await outputOf(sandbox, "true");
    expect((await sandbox.cloud.requests()).http).toEqual([]);
  });

  test.for([{ action: "hang" }, { action: "status", status: 503 }])("is left to the first command if the launch's dial meets %j", async (fault, context) => {
    const { cloud, runtime } = await privateCloud(context);
    await cloud.fault({ route: "agent", ...fault });
    expect(await outputOf({ runtime, handle: await runtime.launch() }, "echo reached")).toBe("reached\n");
    expect(await requestsTo(cloud, "agent")).toHaveLength(2);
  });

  test("that goes silent is replaced even if every call on it gives up early", async (context) => {
    const sandbox = await privateSandbox(context);
    await outputOf(sandbox, "true");
    await sandbox.cloud.stallConnections();
    await eventually(() => outputOf(sandbox, "echo again", { timeoutMs: 2000 }), 70_000).toBe("again\n");
  });

  test("serves a command that is quiet for longer than it would idle", async (context) => {
    const sandbox = await privateSandbox(context);
    expect(await outputOf(sandbox, "sleep 17; echo woke")).toBe("woke\n");
  });

  test("closes after 15 s of rest, during which it sends nothing, and is dialled again", async (context) => {
    const sandbox = await privateSandbox(context);
    const { cloud, handle } = sandbox;
    const began = performance.now();
    await outputOf(sandbox, "true");
    const { frames } = await cloud.requests();
    await eventually(() => connectionsTo(cloud, handle.id)).toBe(0);
    expect(performance.now() - began).toBeGreaterThanOrEqual(15_000);
    expect((await cloud.requests()).frames).toEqual(frames);
    expect(await outputOf(sandbox, "echo again")).toBe("again\n");
    expect(await requestsTo(cloud, "agent")).toHaveLength(2);
  });

  test("is one of 128, and runtimes past those wait their turn", async (context) => {
    const { cloud, another, handle } = await privateSandbox(context, { connectTimeoutMs: 10_000 });
    const runtimes = Array.from({ length: 135 }, () => another());
    await Promise.all(runtimes.map((runtime) => runtime.getById(handle.id)));
    const outputs = await Promise.all(runtimes.map((runtime, index) => outputOf({ runtime, handle }, `echo ${index}`)));
    expect(outputs).toEqual(runtimes.map((_, index) => `${index}\n`));
    expect((await requestsTo(cloud, "agent")).length).toBeGreaterThan(runtimes.length);
  });

  test("is shared by concurrent commands and transfers, and a warm call makes no HTTP request", async (context) => {
    const sandbox = await privateSandbox(context);
    const { cloud, runtime, handle } = sandbox;
    const work = () => Promise.all([..."abcdefgh"].flatMap((name) => [outputOf(sandbox, "true"), runtime.uploadFile(handle, Buffer.from(name), `/tmp/${name}`)]));
    await work();
    expect(await requestsTo(cloud, "agent")).toHaveLength(1);
    await cloud.clearRequests();
    await work();
    expect((await cloud.requests()).http).toEqual([]);
    await runtime.close();
    await eventually(() => connectionsTo(cloud, handle.id), 10_000).toBe(0);
  });

  test("does not keep its sandbox awake", async (context) => {
    const sandbox = await privateSandbox(context, { idleTimeoutSeconds: 12 });
    await outputOf(sandbox, "true");
    await eventually(() => recordOf(sandbox.cloud, sandbox.handle.id)).toMatchObject({ status: "stopped" });
    // A command that is sent before the runtime sees its connection close has an unknown outcome.
    await eventually(() => rejectionOf(outputOf(sandbox, "true"))).toMatchObject({ code: "sandboxNotRunning" });
  });

  test("that is cut fails its calls, whose commands die, and is replaced", async (context) => {
    const sandbox = await privateSandbox(context);
    const failed = rejectionOf(outputOf(sandbox, hangNoting("/tmp/pids")));
    const countAlive = await processesNotedIn(sandbox, "/tmp/pids");
    await sandbox.cloud.cutConnections();
    expect((await failed).message).toContain("outcome is unknown");
    await eventually(countAlive).toBe(0);
  });

  test("to a sandbox that crashes gives an error that says so", async (context) => {
    const sandbox = await privateSandbox(context);
    await outputOf(sandbox, "true");
    await sandbox.cloud.crash(sandbox.handle.id);
    await eventually(() => rejectionOf(outputOf(sandbox, "true"))).toMatchObject({ code: "sandboxNotRunning" });
  });
});

test("an idle connection does not keep Node alive", async () => {
  const [{ handle }, cloud] = [await sharedSandbox(), await cloudControls()];
  const stdout = await inAnotherProcess(
    `await newRuntime().exec(input, "true");
    const done = performance.now();
    process.on("exit", () => console.log(performance.now() - done));`,
    handle,
  );
  // It would close by itself after 15 s.
  expect(Number.parseFloat(stdout)).toBeLessThan(10_000);
  expect(await recordOf(cloud, handle.id)).toMatchObject({ status: "running" });
});

test.each(["cbor", "length", "payload"])("a frame with a broken %s is an error, and the next command runs", async (kind) => {
  const [{ handle }, cloud] = [await sharedSandbox(), await cloudControls()];
  const sandbox = { runtime: newRuntime(), handle };
  await cloud.fault({ route: "agent", name: handle.id, action: "garbage", kind, type: "core.exec.request" });
  await expect(sandbox.runtime.exec(handle, "true")).rejects.toMatchObject({ code: kind === "payload" ? "protocol" : "runtime" });
  expect(await outputOf(sandbox, "echo next")).toBe("next\n");
});
