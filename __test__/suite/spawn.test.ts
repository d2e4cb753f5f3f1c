import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { buffer, text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { eventually, MIB, sha256 } from "../support/observe";
import { collected, eventsOf, sandbox, screenOf, TTY } from "../support/processes";
import { cloudControls, DEBIAN, IMAGE, inAnotherProcess, isLocal, isNative, newRuntime, NONROOT, ON_MICROVM, ownSandbox, rejectionOf, unique } from "../support/sandboxes";

/** It prints its own pid and those of three children: a plain one, one that ignores TERM, and an orphan with a session of its own. */
const TREE = `sleep 600 & a=$!; (trap "" TERM HUP; exec sleep 600) & b=$!
  c=$(setsid sh -c 'sleep 600 >/dev/null 2>&1 & echo $!'); echo $$ $a $b $c; wait`;
const firstLine = async (child) => (await once(createInterface(child.stdout), "line"))[0].split(" ");

describe.skipIf(!isNative)("spawn", () => {
  for (const image of [IMAGE, NONROOT]) test(`holds a conversation on ${image}, with Node's events in Node's order`, image === NONROOT ? ON_MICROVM : {}, async () => {
    const { script } = await sandbox(image);
    const child = script('echo $$; while read -r line; do echo "got $line" >/dev/stdout; done </dev/stdin; echo bye >/dev/stderr; exit 7');
    const events = eventsOf(child);
    expect(child).toMatchObject({ pid: undefined, exitCode: null, signalCode: null, killed: false });
    const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
    expect(Number((await lines.next()).value)).toBe(child.pid);
    for (const word of ["one", "twö"]) {
      child.stdin.write("");
      child.stdin.write(`${word}\n`);
      expect((await lines.next()).value).toBe(`got ${word}`);
    }
    child.stdin.end();
    expect(await events).toEqual([["spawn"], ["exit", 7, null], ["close", 7, null]]);
    // Output that nobody had asked for is still there.
    expect([await text(child.stderr), await child.wait(), child.exitCode, child.kill(), child.killed]).toEqual(["bye\n", { exitCode: 7, signal: null }, 7, false, false]);
  });

  test("no shell reads the arguments, unless `shell` is set", async () => {
    const { spawn } = await sandbox();
    const args = ["$HOME", "a b", "", "*", "'; exit 1; \"", "-n", "line\nbreak"];
    expect((await collected(spawn("printf", ["[%s]", ...args]))).stdout).toBe(args.map((arg) => `[${arg}]`).join(""));
    expect((await collected(spawn("echo", ["$((6 * 7))", "|", "cat"], { shell: true }))).stdout).toBe("42\n");
    expect((await collected(spawn("echo $0", { shell: "sh" }))).stdout).toBe("sh\n");
  });

  test("cwd, env and user apply, and the program has no descriptor of ours", async () => {
    const { script } = await sandbox();
    const options = { cwd: "/etc", env: { A: "a b", UNSET: undefined }, user: "agent" };
    const { stdout } = await collected(script('echo "$PWD $A ${UNSET-none} $FROM_LAUNCH $(id -un)"; for fd in 3 4 5 6 7 8 9; do [ ! -p /proc/$$/fd/$fd ] || echo $fd; done', options));
    expect(stdout).toBe("/etc a b none launch agent\n");
  });

  test("bytes go through a pipeline unchanged, in writes of every size", ON_MICROVM, async () => {
    const { spawn } = await sandbox();
    const pieces = [1, 4095, 16_384, 2, 65_537, (isLocal ? 1 : 5) * MIB + 1, ...Array(200).fill(2049)].map((size) => randomBytes(size));
    const child = spawn("cat");
    const [echoed] = await Promise.all([buffer(child.stdout), pipeline(Readable.from(pieces), child.stdin)]);
    expect([sha256(echoed), await child.wait()]).toEqual([sha256(Buffer.concat(pieces)), { exitCode: 0, signal: null }]);
  });

  describe.for([["pipes", {}], ["a terminal", TTY]])("with %s", ([, options]) => {
    test.for([
      ["no-such-program", {}, { code: "ENOENT", message: expect.stringContaining("no-such-program") }],
      ["./missing", {}, { code: "ENOENT" }],
      ["echo secret", {}, { code: "ENOENT", message: expect.stringMatching(/^(?!.*secret).*`shell`/) }],
      ["/etc/passwd", {}, { code: "EACCES" }],
      ["/etc", {}, { code: "EACCES" }],
      ["true", { cwd: "/no/such/folder" }, { code: "cwdNotFound", message: expect.stringContaining("/no/such/folder") }],
      ["true", { user: "nobody-at-all" }, { message: expect.stringContaining("nobody-at-all") }],
    ])("%s with %o is an error, and no exit", async ([program, extra, error]) => {
      const child = (await sandbox()).spawn(program, { ...options, ...extra });
      child.stdin.write("lost");
      expect(await eventsOf(child)).toEqual([["error", expect.objectContaining(error)], ["close", null, null]]);
      expect([await rejectionOf(child.wait()), await text(child.stdout), child.pid]).toEqual([expect.objectContaining(error), "", undefined]);
    });

    test("a program that ends at once gives its output and its code", async () => {
      const { script } = await sandbox();
      const results = await Promise.all(Array.from({ length: 20 }, () => collected(script("printf hi; exit 3", options))));
      expect(results).toEqual(Array(20).fill({ stdout: "hi", stderr: "", exitCode: 3, signal: null }));
    });

    for (const way of ["kill", "abort", "timeout", "disposal"]) test(`${way} ends the whole tree`, way === "kill" ? ON_MICROVM : {}, async () => {
      const { script, alive } = await sandbox();
      const aborter = new AbortController();
      const child = script(TREE, { ...options, signal: aborter.signal, timeoutMs: way === "timeout" ? (isLocal ? 30_000 : 5000) : undefined });
      const [events, reason] = [eventsOf(child), new Error("no more")];
      const pids = await firstLine(child);
      expect(pids).toHaveLength(4);
      await { kill: () => child.kill(), abort: () => aborter.abort(reason), timeout() {}, disposal: () => child[Symbol.asyncDispose]() }[way]();
      await child.wait().catch(() => {});
      expect([await alive(pids), child.killed]).toEqual([[], true]);
      expect(await events).toEqual([["spawn"], ...(way === "abort" ? [["error", reason]] : []), ["exit", null, "SIGTERM"], ["close", null, "SIGTERM"]]);
    });

    test("a reader that stalls loses nothing, and holds up no other call", options.tty ? {} : ON_MICROVM, async () => {
      const { script, sh } = await sandbox();
      const [bytes, done] = [(isLocal ? 12 : 32) * MIB, `/tmp/${unique()}`];
      const child = script(`head -c ${bytes} /dev/zero; : >${done}`, options);
      await once(child, "spawn");
      await sleep(3000);
      expect(await sh(`ls ${done} 2>/dev/null; echo answered`)).toBe("answered\n");
      expect((await buffer(child.stdout)).length).toBe(bytes);
    });

    test("a program that does not read holds back its writer, and no other call", async () => {
      const { script, sh, gate } = await sandbox();
      const { passed, open } = gate();
      const child = script(`echo ready; ${passed}; head -c ${8 * MIB} | wc -c`, options);
      const shows = screenOf(child);
      await shows("ready");
      let isWritten = false;
      child.stdin.write(Buffer.alloc(8 * MIB, `${"x".repeat(63)}\n`), () => (isWritten = true));
      await sleep(500);
      expect([await sh("echo answered"), isWritten]).toEqual(["answered\n", false]);
      await open();
      await child.wait();
      await shows(`${8 * MIB}`);
    });
  });

  test.for([
    ["exec sleep 600", "SIGKILL", { exitCode: null, signal: "SIGKILL" }],
    ["exec sleep 600", "SIGUSR1", { exitCode: null, signal: "SIGUSR1" }],
    ["exec sleep 600", 2, { exitCode: null, signal: "SIGINT" }],
    ["sleep 600 & wait", "SIGTERM", { exitCode: 5, signal: null }, "trap 'exit 5' TERM"],
    ["sleep 600 & wait", "SIGTERM", { exitCode: null, signal: "SIGSEGV" }, "trap 'kill -SEGV $$' TERM"],
    ["kill -40 $$", 0, { exitCode: null, signal: "SIG40" }],
  ])("`%s` sent %s ends as %o", async ([command, signal, exit, trap = ":"]) => {
    const { script, sh } = await sandbox();
    const child = script(`${trap}; echo ready; ${command}`);
    await firstLine(child);
    if (command.startsWith("exec")) await eventually(() => sh(`cat /proc/${child.pid}/cmdline`)).toMatch(/^sleep/);
    child.kill(signal);
    expect(await child.wait()).toEqual(exit);
  });

  test("a signal that the program handles reaches it alone, and disposal follows TERM with KILL", async () => {
    const { script, alive } = await sandbox();
    const child = script("trap 'echo reloaded' HUP; trap '' TERM; sleep 600 & echo $!; while :; do wait; done");
    const shows = screenOf(child);
    const helper = await firstLine(child);
    expect([child.kill("SIGHUP"), child.kill()]).toEqual([true, true]);
    await shows("reloaded");
    expect([await alive(helper), child.exitCode]).toEqual([helper, null]);
    expect(() => child.kill("SIGNOPE")).toThrow(expect.objectContaining({ code: "ERR_UNKNOWN_SIGNAL" }));
    await child[Symbol.asyncDispose]();
    expect([await alive(helper), child.signalCode]).toEqual([[], "SIGKILL"]);
  });

  test("a kill before the start is carried out, and an aborted signal starts nothing", async () => {
    const { spawn } = await sandbox();
    const child = spawn("sleep", ["600"]);
    child.kill();
    expect(await child.wait()).toEqual({ exitCode: null, signal: "SIGTERM" });
    expect(await eventsOf(spawn("true", { signal: AbortSignal.abort("no") }))).toEqual([["error", "no"], ["close", null, null]]);
  });

  test("a background child delays `close` and not `exit`, and is still ended by disposal", async () => {
    const { script, alive } = await sandbox();
    const child = script("sleep 600 & echo $!");
    const events = eventsOf(child);
    const left = await firstLine(child);
    expect([await child.wait(), await alive(left), child.stdout.readableEnded]).toEqual([{ exitCode: 0, signal: null }, left, false]);
    await child[Symbol.asyncDispose]();
    expect([await alive(left), (await events).at(-1)]).toEqual([[], ["close", 0, null]]);
  });

  test.for(["timeout", "abort"])("a %s after the exit ends a child that keeps the output open", async (way) => {
    const { script, alive } = await sandbox();
    const aborter = new AbortController();
    const child = script("sleep 600 & echo $!", { signal: aborter.signal, timeoutMs: way === "timeout" ? 5000 : undefined });
    const [events, left] = [eventsOf(child), await firstLine(child)];
    await child.wait();
    if (way === "abort") aborter.abort();
    expect((await events).at(-1)).toEqual(["close", 0, null]);
    await eventually(() => alive(left)).toEqual([]);
  });

  test.for(["", "setsid"])("a kill after the exit ends a child that has shed its tag, as after su: %s", async (prefix) => {
    const { spawn, alive } = await sandbox(DEBIAN);
    const child = spawn("bash", ["-c", `ulimit -R unlimited; ${prefix} sleep 600 & echo $!`]);
    const [events, left] = [eventsOf(child), await firstLine(child)];
    await child.wait();
    child.kill();
    expect([await Promise.race([events.then(() => "closed"), sleep(20_000)]), await alive(left)]).toEqual(["closed", []]);
  });

  test("a signal that a shell catches and then dies of ends its children too", async () => {
    const { script, alive } = await sandbox();
    const child = script("trap 'trap - INT; kill -INT $$' INT; sleep 600 & echo $!; wait");
    const left = await firstLine(child);
    child.kill("SIGINT");
    expect([await child.wait(), await alive(left)]).toEqual([{ exitCode: null, signal: "SIGINT" }, []]);
  });

  test("a reader that has left does not hold up `close`", async () => {
    const child = (await sandbox()).script("echo one; read -r line; seq 50000");
    const [events, lines] = [eventsOf(child), createInterface(child.stdout)];
    await once(lines, "line");
    lines.close();
    child.stdin.end();
    expect((await events).at(-1)).toEqual(["close", 0, null]);
  });

  test.skipIf(isLocal)("output that is lost after the exit is an error, and does not close as a success", async () => {
    const { script, handle } = await sandbox();
    const child = script("(sleep 600; echo two) & echo one");
    const events = eventsOf(child);
    child.stdout.resume();
    await child.wait();
    await (await cloudControls()).cutConnections(handle.id);
    expect((await events).slice(1)).toEqual([["exit", 0, null], ["error", expect.objectContaining({ code: "runtime" })], ["close", null, null]]);
  });

  test.skipIf(isLocal)("with too few descriptors in the helper, a burst takes turns, and a kill still gets through", async () => {
    const { runtime, handle } = await ownSandbox({}, { image: DEBIAN });
    const limit = "import resource, sys; resource.prlimit(int(sys.argv[1]), resource.RLIMIT_NOFILE, (200, 4096))";
    expect((await runtime.exec(handle, `python3 -c '${limit}' $PPID`, { user: 0 })).exitCode).toBe(0);
    const exits = await Promise.all(Array.from({ length: 80 }, () => runtime.spawn(handle, "true").wait()));
    expect(exits).toEqual(Array(80).fill({ exitCode: 0, signal: null }));

    const children = Array.from({ length: 30 }, () => runtime.spawn(handle, "sleep", ["600"]));
    await sleep(2000);
    for (const child of children) child.kill("SIGKILL");
    expect(await Promise.all(children.map((child) => child.wait()))).toEqual(Array(30).fill({ exitCode: null, signal: "SIGKILL" }));
  });

  test("a closed pipe is SIGPIPE one way, and EPIPE the other", async () => {
    const { script } = await sandbox();
    const talker = script("yes; echo $? >&2");
    await once(talker.stdout, "data");
    talker.stdout.destroy();
    expect(await text(talker.stderr)).toBe("141\n");

    const deaf = script("exec sleep 600 <&-");
    const endless = Readable.from((function* () { for (;;) yield Buffer.alloc(65_536); })());
    expect(await rejectionOf(pipeline(endless, deaf.stdin))).toMatchObject({ code: "EPIPE" });
  });

  test.for([
    [["true", "-l"], "args"],
    [["true", [1]], "args[0]"],
    [["true", ["x".repeat(200_000)]], "args"],
    [["true", Array(200_000).fill("x")], "args"],
    [[""], "command"],
    [["true", { tty: { cols: 0, rows: 1 } }], "tty.cols"],
    [["true", { shell: 1 }], "shell"],
    [["true", { stdio: "inherit" }], "stdio"],
    [["true", { stdio: ["pipe", 1] }], "stdio[1]"],
    [["true", { stdio: "ignore", ...TTY }], "stdio"],
    [["true", { timeout: 1, timeoutMs: 1 }], "timeout"],
  ])("bad input names its field: %#", async ([args, field]) => {
    expect(await rejectionOf((await sandbox()).spawn(...args).wait())).toMatchObject({ code: "invalidArgument", field });
  });

  test.skipIf(isLocal)("a lost connection is an error on the process and its output, and its tree is ended", async () => {
    const { script, alive, handle } = await sandbox();
    const child = script(TREE);
    const [events, errorOutput] = [eventsOf(child), rejectionOf(text(child.stderr))];
    const pids = String((await once(child.stdout, "data"))[0]).trim().split(" ");
    await (await cloudControls()).cutConnections(handle.id);
    expect(await events).toEqual([["spawn"], ["error", expect.objectContaining({ code: "runtime" })], ["close", null, null]]);
    expect(await errorOutput).toMatchObject({ code: "runtime" });
    await eventually(() => alive(pids)).toEqual([]);
  });

  test("closing the runtime ends the tree, with an error", async () => {
    const { handle, alive } = await sandbox();
    const runtime = newRuntime();
    const child = runtime.spawn(handle, "sh", ["-c", TREE]);
    const failure = rejectionOf(child.wait());
    const pids = String((await once(child.stdout, "data"))[0]).trim().split(" ");
    await runtime.close();
    expect(await failure).toMatchObject({ code: "runtimeClosed" });
    await eventually(() => alive(pids)).toEqual([]);
  });

  test("a process keeps Node alive until it has ended, and no longer, whether or not it is read", async () => {
    const { handle } = await sandbox();
    const body = `newRuntime().spawn(input, "sleep 1; echo unread; exit 4", { shell: true }).on("close", (code) => console.log(code));`;
    expect(await inAnotherProcess(body, handle)).toBe("4\n");
  });
});
