// What a launch leaves in the cloud when its process is killed, and that another can clear it away.

import { describe, expect, test } from "vitest";
import { killProcess } from "../support/faults";
import { eventually } from "../support/observe";
import { cloudControls, newRuntime, startProcess, unique } from "../support/sandboxes";

const STAGES = [
  { stage: "before its create takes effect", fault: { action: "hang" }, left: undefined },
  { stage: "while its sandbox starts", fault: { action: "slow", ms: 600_000 }, left: "starting" },
  { stage: "before it hears that its sandbox is up", fault: { action: "hang", afterEffect: true }, left: "running" },
  { stage: "after its launch", left: "running" },
];

// The cloud does not tie an attached sandbox to its process, so the two differ in nothing.
const METHODS = ["launch", "launchDetached"];

describe("a launcher that is killed", () => {
  test.each(STAGES)("$stage leaves $left, and the name can be used again", async ({ fault, left }) => {
    const cloud = await cloudControls();
    const labels = { crashed: unique() };
    const names = METHODS.map((method) => unique(method));
    const statuses = async () => {
      const all = await cloud.sandboxes();
      return names.map((name) => all.find((sandbox) => sandbox.name === name)?.status);
    };
    if (fault) for (const name of names) await cloud.fault({ route: "create", name, ...fault });

    const launcher = startProcess(
      `const runtime = newRuntime();
      await Promise.all(input.methods.map((method, index) => runtime[method]({ name: input.names[index], labels: input.labels })));
      console.log("launched");
      process.stdin.resume();`,
      { methods: METHODS, names, labels },
    );
    await eventually(async () => (await cloud.faults()).map(({ fired }) => fired)).toEqual(fault ? [1, 1] : []);
    await eventually(async () => [launcher.output.stdout, await statuses()]).toEqual([fault ? "" : "launched\n", [left, left]]);
    await killProcess(launcher);
    expect(await statuses()).toEqual([left, left]);

    const runtime = newRuntime();
    const found = await runtime.findAllByLabels(labels, { states: null, owned: true });
    expect(found.map(({ id }) => id).sort()).toEqual(left ? names : []);
    for (const handle of found) await runtime.destroy(handle);
    for (const name of names) {
      const handle = await runtime.launch({ name });
      expect((await runtime.exec(handle, "true")).exitCode).toBe(0);
      await runtime.destroy(handle);
    }
  });
});

test.each([
  ["came too late, though its first stop fails", { action: "delay", ms: 2000, afterEffect: true }, { route: "stop", action: "status", status: 503 }],
  ["lost its reply, though its removal's is lost too", { action: "drop", afterEffect: true }, { route: "delete", action: "drop", afterEffect: true }],
])("a sandbox whose create %s, is reclaimed with no report", async (_, createFault, teardownFault) => {
  const cloud = await cloudControls();
  const name = unique();
  await cloud.fault({ route: "create", name, ...createFault });
  await cloud.fault({ name, ...teardownFault });
  const reported = [];
  const runtime = newRuntime({ onReclaimFailure: (sandboxName) => reported.push(sandboxName) });
  // With the backend open, the deadline cannot pass before the create is sent.
  await runtime.getById(name);

  await expect(runtime.launch({ name, createTimeoutSeconds: 1 })).rejects.toThrow();
  await runtime.close();
  expect(reported).toEqual([]);
  expect((await cloud.faults()).map(({ fired }) => fired)).toEqual([1, 1]);
  expect((await cloud.sandboxes()).map((sandbox) => sandbox.name)).not.toContain(name);
});
