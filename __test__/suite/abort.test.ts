import { getEventListeners } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { open } from "node:fs/promises";
import { join } from "node:path";
import { expect, test } from "vitest";
import { eventually, hangNoting, MIB, outputOf, processesNotedIn, recordOf, untilExists } from "../support/observe";
import { BUSYBOX, cloudControls, hostFifo, isLocal, isNative, newRuntime, NONROOT, ON_MICROVM, rejectionOf, SHARED_LABELS, sharedSandbox, tempFolder, unique } from "../support/sandboxes";

/** Starts a call with a signal. `abort()` checks that it rejects with the reason, and leaves no listener. */
function abortable(start) {
  const controller = new AbortController();
  const rejection = rejectionOf(start(controller.signal));
  return async function abort() {
    const reason = { why: "any value may be a reason" };
    controller.abort(reason);
    expect(await rejection).toBe(reason);
    expect(getEventListeners(controller.signal, "abort")).toEqual([]);
  };
}

const LOOKUPS = {
  getById: (runtime, handle, options) => runtime.getById(handle.id, options),
  findByLabels: (runtime, _, options) => runtime.findByLabels(SHARED_LABELS, options),
  findAllByLabels: (runtime, _, options) => runtime.findAllByLabels(SHARED_LABELS, options),
  countByLabels: (runtime, _, options) => runtime.countByLabels(SHARED_LABELS, options),
};

test("a signal that has fired already stops each call before it does anything", async () => {
  const sandbox = await sharedSandbox();
  const { runtime, handle } = sandbox;
  const options = { signal: AbortSignal.abort() };
  const [name, source, host] = [unique(), Buffer.from("x"), tempFolder()];
  const path = `/tmp/${name}`;
  const calls = [
    ...Object.values(LOOKUPS).map((lookUp) => lookUp(runtime, handle, options)),
    runtime.launch({ name, ...options }),
    runtime.launchDetached({ name, ...options }),
    runtime.exec(handle, `touch ${path}`, options),
    runtime.runScript(handle, { command: `touch ${path}`, ...options }),
    runtime.uploadFile(handle, source, path, options),
    runtime.uploadBundle(handle, { files: [{ source, destination: path }], ...options }),
    runtime.downloadFile(handle, "/etc/passwd", join(host, "file"), options),
  ];
  for (const reason of await Promise.all(calls.map(rejectionOf))) expect(reason).toBe(options.signal.reason);
  expect((await runtime.exec(handle, `test -e ${path}`)).exitCode).toBe(1);
  expect([await runtime.getById(name), readdirSync(host)]).toEqual([null, []]);
});

test("a signal that never fires changes nothing, and keeps no listener", async () => {
  const { runtime, handle } = await sharedSandbox();
  const options = { signal: new AbortController().signal };
  for (const lookUp of Object.values(LOOKUPS)) expect(await lookUp(runtime, handle, options)).toEqual(await lookUp(runtime, handle, {}));
  expect(getEventListeners(options.signal, "abort")).toEqual([]);
});

test.skipIf(!isNative)("nor does it change a command or a transfer", async () => {
  const { runtime, handle } = await sharedSandbox();
  const [path, options] = [`/tmp/${unique()}`, { signal: new AbortController().signal }];
  await runtime.uploadFile(handle, Buffer.from("x"), path, options);
  expect(await outputOf({ runtime, handle }, `cat ${path}`, options)).toBe("x");
  await expect(runtime.downloadFile(handle, "/nope", undefined, options)).rejects.toThrow("/nope");
  expect(getEventListeners(options.signal, "abort")).toEqual([]);
});

test("an aborted launch is reclaimed", ON_MICROVM, async () => {
  const name = unique();
  const reports = [];
  const runtime = newRuntime({ onReclaimFailure: (...report) => reports.push(report) });
  const cloud = isLocal ? undefined : await cloudControls();
  await cloud?.fault({ route: "create", name, action: "slow", ms: 3000 });
  const abort = abortable((signal) => runtime.launchDetached({ name, signal }));
  const onlooker = newRuntime();
  // An injected SDK's lookup would wait for the create.
  await eventually(() => (cloud ? recordOf(cloud, name) : onlooker.getById(name))).toBeTruthy();
  await abort();
  await runtime.close();
  expect([await onlooker.getById(name), reports]).toEqual([null, []]);
});

test.skipIf(isLocal).each(Object.keys(LOOKUPS))("%s is aborted while the backend is silent", async (method) => {
  const { handle } = await sharedSandbox();
  const cloud = await cloudControls();
  await cloud.fault({ route: method === "getById" ? "get" : "list", action: "delay", ms: 1500 });
  const abort = abortable((signal) => LOOKUPS[method](newRuntime(), handle, { signal }));
  await eventually(async () => (await cloud.faults())[0].fired).toBe(1);
  await abort();
});

test.skipIf(!isNative)("an aborted command is killed with its children, and no other is", async () => {
  const sandbox = await sharedSandbox();
  const [path, go] = [`/tmp/${unique()}`, `/tmp/${unique()}`];
  const other = outputOf(sandbox, `${untilExists(go)}; echo survived`);
  const abort = abortable((signal) => sandbox.runtime.runScript(sandbox.handle, { command: hangNoting(path), signal }));
  const countAlive = await processesNotedIn(sandbox, path);
  expect(await countAlive()).toBe(2);
  await abort();
  await eventually(countAlive).toBe(0);
  await outputOf(sandbox, `touch ${go}`);
  expect(await other).toBe("survived\n");
});

test.skipIf(!isNative)("an aborted upload stops, closes its draft, and makes no file", async () => {
  // Only root sees the agent's descriptors.
  const sandbox = await sharedSandbox(BUSYBOX);
  const path = `/var/tmp/${unique()}`;
  // It has no end until the test gives it one, so the abort cannot come too late.
  const source = hostFifo();
  const abort = abortable((signal) => sandbox.runtime.uploadFile(sandbox.handle, source, path, { signal }));
  await using writer = await open(source, "w");
  await writer.write(Buffer.alloc(MIB));
  await eventually(() => outputOf(sandbox, "ls -l /proc/1/fd")).toContain("/var/tmp/");
  await abort();
  await eventually(() => outputOf(sandbox, "ls -l /proc/1/fd /proc/$PPID/fd")).not.toContain("/var/tmp/");
  await expect(writer.writeFile(Buffer.alloc(MIB))).rejects.toMatchObject({ code: "EPIPE" });
  await outputOf(sandbox, `test ! -e ${path}`);
});

test.skipIf(!isNative).each([BUSYBOX, NONROOT])("an abort or a timeout also ends what has left the command's group, on %s", ON_MICROVM, async (image) => {
  const sandbox = await sharedSandbox(image);
  const { runtime, handle } = sandbox;
  // A child in a session of its own, and a daemon that has lost its parent and its streams too.
  const escape = (path) => `setsid sleep 600 & child=$!
    daemon=$(setsid sleep 600 >/dev/null 2>&1 & echo $!)
    echo $child $daemon >${path}.new; mv ${path}.new ${path}; wait`;
  const [aborted, timedOut] = [`/tmp/${unique()}`, `/tmp/${unique()}`];
  const bystander = (await outputOf(sandbox, "setsid sleep 600 >/dev/null 2>&1 & echo $!")).trim();

  const abort = abortable((signal) => runtime.exec(handle, escape(aborted), { signal }));
  const countAlive = await processesNotedIn(sandbox, aborted);
  expect(await countAlive()).toBe(2);
  await abort();
  await eventually(countAlive, 20_000).toBe(0);

  await expect(runtime.exec(handle, escape(timedOut), { timeoutMs: isLocal ? 5000 : 1500 })).rejects.toMatchObject({ code: "execTimeout" });
  await eventually(await processesNotedIn(sandbox, timedOut), 20_000).toBe(0);
  await outputOf(sandbox, `kill ${bystander}`);
});

test.skipIf(!isNative)("a download is streamed beside its destination, which an abort leaves as it was", async () => {
  const sandbox = await sharedSandbox();
  const [path, host] = [`/var/tmp/${unique()}`, tempFolder()];
  writeFileSync(join(host, "file"), "kept");
  await outputOf(sandbox, `truncate -s 2G ${path}`);
  const abort = abortable((signal) => sandbox.runtime.downloadFile(sandbox.handle, path, join(host, "file"), { signal }));
  await eventually(() => readdirSync(host)).toHaveLength(2);
  await abort();
  await eventually(() => readdirSync(host)).toEqual(["file"]);
  expect(readFileSync(join(host, "file"), "utf8")).toBe("kept");
  await outputOf(sandbox, `rm ${path}`);
});

test.skipIf(isNative)("an injected SDK cannot kill a command, so it refuses a signal on one", async () => {
  const { runtime, handle } = await sharedSandbox();
  const error = await rejectionOf(runtime.exec(handle, "true", { signal: new AbortController().signal }));
  expect(error).toMatchObject({ name: "MicrosandboxUnsupportedError", feature: "signal" });
});
