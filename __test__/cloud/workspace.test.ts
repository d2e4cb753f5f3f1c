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
