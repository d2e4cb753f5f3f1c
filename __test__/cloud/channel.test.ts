// The helper's channel over a network that is slow, is cut, or passes no TCP frames.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { buffer, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { eventually, MIB, outputOf, sha256 } from "../support/observe";
import { privateCloud, privateSandbox } from "../support/private-cloud";
import { DEBIAN, NONROOT, rejectionOf } from "../support/sandboxes";
import { startServer } from "../support/servers";

const CONTENT = randomBytes(3 * MIB);

describe.concurrent("a backend that passes no TCP frames", () => {
  test.for([
    { action: "refuse", kind: "silence" },
    { action: "refuse", kind: "error" },
    { action: "cut", direction: "toGuest" },
  ])("and meets them with %j, still carries processes, sockets and files", async (fault, context) => {
    const { cloud, runtime } = await privateCloud(context, { image: DEBIAN });
    await cloud.fault({ route: "agent", type: "core.tcp.connect", times: Infinity, ...fault });
    const sandbox = { runtime, handle: await runtime.launch() };
    const { handle } = sandbox;
    // A call that is sent just as its connection is closed has an unknown outcome.
    await eventually(() => outputOf(sandbox, "true"), 20_000).toBe("");
    const child = runtime.spawn(handle, "cat");
    child.stdin.end(CONTENT);
    await runtime.fs(handle).writeFile("file", CONTENT);
    const socket = await (await startServer(sandbox, "raw")).ask("echo");
    const copies = await Promise.all([child.stdout, socket.end(CONTENT), runtime.fs(handle).createReadStream("file")].map(buffer));
    expect(copies.map(sha256)).toEqual(copies.map(() => sha256(CONTENT)));
    expect((await cloud.requests()).frames.toClient["core.tcp.data"]).toBeUndefined();
  });

  test("leaves a port in the guest, which gives a user nothing", async (context) => {
    const { cloud, runtime } = await privateCloud(context, { image: NONROOT });
    await cloud.fault({ route: "agent", action: "refuse", type: "core.tcp.connect", kind: "silence", times: Infinity });
    const sandbox = { runtime, handle: await runtime.launch() };
    const guess = `port=$((0x$(awk '$4 == "0A" { print substr($2, 10) }' /proc/net/tcp))); head -c 16 /dev/zero | nc 127.0.0.1 $port | wc -c`;
    expect(await outputOf(sandbox, guess, { timeoutMs: 20_000 })).toBe("0\n");
  });
});

test.concurrent("where TCP frames pass, output takes that way, and the helper's port is closed", async (context) => {
  const sandbox = await privateSandbox(context);
  await eventually(() => outputOf(sandbox, `grep -c ' 0A ' /proc/net/tcp; :`), 10_000).toBe("0\n");
  await sandbox.cloud.clearRequests();
  expect(await outputOf(sandbox, `yes | head -c ${MIB}`)).toHaveLength(MIB);
  expect((await sandbox.cloud.requests()).frames.toClient["core.exec.stdout"]).toBeUndefined();
});

describe.concurrent("a transfer that fills a 20 Mbit/s link has under a second of it in flight", () => {
  const LARGE = randomBytes(9 * MIB);
  const BYTES_PER_SECOND = 20e6 / 8;
  const transfers = {
    "a socket's download": async ({ server }) => buffer(await server.ask("send 9")),
    "a socket's upload": async ({ server }) => text((await server.ask("digest")).end(LARGE)),
    uploadFile: ({ runtime, handle }) => runtime.uploadFile(handle, LARGE, "/var/tmp/file"),
    downloadFile: ({ runtime, handle }) => runtime.downloadFile(handle, "/var/tmp/file"),
  };

  test.for(Object.keys(transfers))("%s", async (name, context) => {
    const sandbox = await privateSandbox(context, { image: DEBIAN });
    const { cloud } = sandbox;
    const server = await startServer(sandbox, "raw");
    // The limit that a fast network has earned must not outlast it.
    await transfers.uploadFile(sandbox);
    await transfers[name]({ ...sandbox, server });
    await Promise.all([cloud.setBandwidth(20), cloud.setRtt(20), sleep(1000)]);
    const [queued, transfer] = [[], transfers[name]({ ...sandbox, server }).then(() => true)];
    while (!(await Promise.race([transfer, sleep(50)]))) queued.push((await cloud.connections())[0].queuedBytes);
    expect(Math.max(...queued)).toBeGreaterThan(BYTES_PER_SECOND / 20);
    expect(Math.max(...queued)).toBeLessThan(BYTES_PER_SECOND * 0.9);
  });
});

describe.concurrent("a write that is cut at any frame leaves the old content or the new", () => {
  const writes = {
    "fs.writeFile": ({ runtime, handle }, data) => runtime.fs(handle).writeFile("/srv/file", data),
    uploadFile: ({ runtime, handle }, data) => runtime.uploadFile(handle, data, "/srv/file"),
  };

  test.for(Object.keys(writes).flatMap((name) => [[name, 12], [name, 1.5 * MIB]]))("%s of %i bytes", async ([name, bytes], context) => {
    const sandbox = await privateSandbox(context);
    const [data, seen] = [CONTENT.subarray(0, bytes), new Set()];
    const outcomes = { [`${sha256("old\n")}  -\nfile\n`]: "old", [`${sha256(data)}  -\nfile\n`]: "new" };
    for (let frame = 1, isCut = true; isCut; frame++) {
      await eventually(() => outputOf(sandbox, "mkdir -p /srv; echo old >/srv/file")).toBe("");
      await sandbox.cloud.fault({ route: "agent", action: "cut", direction: "toGuest", frame });
      isCut = await writes[name](sandbox, data).then(() => false, () => true);
      await sandbox.cloud.clearFaults();
      // The helper of the connection that was cut has gone, and has finished what it was going to.
      await eventually(async () => Number(await outputOf(sandbox, "cat /proc/[0-9]*/comm | grep -c msb-helper; :"))).toBeLessThanOrEqual(2);
      const state = await outputOf(sandbox, "sha256sum </srv/file; ls -A /srv /var/tmp | grep -v '^/' | grep .");
      seen.add(outcomes[state] ?? state);
    }
    expect([...seen]).toEqual(["old", "new"]);
  });
});

test.concurrent("a write that meets a full disk leaves the old content", async (context) => {
  const { runtime } = await privateCloud(context);
  const handle = await runtime.launch({ labels: { "testbed.disk-mib": "16" } });
  const sandbox = { runtime, handle };
  await outputOf(sandbox, "echo old >/file");
  // Its content is never on the disk twice.
  await runtime.uploadFile(handle, Buffer.alloc(10 * MIB), "/large");
  expect(await rejectionOf(runtime.uploadFile(handle, Buffer.alloc(10 * MIB), "/file"))).toMatchObject({ errno: "ENOSPC", message: expect.stringContaining("/file") });
  await outputOf(sandbox, "cat /dev/zero >/rest; :");
  expect(await rejectionOf(runtime.fs(handle).writeFile("/file", Buffer.alloc(100_000)))).toMatchObject({ code: "ENOSPC" });
  expect(await outputOf(sandbox, "cat /file")).toBe("old\n");
});

test.concurrent("a command whose stdin is cut does not take it for whole", async (context) => {
  const sandbox = await privateSandbox(context);
  const child = sandbox.runtime.spawn(sandbox.handle, "sh", ["-c", "cat; : >/finished"]);
  const failed = rejectionOf(child.wait());
  child.stdin.write("half");
  await once(child.stdout, "data");
  await sandbox.cloud.cutConnections();
  await failed;
  await eventually(() => outputOf(sandbox, `[ -d /proc/${child.pid} ] || ls /finished 2>&1; :`)).toContain("No such file");
});
