// Faults at every step are in `src/simulation/pools.rs`, and a pool's pace in `src/runtime/tests/pools.rs`.

import { once } from "node:events";
import { describe, expect, test } from "vitest";
import { eventually, hangNoting, outputOf, processesNotedIn } from "../support/observe";
import { counts, labels, poolOn } from "../support/pools";
import { privateCloud } from "../support/private-cloud";
import { BUSYBOX, MINIMAL, newRuntime, NONROOT, rejectionOf, startProcess } from "../support/sandboxes";

describe.concurrent("a pool", () => {
  test("sets each sandbox up once, and gives each tenant a new one", async (context) => {
    const setUp = [];
    const setup = async (handle) => setUp.push(await outputOf({ runtime, handle }, "echo ready >>state; pwd"));
    const { cloud, runtime, pool } = await poolOn(context, { size: 2, maxSize: 3, setup, launch: { workdir: "/var", labels: { team: "a" } } });
    for (let turn = 0; turn < 3; turn++) {
      await using lease = await pool.acquire();
      expect(await outputOf({ runtime, handle: lease.handle }, "cat state; echo mine >>state", { signal: lease.signal })).toBe("ready\n");
      expect(await runtime.getLease(lease.handle)).toEqual({ token: lease.token, expiresAt: expect.any(String) });
      expect(await runtime.getLabels(lease.handle)).toEqual({ ...labels, team: "a" });
      await eventually(() => pool.stats()).toEqual(counts(2, 1));
    }
    expect(setUp).toEqual(Array(5).fill("/var\n"));
    expect(await runtime.acquireLease(labels, { ttlMs: 1000 })).toBeNull();

    await pool.close();
    expect([await pool.stats(), (await rejectionOf(pool.acquire())).code]).toEqual([counts(2), "poolClosed"]);
    await pool.destroy();
    expect(await cloud.sandboxes()).toEqual([]);
  });

  test.for([BUSYBOX, NONROOT, MINIMAL])("with `reuse` keeps the files and the set-up's server in %s, and ends the tenant's processes", async (image, context) => {
    const hang = (handle, name) => runtime.startScript(handle, { command: hangNoting(`/tmp/${name}`) }).then(() => processesNotedIn({ runtime, handle }, `/tmp/${name}`));
    let ofSetup;
    const { runtime, pool } = await poolOn(context, { reuse: true, setup: async (handle) => (ofSetup = await hang(handle, "server")) }, { image });
    const first = await pool.acquire();
    const ofTenant = await hang({ id: first.handle.id }, "job");
    await outputOf({ runtime, handle: first.handle }, "echo 'echo >>/tmp/hops; sh /tmp/hop &' >/tmp/hop; sh /tmp/hop >/dev/null 2>&1");
    await first.release();
    await using second = await pool.acquire();
    expect([second.token > first.token, first.signal.aborted]).toEqual([true, true]);
    await eventually(ofTenant).toBe(0);
    expect(await ofSetup()).toBe(2);
    await outputOf({ runtime, handle: second.handle }, "rm /tmp/job /tmp/hops; sleep 0.2; [ ! -e /tmp/hops ]");
    expect(await runtime.listRuns(second.handle)).toMatchObject([{ state: "running" }]);
  });

  test("serves its waiters in order, and lets one give up", async (context) => {
    const { pool } = await poolOn(context, { reuse: true });
    const [first, served, controller] = [await pool.acquire(), [], new AbortController()];
    const wait = (name, options) => pool.acquire(options).then((lease) => (served.push(name), lease.release()), (error) => error);
    const waits = [wait("a"), wait("aborted", { signal: controller.signal }), wait("b"), wait("late", { timeoutMs: 50 }), wait("c"), wait("d")];
    controller.abort();
    expect([await waits[1], (await waits[3]).code]).toEqual([controller.signal.reason, "poolTimeout"]);
    await first.release();
    await Promise.all(waits);
    expect(served).toEqual(["a", "b", "c", "d"]);
  });

  test("gives its waiters what the set-up threw, hands nothing out meanwhile, and recovers", async (context) => {
    let failure = new RangeError("no network");
    const { cloud, pool } = await poolOn(context, { size: 0, maxSize: 2, setup: () => failure && Promise.reject(failure) });
    expect(await Promise.all([rejectionOf(pool.acquire()), rejectionOf(pool.acquire())])).toSatisfy((errors) => errors.every((error) => error === failure));
    expect(await cloud.sandboxes()).toEqual([]);
    failure = undefined;
    await eventually(() => pool.acquire()).toHaveProperty("token");
  });

  test("gives its waiters the error of a launch or a listing that keeps failing", async (context) => {
    const { cloud, open } = await poolOn(context, { size: 0, maxSize: 1 });
    for (const route of ["create", "list"]) {
      await cloud.fault({ route, action: "status", status: 403, message: `no ${route}`, times: Infinity });
      await expect(open().acquire()).rejects.toThrow(`no ${route}`);
    }
  });

  test("when closed, aborts a set-up and removes its sandbox, but leaves a lease working", async (context) => {
    const signals = [];
    const setup = (_, { signal }) => signals.push(signal) > 1 && once(signal, "abort");
    const { cloud, runtime, pool } = await poolOn(context, { size: 0, maxSize: 2, setup });
    const lease = await pool.acquire();
    const waiter = rejectionOf(pool.acquire());
    await eventually(() => pool.stats()).toEqual(counts(0, 1, 1));
    await eventually(() => signals).toHaveLength(2);
    await pool.destroy();
    expect([(await waiter).code, signals.map(({ aborted }) => aborted), await pool.stats()]).toEqual(["poolClosed", [false, true], counts(0, 1)]);
    await lease.renew();
    await outputOf({ runtime, handle: lease.handle }, "true");
    await lease.release();
    expect(await cloud.sandboxes()).toEqual([]);
  });

  test("leaves alone what has its labels but another identity, or was renamed", async (context) => {
    const { cloud, runtime, pool, open } = await poolOn(context, {});
    await runtime.launch({ name: "by-hand", labels });
    const others = [open({ launch: { network: "none" } }), open({ launch: { image: NONROOT } }), open({ reuse: true })];
    for (const each of [pool, ...others]) await eventually(() => each.stats()).toEqual(counts(1));
    await others[0].close();
    const kept = (await cloud.sandboxes()).find(({ labels }) => labels["agent-relay.policy"]);
    await cloud.rename(kept.name, "kept");
    for (const each of [pool, others[0]]) await each.destroy();
    expect((await cloud.sandboxes()).map(({ status }) => status)).toEqual(Array(4).fill("running"));
  });

  test("keeps a dead holder's sandbox while its run lives, for another process to resume", async (context) => {
    const { cloud, runtime, pool } = await poolOn(context, { ttlMs: 1000 });
    const body = `const runtime = newRuntime({ backend: input.backend });
      const lease = await runtime.createPool({ labels: input.labels, size: 1, ttlMs: 3000 }).acquire();
      await runtime.startScript(lease.handle, { sessionId: "job", command: "sleep 600" });
      await lease.tieToRun("job");
      process.stdout.write(JSON.stringify(lease), () => process.kill(process.pid, "SIGKILL"));`;
    const { handle, token } = JSON.parse((await startProcess(body, { backend: cloud.backend, labels }, { context }).ended).stdout);
    await expect(pool.acquire({ timeoutMs: 4500 })).rejects.toMatchObject({ code: "poolTimeout" });
    const resumed = await runtime.resumeLease(handle, token, { ttlMs: 60_000 });
    expect(await runtime.listRuns(handle)).toMatchObject([{ state: "running" }]);
    await resumed.release();
    expect(await runtime.listRuns((await pool.acquire()).handle)).toEqual([]);
  });

  test("of several processes stays within `maxSize`, and never hands out what a dead maker or holder left", async (context) => {
    const { cloud, runtime } = await privateCloud(context);
    const body = `const runtime = newRuntime({ backend: input.backend });
      const die = (fate) => input.fate === fate && process.kill(process.pid, "SIGKILL");
      const setup = async (handle) => { await runtime.exec(handle, "echo began >/tmp/state"); die("maker"); await runtime.exec(handle, "echo ended >>/tmp/state"); };
      const pool = runtime.createPool({ labels: input.labels, size: 2, maxSize: 3, ttlMs: 4000, setup });
      for (let turn = 0; turn < 3; turn++) {
        const lease = await pool.acquire();
        console.log(JSON.stringify((await runtime.exec(lease.handle, "cat /tmp/state; echo used >>/tmp/state")).output));
        die("holder");
        await lease.release();
      }
      await pool.close();`;
    const run = (fate) => startProcess(body, { backend: cloud.backend, labels, fate }, { context }).ended;
    expect((await run("maker")).signal).toBe("SIGKILL");
    const ends = await Promise.all(["holder", "lives", "lives", "lives"].map(run));
    expect(ends.map(({ code, signal }) => signal ?? code)).toEqual(["SIGKILL", 0, 0, 0]);
    expect(ends.flatMap(({ stdout }) => stdout.trim().split("\n").map(JSON.parse))).toEqual(Array(10).fill("began\nended\n"));
    const { http } = await cloud.requests();
    expect(new Set(http.filter(({ route }) => route === "create").map(({ name }) => name)).size).toBe(3);
    await eventually(() => runtime.createPool({ labels, size: 0, maxSize: 3 }).destroy().then(() => cloud.sandboxes())).toEqual([]);
  });

  test.for([
    [{ size: undefined }, "size"], [{ size: 1.5 }, "size"], [{ size: 1001 }, "size"], [{ size: 0 }, "maxSize"], [{ size: 2, maxSize: 1 }, "maxSize"],
    [{ labels: {} }, "labels"], [{ ttlMs: 10 }, "ttlMs"], [{ setup: "make" }, "setup"], [{ launch: { name: "a" } }, "launch.name"], [{ launch: { cpus: "2" } }, "launch.cpus"],
  ])("refuses %j", async ([options, field]) => {
    await using pool = newRuntime().createPool({ labels, size: 1, ...options });
    await expect(pool.acquire()).rejects.toMatchObject({ name: "TypeError", field });
  });

  test("ends with its runtime", async (context) => {
    const { runtime } = await privateCloud(context);
    await using pool = runtime.createPool({ labels, size: 1 });
    const lease = await pool.acquire();
    const waiter = rejectionOf(pool.acquire());
    await runtime.close();
    expect((await waiter).code).toBe("runtimeClosed");
    await eventually(() => lease.signal.aborted).toBe(true);
  });
});
