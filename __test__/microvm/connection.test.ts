import { expect, onTestFinished, test } from "vitest";
import { outputOf } from "../support/observe";
import { newRuntime, sharedSandbox } from "../support/sandboxes";

test("runtimes past msb's 128 connections wait their turn", async () => {
  const { handle } = await sharedSandbox();
  const runtimes = Array.from({ length: 132 }, () => newRuntime());
  onTestFinished(() => Promise.all(runtimes.map((runtime) => runtime.close())));
  await Promise.all(runtimes.map((runtime) => runtime.getById(handle.id)));
  const outputs = await Promise.all(runtimes.map((runtime, index) => outputOf({ runtime, handle }, `echo ${index}`)));
  expect(outputs).toEqual(runtimes.map((_, index) => `${index}\n`));
});
