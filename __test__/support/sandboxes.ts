import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";
import { IMAGE, isLocal, isNative, newRuntime, ONE_PROGRAM, SHARED_LABELS } from "./provider.mjs";

export * from "./provider.mjs";

export const unique = (prefix = "t") => `${prefix}-${randomUUID().slice(0, 8)}`;

const shared = new Map();

/** What the tests themselves use of an image. There is still no /bin/sh, libc, `dd` or `ls`. */
const FURNISH = `mkdir -p -m 1777 /var/tmp /tmp; mkdir -p /etc /root; printf 'root:x:0:0::/root:\\nagent:x:1000:1000::/:\\n' >/etc/passwd
  for tool in cat env grep printf sleep true; do ln -s sh /$tool; done`;

/**
 * A running sandbox that all tests share, since an emulated boot takes 15 s. Use names from
 * `unique`, and leave it running. It has the env `FROM_LAUNCH=launch`.
 */
export function sharedSandbox(image = IMAGE) {
  if (!shared.has(image)) {
    const runtime = newRuntime({ image });
    const launched = runtime.launchDetached({ name: unique("shared"), labels: SHARED_LABELS, env: { FROM_LAUNCH: "launch" } });
    shared.set(image, launched.then(async (handle) => {
      if (image === ONE_PROGRAM) await runtime.exec(handle, FURNISH);
      return { runtime, handle };
    }));
  }
  return shared.get(image);
}

/** A sandbox of the test's own, destroyed when the test ends. */
export async function ownSandbox(launchOptions = {}, runtimeOverrides = {}) {
  const runtime = newRuntime(runtimeOverrides);
  const handle = await runtime.launch(launchOptions);
  onTestFinished(() => runtime.destroy(handle));
  return { runtime, handle };
}

/** The loopback cloud's controls. Faults and delay end with the test. */
export async function cloudControls() {
  const { connectCloud } = await import("../../testbed/cloud/index.mjs");
  const cloud = await connectCloud(JSON.parse(process.env.TESTBED_BACKEND).url);
  onTestFinished(() => Promise.all([cloud.clearFaults(), cloud.setRtt(0)]));
  return cloud;
}

/** Makes a create last this long on the cloud. A microVM's boot is slow by itself. */
export const slowCreate = async (name, ms) => isLocal || (await cloudControls()).fault({ route: "create", name, action: "slow", ms });

/** Matches a message that names `path` before `cause`. An injected SDK's own message need not name it. */
export const naming = (path, cause = "") => new RegExp(`${isNative ? path : ""}.*${cause}`);

/** A concurrent test must give its `context`. */
export function tempFolder(context = { onTestFinished }) {
  const folder = mkdtempSync(join(tmpdir(), "msb-test-"));
  context.onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

export function hostFifo(context?) {
  const path = join(tempFolder(context), "fifo");
  execFileSync("mkfifo", [path]);
  return path;
}

/** What a promise rejects with. Fails if it resolves. */
export function rejectionOf(promise) {
  return promise.then(
    (value) => Promise.reject(new Error(`Expected a rejection, and got ${JSON.stringify(value)?.slice(0, 200)}`)),
    (error) => error,
  );
}

/**
 * Starts an ES module in another process, with `newRuntime` in scope and `input` as given.
 * `ended` gives its exit and its output. It is killed if it outlives the test.
 */
export function startProcess(body, input = null, { nodeFlags = [], env = {}, context = { onTestFinished } } = {}) {
  const provider = JSON.stringify(new URL("provider.mjs", import.meta.url).href);
  const source = `import { newRuntime } from ${provider};\nconst input = ${JSON.stringify(input)};\n${body}`;
  const child = spawn(process.execPath, [...nodeFlags, "--input-type=module", "-e", source], {
    cwd: fileURLToPath(new URL("../..", import.meta.url)),
    env: { ...process.env, ...env },
  });
  const output = { stdout: "", stderr: "" };
  for (const stream of ["stdout", "stderr"]) child[stream].setEncoding("utf8").on("data", (text) => (output[stream] += text));
  const ended = new Promise((resolve) => child.on("close", (code, signal) => resolve({ code, signal, ...output })));
  context.onTestFinished(() => void child.kill("SIGKILL"));
  return { child, output, ended };
}

/** Runs `startProcess` to its end, which must be clean, and gives its stdout. */
export async function inAnotherProcess(body, input, options) {
  const { code, signal, stdout, stderr } = await startProcess(body, input, options).ended;
  if (code !== 0) throw new Error(`The other process ended with ${signal ?? code}: ${stderr}`);
  return stdout;
}
