// Ways to watch a guest or a backend without depending on how fast it is.

import { createHash } from "node:crypto";
import { inspect } from "node:util";
import { expect, vi } from "vitest";

export const MIB = 1 << 20;

export const sha256 = (data) => createHash("sha256").update(data).digest("hex");

/** Like `expect`, for a value that has yet to come about. Unlike `expect.poll`, it works in concurrent tests. */
export function eventually(read, timeout = 90_000) {
  const polling = (assert) => (_, matcher) => (...args) => vi.waitFor(async () => assert(await read())[matcher](...args), { timeout, interval: 100 });
  const not = new Proxy({}, { get: polling((value) => expect(value).not) });
  return new Proxy({}, { get: (_, matcher) => (matcher === "not" ? not : polling(expect)(_, matcher)) });
}

/** A shell command that ends once `path` exists. */
export const untilExists = (path) => `until [ -e ${path} ]; do sleep 0.1; done`;

/** The output of a command that must succeed. */
export async function outputOf({ runtime, handle }, command, options) {
  const { output, exitCode } = await runtime.exec(handle, command, options);
  if (exitCode !== 0) throw new Error(`The command exited ${exitCode}: ${output.slice(0, 500)}`);
  return output;
}

/** A shell command that hangs, after writing its own pid and its child's to `path`. */
export const hangNoting = (path) => `sleep 600 & echo $$ $! >${path}.new; mv ${path}.new ${path}; wait`;

/** Waits for `hangNoting` to start. Gives a function that counts how many of its two processes live. */
export async function processesNotedIn(sandbox, path) {
  const pids = (await outputOf(sandbox, `${untilExists(path)}; cat ${path}`)).trim();
  return async () => (await outputOf(sandbox, `for pid in ${pids}; do [ ! -d /proc/$pid ] || printf x; done`)).length;
}

/** The folders in which large commands and stdin travel. */
export async function stagedFolders(sandbox) {
  const listed = await outputOf(sandbox, "for path in /var/tmp/msb-stage-* /tmp/msb-stage-* /dev/.msb-script-*; do [ ! -e $path ] || echo $path; done");
  return listed.split("\n").filter(Boolean);
}

/** All that a program could print of a value. */
export const everythingIn = (value) => inspect(value, { depth: null, showHidden: true, getters: true, maxStringLength: null }) + JSON.stringify(value);

/** The loopback cloud's log of one route, for one sandbox if `name` is given. */
export async function requestsTo(cloud, route, name) {
  const { http } = await cloud.requests();
  return http.filter((request) => request.route === route && (name === undefined || request.name === name));
}

export const recordOf = async (cloud, name) => (await cloud.sandboxes()).find((sandbox) => sandbox.name === name);

export const connectionsTo = async (cloud, name) => (await cloud.connections()).filter((connection) => connection.name === name).length;
