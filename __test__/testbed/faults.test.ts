import { setTimeout as sleep } from "node:timers/promises";
import { Sandbox } from "microsandbox";
import { describe, expect, test } from "vitest";
import { eventually } from "../support/observe";
import { builder, cloud, dial, freshName, connectionsOf, sh, statusOf, useCloud } from "./support";

useCloud();

const succeeds = (call: Promise<unknown>) => call.then(() => true, () => false);

async function outcomes(count: number, name: string) {
  const results = [];
  while (results.length < count) results.push(await succeeds(Sandbox.get(name)));
  return results;
}

describe("matching", () => {
  test("by name, skip and times", async () => {
    const [target, bystander] = await cloud.seed(2);
    await cloud.fault({ route: "get", name: target, skip: 1, times: 2, action: "status", status: 503 });
    expect(await outcomes(2, bystander)).toEqual([true, true]);
    expect(await outcomes(4, target)).toEqual([true, false, false, true]);
    expect(await cloud.faults()).toMatchObject([{ fired: 2 }]);
  });

  test("a seed repeats its sequence", async () => {
    const [name] = await cloud.seed(1);
    const sequence = async (seed: number) => {
      await cloud.clearFaults();
      await cloud.fault({ route: "get", probability: 0.5, seed, action: "status", status: 429 });
      return outcomes(24, name);
    };
    const first = await sequence(1);
    expect(await sequence(1)).toEqual(first);
    expect(await sequence(2)).not.toEqual(first);
  });

  test("a fault that could never fire is refused", async () => {
    await expect(cloud.fault({ route: "get", action: "slow", ms: 1 })).rejects.toThrow(/route/);
    await expect(cloud.fault({ route: "get", action: "explode" } as never)).rejects.toThrow(/action/);
  });
});

describe("requests", () => {
  describe.each([false, true])("with afterEffect %s", (afterEffect) => {
    test.each([{ action: "drop" }, { action: "status", status: 504 }] as const)("$action fails a create", async (action) => {
      const name = freshName();
      await cloud.fault({ route: "create", afterEffect, ...action });
      expect(await succeeds(builder(undefined, name).create())).toBe(false);
      expect(await statusOf(name)).toBe(afterEffect ? "running" : undefined);
    });
  });

  test("a status refuses a start, a stop, a delete, a list and an upgrade", async () => {
    const sandbox = await builder().create();
    const [stopped] = await cloud.seed(1, {}, { status: "stopped" });
    const calls = {
      start: () => Sandbox.start(stopped),
      stop: () => sandbox.stop(),
      delete: () => Sandbox.remove(stopped),
      list: () => Sandbox.list(),
      agent: () => sh(sandbox, "true"),
    };
    for (const [route, call] of Object.entries(calls)) {
      await cloud.fault({ route: route as never, action: "status", status: 503 });
      await expect(call(), route).rejects.toThrow(/503|injected/);
    }
  });

  test("a hang is never answered, and a delay is", async () => {
    const [name] = await cloud.seed(1);
    await cloud.fault({ route: "list", action: "hang" });
    await cloud.fault({ route: "get", action: "delay", ms: 600 });
    const [hung, delayed] = [succeeds(Sandbox.list()), succeeds(Sandbox.get(name))];
    expect(await Promise.race([hung, delayed, sleep(100, "waiting")])).toBe("waiting");
    expect(await Promise.race([hung.then(() => "answered"), delayed])).toBe(true);
  });

  test("a late effect follows the failure", async () => {
    const name = freshName();
    await cloud.fault({ route: "create", action: "late-effect", ms: 3000 });
    expect(await succeeds(builder(undefined, name).create())).toBe(false);
    expect(await statusOf(name)).toBeUndefined();
    await eventually(() => statusOf(name)).toBe("running");
  });

  test("a slow stop stays stopping", async () => {
    const sandbox = await builder().create();
    await cloud.fault({ route: "stop", action: "slow", ms: 3000 });
    await sandbox.requestStop();
    await sleep(300);
    expect((await Sandbox.get(sandbox.name)).status).toBe("draining");
    await eventually(() => statusOf(sandbox.name)).toBe("stopped");
  });
});

describe("pages", () => {
  test.each(["not-json", "no-data", "unknown-status"] as const)("%s fails the list", async (kind) => {
    await cloud.seed(1);
    await cloud.fault({ route: "list", action: "page", kind });
    await expect(Sandbox.list()).rejects.toThrow();
  });

  test.each([
    ["repeat-cursor", [[3, 2], [3, 2]]],
    ["empty", [[], [3, 2]]],
    ["overlap", [[3, 2], [2, 1]]],
    ["ignore-labels", [[-1, 3], [2, 1]]],
  ] as const)("%s shifts the pages", async (kind, expected) => {
    const names = await cloud.seed(4, { kind });
    await cloud.seed(1);
    await cloud.fault({ route: "list", action: "page", kind });
    const first = await Sandbox.listWith((list) => list.label("kind", kind).limit(2));
    const second = await Sandbox.listWith((list) => list.label("kind", kind).limit(2).cursor(first.nextCursor!));
    expect([first, second].map((page) => page.sandboxes.map(({ name }) => names.indexOf(name)))).toEqual(expected);
  });
});

describe("agent connections", () => {
  test.each([
    [{ direction: "toGuest", frame: 1 }, ""],
    [{ direction: "toClient", type: "core.exec.exited" }, "ran"],
  ] as const)("a cut at %o loses the outcome", async (where, files) => {
    const sandbox = await builder().create();
    await cloud.fault({ route: "agent", action: "cut", ...where });
    await expect(sh(sandbox, "touch /tmp/ran")).rejects.toThrow();
    expect(await sh(sandbox, "ls /tmp")).toBe(files);
  });

  test.each([false, true])("a cut reaches a connection that is open already (afterEffect %s)", async (afterEffect) => {
    const connection = await dial(await builder().create());
    await cloud.fault({ route: "agent", action: "cut", direction: "toClient", frame: 2, afterEffect });
    connection.exec("echo hello");
    await eventually(() => connection.ws.readyState).toBe(connection.ws.CLOSED);
    expect(connection.received).toEqual(["core.exec.started", "core.exec.stdout"].slice(0, afterEffect ? 2 : 1));
  });

  test("a flood answers in the guest's place", async () => {
    const sandbox = await builder().create();
    await cloud.fault({ route: "agent", action: "flood", frames: 400 });
    expect(await sh(sandbox, "true")).toHaveLength(400 * 65536);
  });

  test("an endless flood lasts until the connection closes", async () => {
    const sandbox = await builder().create();
    const connection = await dial(sandbox);
    await cloud.fault({ route: "agent", action: "flood" });
    connection.exec("true");
    await eventually(() => connection.received.length).toBeGreaterThan(1000);
    connection.ws.terminate();
    await eventually(() => connectionsOf(sandbox.name)).toEqual([]);
    expect(await sh(sandbox, "echo calm")).toBe("calm");
  });

  test.each(["cbor", "length", "payload"] as const)("garbage (%s) fails an exec", async (kind) => {
    const sandbox = await builder().create();
    await cloud.fault({ route: "agent", action: "garbage", kind });
    await expect(sh(sandbox, "true")).rejects.toThrow();
  });
});
