import { describe, expect, test } from "vitest";
import { eventually, hangNoting, MIB, outputOf, processesNotedIn, sha256, stagedFolders, untilExists } from "../support/observe";
import { BUSYBOX, isLocal, isNative, MINIMAL, newRuntime, NONROOT, ON_MICROVM, rejectionOf, sharedSandbox, unique } from "../support/sandboxes";

describe("results", () => {
  test("exec joins the streams, and a non-zero exit is a result", async () => {
    const { runtime, handle } = await sharedSandbox();
    expect(await runtime.exec(handle, "printf out; printf err >&2; exit 7")).toStrictEqual({ output: "out\nerr", exitCode: 7 });
    expect(await runtime.exec(handle, "")).toStrictEqual({ output: "", exitCode: 0 });
    expect(await runtime.exec(handle, "kill -9 $$")).toStrictEqual({ output: "", exitCode: -1 });
  });

  test("runScript keeps the streams apart, and leaves out an empty one", async () => {
    const { runtime, handle } = await sharedSandbox();
    const both = await runtime.runScript(handle, { command: "echo out; echo err >&2" });
    expect(both).toStrictEqual({ output: "out\nerr\n", stdout: "out\n", stderr: "err\n", exitCode: 0 });
    const one = await runtime.runScript(handle, { command: String.raw`printf 'a\377b' >&2` });
    expect(one).toStrictEqual({ output: "a\uFFFDb", stderr: "a\uFFFDb", exitCode: 0 });
  });

  test("a background process holds the call only while it holds the pipe", async () => {
    const sandbox = await sharedSandbox();
    expect(await outputOf(sandbox, "(sleep 0.5; echo late) & echo early")).toBe("early\nlate\n");
    const pid = await outputOf(sandbox, "sleep 600 >/dev/null 2>&1 & echo $!");
    expect(await outputOf(sandbox, `kill ${pid.trim()} && echo lived`)).toBe("lived\n");
  });
});

describe("environment and working directory", () => {
  test("a call's env goes over the sandbox's, for that call only, from any runtime", ON_MICROVM, async () => {
    const { runtime, handle } = await sharedSandbox();
    const command = 'echo "$FROM_LAUNCH,$FROM_CALL"';
    for (const each of [runtime, newRuntime()]) {
      const sandbox = { runtime: each, handle };
      expect(await outputOf(sandbox, command, { env: { FROM_CALL: "call" } })).toBe("launch,call\n");
      expect(await outputOf(sandbox, command, { env: { FROM_LAUNCH: "" } })).toBe(",\n");
      expect(await outputOf(sandbox, command)).toBe("launch,\n");
    }
  });

  test("cwd goes before the handle's workdir, and that before /", async () => {
    const { runtime, handle } = await sharedSandbox(BUSYBOX);
    const inEtc = { runtime, handle: { ...handle, workdir: "/etc" } };
    expect(await outputOf(inEtc, "pwd", { cwd: "/var/tmp" })).toBe("/var/tmp\n");
    expect(await outputOf(inEtc, "pwd")).toBe("/etc\n");
    expect(await outputOf({ runtime, handle }, "pwd")).toBe("/\n");
  });

  test("an image's user, env and workdir apply, from any runtime", ON_MICROVM, async () => {
    const { runtime, handle } = await sharedSandbox(NONROOT);
    // A cloud record does not say what its image holds, so there the npm SDK asks for `/`.
    const expected = `1000 from-image launch ${isNative ? "/home/agent" : "/"}\n`;
    for (const each of [runtime, newRuntime()]) {
      expect(await outputOf({ runtime: each, handle }, "echo $(id -u) $IMAGE_ENV $FROM_LAUNCH $(pwd)")).toBe(expected);
    }
  });

  test.each([
    ["/nope", /"\/nope" does not exist/],
    ["/etc/passwd", /"\/etc\/passwd" is not a folder/],
  ])("cwd %s is an error", async (cwd, message) => {
    const { runtime, handle } = await sharedSandbox();
    const error = await rejectionOf(runtime.exec(handle, "true", { cwd }));
    expect(error).toMatchObject({ name: "Error", code: isNative ? "cwdNotFound" : "GenericFailure" });
    expect(error.message).toMatch(isNative ? message : /ExecFailed/);
  });

  test("a missing shell is named", async () => {
    const { handle } = await sharedSandbox();
    await expect(newRuntime({ shell: "/bin/nosh" }).exec(handle, "true")).rejects.toThrow("/bin/nosh");
  });

  test.for([
    ["command", "a\0b", {}],
    ["command", "\uD800", {}],
    ["cwd", "true", { cwd: 7 }],
    ["env", "true", { env: { KEY: "hunter2\0" } }],
    ["env", "true", { env: { "A=B": "hunter2" } }],
    ["env", "true", { env: { KEY: "hunter2".repeat(20_000) } }, !isNative],
    ["env", "true", { env: { KEY: "hunter2".repeat(MIB) } }, !isNative],
  ])("bad input %#: the error names `%s`, and the next command runs", async ([field, command, options, isSkipped = false], { skip }) => {
    skip(isSkipped, "an injected SDK gives its own error");
    const sandbox = await sharedSandbox();
    const { message } = await rejectionOf(sandbox.runtime.exec(sandbox.handle, command, options));
    expect(message).toContain(field);
    expect(message).not.toContain("hunter2");
    expect(await outputOf(sandbox, "echo fine")).toBe("fine\n");
  });
});

describe("any command and environment arrive byte for byte", () => {
  const PIECES = [..."'\"\\$`!#&|;<>(){}[]*?~%= \t\n\r-aZ09\x01\x1b\x7fé€😀\uFFFD\uFEFF", "$(id)", "${X}", "\\n", "EOF\n", "%s"];

  function randomText(seed) {
    const next = (below) => (seed = (seed * 48_271) % 2_147_483_647) % below;
    return (most) => Array.from({ length: next(most + 1) }, () => PIECES[next(PIECES.length)]).join("");
  }

  test("as the kernel shows them", async () => {
    const sandbox = await sharedSandbox();
    const text = randomText(20_240_229);
    for (let round = 0; round < (isLocal ? 15 : 60); round++) {
      // The shell leaves before it reads the second line.
      const command = `cat /proc/$$/cmdline /proc/$$/environ; exit\n${text(200)}`;
      const env = Object.fromEntries([0, 1, 2].map((index) => [`K${index}`, text(60)]));
      const [, , arrived, ...variables] = (await outputOf(sandbox, command, { env })).split("\0");
      expect(arrived).toBe(command);
      expect(variables).toEqual(expect.arrayContaining(Object.entries(env).map((pair) => pair.join("="))));
    }
  });

  test.each([131_071, 131_072, 300_000])("in a command of %i bytes", async (bytes) => {
    const payload = randomText(bytes)(20_000);
    const start = `printf %s '${payload.replaceAll("'", String.raw`'\''`)}' #`;
    const command = start + "x".repeat(bytes - Buffer.byteLength(start));
    expect(await outputOf(await sharedSandbox(), command)).toBe(payload);
  });
});

describe("large commands", () => {
  const padded = (command, bytes = 300_000) => `${command}\n#`.padEnd(bytes, "x");

  test("8 MiB runs to its last byte", async () => {
    const { runtime, handle } = await sharedSandbox();
    const end = "\necho end; exit 5";
    expect(await runtime.exec(handle, padded("echo start", 8 * MIB - end.length) + end)).toEqual({ output: "start\nend\n", exitCode: 5 });
  });

  test("one byte more is refused with the limit, before any sandbox is asked", async () => {
    const error = await rejectionOf(newRuntime().exec({ id: "absent" }, padded("true", 8 * MIB + 1)));
    expect(error).toBeInstanceOf(RangeError);
    expect(error.message).toMatch(/`command`.*8 MiB/);
  });

  test("one sees what a small one sees, as the image's user, and leaves nothing", async () => {
    const sandbox = await sharedSandbox(NONROOT);
    const command = 'echo "$0 $# $?"; id -u; pwd; umask; env | sort; ls -d /var/tmp/msb-stage-* 2>/dev/null; true';
    const options = { cwd: "/etc", env: { PATH: "/nowhere", folder: "mine" } };
    expect(await outputOf(sandbox, padded(command), options)).toBe(await outputOf(sandbox, command, options));
  });

  test("its file is private to the image's user", async () => {
    const sandbox = await sharedSandbox(NONROOT);
    const modes = await outputOf(sandbox, padded("for fd in /proc/$$/fd/*; do case $(readlink $fd) in *msb-stage* | *msb-script*) stat -Lc '%a %u' $fd;; esac; done"));
    expect(modes).toMatch(/^[46]00 1000\n$/);
  });

  test("one that does not parse, or does not start, leaves nothing", async () => {
    const sandbox = await sharedSandbox();
    const { runtime, handle } = sandbox;
    expect((await runtime.exec(handle, padded("if then ("))).exitCode).toBe(2);
    await expect(runtime.exec(handle, padded("true"), { cwd: "/nope" })).rejects.toThrow("ExecFailed");
    await eventually(() => stagedFolders(sandbox)).toEqual([]);
  });

  test.skipIf(isLocal)("one runs under dash with only the basic tools", async () => {
    const payload = "0123456789".repeat(30_000);
    expect(sha256(await outputOf(await sharedSandbox(MINIMAL), `printf %s ${payload}`))).toBe(sha256(payload));
  });
});

describe("timeouts", () => {
  test("a timeout rejects with the SDK's code, and kills the command and its children", async () => {
    const sandbox = await sharedSandbox();
    const path = `/tmp/${unique()}`;
    const timeoutMs = isLocal ? 4000 : 2000;
    const error = await rejectionOf(sandbox.runtime.exec(sandbox.handle, hangNoting(path), { timeoutMs }));
    expect(error).toMatchObject({ name: "ExecTimeoutError", code: "execTimeout" });
    await eventually(await processesNotedIn(sandbox, path)).toBe(0);
  });

  test.each([Infinity, 2 ** 31 + 1, 2 ** 32 + 1, 0, -1, NaN])("timeoutMs %d does not cut a command short", async (timeoutMs) => {
    expect(await outputOf(await sharedSandbox(), "sleep 0.1; echo done", { timeoutMs })).toBe("done\n");
  });

  test.skipIf(!isNative)("a timeout's error has the output so far, and says when that was cut", async () => {
    const { runtime, handle } = await sharedSandbox();
    const timeoutMs = isLocal ? 4000 : 2000;
    const call = runtime.exec(handle, "printf 123456; printf err >&2; sleep 600", { timeoutMs, maxOutputBytes: 4 });
    await expect(call).rejects.toMatchObject({ code: "execTimeout", stdout: "3456", stderr: "err", timeoutMs, truncated: true });
  });

  test.skipIf(!isNative)("a timeout does not wait for a process that has escaped with the pipe", async () => {
    const { runtime, handle } = await sharedSandbox();
    await runtime.exec(handle, "true");
    const began = performance.now();
    await expect(runtime.exec(handle, "setsid sleep 120 & wait", { timeoutMs: 1000 })).rejects.toMatchObject({ code: "execTimeout" });
    // The npm SDK waits 5 s more. An emulated host can stall for that long by itself.
    expect(performance.now() - began).toBeLessThan(isLocal ? 60_000 : 6000);
  });

  test.skipIf(!isNative)("a timeout kills no other command on the connection", async () => {
    const sandbox = await sharedSandbox();
    const go = `/tmp/${unique()}`;
    const other = outputOf(sandbox, `${untilExists(go)}; echo survived`);
    await expect(sandbox.runtime.exec(sandbox.handle, "sleep 600", { timeoutMs: 300 })).rejects.toMatchObject({ code: "execTimeout" });
    await outputOf(sandbox, `touch ${go}`);
    expect(await other).toBe("survived\n");
  });
});

describe.skipIf(!isNative)("concurrency", () => {
  test("commands on one handle overlap: none of these ends until all have begun", async () => {
    const sandbox = await sharedSandbox();
    const paths = [0, 1, 2, 3].map(() => `/tmp/${unique()}`);
    const meet = (path) => outputOf(sandbox, `touch ${path}; ${paths.map(untilExists).join("; ")}; printf ${path}`);
    expect(await Promise.all(paths.map(meet))).toEqual(paths);
  });

  test("more commands at once than a sandbox has connections or descriptors each get their own result", ON_MICROVM, async () => {
    const { runtime, handle } = await sharedSandbox();
    const numbers = Array.from({ length: isLocal ? 140 : 600 }, (_, index) => index);
    const results = await Promise.all(numbers.map((n) => runtime.exec(handle, `sleep 1; echo ${n}; exit ${n % 200}`)));
    expect(results).toEqual(numbers.map((n) => ({ output: `${n}\n`, exitCode: n % 200 })));
  });
});

test.skipIf(!isNative)("exec gives bytes that are not UTF-8 as they were written", async () => {
  const { runtime, handle } = await sharedSandbox();
  const command = String.raw`printf 'caf\351\0\251\251'; printf '\377' >&2; exit 2`;
  const [stdout, stderr] = [Buffer.from("caf\xe9\0\xa9\xa9", "latin1"), Buffer.from([255])];
  expect(await runtime.exec(handle, command, { encoding: "buffer" })).toEqual({ stdout, stderr, exitCode: 2 });
  expect(await runtime.exec(handle, command, { encoding: "buffer", maxOutputBytes: 2 })).toEqual({ stdout: stdout.subarray(-2), stderr, exitCode: 2, truncated: true });
  await expect(runtime.exec(handle, "true", { encoding: "latin1" })).rejects.toMatchObject({ field: "encoding" });
});
