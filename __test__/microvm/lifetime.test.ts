import { execFile, spawn } from "node:child_process";
import { readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { sql } from "../support/home";
import { eventually, outputOf } from "../support/observe";
import { inAnotherProcess, newRuntime, startProcess, tempFolder, unique } from "../support/sandboxes";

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

test("after its msb has died and the pid is reused, a sandbox starts again, and follows no link that its guest left", async () => {
  const secrets = [{ env: "KEY", value: "any-value", hosts: ["a.test"] }];
  const [runtime, home, stranger] = [newRuntime({ secrets }), process.env.MSB_HOME, spawn("sleep", ["600"])];
  const handle = await runtime.launchDetached();
  onTestFinished(() => void stranger.kill());
  onTestFinished(() => runtime.destroy(handle));
  const itsRuns = `sandbox_id = (SELECT id FROM sandbox WHERE name = '${handle.id}')`;
  const pid = Number(sql(home, `SELECT pid FROM run WHERE ${itsRuns}`));
  sql(home, `UPDATE run SET pid = ${stranger.pid} WHERE ${itsRuns}`);
  process.kill(pid, "SIGKILL");
  await eventually(() => runtime.getById(handle.id)).toMatchObject({ state: "STOPPED" });

  // Only on macOS is a guest's link a link on the host too.
  const [victim, certificate] = [join(tempFolder(), "victim"), join(home, "sandboxes", handle.id, "runtime/tls/ca.pem")];
  writeFileSync(victim, "mine");
  rmSync(certificate);
  symlinkSync(victim, certificate);
  await runtime.start(handle);
  expect(await outputOf({ runtime, handle }, "head -n 1 /.msb/tls/ca.pem")).toContain("BEGIN CERTIFICATE");
  expect([readFileSync(victim, "utf8"), stranger.signalCode]).toEqual(["mine", null]);
});
