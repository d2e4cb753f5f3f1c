import { MicrosandboxUnsupportedError } from "@agent-relay/microsandbox";
import { expect, test } from "vitest";
import { runsIn } from "../support/runs";
import { BUSYBOX, newRuntime, ownSandbox, rejectionOf, unique } from "../support/sandboxes";

// On the disk, where a snapshot takes the records of runs along.
const SETTINGS = { runStateDir: "/var/tmp/runs", network: "none" };
const AN_HOUR = { ttlMs: 3_600_000 };

test("a snapshot boots at once, with its source's files and none of its runs or leases", async () => {
  const name = unique("snapshot");
  const [sourceLabels, copyLabels] = [{ role: unique() }, { role: unique() }];
  const { runtime, handle } = await ownSandbox({ labels: sourceLabels, env: { OF_SOURCE: "yes" }, diskMiB: 256 }, SETTINGS);
  const job = { sessionId: "job", command: "echo ran >> /root/log" };
  await runtime.startScript(handle, job);
  await runtime.getRun(handle, "job").wait();
  await runsIn({ runtime: newRuntime(), handle }).finish("echo a secret");
  expect(await runtime.acquireLease(sourceLabels, AN_HOUR)).not.toBeNull();

  await expect(runtime.createSnapshot(handle, name)).rejects.toThrow(/is running.*Call `stop` first/);
  await runtime.stop(handle);
  await expect(runtime.getMetrics(handle)).rejects.toMatchObject({ code: "sandboxNotRunning" });
  await expect(newRuntime().createSnapshot(handle, name)).rejects.toThrow(/not owned/);
  expect(await runtime.listSnapshots()).toStrictEqual([]);

  const twice = await Promise.allSettled([runtime.createSnapshot(handle, name), runtime.createSnapshot(handle, name)]);
  const [made, refused] = twice.toSorted((a, b) => a.status.localeCompare(b.status));
  expect(refused.reason?.message).toMatch(/already exists/);
  expect(made.value).toStrictEqual({ name, image: expect.stringContaining(BUSYBOX), createdAt: expect.stringMatching(/^\d{4}-.*Z$/), sizeBytes: 256 << 20 });
  expect(await newRuntime().listSnapshots()).toStrictEqual([made.value]);
  await runtime.destroy(handle);

  const fromSnapshot = { ...SETTINGS, image: undefined, snapshot: name };
  await expect(newRuntime(fromSnapshot).launch({ diskMiB: 512 })).rejects.toThrow(MicrosandboxUnsupportedError);
  const copy = await ownSandbox({ labels: copyLabels, snapshot: name }, { ...SETTINGS, diskMiB: 512 });
  await runtime.removeSnapshot(name);
  expect(await runtime.listSnapshots()).toStrictEqual([]);

  expect((await copy.runtime.exec(copy.handle, "grep -rl -e secret -e 'echo ran' /var")).output).toBe("");
  expect((await copy.runtime.exec(copy.handle, 'cat /root/log; echo "[$OF_SOURCE]"')).output).toBe("ran\n[]\n");
  expect(await copy.runtime.getLabels(copy.handle)).toStrictEqual(copyLabels);
  expect(await copy.runtime.listRuns(copy.handle)).toStrictEqual([]);
  await copy.runtime.startScript(copy.handle, job);
  await copy.runtime.getRun(copy.handle, "job").wait();
  expect((await copy.runtime.exec(copy.handle, "cat /root/log")).output).toBe("ran\nran\n");
  expect(await copy.runtime.acquireLease(copyLabels, AN_HOUR)).toMatchObject({ handle: { id: copy.handle.id }, token: 1 });
});

test("a missing snapshot is named in the error", async () => {
  const snapshot = unique("missing");
  const runtime = newRuntime({ image: undefined, snapshot });
  for (const call of [() => runtime.launch(), () => runtime.removeSnapshot(snapshot)]) {
    expect((await rejectionOf(call())).message).toMatch(new RegExp(`snapshot not found.*${snapshot}`));
  }
});

test.each(["", ".", "..", "a/b", "~a", "sha256:00"])("%j is not a snapshot's name", async (name) => {
  const runtime = newRuntime();
  await expect(runtime.removeSnapshot(name)).rejects.toMatchObject({ name: "TypeError", field: "name" });
  await expect(runtime.createSnapshot({ id: "any" }, name)).rejects.toMatchObject({ name: "TypeError", field: "name" });
});
