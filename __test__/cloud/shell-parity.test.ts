// Each script runs three ways: in a plain shell on this machine, under exec, and as a durable run.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { runsIn } from "../support/runs";
import { DEBIAN, newRuntime, tempFolder, unique } from "../support/sandboxes";

const SCRIPTS = [
  "echo one; echo two >/dev/stderr; echo three",
  "echo one; echo two >/dev/stdout; echo three >>/dev/stdout",
  "echo a long first line; echo b >/proc/self/fd/1; echo c >/dev/fd/2",
  "echo one; echo two | tee /dev/stdout; echo three | tee /dev/stderr",
  "echo one; echo two | dd of=/dev/stdout status=none; echo three",
  "echo one >file; echo zero; cp file /dev/stdout",
  'echo one; exec >/dev/stdout 2>/dev/stderr; echo two; echo three >&2',
  `echo one; python3 -c 'open("/dev/stderr", "w").write("two\\n")'`,
  "cat /dev/stdin; cat; read -r line; echo $?",
  "[ -p /dev/stdout ] && [ -p /dev/stderr ] && [ ! -t 1 ] && echo pipes",
  "exec 3>&1 9>&1; echo three >&3; echo nine >&9",
  "exec >&- 2>&-; exit 4",
  "seq 100000",
  "seq 100000 >&2; exit 2",
  "printf 'no newline'",
  "yes | head -n 2",
  "(yes; echo $? >&2) | head -n 1 >/dev/null",
  ...["HUP", "INT", "QUIT", "TERM", "USR1", "ALRM", "PIPE"].map((signal) => `trap 'echo caught; exit 9' ${signal}; kill -s ${signal} $$; sleep 5; echo missed`),
  "grep -E 'Sig(Ign|Blk)' /proc/self/status",
  `python3 -c '
import os, signal, time
try: os.kill(os.getpid(), signal.SIGINT); time.sleep(5)
except KeyboardInterrupt: print("interrupted")'`,
  "trap 'echo leaving' EXIT; exit 3",
  "trap 'echo group; exit 6' TERM; kill -s TERM -- -$$; sleep 5",
  "trap '' TERM; kill 0; echo survived",
  "timeout 0.1 sleep 5; echo $?",
  "timeout -s INT 0.2 sleep 5; echo $?",
  "sleep 0.1 & sleep 0.2 & wait; echo waited",
  "wait; jobs; echo nothing to wait for",
  'echo "$# $? ${!:-none}"',
  "set -e; false; echo unreachable",
  "set -u; echo ${unset_name-default}; nosuchprogram 2>/dev/null; echo $?",
  "cat <<EOF\n$((1 + 2)) 'quoted' \"too\"\nEOF",
  "printf 'all:\\n\\t@echo built >/dev/stderr\\n' >Makefile; echo making; make -s",
  "git init -q . 2>/dev/null; echo x >file; git add file; git status --short >/dev/stdout",
  "env | grep -c MSB_RUN",
];

const lines = (output) => output.split("\n").filter(Boolean).sort();

/** With a session of its own and a pipe for its output, as a CI job has. */
async function inPlainShell(shell, script) {
  const harness = '{ setsid "$0" -c "$1" 2>&1 </dev/null; echo "exit $?" >&2; } | cat';
  const child = spawn("/bin/sh", ["-c", harness, shell, script], { cwd: tempFolder(), env: { PATH: process.env.PATH } });
  const [output, status] = await Promise.all([text(child.stdout), text(child.stderr), once(child, "close")]);
  return { output, exitCode: Number(status.match(/^exit (\d+)\n$/)[1]) };
}

describe.each(["root", "agent"])("as %s", (user) => {
  const owner = newRuntime({ image: DEBIAN, user });
  let handle;
  beforeAll(async () => void (handle = await owner.launch()));
  afterAll(() => owner.destroy(handle));

  describe.each(["/bin/dash", "/bin/bash"])("under %s", (shell) => {
    const runtime = newRuntime({ shell });
    const newFolder = async () => ({ cwd: (await runtime.exec(handle, "mktemp -d")).output.trim() });

    test.each(SCRIPTS)("%j", async (script) => {
      const plain = await inPlainShell(shell, script);
      const { run } = await runsIn({ runtime, handle }).submit(script, await newFolder());
      const { exitCode } = await run.wait();
      let output = "";
      for await (const { data } of run.text()) output += data;
      expect({ output, exitCode }).toEqual(plain);

      // It keeps the two streams apart, and so not their order.
      const direct = await runtime.exec(handle, script, await newFolder());
      expect([lines(direct.output), direct.exitCode]).toEqual([lines(plain.output), plain.exitCode]);
    });

    test("a command has no descriptor but its three streams", async () => {
      const { finish } = runsIn({ runtime, handle });
      // The fourth is the folder that `ls` is reading.
      const listed = { output: "0\n1\n2\n3\n", exitCode: 0 };
      expect([await finish("ls /proc/self/fd"), await runtime.exec(handle, "ls /proc/self/fd")]).toEqual([listed, listed]);
    });

    test.each([5, 20_000])("%i bytes of stdin can be read as /dev/stdin", async (bytes) => {
      const stdin = "x".repeat(bytes);
      expect(await runtime.exec(handle, "cat /dev/stdin", { stdin })).toEqual({ output: stdin, exitCode: 0 });
    });

    test("`pkill -9 -f` with a server's name ends the server, and its run is not lost", async () => {
      const { submit, sh } = runsIn({ runtime, handle });
      const name = unique("my-server");
      const job = await submit(`python3 -uc 'import time; print("up"); time.sleep(600)' ${name}`, { killAfterMs: 600_000 });
      await job.printed("up");
      expect(await sh('exec pgrep -af "$WORDS"', { env: { WORDS: "run|eval|exec|kill|time|wrap|relay|serve" } })).toMatch(/^((1 |.*my-server).*\n)+$/);
      await sh('exec pkill -9 -f "$NAME"', { env: { NAME: name } });
      expect(await job.run.wait()).toEqual({ exitCode: 137, reason: "exited" });
    });

    test("what a command printed before it killed its whole group is not lost", async () => {
      expect(await runtime.exec(handle, "echo hi; kill -9 0")).toEqual({ output: "hi\n", exitCode: -1 });
    });

    test("a run ends with all of its output in the log, although a child still holds that", async () => {
      const { submit, gate } = runsIn({ runtime, handle });
      const { passed, open } = gate();
      const job = await submit(`(${passed}; echo late) & head -c 3000000 /dev/zero; echo last; exit 3`);
      expect(await job.run.wait()).toEqual({ exitCode: 3, reason: "exited" });
      expect((await job.result()).output.slice(-6)).toBe("\0last\n");
      await open();
      await job.printed("last\nlate\n");
    });
  });
});
