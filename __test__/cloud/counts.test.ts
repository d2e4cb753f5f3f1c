// What each call costs, in units that are the same on every machine. A rise here is a loss of speed.

import { afterAll, beforeAll, expect, test } from "vitest";
import { agentProxy } from "../support/faults-proxy";
import { MIB, outputOf } from "../support/observe";
import { newRuntime, unique } from "../support/sandboxes";
import { smallFiles } from "../support/trees";

const TERMINAL = 1;
const OPENERS = ["core.exec.request", "core.fs.request"];
/** Long enough for a client to have sent all that it can without an answer. */
const QUIET_MS = 150;

const owner = newRuntime({ image: "local/busybox:1" });
let [handle, runtime, proxy, counts, live, ended] = [];

/** Holds every answer back until the guest has none left to give, and then lets them go as one round trip. */
function inLockstep() {
  const [open, held] = [new Set(), []];
  let timer;
  return (frame) => {
    if (!counts) return frame.forward();
    if (frame.direction === "toGuest") {
      counts.frames++;
      if (OPENERS.includes(frame.type)) open.add(frame.id);
      frame.forward();
    } else {
      held.push(frame);
      if (frame.flags & TERMINAL) open.delete(frame.id);
    }
    clearTimeout(timer);
    if (open.size > 0 || held.length === 0) return;
    timer = setTimeout(() => {
      if (counts) counts.roundTrips++;
      for (const { forward } of held.splice(0)) forward();
    }, QUIET_MS);
  };
}

beforeAll(async () => {
  handle = await owner.launch();
  proxy = await agentProxy(handle.id, inLockstep());
  runtime = newRuntime(proxy.overrides);
  [live, ended] = await Promise.all(["sleep 600", `head -c ${16 * MIB} /dev/zero`].map((command) => runtime.startExec(handle, command)));
  await runtime.getRun(handle, ended.sessionId).wait();
  await runtime.uploadFile(handle, Buffer.from("x"), "/var/tmp/small");
});
afterAll(() => (proxy.close(), owner.destroy(handle)));

/** Pids rise by one for each process, and for each thread of the agent and the helpers, which are then left out. */
async function processesDuring(work) {
  const sandbox = { runtime: owner, handle };
  const first = Number(await outputOf(sandbox, "echo $$"));
  await work();
  // Shell builtins alone, which start no process.
  const list = "printf %s $$; for p in /proc/[0-9]*; do read -r name <$p/comm; [ $p != /proc/1 ] && [ $name != msb-helper ] || for t in $p/task/*; do printf ' %s' ${t##*/}; done; done 2>/dev/null";
  const [last, ...threads] = (await outputOf(sandbox, list)).split(" ").map(Number);
  return last - first - 1 - threads.filter((id) => id > first).length;
}

const statusOf = ({ sessionId, commandId }) => runtime.getScriptStatus(handle, sessionId, commandId);

async function readLog() {
  for await (const _ of runtime.getRun(handle, ended.sessionId).output());
}

async function submitAndSettle() {
  const { commandId } = await runtime.startExec(handle, "exec true");
  while (await owner.downloadFile(handle, `/proc/${commandId}/stat`).catch(() => false));
}

// The work, and the most round trips, frames to the guest and guest processes that it may take.
// Timing can add an acknowledgement, and never takes a frame away, so the best of three counts.
test.for([
  ["exec", () => runtime.exec(handle, "true"), 1, 1, 1],
  ["the status of a live run", () => statusOf(live), 1, 1, 0],
  ["the status of a finished run", () => statusOf(ended), 1, 1, 0],
  ["a submission, and the processes of its whole run", submitAndSettle, 1, 1, 2],
  ["uploadFile", () => runtime.uploadFile(handle, Buffer.from("x"), "/var/tmp/small"), 1, 4, 0],
  ["downloadFile", () => runtime.downloadFile(handle, "/var/tmp/small"), 1, 1, 0],
  ["a bundle of 200 new files", () => runtime.uploadBundle(handle, { files: smallFiles(`/var/tmp/${unique()}`, 200) }), 1, 200, 0],
  ["fs.readFile", () => runtime.fs(handle).readFile("/var/tmp/small"), 1, 1, 0],
  ["16 MiB of a run's output", readLog, 9, 140, 0],
])("%s", { retry: 2 }, async ([, call, roundTrips, frames, processes]) => {
  await call();
  await runtime.exec(handle, "true");
  let measured;
  const started = await processesDuring(async () => {
    counts = measured = { roundTrips: 0, frames: 0 };
    await call();
    measured = { ...measured };
    await new Promise((resolve) => setTimeout(resolve, 3 * QUIET_MS));
    counts = undefined;
  });
  const costs = { ...measured, processes: started };
  for (const [unit, most] of Object.entries({ roundTrips, frames, processes })) expect.soft(costs[unit], unit).toBeLessThanOrEqual(most);
});
