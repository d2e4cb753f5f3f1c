import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { eventually, outputOf } from "../support/observe";
import { inAnotherProcess, newRuntime, startProcess, unique } from "../support/sandboxes";

const msb = async (...args) => (await promisify(execFile)(process.env.TESTBED_MSB, args)).stdout;

async function destroy(name) {
  const runtime = newRuntime();
  const handle = await runtime.getById(name, { owned: true });
  if (handle) await runtime.destroy(handle);
}

test("a sandbox from launch survives the collection of its runtime, and ends with the process", async () => {
  const name = unique();
  onTestFinished(() => destroy(name));
  const { child, output, ended } = startProcess(
    `import { setTimeout as sleep } from "node:timers/promises";
    let isCollected = false;
    const registry = new FinalizationRegistry(() => (isCollected = true));
    await (async () => {
      const runtime = newRuntime();
      registry.register(runtime);
      await runtime.exec(await runtime.launch({ name: input }), "true");
    })();
    while (!isCollected) await sleep(50).then(gc);
    // Time for the addon's finalizers, and then for a dropped VM to shut down.
    for (let round = 0; round < 8; round++) await sleep(500).then(gc);
    console.log("collected");
    process.stdin.resume();`,
    name,
    { nodeFlags: ["--expose-gc"] },
  );
  await eventually(() => output, 200_000).toMatchObject({ stdout: "collected\n" });
  const runtime = newRuntime();
  expect(await outputOf({ runtime, handle: { id: name } }, "echo alive")).toBe("alive\n");

  child.stdin.end();
  expect(await ended).toMatchObject({ code: 0 });
  await eventually(() => runtime.getById(name)).toMatchObject({ state: "STOPPED" });
});

describe("a sandbox from launchDetached", () => {
  const handle = { id: unique() };
  const run = (command) => outputOf({ runtime: newRuntime(), handle }, command);
  /** An attached sandbox would shut down in the middle of this. */
  const linger = "sleep 4; cat /root/mark";
  afterAll(() => destroy(handle.id));

  test("outlives its process", async () => {
    await inAnotherProcess(`const runtime = newRuntime(); await runtime.exec(await runtime.launchDetached({ name: input }), "echo first >/root/mark");`, handle.id);
    expect(await run(linger)).toBe("first\n");
  });

  test("stays detached when another process stops and starts it", async () => {
    await inAnotherProcess(
      `const runtime = newRuntime();
      const handle = await runtime.getById(input, { owned: true });
      await runtime.stop(handle);
      await runtime.start(handle);`,
      handle.id,
    );
    expect(await run(linger)).toBe("first\n");
  });

  test("is there for the msb 0.6.18 CLI, whose home is still its own", async () => {
    expect(await msb("--version")).toContain("0.6.18");
    expect(await msb("list", "--quiet")).toContain(handle.id);
    const running = promisify(execFile)(process.env.TESTBED_MSB, ["exec", handle.id, "--", "cat", "/root/mark"]);
    running.child.stdin.end();
    expect((await running).stdout).toBe("first\n");
  });

  test("gives way to a launch with replaceExisting, which its old owner cannot destroy", async () => {
    const oldOwner = newRuntime();
    await oldOwner.getById(handle.id, { owned: true });
    await newRuntime({ replaceExisting: true }).launch({ name: handle.id });
    await oldOwner.destroy(handle);
    expect(await run("test -e /root/mark || echo fresh")).toBe("fresh\n");
  });
});
