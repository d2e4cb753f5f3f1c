// A workspace under faults.

import { expect, test } from "vitest";
import { eventually, untilExists } from "../support/observe";
import { privateCloud, privateSandbox } from "../support/private-cloud";

test.concurrent("a command and a watch outlast a dropped connection, and the watch reports the gap", async (context) => {
  const { cloud, runtime, handle } = await privateSandbox(context);
  const { run, fs } = runtime.workspace(handle, { cwd: "/root" });
  const watcher = fs.watch(".");
  const [, result] = [watcher.next(), run(`echo once >>log; ${untilExists("go")}; cat log`)];
  await eventually(() => fs.readFile("log", "utf8")).toBe("once\n");
  await cloud.cutConnections();
  while ((await watcher.next()).value.filename !== null);
  const [event] = await Promise.all([watcher.next(), fs.writeFile("go", "")]);
  await watcher.return();
  expect([event.value.filename, await result]).toEqual(["go", { output: "once\n", exitCode: 0, truncated: false }]);
});

test.concurrent("an edit that the disk has no room for leaves the file as it was", async (context) => {
  const { runtime } = await privateCloud(context);
  const handle = await runtime.launch({ labels: { "testbed.disk-mib": "16" } });
  const { edit, fs } = runtime.workspace(handle, { cwd: "/root" });
  await fs.writeFile("file", "old text");
  await runtime.exec(handle, "cat /dev/zero >/var/tmp/ballast");
  await expect(edit("file", { oldText: "old", newText: "x".repeat(100_000) })).rejects.toMatchObject({ code: "ENOSPC" });
  expect(await fs.readFile("file", "utf8")).toBe("old text");
});

test.concurrent("a model that fills the disk can empty it again", async (context) => {
  const { runtime } = await privateCloud(context);
  const { run } = runtime.workspace(await runtime.launch({ labels: { "testbed.disk-mib": "16" } }), { cwd: "/root" });
  expect(await run("yes", { maxOutputBytes: 4 })).toMatchObject({ output: expect.stringContaining("The disk was full"), truncated: true });
  await run("cat /dev/zero >ballast; i=0; while echo >filler$i; do i=$((i + 1)); done", { key: "fill" });
  expect(await run("rm ballast filler*; echo room")).toEqual({ output: "room\n", exitCode: 0, truncated: false });
});

test.concurrent("a print loop is killed long before its timeout", async (context) => {
  const { runtime, handle } = await privateSandbox(context);
  expect(await runtime.workspace(handle).run("yes", { maxOutputBytes: 4 })).toMatchObject({ output: expect.stringContaining("printing too much"), exitCode: null });
});
