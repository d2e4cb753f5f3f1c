// What a launch leaves in the cloud when its process is killed, and that another can clear it away.

import { describe, expect, test } from "vitest";
import { eventually, killProcess } from "../support/faults";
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
    await eventually(async () => {
      if (fault) expect((await cloud.faults()).map(({ fired }) => fired)).toEqual([1, 1]);
      expect(launcher.output.stdout).toBe(fault ? "" : "launched\n");
      expect(await statuses()).toEqual([left, left]);
    });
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

test("a lost refusal does not cost the name's holder its sandbox, though the service ignores label filters", async () => {
  const cloud = await cloudControls();
  const holder = newRuntime();
  const handle = await holder.launch();
  await cloud.fault({ route: "create", name: handle.id, action: "drop", afterEffect: true });
  await cloud.fault({ route: "list", action: "page", kind: "ignore-labels", times: Infinity });

  // In a process of its own, since it goes on looking for its sandbox for 95 s.
  const launcher = startProcess("await newRuntime().launch(input).catch((error) => console.log(error.code));", { name: handle.id });
  await eventually(() => expect(launcher.output.stdout).toBe("http\n"));
  await killProcess(launcher);
  expect((await cloud.faults()).map(({ fired }) => fired)).not.toContain(0);
  expect((await holder.exec(handle, "echo alive")).output).toBe("alive\n");
  await holder.destroy(handle);
});
