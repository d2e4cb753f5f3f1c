// `spawn` beside Node's own, on the same programs.

import { spawn as spawnOnHost } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { eventsOf, sandbox } from "../support/processes";
import { inAnotherProcess, isNative, newRuntime, sharedSandbox } from "../support/sandboxes";

const sh = (command, options = {}) => ["sh", ["-c", command], options];
const ending = async (child) => ({ events: await eventsOf(child), killed: child.killed, exitCode: child.exitCode, signalCode: child.signalCode });
const output = async (child) => (await Promise.all([child.stdout && text(child.stdout), child.stderr && text(child.stderr), once(child, "close")])).slice(0, 2);

/** Which of these events each output has had by `close`, with no listener but for them. */
const streamEvents = (...names) => async (child) => {
  const seen = [];
  for (const stream of ["stdout", "stderr"]) for (const name of names) child[stream].on(name, () => seen.push(`${stream} ${name}`));
  await once(child, "close");
  return [seen.sort(), ...[child.stdout, child.stderr].map(({ readableEnded, destroyed }) => ({ readableEnded, destroyed }))];
};

async function failure(child) {
  const [{ code, errno, syscall, path, spawnargs }] = await once(child, "error");
  return { code, errno, syscall, path, spawnargs, pid: child.pid };
}

const CASES = {
  "an exit code": [sh("exit 255"), ending],
  ...Object.fromEntries(["KILL", "SEGV", "ABRT", "PIPE", "HUP", "USR2"].map((name) => [`a death by ${name}`, [sh(`ulimit -c 0; kill -${name} $$`), ending]])),
  "a timeout": [sh("exec sleep 600", { timeout: 1000 }), ending],
  "a timeout with killSignal": [sh("exec sleep 600", { timeout: 1000, killSignal: "SIGUSR1" }), ending],
  "a timeout that does not come": [sh("exit 0", { timeout: 200_000, killSignal: 9 }), ending],
  "Symbol.dispose": [sh("exec sleep 600"), (child) => ending(child.once("spawn", () => child[Symbol.dispose]()))],
  "empty outputs that nobody reads": [sh("exit 0"), streamEvents()],
  "outputs with only an end listener": [sh("seq 10000; echo b >&2"), streamEvents("end")],
  "outputs with only a close listener": [sh("echo a; echo b >&2"), streamEvents("close")],
  "a missing program": [["no-such-program", ["a", "b"]], failure],
  "a file that is no program": [["/dev/null", []], failure],
  "spawnfile and spawnargs": [sh("exit 0"), ({ spawnfile, spawnargs }) => [spawnfile, spawnargs]],
  "those of a shell": [["echo", ["a b", "c"], { shell: "sh" }], ({ spawnfile, spawnargs }) => [spawnfile, spawnargs]],
  "the stdio list": [sh("exit 0"), (child) => child.stdio.map((stream, index) => stream === [child.stdin, child.stdout, child.stderr][index])],
  "stdio that is ignored": [sh("cat; echo a; echo b >&2", { stdio: "ignore" }), async (child) => [child.stdin, child.stdio, await ending(child)]],
  "a stdin that is ignored": [sh("[ /dev/stdin -ef /dev/null ] && echo null; echo b >&2", { stdio: ["ignore", null] }), output],
  "a stdout that is ignored": [sh("echo a; echo b >&2", { stdio: ["pipe", "ignore", "pipe"] }), output],
  "variables that no shell would take": [["env", [], { env: { PATH: "/usr/bin:/bin:/", "a.b": "1", "C-D": "2", IFS: "x", PS1: "y", OPTIND: "z" } }], async (child) => (await text(child.stdout)).split("\n").filter((line) => /^(a\.b|C-D|IFS|PS1|OPTIND|PWD|SHLVL)=/.test(line)).sort()],
  "signals that are blocked or ignored": [["grep", ["-E", "^Sig(Blk|Ign)", "/proc/self/status"]], output],
};

describe.skipIf(!isNative)("spawn is as Node's", () => {
  test.for(Object.keys(CASES))("%s", async (name) => {
    const [args, observe] = CASES[name];
    const { spawn } = await sandbox();
    const [expected, actual] = await Promise.all([observe(spawnOnHost(...args)), observe(spawn(...args))]);
    expect(actual).toEqual(expected);
  });

  test("spawnfile is the runtime's shell, where no other is named", async () => {
    const { handle } = await sharedSandbox();
    const child = newRuntime({ shell: "sh" }).spawn(handle, "exit 0", { shell: true });
    expect([child.spawnargs, await child.wait()]).toEqual([["sh", "-c", "exit 0"], { exitCode: 0, signal: null }]);
  });

  test.for([["unref()", "exit\n"], ["unref(); child.ref()", "closed\nexit\n"]])("after %s, Node waits for the process or not", async ([calls, said]) => {
    const { handle } = await sharedSandbox();
    const body = `const child = newRuntime().spawn(input, "sleep", ["${calls.includes(".ref") ? 1 : 600}"], { stdio: "ignore" });
      child.on("close", () => console.log("closed")).${calls};
      process.on("exit", () => console.log("exit"));`;
    expect(await inAnotherProcess(body, handle)).toBe(said);
  });
});
