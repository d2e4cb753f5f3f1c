import { once } from "node:events";
import { expect, onTestFinished, test } from "vitest";
import { isLocal, isNative, newRuntime, ON_MICROVM, startProcess, unique } from "../support/sandboxes";

const RACER = `
  import { once } from "node:events";
  const runtime = newRuntime();
  await runtime.getById(input);
  console.error("ready");
  await once(process.stdin.resume(), "end");
  const { handle, created } = await runtime.getOrLaunch({ name: input });
  console.log(created, (await runtime.exec(handle, "echo ran")).output.trim());`;

async function race(name, count) {
  const racers = Array.from({ length: count }, () => startProcess(RACER, name));
  await Promise.all(racers.map(({ child }) => once(child.stderr, "data")));
  for (const { child } of racers) child.stdin.end();
  const ends = await Promise.all(racers.map(({ ended }) => ended));
  return ends.map(({ stdout, stderr }) => stdout.trim() || stderr).toSorted();
}

test.skipIf(!isNative)("of racing processes one creates the sandbox, or none if it is stopped, and all can use it", ON_MICROVM, async () => {
  const [name, runtime, count] = [unique(), newRuntime(), isLocal ? 2 : 8];
  onTestFinished(async () => runtime.destroy(await runtime.getById(name, { owned: true })));
  expect(await race(name, count)).toEqual([...Array(count - 1).fill("false ran"), "true ran"]);
  await runtime.stop(await runtime.getById(name, { owned: true }));
  expect(await race(name, count)).toEqual(Array(count).fill("false ran"));
  expect(await runtime.getById(name)).toMatchObject({ state: "STARTED" });
});

test.skipIf(isNative)("an injected SDK refuses what needs identities or labels", async () => {
  const runtime = newRuntime();
  const calls = {
    getOrLaunch: () => runtime.getOrLaunch({ name: unique() }),
    createPool: () => runtime.createPool({ labels: { pool: unique() }, size: 1 }).acquire(),
    mounts: () => runtime.launch({ mounts: [{ guestPath: "/cache", volume: "cache" }] }),
    listVolumes: () => runtime.listVolumes(),
    snapshot: () => runtime.launch({ snapshot: "prepared" }),
  };
  for (const [feature, call] of Object.entries(calls)) await expect(call()).rejects.toMatchObject({ name: "MicrosandboxUnsupportedError", feature });
});
