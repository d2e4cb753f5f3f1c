import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdtempSync, readdirSync, rmdirSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Sandbox, withDefaultBackend } from "microsandbox";
import { describe, expect, test } from "vitest";
import { connectCloud } from "../../testbed/cloud/index.mjs";
import { BUSYBOX_NONROOT, MINIMAL } from "../../testbed/images.mjs";
import { eventually } from "../support/observe";
import { builder, cloud, record, sh, statusOf, useCloud } from "./support";

useCloud();

describe("records", () => {
  test("labels come back through get, and the agent has the env, in a spec that the SDK cannot decode", async () => {
    const { name } = await builder().env("COLOUR", "green").workdir("/var/tmp").labels({ team: "a" }).create();
    const handle = await Sandbox.get(name);
    expect(handle.status).toBe("running");
    expect(JSON.parse(handle.configJson).labels).toEqual({ team: "a" });
    expect(await sh(await handle.connect(), 'echo "$COLOUR $PWD"')).toBe("green /");
    expect((await cloud.requests()).http[0]).toMatchObject({ route: "create", status: 200, body: { name } });
  });

  test("a taken name, a missing name, a wrong key and a missing image are refused", async () => {
    const { name } = await builder().create();
    await expect(builder(undefined, name).create()).rejects.toMatchObject({ code: "sandboxAlreadyExists" });
    await expect(Sandbox.get("missing")).rejects.toMatchObject({ code: "sandboxNotFound" });
    await expect(withDefaultBackend({ ...cloud.backend, apiKey: "wrong" }, () => Sandbox.get(name))).rejects.toThrow(/invalid API key/);
    await expect(builder("local/none:1", "no-image").create()).rejects.toThrow(/no image local\/none:1/);
    expect(await statusOf("no-image")).toBe("failed");
  });

  test("a list is paged, newest first, and needs every label", async () => {
    const wanted = await cloud.seed(250, { suite: "list", half: "a" });
    await cloud.seed(30, { suite: "list", half: "b" });
    const pages: string[][] = [];
    let cursor: string | undefined;
    do {
      const page = await Sandbox.listWith((list) => (cursor ? list.cursor(cursor) : list).labels({ suite: "list", half: "a" }).limit(100));
      pages.push(page.sandboxes.map((handle) => handle.name));
      cursor = page.nextCursor;
    } while (cursor);
    expect(pages.map((page) => page.length)).toEqual([100, 100, 50]);
    expect(pages.flat()).toEqual(wanted.toReversed());
    await expect(Sandbox.listWith((list) => list.cursor("nonsense"))).rejects.toThrow(/invalid cursor/);
  });

  test("a seeded record boots when first dialled", async () => {
    const [name] = await (await connectCloud(cloud.url)).seed(1);
    expect((await record(name))?.pid).toBeNull();
    expect(await sh(await (await Sandbox.get(name)).connect(), "hostname")).toBe(name);
    const [booted] = await cloud.seed(1, {}, { boot: true });
    expect(await record(booted)).toMatchObject({ status: "running", pid: expect.any(Number) });
  });
});

describe("guests", () => {
  test("exec reports both streams and the exit code", async () => {
    const output = await (await builder().create()).exec("sh", ["-c", "echo out; echo err >&2; exit 7"]);
    expect([output.stdout(), output.stderr(), output.code]).toEqual(["out\n", "err\n", 7]);
  });

  test.each([0, 20])("a file larger than the relay's window moves both ways at %i ms", async (rttMs) => {
    const fs = (await builder().create()).fs();
    await cloud.setRtt(rttMs);
    const data = randomBytes(40 << 20);
    await fs.write("/var/tmp/data", data);
    expect(data.equals(await fs.read("/var/tmp/data"))).toBe(true);
  });

  test("sandboxes share no files, processes or network", async () => {
    const [one, other] = await Promise.all([builder().create(), builder().create()]);
    await sh(one, "echo mine >/etc/mark; sleep 600 >/dev/null 2>&1 &");
    const look = "cat /etc/mark 2>/dev/null; pidof sleep | wc -w";
    await eventually(() => sh(one, look)).toBe("mine\n1");
    expect(await sh(other, look)).toBe("0");
    for (const kind of ["user", "pid", "mnt", "net", "uts"]) {
      expect(await sh(one, `readlink /proc/self/ns/${kind}`)).not.toBe(await sh(other, `readlink /proc/self/ns/${kind}`));
    }
    expect(await sh(one, `test -e ${process.cwd()}/package.json || echo hidden`)).toBe("hidden");
    expect(await sh(one, "grep -c ' /proc/sys proc ro,' /proc/mounts")).toBe("1");
  });

  test("orphans are reaped", async () => {
    const sandbox = await builder().create();
    const orphan = await sh(sandbox, "sleep 0.1 >/dev/null 2>&1 & echo $!");
    await eventually(() => sh(sandbox, `test -e /proc/${orphan} || echo gone`)).toBe("gone");
  });

  test.each([{}, { "testbed.disk-mib": "8" }])("a restart keeps the disk and nothing else (%o)", async (labels) => {
    const sandbox = await builder().labels(labels).create();
    const bootId = "cat /proc/sys/kernel/random/boot_id";
    const firstBoot = await sh(sandbox, `echo a >/tmp/a; echo kept >/var/tmp/b; setsid sleep 600 >/dev/null 2>&1 & ${bootId}`);
    const { pid } = (await record(sandbox.name))!;
    await expect(Sandbox.remove(sandbox.name)).rejects.toThrow(/running/);
    await sandbox.stop();
    expect(existsSync(`/proc/${pid}`)).toBe(false);
    await expect(sh(sandbox, "true")).rejects.toThrow();

    const again = await Sandbox.start(sandbox.name);
    expect(await sh(again, "ls /tmp; pidof sleep; cat /var/tmp/b")).toBe("kept");
    expect(await sh(again, bootId)).not.toBe(firstBoot);
    await again.stop();
    await Sandbox.remove(sandbox.name);
    expect(await record(sandbox.name)).toBeUndefined();
  });

  test("a limited disk fills up", async () => {
    const sandbox = await builder().rootDisk(8).create();
    expect(await sh(sandbox, "dd if=/dev/zero of=/var/tmp/big bs=1M count=9")).toMatch(/No space left/);
  });

  test("the image's or the spec's user runs the commands", async () => {
    expect(await sh(await builder(BUSYBOX_NONROOT).create(), "id -u; echo $IMAGE_ENV; touch ~/mine")).toBe("1000\nfrom-image");
    expect(await sh(await builder().user("agent").create(), "id -u")).toBe("1000");
  });

  test("the minimal image lacks tar, nohup and setsid", async () => {
    const script = "for tool in cat tar nohup setsid; do command -v $tool; done";
    expect(await sh(await builder(MINIMAL).create(), script)).toBe("/bin/cat");
  });

  test("an open exec holds off the idle timeout, but not the maximum duration", async () => {
    const [idle, limited] = await Promise.all([builder().idleTimeout(3).create(), builder().maxDuration(3).create()]);
    const [finished, interrupted] = await Promise.allSettled([sh(idle, "sleep 5; echo done"), sh(limited, "sleep 600")]);
    expect(finished).toMatchObject({ value: "done" });
    expect(interrupted.status).toBe("rejected");
    await eventually(async () => [await statusOf(idle.name), await statusOf(limited.name)]).toEqual(["stopped", "stopped"]);
  });

  test("an ephemeral sandbox is removed when it stops", async () => {
    const sandbox = await builder().ephemeral(true).create();
    await sandbox.requestStop();
    await eventually(() => record(sandbox.name)).toBeUndefined();
  });
});

test("the cloud dies with its parent and leaves nothing", async () => {
  const folder = mkdtempSync(join(tmpdir(), "cloud-parent-"));
  const script = `const { startCloud } = await import(process.argv[1]);
    console.log((await startCloud()).url);
    process.stdin.resume();`;
  const module = join(__dirname, "../../testbed/cloud/index.mjs");
  const parent = spawn(process.execPath, ["--input-type=module", "-e", script, module], { env: { ...process.env, TMPDIR: folder } });
  const other = await connectCloud(String(await once(parent.stdout, "data")).trim());
  await withDefaultBackend(other.backend, () => builder().create());
  const [{ pid }] = await other.sandboxes();
  expect([existsSync(`/proc/${pid}`), readdirSync(folder).length]).toEqual([true, 1]);

  parent.kill("SIGKILL");
  await eventually(() => [existsSync(`/proc/${pid}`), readdirSync(folder).length]).toEqual([false, 0]);
  rmdirSync(folder);
});
