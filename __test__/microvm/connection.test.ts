import { setTimeout as sleep } from "node:timers/promises";
import { expect, onTestFinished, test } from "vitest";
import { outputOf, untilExists } from "../support/observe";
import { newRuntime, sharedSandbox, startProcess, unique } from "../support/sandboxes";

// msb gives a closed connection's request ids to the next connection.
test("a command that outlives its connection leaks nothing into the next connection's command", async () => {
  const sandbox = await sharedSandbox();
  const [begun, go, gone] = [0, 1, 2].map(() => `/tmp/${unique()}`);
  const survivor = `setsid sh -c 'touch ${begun}; ${untilExists(go)}; (echo leaked); touch ${gone}' & wait`;
  const first = startProcess("await newRuntime().exec(...input)", [sandbox.handle, survivor]);
  await outputOf(sandbox, untilExists(begun));
  first.child.kill("SIGKILL");
  await first.ended;
  await sleep(500);

  // There are several, since another connection may have closed too and left a lower slot free.
  const marks = [0, 1, 2].map(() => `/tmp/${unique()}`);
  const results = marks.map((mark) => newRuntime().exec(sandbox.handle, `touch ${mark}; ${untilExists(gone)}; sleep 1; echo mine; exit 7`));
  await outputOf(sandbox, `${marks.map(untilExists).join("; ")}; touch ${go}`);
  expect(await Promise.all(results)).toEqual(marks.map(() => ({ output: "mine\n", exitCode: 7 })));
});

test("runtimes past msb's 128 connections wait their turn", async () => {
  const { handle } = await sharedSandbox();
  const runtimes = Array.from({ length: 132 }, () => newRuntime());
  onTestFinished(() => Promise.all(runtimes.map((runtime) => runtime.close())));
  await Promise.all(runtimes.map((runtime) => runtime.getById(handle.id)));
  const outputs = await Promise.all(runtimes.map((runtime, index) => outputOf({ runtime, handle }, `echo ${index}`)));
  expect(outputs).toEqual(runtimes.map((_, index) => `${index}\n`));
});
