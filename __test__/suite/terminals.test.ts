// A terminal behaves as under sshd.

import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { MIB } from "../support/observe";
import { collected, sandbox, screenOf, TTY } from "../support/processes";
import { BUSYBOX, DEBIAN, isLocal, isNative, MINIMAL, NONROOT, ON_MICROVM } from "../support/sandboxes";

async function interactiveBash() {
  const place = await sandbox(DEBIAN);
  const child = place.spawn("bash", ["--norc", "-i"], { ...TTY, env: { PS1: "ready> " } });
  const shows = screenOf(child);
  await shows("ready> ");
  return { ...place, child, shows };
}

describe.skipIf(!isNative)("a terminal", () => {
  test.for([BUSYBOX, DEBIAN, MINIMAL])("on %s has a TERM, Ctrl-C and an end of input", async (image) => {
    const child = (await sandbox(image)).script('[ -t 0 ] && echo "$TERM" >&2; trap "echo caught" INT; (echo waiting; exec sleep 600); cat; echo end', TTY);
    const shows = screenOf(child);
    await shows("xterm-256color\r\nwaiting");
    child.stdin.write("\x03");
    await shows("caught");
    child.stdin.end("no line end");
    expect(await child.wait()).toEqual({ exitCode: 0, signal: null });
    await shows("no line endno line endend");
  });

  test("has its size, and a resize is signalled", ON_MICROVM, async () => {
    const { script, runtime } = await sandbox(NONROOT);
    const child = script("trap 'stty size' WINCH; stty size; while :; do read -r line; done", TTY);
    const shows = screenOf(child);
    await shows("30 100");
    child.resize(132, 43);
    child.stdin.write("\n");
    await shows("43 132");
    expect(runtime.capabilities.pty).toBe(true);
  });

  test("holds a fast writer back without stopping its job", async () => {
    const { child, shows } = await interactiveBash();
    child.stdout.pause();
    child.stdin.write("seq 1 1000000; echo status=$?\n");
    await sleep(1500);
    child.stdout.resume();
    await shows(/status=\d+/);
    await shows("1000000\r\nstatus=0");
  });

  test("passes Ctrl-C to a job that floods it", async () => {
    const { child, shows, sh } = await interactiveBash();
    child.stdin.write("yes\n");
    await shows("y\r\ny\r\n");
    await sleep(1500);
    child.stdin.write("\x03");
    await shows(/ready> $/);
    expect(await sh(`pgrep -s ${child.pid} -l`)).toBe(`${child.pid} bash\n`);
  });

  test("belongs to its user, who has SIGPIPE as usual", ON_MICROVM, async () => {
    const { script } = await sandbox(NONROOT);
    const { stdout } = await collected(script("yes | head -1; echo a >/dev/stderr; echo b >/dev/tty; stat -Lc %u /dev/stdin", TTY));
    expect(stdout).toBe("y\r\na\r\nb\r\n1000\r\n");
  });

  test("whose input is not read holds up no other call, with dash alone", ON_MICROVM, async () => {
    const { script, sh } = await sandbox(MINIMAL);
    const child = script("exec sleep 600", TTY);
    child.stdout.resume();
    child.stdin.write(Buffer.alloc((isLocal ? 1 : 4) * MIB, "unread\n"));
    await once(child, "spawn");
    await sleep(1000);
    expect(await sh("echo answered", { timeoutMs: 30_000 })).toBe("answered\n");
    child.kill();
    expect(await child.wait()).toEqual({ exitCode: null, signal: "SIGTERM" });
  });

  test("closes with its shell, and leaves a background job running", async () => {
    const { child, shows, sh } = await interactiveBash();
    const closed = once(child, "close");
    child.stdin.write("sleep 600 &\nexit 3\n");
    expect(await Promise.race([closed, sleep(20_000, "still open")])).toEqual([3, null]);
    await shows("exit\r\n");
    expect(await sh(`pgrep -s ${child.pid} -c sleep`)).toBe("1\n");
  });

  test("still shows a prompt after its process has held no descriptor of it", async () => {
    const child = (await sandbox()).script("exec </dev/null >/dev/null 2>&1; sleep 0.3; echo password: >/dev/tty; read -r word </dev/tty; exit $word", TTY);
    await screenOf(child)("password:");
    child.stdin.write("7\n");
    expect(await child.wait()).toEqual({ exitCode: 7, signal: null });
  });

  test("is not inherited by another command", async () => {
    const { script, sh } = await sandbox();
    await once(script("exec sleep 600", TTY), "spawn");
    expect(await sh("ls -l /proc/self/fd/")).not.toMatch(/ptmx|pts/);
  });
});
