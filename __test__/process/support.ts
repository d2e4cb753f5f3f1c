import { afterAll, afterEach, beforeAll, expect } from "vitest";
import { startCloud } from "../../testbed/cloud/index.mjs";
import { newRuntime, startProcess } from "../support/sandboxes";

export let cloud;

/** Gives the file a loopback cloud, which `newRuntime` uses here and in child processes. */
export function useCloud() {
  beforeAll(async () => {
    cloud = await startCloud();
    process.env.TESTBED_BACKEND = JSON.stringify(cloud.backend);
  });
  afterEach(async () => {
    await cloud.clearFaults();
    const runtime = newRuntime();
    for (const handle of await runtime.findAllByLabels({}, { states: null, owned: true })) await runtime.destroy(handle);
    await cloud.clearRequests();
  });
  afterAll(() => cloud.close());
}

const PRELUDE = `
  import { setTimeout as sleep } from "node:timers/promises";
  import { connectCloud } from "./testbed/cloud/index.mjs";
  const cloud = await connectCloud(JSON.parse(process.env.TESTBED_BACKEND).url);
  const report = (value) => console.log(JSON.stringify(value));
  async function until(condition) {
    for (const giveUpAt = Date.now() + 60_000; !(await condition()); await sleep(10)) {
      if (Date.now() > giveUpAt) throw new Error("never became true: " + condition);
    }
  }
`;

/**
 * Runs a script with `newRuntime`, `cloud`, `sleep`, `until` and `report` in scope, and gives what it
 * reported. It must exit by itself, with status 0, having printed nothing else.
 */
export async function reportsOf(body, input?, options?) {
  const { stdout, ...end } = await startProcess(PRELUDE + body, input, options).ended;
  expect(end).toEqual({ code: 0, signal: null, stderr: "" });
  return stdout.split("\n").filter(Boolean).map((line) => JSON.parse(line));
}

export const statuses = async () => Object.fromEntries((await cloud.sandboxes()).map(({ name, status }) => [name, status]));
