// A durable run's command runs once, whatever becomes of its submitter.

import { describe, expect, onTestFinished, test } from "vitest";
import { countedRun, expectRanOnce, killProcess } from "../support/faults";
import { agentProxy } from "../support/faults-proxy";
import { eventually } from "../support/observe";
import { isLocal, isNative, newRuntime, ON_MICROVM, sharedSandbox, startProcess, unique } from "../support/sandboxes";

const FILE_SIZED = 200_000;
const RACERS = 20;
/** A Node process takes an emulated host several seconds, so there each holds five racers, with a connection each. */
const RACERS_PER_PROCESS = process.env.TESTBED_EMULATED ? 5 : 1;

test(`${RACERS} racers in ${RACERS / RACERS_PER_PROCESS} processes submit one session id: one is admitted, and the rest adopt or conflict`, async () => {
  const sandbox = await sharedSandbox();
  const { sessionId, command } = countedRun(unique("race"));
  const body = `
    const { handle, sessionId, commands } = input;
    const runtimes = commands.map(() => newRuntime());
    const connect = () => Promise.all(runtimes.map((runtime) => runtime.downloadFile(handle, "/etc/passwd")));
    await connect();
    // An idle connection would close while the other processes start.
    const keepOpen = setInterval(connect, 10_000);
    console.log("ready");
    await process.stdin.toArray();
    clearInterval(keepOpen);
    const submit = (command, index) => runtimes[index].startScript(handle, { sessionId, command }).catch((error) => error.name);
    console.log(JSON.stringify(await Promise.all(commands.map(submit))));`;
  const commands = Array.from({ length: RACERS }, (_, index) => command + (index % 2));
  const racers = [];
  for (let first = 0; first < RACERS; first += RACERS_PER_PROCESS) {
    racers.push(startProcess(body, { handle: sandbox.handle, sessionId, commands: commands.slice(first, first + RACERS_PER_PROCESS) }));
  }
  await Promise.all(racers.map(({ child, ended }) => Promise.race([ended, new Promise((ready) => child.stdout.once("data", ready))])));
  racers.forEach(({ child }) => child.stdin.end());

  const ends = await Promise.all(racers.map(({ ended }) => ended));
  expect(ends.filter(({ code }) => code !== 0)).toEqual([]);
  const answers = ends.flatMap(({ stdout }) => JSON.parse(stdout.split("\n")[1]));
  const winner = answers.findIndex((answer) => answer.commandId && !answer.reconciled);
  const admitted = { sessionId, commandId: answers[winner]?.commandId };
  const due = (text) => (text === commands[winner] ? { ...admitted, reconciled: true } : "MicrosandboxSessionConflictError");
  expect(answers).toEqual(commands.map(due).with(winner, admitted));
  await expectRanOnce(sandbox, [sessionId]);
});

describe.skipIf(!isNative).each(isLocal ? [0] : [0, FILE_SIZED])("an admission with %i bytes of padding", (padding) => {
  test.each([
    ["toGuest", "lost", 3],
    ["toGuest", "delivered", 3],
    ["toClient", "lost", 3],
    ["toClient", "delivered", 3],
  ])("is cut at each frame %s, which is %s", async (direction, fate, fewestFrames) => {
    const sandbox = await sharedSandbox();
    const { runtime, handle } = sandbox;
    let framesLeft = -1;
    const proxy = await agentProxy(handle.id, (frame) => {
      const isCutHere = frame.direction === direction && --framesLeft === 0;
      if (!isCutHere || fate === "delivered") frame.forward();
      if (isCutHere) frame.connection.cut();
    });
    onTestFinished(proxy.close);

    const sessionIds = [];
    let unknownOutcomes = 0;
    for (let isPastLastFrame = false; !isPastLastFrame; ) {
      const run = countedRun(unique("cut"), padding);
      const submitter = newRuntime(proxy.overrides);
      framesLeft = sessionIds.push(run.sessionId);
      const first = await submitter.startScript(handle, run).catch((error) => error);
      await submitter.close();
      isPastLastFrame = framesLeft > 0;
      framesLeft = -1;

      const second = await runtime.startScript(handle, run);
      if (first instanceof Error) {
        expect(first.message).toContain("the outcome is unknown");
        unknownOutcomes++;
      } else {
        expect(first.reconciled).toBeUndefined();
        expect(second).toEqual({ ...first, reconciled: true });
      }
    }
    expect(sessionIds.length).toBeGreaterThan(fewestFrames);
    expect(unknownOutcomes).toBeGreaterThan(0);
    await expectRanOnce(sandbox, sessionIds);
  });
});

test.skipIf(!isNative)("a submitter is killed at each stage, and a resubmission starts or adopts the run", ON_MICROVM, async () => {
  const sandbox = await sharedSandbox();
  const toGuest = ({ direction }) => direction === "toGuest";
  // Each stage is the frame at which its connection falls silent, once it has named its run.
  const stages = [
    { name: "uploading", at: (frame) => toGuest(frame) && frame.connection.frames++ > 0, padding: 3 << 20, isAdopted: false },
    { name: "unsent", at: toGuest, isAdopted: false },
    // The helper's reply has three zeros in its length, and three for `Ok(Admission(Admitted(…)))`.
    { name: "unanswered", at: (frame) => !toGuest(frame) && frame.bytes.includes(Buffer.alloc(6)), isAdopted: true },
    { name: "answered", at: () => false, isAdopted: true },
  ].map((stage) => ({ ...stage, sessionId: unique(stage.name) }));

  const held = new Set();
  const proxy = await agentProxy(sandbox.handle.id, (frame) => {
    const { connection } = frame;
    connection.stage ??= stages.find(({ sessionId }) => frame.bytes.includes(sessionId));
    connection.frames ??= 0;
    if (connection.stage?.at(frame)) held.add(connection.stage);
    if (!held.has(connection.stage)) frame.forward();
  });
  onTestFinished(proxy.close);

  const submitter = startProcess(
    `for (const { sessionId, command, padding } of input.runs) {
      const run = { sessionId, command: command + "x".repeat(padding) };
      newRuntime(input.overrides).startScript(input.handle, run).then(() => console.log(sessionId));
    }
    process.stdin.resume();`,
    { ...proxy, handle: sandbox.handle, runs: stages.map(({ sessionId, padding = 0 }) => ({ ...countedRun(sessionId), padding })) },
  );
  await eventually(() => [held.size, submitter.output]).toEqual([3, { stdout: `${stages[3].sessionId}\n`, stderr: "" }]);
  await killProcess(submitter);
  // On a microVM our own next connection would go through the proxy too, and be held.
  proxy.close();

  for (const { name, sessionId, padding, isAdopted } of stages) {
    const { reconciled = false } = await sandbox.runtime.startScript(sandbox.handle, countedRun(sessionId, padding));
    expect(reconciled, name).toBe(isAdopted);
  }
  await expectRanOnce(sandbox, stages.map(({ sessionId }) => sessionId));
});
