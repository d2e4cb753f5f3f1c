import { execFile } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { setImmediate as nextTurn, setTimeout as delay } from "node:timers/promises";
import { promisify } from "node:util";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { __backendGateWaiterCountForTests, __resetBackendGateForTests } from "@agent-relay/microsandbox/internal";
import { expect, onTestFinished } from "vitest";
import { SdkDouble, sdkError } from "./double";

export const BASE = { backend: "local", image: "img", homeDir: "/home/agent" } as const;
export const BOX = Object.freeze({ id: "box" });
export const UUID = "[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}";
/** A budget that a call reaching the double at once still meets on a loaded machine. */
export const SHORT_MS = 250;

export const cloud = (apiKey = "key-a", url = "http://127.0.0.1:1") => ({ kind: "cloud", apiKey, url });
export const notFound = () => sdkError("no such thing", { code: "sandboxNotFound" });
export const waiters = __backendGateWaiterCountForTests;

/** A runtime on a double. It is untyped, since these tests pass what the types forbid. */
export function setup(options: object = {}, double = new SdkDouble()) {
  onTestFinished(__resetBackendGateForTests);
  const runtime: any = new MicrosandboxRuntime({ ...BASE, sdk: double.sdk, ...options });
  return { runtime, double };
}

/** As `setup`, with "box" launched (so owned and cached) and nothing recorded yet. */
export async function launched(options: object = {}) {
  const context = setup(options);
  await context.runtime.launch({ name: BOX.id });
  context.double.clear();
  return context;
}

/** Loads the addon, so that the time for that falls in no test's deadline. */
export async function warmUp() {
  await new MicrosandboxRuntime({ ...BASE, sdk: new SdkDouble().sdk }).getById("warm");
}

/** Occupies the gate with a call of another runtime, until `release`. */
export async function holdGate(backend: unknown = { kind: "cloud", profile: "holder" }) {
  const { runtime, double } = setup({ backend });
  const held = double.hold("get");
  const result = track(runtime.getById("holder"));
  await held.reached;
  const release = async () => {
    held.release();
    await result.done;
  };
  return { runtime, double, result, release };
}

/** Whether the runtime owns a sandbox, seen from whether `stop` reaches the SDK. */
export async function owns({ runtime, double }: ReturnType<typeof setup>, id: string) {
  const before = double.timeline.length;
  await runtime.stop({ id });
  return double.timeline.length > before;
}

/** The value that a promise rejects with. */
export function rejection(promise: Promise<unknown>): Promise<any> {
  return promise.then(
    (value) => expect.unreachable(`resolved with ${JSON.stringify(value)?.slice(0, 200)}`),
    (reason) => reason,
  );
}

/** Follows a promise without awaiting it. `done` resolves with its value or its reason. */
export function track(promise: Promise<unknown>) {
  const settleAs = (state: string) => (outcome: any) => {
    tracked.state = state;
    return outcome;
  };
  const tracked: { state: string; done: Promise<any> } = {
    state: "pending",
    done: promise.then(settleAs("resolved"), settleAs("rejected")),
  };
  return tracked;
}

export async function until(condition: () => unknown) {
  const giveUpAt = Date.now() + 4000;
  while (!condition()) {
    if (Date.now() > giveUpAt) throw new Error(`never became true: ${condition}`);
    await delay(1);
  }
}

/** Lets whatever can happen without the test's help happen. Only for asserting that something does not. */
export async function quiesce() {
  await delay(15);
  for (let turn = 0; turn < 10; turn++) await nextTurn();
}

/** Checks the exact class, every enumerable field, and words of the message. */
export function expectError(error: any, type: { name: string; prototype: object }, fields: object, ...words: (string | RegExp)[]) {
  expect(Object.getPrototypeOf(error), `expected ${type.name}, got ${error}`).toBe(type.prototype);
  expect({ ...error }).toStrictEqual(type === Error ? fields : { name: type.name, ...fields });
  for (const word of words) expect(error.message).toMatch(word);
}

/** Checks values, prototype and the order of keys. */
export function expectExactly(actual: any, expected: object) {
  expect(actual).toStrictEqual(expected);
  expect(Object.keys(actual)).toStrictEqual(Object.keys(expected));
  expect(Object.getPrototypeOf(actual)).toBe(Object.prototype);
}

export function temporaryFolder() {
  const folder = mkdtempSync(join(tmpdir(), "msb-contract-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true, maxRetries: 5 }));
  return folder;
}

/** Runs an ES module in a Node process of its own, which must exit by itself, with `MicrosandboxRuntime` in scope. */
export function runInChild(source: string, flags: string[] = []) {
  const module = `import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
    const base = ${JSON.stringify(BASE)};
    const withDefaultBackend = async (_backend, callback) => callback();
    ${source}`;
  const options = { cwd: resolve(__dirname, "../.."), timeout: 20_000 };
  return promisify(execFile)(process.execPath, [...flags, "--input-type=module", "-e", module], options);
}
