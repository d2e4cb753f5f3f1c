import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { outputOf } from "../support/observe";
import { isLocal, isNative, newRuntime, NONROOT, ON_MICROVM, tempFolder, unique } from "../support/sandboxes";

describe.skipIf(!isNative)("mounts", () => {
  test("a pool's tenants share a volume, and on the local backend the host's folders", ON_MICROVM, async (context) => {
    const [volume, host, runtime] = [unique(), tempFolder(), newRuntime({ image: NONROOT, homeDir: "/home/agent" })];
    for (const name of ["source", "out"]) mkdirSync(join(host, name));
    writeFileSync(join(host, "source/file"), "from the host\n");
    symlinkSync("source", join(host, "link"));
    const ofHost = [{ guestPath: "/src", hostPath: join(host, "link") }, { guestPath: "/out", hostPath: join(host, "out"), readOnly: false }];
    const mounts = [{ guestPath: "~/.cache/pip/wheels", volume }, { guestPath: "/srv/shared/same", volume, readOnly: true }, ...(isLocal ? ofHost : [])];
    const pool = runtime.createPool({ labels: { pool: volume }, size: 0, maxSize: 2, launch: { mounts } });
    context.onTestFinished(() => pool.destroy());

    const leases = await Promise.all([pool.acquire(), pool.acquire()]);
    const [first, second] = leases.map(({ handle }) => ({ runtime, handle }));
    await outputOf(first, "echo cached >/home/agent/.cache/pip/wheels/file");
    expect(await outputOf(first, "stat -c %u /home/agent/.cache /home/agent/.cache/pip /home /srv/shared")).toBe("1000\n1000\n0\n0\n");
    expect(await outputOf(second, "cd /srv/shared; cat same/file; touch same/other 2>&1 || true")).toMatch(/^cached\n.*Read-only file system/);
    if (isLocal) {
      expect(await outputOf(first, "cp /src/file /out/copy; touch /src/other 2>&1 || true")).toContain("Read-only file system");
      expect(readFileSync(join(host, "out/copy"), "utf8")).toBe("from the host\n");
    }
    expect(await runtime.listVolumes()).toEqual([{ name: volume, createdAt: expect.stringMatching(/^\d{4}-.*Z$/) }]);
    await expect(runtime.removeVolume(volume)).rejects.toMatchObject({ code: "invalidConfig", message: expect.stringContaining(volume) });

    await Promise.all(leases.map((lease) => lease.release()));
    await runtime.removeVolume(volume);
    expect(await runtime.listVolumes()).toEqual([]);
    await expect(runtime.removeVolume(volume)).rejects.toMatchObject({ code: "volumeNotFound" });
  });

  test("what a backend cannot mount or boot is refused before anything is created", ON_MICROVM, async () => {
    const [name, runtime, volume] = [unique(), newRuntime(), { guestPath: "/cache", volume: unique() }];
    const launch = (options) => expect(runtime.launch({ name, ...options })).rejects;
    const lacks = (feature) => ({ name: "MicrosandboxUnsupportedError", feature });
    await launch({ mounts: [volume, { guestPath: "/src", hostPath: "/absent" }] }).toMatchObject(isLocal ? { errno: "ENOENT" } : lacks("mounts"));
    await launch({ mounts: [{ guestPath: "/src", hostPath: process.execPath }] }).toMatchObject(isLocal ? { errno: "ENOTDIR" } : lacks("mounts"));
    if (!isLocal) await launch({ snapshot: "prepared" }).toMatchObject(lacks("snapshot"));
    await launch({ snapshot: "prepared", image: NONROOT }).toMatchObject({ name: "TypeError", field: "snapshot" });
    await launch({ mounts: [{ ...volume, guestPath: "cache" }] }).toThrow("must be absolute");
    await launch({ mounts: [volume, volume] }).toThrow("/cache");
    for (const [mount, field] of [[{ guestPath: "/a" }, ""], [{ ...volume, hostPath: "/" }, ""], [{ ...volume, readonly: true }, ".readonly"], [{ ...volume, volume: "../a" }, ".volume"]]) {
      await launch({ mounts: [mount] }).toMatchObject({ name: "TypeError", field: `mounts[0]${field}` });
    }
    expect([await runtime.getById(name), await runtime.listVolumes()]).toEqual([null, []]);
  });
});
