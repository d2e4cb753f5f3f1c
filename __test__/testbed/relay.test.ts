import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox } from "microsandbox";
import { expect, test } from "vitest";
import { SESSION_START, SHUTDOWN, encodeFrame } from "../../testbed/cloud/frames.mjs";
import { eventually } from "../support/observe";
import { builder, cloud, dial, connectionsOf, sh, statusOf, useCloud } from "./support";

useCloud();

test("only exec and fs frames with the connection's own ids are forwarded", async () => {
  const connection = await dial(await builder().create());
  connection.ws.send(encodeFrame("core.ping", connection.firstId, {}));
  // The agent would reject both for their shape, so a broken filter still does no harm.
  connection.ws.send(encodeFrame("core.shutdown", connection.firstId, {}, SESSION_START));
  connection.ws.send(encodeFrame("core.clock.sync", connection.firstId, {}, SESSION_START));
  connection.ws.send(encodeFrame("core.exec.signal", connection.firstId, { signal: 0 }, SHUTDOWN));
  connection.exec("true", connection.firstId - 1);
  connection.exec("true");
  await eventually(() => connection.received).toEqual(["core.exec.started", "core.exec.exited"]);
  const { frames } = await cloud.requests();
  expect(frames.toGuest).toEqual({ "core.exec.request": 1 });
  expect(Object.keys(frames.refused)).toEqual(["core.ping", "core.shutdown", "core.clock.sync", "core.exec.signal", "core.exec.request"]);
});

test("bytes that are no frame end the connection and spare the agent", async () => {
  const sandbox = await builder().create();
  const { ws } = await dial(sandbox);
  ws.send(Buffer.alloc(32, 0xff));
  await once(ws, "close");
  expect(await sh(sandbox, "echo alive")).toBe("alive");
});

test("closing a connection kills its commands and releases its files", async () => {
  const sandbox = await builder().create();
  const connection = await dial(sandbox);
  connection.exec("exec sleep 600");
  const open = { op: { OpenFile: { path: "/etc/group", options: { read: true, write: false, append: false, create: false, truncate: false, create_new: false } } } };
  connection.ws.send(encodeFrame("core.fs.request", connection.firstId + 1, open, SESSION_START));
  const held = () => sh(sandbox, "pidof sleep | wc -w; ls -l /proc/1/fd | grep -c /etc/group");
  await eventually(() => held()).toBe("1\n1");
  connection.ws.terminate();
  await eventually(() => held()).toBe("0\n0");
});

test("a sandbox takes 128 connections", async () => {
  const sandbox = await builder().create();
  const connections = await Promise.all(Array.from({ length: 128 }, () => dial(sandbox)));
  expect(new Set(connections.map((connection) => connection.firstId)).size).toBe(128);
  await expect(dial(sandbox)).rejects.toThrow(/dropped/);
  expect(await cloud.cutConnections(sandbox.name)).toBe(128);
  expect(await sh(sandbox, "echo room")).toBe("room");
});

test("a client that does not read costs the relay one window", async () => {
  const sandbox = await builder().create();
  const connection = await dial(sandbox);
  connection.ws.pause();
  connection.exec("head -c 80000000 /dev/zero");
  const queued = async () => (await connectionsOf(sandbox.name))[0].queuedBytes;
  await eventually(() => queued()).toBeGreaterThan(16 << 20);
  await sleep(1000);
  expect(await queued()).toBeLessThan(17 << 20);
  connection.ws.resume();
  await eventually(() => connection.received.at(-1)).toBe("core.exec.exited");
});

test("the delay applies to each round trip, and round trips overlap", async () => {
  const sandbox = await builder().create();
  const connection = await dial(sandbox);
  await cloud.setRtt(500);
  const elapsed = async (work: () => Promise<unknown>) => {
    const start = performance.now();
    await work();
    return performance.now() - start;
  };
  expect(await elapsed(() => Sandbox.get(sandbox.name))).toBeGreaterThan(490);
  expect(await elapsed(() => dial(sandbox))).toBeGreaterThan(490);
  // One after another these would take 100 s, which is more than `eventually` waits.
  const execs = async () => {
    for (let index = 0; index < 200; index++) connection.exec("true", connection.firstId + index);
    await eventually(() => connection.received).toHaveLength(400);
  };
  expect(await elapsed(execs)).toBeGreaterThan(490);
});

test("a stalled connection carries nothing, and new connections work", async () => {
  const sandbox = await builder().create();
  const connection = await dial(sandbox);
  expect(await cloud.stallConnections(sandbox.name)).toBe(1);
  connection.exec("touch /tmp/ran");
  await sleep(200);
  expect(await sh(sandbox, "ls /tmp")).toBe("");
  expect([connection.received, connection.ws.readyState]).toEqual([[], connection.ws.OPEN]);
});

test("a crash ends the commands, and the sandbox can start again", async () => {
  const sandbox = await builder().create();
  const ended = sh(sandbox, "sleep 600").catch((error) => error.message);
  await eventually(() => connectionsOf(sandbox.name)).toMatchObject([{ execs: 1 }]);
  await cloud.crash(sandbox.name);
  expect(await ended).toMatch(/without exit event/);
  expect(await statusOf(sandbox.name)).toBe("failed");
  expect(await sh(await Sandbox.start(sandbox.name), "echo back")).toBe("back");
});
