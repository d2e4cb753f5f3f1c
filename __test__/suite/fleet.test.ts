import { expect, test } from "vitest";
import { cloudControls, isLocal, isNative, MINIMAL, newRuntime, ON_MICROVM, ownSandbox, SHARED_LABELS, sharedSandbox, unique } from "../support/sandboxes";

test.skipIf(!isNative)("getLabels gives the caller's labels to any runtime, and none of the package's own", ON_MICROVM, async () => {
  const { handle } = await sharedSandbox();
  expect(await newRuntime().getLabels(handle)).toStrictEqual(SHARED_LABELS);
});

test.skipIf(!isNative)("getLabels names a sandbox that does not exist", async () => {
  const id = unique("missing");
  await expect(newRuntime().getLabels({ id })).rejects.toThrow(id);
});

test.skipIf(!isLocal)("a sandbox with no policy is labelled so, which leaves no room for an image's claim", ON_MICROVM, async () => {
  const { runtime, handle } = await sharedSandbox();
  const found = await runtime.findAllByLabels({ "agent-relay.policy": "unset" });
  expect(found.map(({ id }) => id)).toContain(handle.id);
});

test.skipIf(!isLocal)("getMetrics follows the guest's work", ON_MICROVM, async () => {
  const { runtime, handle } = await sharedSandbox();
  const before = await runtime.getMetrics(handle);
  expect(before.memoryLimitBytes).toBe(512 << 20);
  expect(before.memoryBytes).toBeGreaterThan(1 << 20);
  expect(before.memoryBytes).toBeLessThanOrEqual(before.memoryLimitBytes);
  expect(before.cpuPercent).toBeGreaterThanOrEqual(0);
  expect(before.diskReadBytes).toBeGreaterThan(0);
  expect(Math.abs(Date.parse(before.sampledAt) - Date.now())).toBeLessThan(300_000);

  const file = `/var/tmp/${unique()}`;
  await runtime.exec(handle, `dd if=/dev/zero of=${file} bs=1M count=2 conv=fsync && rm ${file}`);
  const written = async () => (await runtime.getMetrics(handle)).diskWriteBytes - before.diskWriteBytes;
  await expect.poll(written, { timeout: 60_000, interval: 500 }).toBeGreaterThanOrEqual(2 << 20);
  const after = await runtime.getMetrics(handle);
  expect(after.cpuTimeMs).toBeGreaterThan(before.cpuTimeMs);
  expect(after.uptimeMs).toBeGreaterThan(before.uptimeMs);
  // The default disk is 4 GiB, less the file system's own tables.
  expect((after.diskUsedBytes + after.diskFreeBytes) / 2 ** 30).toBeCloseTo(4, 0);
});

// On a microVM these would each cost a boot: microvm/fleet.test.ts has them in one.
test.skipIf(isLocal)("a launch's image, cpus and memory replace the runtime's for that launch only", async () => {
  const cloud = await cloudControls();
  const specOf = async ({ handle }) => (await cloud.sandboxes()).find(({ name }) => name === handle.id).spec;
  const { runtime, handle } = await ownSandbox({ image: MINIMAL, cpus: 3, memoryMiB: 300 }, { cpus: 2, memoryMiB: 700 });
  expect(await specOf({ handle })).toMatchObject({ image: { reference: MINIMAL }, resources: { vcpus: 3, memory_mib: 300 } });

  const plain = await runtime.launch();
  const spec = await specOf({ handle: plain });
  await runtime.destroy(plain);
  expect(spec).toMatchObject({ image: { reference: "local/busybox:1" }, resources: { vcpus: 2, memory_mib: 700 } });
});

test.skipIf(isLocal)("onProgress hears the boot, before the launch resolves", async () => {
  const heard = [];
  await ownSandbox({ onProgress: (progress) => heard.push(progress) });
  expect(heard).toStrictEqual([{ stage: "booting" }, { stage: "ready" }]);
});

test.skipIf(isLocal)("an onProgress that throws fails the launch, and its sandbox is reclaimed", async () => {
  const [cloud, runtime, name] = [await cloudControls(), newRuntime(), unique()];
  await cloud.fault({ route: "create", action: "delay", ms: 2000, afterEffect: true });
  const thrown = new Error("from the callback");
  await expect(runtime.launch({ name, onProgress: () => Promise.reject(thrown) })).rejects.toBe(thrown);
  await runtime.close();
  expect((await cloud.sandboxes()).map((sandbox) => sandbox.name)).not.toContain(name);
});

test.skipIf(isLocal)("an onProgress that throws at `ready` does not lose the sandbox", async () => {
  const { runtime, handle } = await ownSandbox({
    onProgress({ stage }) {
      if (stage === "ready") throw new Error("too late");
    },
  });
  expect((await runtime.exec(handle, "echo alive")).output).toBe("alive\n");
});
