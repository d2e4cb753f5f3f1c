// Peers that accept and never answer. All the waits begin together, so that they cost one wait.
// Those of 95 s and more are made only with TESTBED_LONG_WAITS=1.

import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { startCloud } from "../../testbed/cloud/index.mjs";
import { callsOf, expectEnds, meetGuests, pastPreliminaries, playGuests } from "../support/faults-guest";
import { inAnotherProcess, newRuntime, sharedSandbox, tempFolder } from "../support/sandboxes";

const isLong = process.env.TESTBED_LONG_WAITS === "1";
/** What a loaded machine may add to a bound. */
const SLACK_SECONDS = 20;
const TIME_LIMIT = { timeout: isLong ? 400_000 : 150_000 };

/** Checks that a call fails as due, neither well before its bound nor long after. */
async function expectFailure(what, seconds, due, call) {
  const began = Date.now();
  const end = await call().then(() => "no error", ({ name, message }) => `${name}: ${message}`);
  expect.soft(end, what).toMatch(due);
  expectTook(what, (Date.now() - began) / 1000, seconds);
}

function expectTook(what, took, bound) {
  expect.soft(took, what).toBeGreaterThan(bound * 0.9);
  expect.soft(took, what).toBeLessThan(bound + SLACK_SECONDS);
}

/** A port that takes connections and says nothing. */
async function silentServer() {
  const sockets = [];
  const server = createServer((socket) => sockets.push(socket.on("error", () => {}).resume())).listen(0, "127.0.0.1");
  await once(server, "listening");
  onTestFinished(() => [server.close(), ...sockets.map((socket) => socket.destroy())]);

  const backend = { kind: "cloud", url: `http://127.0.0.1:${server.address().port}`, apiKey: "unused" };
  const runtime = newRuntime({ backend, lookupTimeoutMs: undefined });
  const handle = { id: "any" };
  const launchAndLeave = `await newRuntime(input).launch({ createTimeoutSeconds: 5 }).catch(({ name }) => console.log(name)); process.exit();`;
  const launchAndStay = `
    const onReclaimFailure = (name) => console.log("reported", name);
    await newRuntime({ ...input, onReclaimFailure }).launch({ name: "lost" }).catch(({ name }) => console.log(name));`;
  await Promise.all([
    expectFailure("findByLabels", 10, /^MicrosandboxLookupTimeoutError/, () => runtime.findByLabels({})),
    expectFailure("countByLabels", 10, /^MicrosandboxLookupTimeoutError/, () => runtime.countByLabels({})),
    expectFailure("getById", 30, /timed out/, () => runtime.getById("any")),
    expectFailure("exec", 30, /timed out/, () => runtime.exec(handle, "true")),
    expectFailure("wait", 30, /timed out/, () => runtime.getRun(handle, "s").wait()),
    expectFailure("uploadFile", 30, /timed out/, () => runtime.uploadFile(handle, Buffer.from("x"), "/x")),
    expect(inAnotherProcess(launchAndLeave, { backend })).resolves.toBe("MicrosandboxCreateTimeoutError\n"),
    isLong && expect(inAnotherProcess(launchAndStay, { backend })).resolves.toBe("HttpError\nreported lost\n"),
  ]);
}

/** A cloud that answers lookups, and falls silent at the step after. */
async function silentCloud() {
  const cloud = await startCloud();
  onTestFinished(() => cloud.close());
  const runtime = newRuntime({ backend: cloud.backend, connectTimeoutMs: undefined });
  const hangingOn = async (route, status) => {
    const [name] = await cloud.seed(1, {}, { status });
    await cloud.fault({ route, name, action: "hang" });
    return runtime.getById(name, { owned: true });
  };
  const destroyTwice = async (route, status) => {
    const handle = await hangingOn(route, status);
    await expectFailure(`destroy, at its ${route}`, 30, /timed out/, () => runtime.destroy(handle));
    await runtime.destroy(handle);
    expect(await runtime.getById(handle.id)).toBeNull();
  };
  const [undialled, unstarted] = [await hangingOn("agent", "running"), await hangingOn("start", "stopped")];

  const handle = await runtime.launch();
  const { commandId } = await runtime.startScript(handle, { sessionId: "s", command: "exit 3" });
  const run = runtime.getRun(handle, "s");
  await run.wait();
  expect(await cloud.stallConnections(handle.id)).toBe(1);
  const silence = /silent for 45s.*the outcome is unknown/;

  await Promise.all([
    expectFailure("the upgrade", 10, /could not connect.*timed out after 10000ms/, () => runtime.exec(undialled, "true")),
    destroyTwice("stop", "running"),
    destroyTwice("delete", "stopped"),
    isLong && expectFailure("start", 95, /timed out/, () => runtime.start(unstarted)),
    // What may have taken effect fails, and a question is asked again on a new connection.
    expectFailure("exec on a stalled connection", 45, silence, () => runtime.exec(handle, "true")),
    expectFailure("a submission on it", 45, silence, () => runtime.startScript(handle, { command: "true" })),
    expectFailure("a download on it", 45, silence, () => runtime.downloadFile(handle, "/etc/passwd")),
    expect(runtime.getScriptStatus(handle, "s", commandId)).resolves.toEqual({ exitCode: 3 }),
    expect(run.wait()).resolves.toEqual({ exitCode: 3, reason: "exited" }),
  ]);
}

const GUESTS = {
  // Its relay still greets each new connection.
  frozen: Object.assign(() => {}, { isFrozen: true }),
  // It answers the probes that ask whether it lives, and nothing of use.
  stalling: pastPreliminaries(() => {}),
  // The same, apart, since an unanswered file request ends its whole connection.
  withholding: pastPreliminaries(() => {}),
  // Each script runs for a moment and dies by a signal, which looks like a passing fault.
  murderous: pastPreliminaries((request) => setTimeout(() => request.end({ code: -1 }), 300)),
  endless: pastPreliminaries((request) => request.flood(Infinity, { pauseMs: 40 })),
};

/** For each guest, rows of: calls, their bound in seconds, their error. */
const SCRIPTS = [["submit", "status", "logs", "listRuns", "output", "kill"], 60, /timed out after 6\d000ms/];
const TIMED_EXEC = [["timedExec"], 20, /^ExecTimeoutError/];
const WAITS = {
  frozen: [TIMED_EXEC, [["exec", "download", "upload"], 45, /silent/], [["submit", "status", "logs", "listRuns", "wait", "output", "kill"], 90, /silent/]],
  stalling: [TIMED_EXEC, SCRIPTS, [["wait"], 120, /timed out/]],
  withholding: [[["download", "downloadToPath", "upload"], 120, /unanswered for 120s|stopped answering a write/]],
  murderous: [[["kill"], 122, /could not be killed|killed by a signal/]],
  endless: [TIMED_EXEC, SCRIPTS],
};

async function unhelpfulGuests() {
  const { handle } = await sharedSandbox();
  const { overrides, close } = await playGuests(handle.id, GUESTS);
  onTestFinished(close);
  const rows = Object.entries(WAITS)
    .flatMap(([guest, waits]) => waits.flatMap(([calls, seconds, error]) => calls.map((call) => ({ guest, call, seconds, error }))))
    .filter(({ seconds }) => isLong || seconds <= 60);
  const due = {};
  for (const { guest, call, error } of rows) (due[guest] ??= {})[call] = error;

  const input = { handle, overrides, destination: join(tempFolder(), "file"), calls: callsOf(due), atOnce: true };
  const { ends, grewMiB } = JSON.parse(await inAnotherProcess(meetGuests, input));
  expectEnds(ends, due);
  for (const { guest, call, seconds } of rows) expectTook(`${call} on the guest "${guest}"`, ends[guest][call].seconds, seconds);
  // The endless guest sends some 500 MiB.
  expect(grewMiB).toBeLessThan(160);
}

test("every call on a silent server, a silent connection or a guest that stalls ends within its bound", TIME_LIMIT, async () => {
  await Promise.all([silentServer(), silentCloud(), unhelpfulGuests()]);
});
