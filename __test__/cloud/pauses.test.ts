// A client that is paused, as on a sleeping laptop, while its answers arrive.

import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { eventually, outputOf, requestsTo, untilExists } from "../support/observe";
import { privateSandbox } from "../support/private-cloud";
import { startProcess } from "../support/sandboxes";

/** Runs `call` in another process, which is paused for `ms` once `isUnderWay` resolves. */
async function paused({ cloud, handle }, call, isUnderWay, ms) {
  const body = `const [runtime, handle] = [newRuntime(), input]; console.log(JSON.stringify(await (${call}).catch((error) => error.message)));`;
  const { child, ended } = startProcess(body, handle, { env: { TESTBED_BACKEND: JSON.stringify(cloud.backend) } });
  await isUnderWay();
  child.kill("SIGSTOP");
  await sleep(ms);
  child.kill("SIGCONT");
  return JSON.parse((await ended).stdout);
}

describe("a deadline that passes during the pause", () => {
  test("spares a command that finished in time", async (context) => {
    const sandbox = await privateSandbox(context);
    const call = 'runtime.exec(handle, ": >/started; sleep 1; echo done", { timeoutMs: 3000 })';
    expect(await paused(sandbox, call, () => outputOf(sandbox, untilExists("/started")), 4000)).toEqual({ output: "done\n", exitCode: 0 });
  });

  test("still ends one that did not", async (context) => {
    const sandbox = await privateSandbox(context);
    const call = 'runtime.exec(handle, ": >/started; sleep 600", { timeoutMs: 1000 })';
    expect(await paused(sandbox, call, () => outputOf(sandbox, untilExists("/started")), 2000)).toContain("timed out");
  });

  test("spares a lookup that was answered in time", async (context) => {
    const sandbox = await privateSandbox(context);
    await sandbox.cloud.fault({ route: "list", action: "delay", ms: 1000 });
    const isAsked = () => eventually(() => requestsTo(sandbox.cloud, "list")).toHaveLength(1);
    expect(await paused(sandbox, "runtime.countByLabels({}, { timeoutMs: 2000 })", isAsked, 3000)).toBe(1);
  });
});

test.runIf(process.env.TESTBED_LONG_WAITS)("wait and a follower go on after a pause of 125 s", { timeout: 240_000 }, async (context) => {
  const sandbox = await privateSandbox(context);
  await sandbox.runtime.startExec(sandbox.handle, "sleep 135; echo done", { sessionId: "job" });
  const call = `(async (run) => {
    const waited = run.wait();
    const { value } = await run.text({ follow: true }).next();
    return [value.data, await waited];
  })(runtime.getRun(handle, "job"))`;
  expect(await paused(sandbox, call, () => sleep(3000), 125_000)).toEqual(["done\n", { exitCode: 0, reason: "exited" }]);
});
