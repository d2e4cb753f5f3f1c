// What a pool does for a platform that redeploys, is throttled, and has tenants who break things.

import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { eventually, everythingIn, outputOf, recordOf } from "../support/observe";
import { counts, labels, NEGLECT, poolOn } from "../support/pools";
import { privateCloud } from "../support/private-cloud";
import { NONROOT, rejectionOf, startProcess } from "../support/sandboxes";

const statusOf = async (cloud, name) => (await recordOf(cloud, name))?.status;

describe.concurrent("a job in a pool", () => {
  test("keeps its lease while the service asks for a minute's quiet", async (context) => {
    const { cloud, runtime, another } = await privateCloud(context);
    await using pool = runtime.createPool({ labels, size: 1, ttlMs: 3000 });
    const lease = await pool.acquire();
    await runtime.startExec(lease.handle, "sleep 600", { sessionId: "job" });
    await cloud.fault({ route: "list", action: "status", status: 429, headers: { "retry-after": "60" } });
    await eventually(() => cloud.faults()).toMatchObject([{ fired: 1 }]);
    await cloud.cutConnections();

    const rival = another();
    await using rivals = rival.createPool({ labels, size: 1, ttlMs: 3000 });
    await expect(rivals.acquire({ timeoutMs: 8000 })).rejects.toMatchObject({ code: "poolTimeout" });
    expect(lease.signal.aborted).toBe(false);
    expect(await rival.listRuns(lease.handle)).toMatchObject([{ state: "running" }]);
  });

  test("that has finished is there after a deploy slower than `ttlMs`, until `keepMs` has passed", async (context) => {
    const { runtime, pool, another } = await poolOn(context, { size: 2, ttlMs: 1000 });
    const old = another();
    const [before, jobs] = [old.createPool({ labels, size: 2, ttlMs: 2000 }), []];
    for (const options of [undefined, { keepMs: 1000 }]) {
      const lease = await before.acquire();
      await lease.tieToRun("job", options);
      await old.startExec(lease.handle, "echo ran >>/tmp/count", { sessionId: "job" });
      jobs.push(lease);
    }
    await old.close();
    await using freed = await pool.acquire();
    expect(freed.handle.id).toBe(jobs[1].handle.id);
    await sleep(2500);

    const [{ handle, token }] = jobs;
    expect(Date.parse((await runtime.getLease(handle)).expiresAt) - Date.now()).toBeGreaterThan(14 * 60_000);
    const resumed = await runtime.resumeLease(handle, token, { ttlMs: 1000 });
    expect(await runtime.startExec(resumed.handle, "echo ran >>/tmp/count", { sessionId: "job" })).toMatchObject({ reconciled: true });
    expect(await outputOf({ runtime, handle }, "cat /tmp/count")).toBe("ran\n");
  });

  test("takes `keepMs` from its pool", async (context) => {
    const { runtime, pool } = await poolOn(context, { ttlMs: 5000, keepMs: 7_200_000 });
    await using lease = await pool.acquire();
    await lease.tieToRun("job");
    await runtime.getRun(lease.handle, (await runtime.startExec(lease.handle, "true", { sessionId: "job" })).sessionId).wait();
    expect((Date.parse((await runtime.getLease(lease.handle)).expiresAt) - Date.now()) / 60_000).toBeCloseTo(120, 0);
    await expect(lease.tieToRun("job", { keepMs: -1 })).rejects.toMatchObject({ name: "TypeError", field: "keepMs" });
  });

  test("gets at least half of `maxDurationSeconds`, notice of the end, and an error that says why", async (context) => {
    const { cloud, runtime, pool } = await poolOn(context, { launch: { maxDurationSeconds: 12 } });
    await eventually(() => pool.stats()).toEqual(counts(1));
    const [first] = await cloud.sandboxes();
    await sleep(6200);
    const lease = await pool.acquire();
    expect((await recordOf(cloud, lease.handle.id)).id).not.toBe(first.id);
    const { endsAt } = await runtime.getLifetime(lease.handle);
    expect(lease.expiresAt).toBe(endsAt);

    const { signal } = lease;
    const error = await rejectionOf(runtime.exec(lease.handle, "sleep 600"));
    expect([signal.aborted, error.code, error.message]).toEqual([true, "sandboxNotRunning", expect.stringContaining("its time was up (`maxDurationSeconds`)")]);
    await lease.release();
  });

  test("is refused, and not kept waiting, if the set-up takes most of `maxDurationSeconds`", async (context) => {
    const { pool } = await poolOn(context, { launch: { maxDurationSeconds: 2 }, setup: () => sleep(1100) });
    await expect(pool.acquire()).rejects.toMatchObject({ code: "invalidConfig", message: expect.stringContaining("over half") });
  });

  test.for(["stop", "delete"])("is released though its sandbox's %s fails, and the pool mends that", async (route, context) => {
    const { cloud, runtime, pool } = await poolOn(context, {});
    const lease = await pool.acquire();
    await outputOf({ runtime, handle: lease.handle }, "touch /var/tmp/mine");
    await cloud.fault({ route, action: "status", status: 503 });
    await lease.release();
    await expect(runtime.exec(lease.handle, "true")).rejects.toMatchObject({ code: "leaseLost" });
    await outputOf({ runtime, handle: (await pool.acquire()).handle }, "[ ! -e /var/tmp/mine ]");
  });

  test("has the pool's `lifetimeMs` from its own start, and leaves none to the idle sandbox", async (context) => {
    const { runtime, pool } = await poolOn(context, { reuse: true, launch: { lifetimeMs: 600_000 } });
    const lease = await pool.acquire();
    expect((Date.parse((await runtime.getLifetime(lease.handle)).endsAt) - Date.now()) / 60_000).toBeCloseTo(10, 0);
    await lease.release();
    expect(await runtime.getLifetime({ id: lease.handle.id })).toEqual({ endsAt: null });
  });
});

describe.concurrent("a pool whose options have changed", () => {
  const secrets = (value) => [{ env: "KEY", value, hosts: ["api.example"] }];

  test.for([
    [{ launch: { env: { MODE: "a" } } }, { launch: { env: { MODE: "b" } } }],
    [{ launch: { secrets: secrets("old-value") } }, { launch: { secrets: secrets("new-value") } }],
    [{}, { launch: { memoryMiB: 1024 } }],
    [{}, { launch: { cpus: 2 } }],
    [{ version: 1 }, { version: "2" }],
  ])("from %j to %j lends only its own sandboxes, and removes no others", async ([before, after], context) => {
    const { cloud, pool, open } = await poolOn(context, before);
    await eventually(() => pool.stats()).toEqual(counts(1));
    const [old] = await cloud.sandboxes();
    const next = open(after);
    const lease = await next.acquire();
    expect(lease.handle.id).not.toBe(old.name);
    expect([await pool.stats(), await next.stats()]).toEqual([counts(1), counts(0, 1)]);
    expect(everythingIn((await cloud.sandboxes()).map(({ name, labels }) => [name, labels]))).not.toContain("-value");
    await next.close();
    await lease.release();
    await next.destroy();
    expect(await cloud.sandboxes()).toMatchObject([{ id: old.id, status: "running" }]);
    expect((await pool.acquire()).handle.id).toBe(old.name);
  });

  test("finds that the old version's idle sandboxes have stopped, and removes them", async (context) => {
    const { cloud, runtime, pool, open } = await poolOn(context, { size: 2, version: "old", ttlMs: 600_000 });
    const tenant = await pool.acquire();
    await eventually(() => pool.stats()).toEqual(counts(1, 1));
    await pool.close();
    const members = await runtime.findAllByLabels(labels);
    const idle = members.find(({ id }) => id !== tenant.handle.id);
    const left = await outputOf({ runtime, handle: idle }, "echo $(($(cat /dev/.msb-timer/unattended) / 100 - $(cut -d. -f1 /proc/uptime)))");
    expect(Number(left) / 60).toBeCloseTo(60, 0);
    await runtime.stop(await runtime.launch({ name: "by-hand", labels }));

    for (const handle of [tenant.handle, idle]) await outputOf({ runtime, handle }, NEGLECT);
    await eventually(() => runtime.getPoolMember(idle).catch(() => null)).toEqual({ pool: expect.any(String), version: "old", stage: "stopped" });
    open({ version: "new" });
    await eventually(() => statusOf(cloud, idle.id)).toBeUndefined();
    expect([await statusOf(cloud, tenant.handle.id), await statusOf(cloud, "by-hand")]).toEqual(["running", "stopped"]);
  });
});

describe.concurrent("a pool with `reuse`", () => {
  const ROOT = { user: "root" };

  test.for([
    "for record in /var/lib/microsandbox-*-pool/lease; do echo nonsense >$record; done",
    "rm -rf /var/lib/microsandbox-*",
    "rm -rf /*",
  ])("replaces a sandbox after `%s`", async (command, context) => {
    const { cloud, runtime, pool } = await poolOn(context, { reuse: true }, { image: NONROOT });
    const lease = await pool.acquire();
    const { id } = await recordOf(cloud, lease.handle.id);
    await runtime.exec({ id: lease.handle.id }, command, ROOT);
    await cloud.cutConnections();
    await lease.release();
    const next = await pool.acquire({ timeoutMs: 20_000 });
    expect((await recordOf(cloud, next.handle.id)).id).not.toBe(id);
  });

  test("gives the place of a sandbox that takes no helper to a new one, and destroys nothing that may have a tenant", async (context) => {
    const { cloud, runtime, pool } = await poolOn(context, { reuse: true, ttlMs: 1000 });
    const lease = await pool.acquire();
    await runtime.exec(lease.handle, "mount -o remount,bind,noexec /dev");
    await cloud.cutConnections();
    const next = await pool.acquire({ timeoutMs: 60_000 });
    expect(next.handle.id).not.toBe(lease.handle.id);
    expect([await statusOf(cloud, lease.handle.id), await pool.stats()]).toEqual(["running", { ...counts(0, 1), unreachable: 1 }]);
  });

  const SERVERS = "httpd -f -p 8000 & while sleep 0.1; do :; done & wait";

  test.for([
    ["true", true],
    ["killall httpd", false],
    ["killall -STOP httpd", false],
    ["killall tail", false],
  ])("after a tenant's `%s` keeps the sandbox: %s", async ([command, isKept], context) => {
    async function setup(handle) {
      await runtime.startExec(handle, SERVERS);
      await runtime.exec(handle, "tail -f /dev/null >/dev/null 2>&1 &");
      await runtime.waitForPort(handle, 8000);
    }
    const { runtime, pool } = await poolOn(context, { reuse: true, setup });
    const first = await pool.acquire();
    await outputOf({ runtime, handle: first.handle }, `touch /tmp/mine; ${command}; sleep 0.3`);
    await first.release();
    const { handle } = await pool.acquire();
    await runtime.waitForPort(handle, 8000, { timeoutMs: 1000 });
    expect((await runtime.exec(handle, "pidof tail && [ -e /tmp/mine ]")).exitCode === 0).toBe(isKept);
  });
});

test("processes share a pool through kills, pauses, cuts, 429s and a change of version, and no tenant meets another", async (context) => {
  const { cloud, runtime } = await privateCloud(context);
  const body = `import { randomUUID } from "node:crypto";
    import { setTimeout as sleep } from "node:timers/promises";
    const runtime = newRuntime({ backend: input.backend });
    const setup = (handle) => runtime.exec(handle, "echo " + input.version + " >/var/tmp/version");
    const pool = runtime.createPool({ labels: input.labels, version: input.version, size: 1, maxSize: 2, ttlMs: 2000, setup });
    const stale = [];
    async function work(handle, me) {
      const { output } = await runtime.exec(handle, "cd /var/tmp; touch tenant-" + me + "; echo $(cat version) tenant-*");
      console.log(output === input.version + " tenant-" + me + "\\n" ? "alone" : "MET " + output);
    }
    for (;;) {
      const [lease, me] = [await pool.acquire().catch(() => sleep(100)), randomUUID()];
      if (!lease) continue;
      // A tenant that was paused goes on as if it still had its lease, and so does one that has released it.
      for (const [handle, who] of [[lease.handle, me], [lease.handle, me], ...stale.slice(-1)]) {
        await work(handle, who).catch((error) => console.log(error.code));
        await sleep(50);
      }
      await lease.release().catch(() => {});
      stale.push([JSON.parse(JSON.stringify(lease.handle)), me]);
    }`;
  const workers = [];
  const start = (version) => workers[workers.push({ version, ...startProcess(body, { backend: cloud.backend, labels, version }, { context }) }) - 1];
  const linesOf = (some) => some.flatMap(({ output }) => output.stdout.split("\n").slice(0, -1));
  const count = (some, line) => linesOf(some).filter((each) => each === line).length;
  async function untilEachWorks(some) {
    for (const worker of some) await eventually(() => count([worker], "alone")).toBeGreaterThan(count([worker], "alone") + 2);
  }

  const live = [start("v1"), start("v1"), start("v1")];
  await cloud.fault({ route: "list", action: "status", status: 429, headers: { "retry-after": "1" }, probability: 0.1, seed: 1, times: Infinity });
  for (const version of ["v1", "v2", "v2", "v2"]) {
    await untilEachWorks(live);
    live[1].child.kill("SIGSTOP");
    live.shift().child.kill("SIGKILL");
    live.push(start(version));
    await sleep(3000);
    await cloud.cutConnections();
    live[0].child.kill("SIGCONT");
  }
  await untilEachWorks(live);
  expect(live.map(({ version, child }) => [version, child.exitCode])).toEqual(Array(3).fill(["v2", null]));
  expect([...new Set(linesOf(workers))].filter((line) => !["alone", "leaseLost", "runtime"].includes(line))).toEqual([]);
  expect(count(workers, "leaseLost")).toBeGreaterThan(5);

  for (const { child } of live) child.kill("SIGKILL");
  await cloud.clearFaults();
  await eventually(async () => {
    for (const handle of await runtime.findAllByLabels(labels, { owned: true, states: null })) await runtime.destroyUnlessLeased(handle);
    return await cloud.sandboxes();
  }).toEqual([]);
});
