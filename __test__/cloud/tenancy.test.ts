// The seventh promise. Faults at every step are in `src/simulation/pools.rs`.

import { once } from "node:events";
import { existsSync, writeFileSync } from "node:fs";
import { connect } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { eventually, hangNoting, MIB, outputOf, processesNotedIn } from "../support/observe";
import { labels, poolOn } from "../support/pools";
import { privateSandbox } from "../support/private-cloud";
import { rejectionOf, startProcess, tempFolder } from "../support/sandboxes";

const A_MINUTE = { ttlMs: 60_000 };
const lost = ({ handle, token }) => ({ name: "MicrosandboxLeaseLostError", code: "leaseLost", sandboxName: handle.id, token });
const errorOf = async (emitter) => (await once(emitter, "error"))[0];

/** Every call that takes a handle, but for those that ask who holds it. */
function callsWith(runtime, handle, folder) {
  const [run, fs] = [runtime.getRun(handle, "job"), runtime.fs(handle)];
  return {
    exec: () => runtime.exec(handle, "touch /tmp/trespass"),
    runScript: () => runtime.runScript(handle, { command: "touch /tmp/trespass" }),
    spawn: async () => Promise.reject(await errorOf(runtime.spawn(handle, "touch", ["/tmp/trespass"]))),
    startExec: () => runtime.startExec(handle, "touch /tmp/trespass"),
    getExecStatus: () => runtime.getExecStatus(handle, "job", "1"),
    getExecLogs: () => runtime.getExecLogs(handle, "job", "1"),
    getScriptLogs: () => runtime.getScriptLogs(handle, "job", "1"),
    listRuns: () => runtime.listRuns(handle),
    ...Object.fromEntries(["wait", "status", "getCommand", "endInput", "kill", "remove"].map((name) => [name, () => run[name]()])),
    write: () => run.write("text"),
    attach: () => run.attach().wait(),
    output: () => run.output().next(),
    uploadFile: () => runtime.uploadFile(handle, Buffer.alloc(2 * MIB), "/tmp/trespass"),
    uploadBundle: () => runtime.uploadBundle(handle, { files: [{ source: Buffer.from("x"), destination: "/tmp/trespass" }] }),
    downloadFile: () => runtime.downloadFile(handle, "/tmp/secret"),
    uploadDirectory: () => runtime.uploadDirectory(handle, folder, "/tmp/trespass"),
    downloadDirectory: () => runtime.downloadDirectory(handle, "/tmp", join(folder, "taken"), { gitignore: true }),
    readFile: () => fs.readFile("/tmp/secret"),
    writeFile: () => fs.writeFile("/tmp/trespass", "x"),
    stat: () => fs.stat("/tmp/secret"),
    createReadStream: () => text(fs.createReadStream("/tmp/secret")),
    grep: () => runtime.workspace(handle).grep("", { path: "/tmp/secret" }),
    edit: () => runtime.workspace(handle).edit("/tmp/secret", { oldText: "B", newText: "A" }),
    run: () => runtime.workspace(handle).run("touch /tmp/trespass"),
    checkpoint: () => runtime.workspace(handle, { cwd: "/tmp" }).checkpoint(),
    exportCheckpoint: () => text(runtime.workspace(handle).exportCheckpoint("base")),
    watch: () => fs.watch("/tmp").next(),
    waitForPort: () => runtime.waitForPort(handle, 80),
    connect: () => runtime.connect(handle, 80),
    forwardPort: () => runtime.forwardPort(handle, 80),
    exposeHostPort: () => runtime.exposeHostPort(handle, 80),
    setLifetime: () => runtime.setLifetime(handle, 1),
    ...Object.fromEntries(["getLifetime", "getLabels", "stop", "destroy", "destroyUnlessLeased"].map((name) => [name, () => runtime[name](handle)])),
  };
}

describe.concurrent("a lease's handle", () => {
  test.for([false, true])("reaches nothing of the next tenant's, in any runtime, with reuse: %s", async (reuse, context) => {
    const { runtime, pool, another } = await poolOn(context, { reuse });
    const first = await pool.acquire();
    await outputOf({ runtime, handle: first.handle }, "true");
    await first.release();
    await expect(runtime.exec(first.handle, "true")).rejects.toMatchObject(lost(first));
    await using second = await pool.acquire();
    expect(second.handle.id).toBe(first.handle.id);
    await runtime.startExec(second.handle, "echo B >/tmp/secret; cat", { sessionId: "job", interactive: true });

    const [owner, folder] = [another(), tempFolder(context)];
    await owner.getById(first.handle.id, { owned: true });
    writeFileSync(join(folder, "file"), "x");
    for (const client of [runtime, owner]) {
      for (const [name, call] of Object.entries(callsWith(client, JSON.parse(JSON.stringify(first.handle)), folder))) {
        expect(await rejectionOf(call()), name).toMatchObject(lost(first));
      }
    }
    expect(existsSync(join(folder, "taken/secret"))).toBe(false);
    expect(await outputOf({ runtime: owner, handle: second.handle }, "cat /tmp/secret; [ ! -e /tmp/trespass ]")).toBe("B\n");
    expect(await runtime.listRuns(second.handle)).toMatchObject([{ state: "running" }]);
  });

  test.for(["a release", "a takeover"])("loses the calls that it has open at %s, before the next holder has the sandbox", async (end, context) => {
    const { runtime, handle, another } = await privateSandbox(context);
    const holder = another();
    const lease = await holder.acquireLeaseById(handle.id, { ttlMs: end === "a release" ? 60_000 : 1 });
    const own = lease.handle;
    await holder.startExec(own, "mkdir /tmp/www; echo up; exec httpd -f -p 8000 -h /tmp/www", { sessionId: "server" });
    await holder.waitForPort(own, 8000);
    await outputOf({ runtime, handle }, "head -c 30000000 /dev/zero >/var/tmp/large; echo old >/tmp/draft");

    const run = holder.getRun(own, "server");
    const follower = run.text({ follow: true });
    await follower.next();
    const [socket, forward, route] = [await holder.connect(own, 8000), await holder.forwardPort(own, 8000), await holder.exposeHostPort(own, 9)];
    const [writer, reader] = [holder.fs(own).createWriteStream("/tmp/draft", { atomic: true }), holder.fs(own).createReadStream("/var/tmp/large")];
    writer.write("new");
    await once(reader, "readable");
    const child = holder.spawn(own, "sh", ["-c", hangNoting("/tmp/spawned")]);
    const open = [errorOf(child), errorOf(socket), ...[holder.exec(own, hangNoting("/tmp/exec")), run.wait(), follower.next()].map(rejectionOf)];
    const living = await Promise.all(["/tmp/spawned", "/tmp/exec"].map((path) => processesNotedIn({ runtime, handle }, path)));

    if (end === "a release") await lease.release();
    const next = await runtime.acquireLeaseById(handle.id, A_MINUTE);
    expect(await outputOf({ runtime, handle: next.handle }, `ps -o stat,args | grep -v ^Z | grep -c '[s]leep 600'; netstat -ltn | grep -c :${route.port}; true`)).toBe("0\n0\n");
    open.push(errorOf(writer.end()), rejectionOf(text(reader)));
    for (const error of await Promise.all(open)) expect(error).toMatchObject(lost(lease));
    for (const count of living) await eventually(count).toBe(0);
    const visit = async () => (await rejectionOf(text(connect(forward.port, "127.0.0.1")))).code;
    expect([await visit(), await visit()]).toEqual(["ECONNRESET", "ECONNREFUSED"]);
    // A plain lease cleans nothing up.
    expect(await runtime.listRuns(next.handle)).toMatchObject([{ state: "running" }]);
  });

  test("is refused by a later sandbox of its name, whose lease has the same token", async (context) => {
    const { runtime, handle, another } = await privateSandbox(context);
    const stale = await another().acquireLeaseById(handle.id, A_MINUTE);
    await runtime.destroy(handle);
    await runtime.launch({ name: handle.id });
    expect((await runtime.acquireLeaseById(handle.id, A_MINUTE)).token).toBe(stale.token);
    await expect(runtime.exec(stale.handle, "true")).rejects.toMatchObject(lost(stale));
  });

  test("works through a restart and a resume, and says that a stopped sandbox is stopped", async (context) => {
    const { runtime, handle, another } = await privateSandbox(context);
    const lease = await runtime.acquireLeaseById(handle.id, A_MINUTE);
    await runtime.stop(lease.handle);
    await expect(runtime.exec(lease.handle, "true")).rejects.toMatchObject({ code: "sandboxNotRunning" });
    await outputOf({ runtime, handle: await runtime.start(lease.handle) }, "true");
    const resumed = await another().resumeLease(handle, lease.token, A_MINUTE);
    await outputOf({ runtime, handle: resumed.handle }, "true");
    await resumed.release();
    await expect(runtime.exec(lease.handle, "true")).rejects.toMatchObject(lost(lease));
    // Its owner can still clean up with it, since nobody else has the sandbox.
    await runtime.destroy(lease.handle);
    expect(await runtime.getById(handle.id)).toBeNull();
  });

  test.for([false, true])("lets a holder that was paused into no later tenancy, with reuse: %s", async (reuse, context) => {
    const { cloud, runtime, pool } = await poolOn(context, { reuse, ttlMs: 2000 });
    const body = `const runtime = newRuntime({ backend: input.backend });
      const pool = runtime.createPool(input.options);
      const lease = await pool.acquire();
      await runtime.exec(lease.handle, "true");
      await pool.close();
      console.log("held");
      process.kill(process.pid, "SIGSTOP");
      console.log(await runtime.exec(lease.handle, "touch /tmp/trespass").catch((error) => error.code));`;
    const paused = startProcess(body, { backend: cloud.backend, options: { labels, size: 1, reuse, ttlMs: 2000 } }, { context });
    await eventually(() => paused.output.stdout).toBe("held\n");
    await using next = await pool.acquire();
    paused.child.kill("SIGCONT");
    expect((await paused.ended).stdout).toBe("held\nleaseLost\n");
    await outputOf({ runtime, handle: next.handle }, "[ ! -e /tmp/trespass ]");
  });

  test("of a set-up goes on reaching its own sandbox, and never that one's successor", async (context) => {
    const handles = [];
    const { runtime, pool } = await poolOn(context, { setup: (handle) => handles.push(handle) });
    const first = await pool.acquire();
    await outputOf({ runtime, handle: handles[0] }, "true");
    await first.release();
    await using _second = await pool.acquire();
    await expect(runtime.exec(handles[0], "true")).rejects.toMatchObject({ code: "leaseLost" });
  });

  test("cannot resume the next tenant's lease, or destroy its sandbox while the guest is out of reach", async (context) => {
    const { cloud, runtime, handle, another } = await privateSandbox(context);
    const stale = await runtime.acquireLeaseById(handle.id, A_MINUTE);
    await stale.release();
    const next = await runtime.acquireLeaseById(handle.id, A_MINUTE);
    await expect(runtime.resumeLease(stale.handle, next.token, A_MINUTE)).rejects.toMatchObject(lost(stale));
    const owner = another({ connectTimeoutMs: 1000 });
    await owner.getById(handle.id, { owned: true });
    await cloud.fault({ route: "agent", action: "status", status: 503, times: Infinity });
    await expect(owner.destroy(stale.handle)).rejects.toThrow("did not say whether this handle's lease holds");
    await outputOf({ runtime, handle: next.handle }, "true");
  });

  test("is not called released while its guest has not heard of that", async (context) => {
    const { cloud, runtime, pool } = await poolOn(context, { reuse: true }, { connectTimeoutMs: 2000 });
    const lease = await pool.acquire();
    await cloud.stallConnections(lease.handle.id);
    await expect(lease.release()).rejects.toThrow("Release it again");
    await cloud.cutConnections(lease.handle.id);
    await lease.release();
    await expect(runtime.exec(lease.handle, "true")).rejects.toMatchObject(lost(lease));
  });

  test("that is resumed and released after its pool has closed takes its sandbox with it", async (context) => {
    const { runtime, pool } = await poolOn(context);
    const { handle, token } = await pool.acquire();
    await pool.close();
    await (await runtime.resumeLease(handle, token, A_MINUTE)).release();
    expect(await runtime.getById(handle.id)).toBeNull();
  });

  test("holds up the next tenant while one of its calls has yet to end", async (context) => {
    const { runtime, handle, another } = await privateSandbox(context);
    const holder = another();
    const lease = await holder.acquireLeaseById(handle.id, { ttlMs: 1 });
    const helper = (await outputOf({ runtime: holder, handle: lease.handle }, "echo $PPID")).trim();
    await outputOf({ runtime, handle }, `kill -STOP ${helper}`);
    await eventually(() => runtime.getLease(handle)).toBeNull();
    const next = runtime.acquireLeaseById(handle.id, A_MINUTE);
    expect(await Promise.race([next, sleep(1000, "waiting")])).toBe("waiting");
    await outputOf({ runtime, handle }, `kill -CONT ${helper}`);
    expect(await next).toMatchObject({ token: lease.token + 1 });
  });

  test.for(["", "7", "x:y", 7])("with the key %j is refused", async (leaseKey, context) => {
    const { runtime, handle } = await privateSandbox(context);
    await expect(runtime.exec({ ...handle, leaseKey }, "true")).rejects.toMatchObject({ name: "TypeError", field: "handle.leaseKey" });
  });
});
