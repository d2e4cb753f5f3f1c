import { once } from "node:events";
import { buffer, text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, onTestFinished, test } from "vitest";
import { eventually } from "../support/observe";
import { cuttableRuntime } from "../support/outages";
import { collected, eventsOf, screenOf, TTY } from "../support/processes";
import { numbers, sharedRuns, textOf } from "../support/runs";
import { isLocal, isNative, newRuntime, NONROOT, ON_MICROVM, rejectionOf, unique } from "../support/sandboxes";

/** A run that is killed and removed when the test ends. */
async function started(command, options = {}, image?) {
  const guest = await sharedRuns(image);
  const { run, sessionId } = await guest.submit(command, options);
  onTestFinished(() => run.remove({ kill: true, graceMs: 0 }));
  return { ...guest, run, sessionId };
}

test.skipIf(isNative)("an injected SDK can neither attach nor give a run a terminal", async () => {
  const { run, submit } = await started("true");
  await expect(run.attach().wait()).rejects.toMatchObject({ feature: "attach" });
  await expect(submit("true", TTY)).rejects.toMatchObject({ feature: "tty" });
});

describe.skipIf(!isNative)("attach", () => {
  test("a run that has ended gives its outputs from their offsets, and its exit", async () => {
    const { run } = await started("echo abcdef; echo ghi >&2; exit 137", { separateStderr: true });
    await run.wait();
    const child = run.attach({ from: 2, stderrFrom: 1 });
    const events = eventsOf(child);
    expect(await collected(child)).toEqual({ stdout: "cdef\n", stderr: "hi\n", exitCode: 137, signal: null });
    expect([child.offset, child.stderrOffset, await events]).toEqual([7, 4, [["spawn"], ["exit", 137, null], ["close", 137, null]]]);
    expect(await collected(run.attach({ from: "now" }))).toMatchObject({ stdout: "", stderr: "" });
  });

  test("a run of the original can be watched", async () => {
    const { runtime, handle, original } = await sharedRuns();
    const sessionId = unique();
    await original.admit(sessionId, "echo theirs; exit 3");
    expect(await collected(runtime.getRun(handle, sessionId).attach())).toMatchObject({ stdout: "theirs\n", exitCode: 3 });
  });

  test("no byte is lost or doubled in either direction, through cuts", ON_MICROVM, async () => {
    const { handle, sessionId } = await started("cat", { interactive: true });
    const { runtime, cut } = await cuttableRuntime(handle);
    const [child, sent] = [runtime.getRun(handle, sessionId).attach(), numbers(isLocal ? 2000 : 30_000)];
    const echoed = text(child.stdout);
    await once(child, "spawn");
    let cuts = 0;
    for (let start = 0; start < sent.length; start += 997) {
      const written = new Promise((resolve) => child.stdin.write(sent.slice(start, start + 997), resolve));
      if (start % 4 === 0) cuts += await sleep(start % 3).then(cut);
      await written;
    }
    child.stdin.end();
    expect([(await echoed) === sent, await child.wait(), cuts > 1]).toEqual([true, { exitCode: 0, signal: null }, true]);
  });

  test.for(["data", "iterator", "text"])("`offset` is where to resume for a reader by %s that stops at any point", async (kind) => {
    const { run } = await started("i=0; while [ $i -lt 30 ]; do printf '\\342\\202'; sleep 0.02; printf '\\254%s' $i; i=$((i + 1)); done");
    const pieces = [];
    for (let from = 0, isOver = false; !isOver; ) {
      const child = run.attach({ from });
      if (kind === "text") child.stdout.setEncoding("utf8");
      const take = (piece) => pieces.push(Buffer.from(piece)) % 3 === 0 && child.detach();
      if (kind === "iterator") for await (const piece of child.stdout) await sleep(30, take(piece));
      else await once(child.stdout.on("data", take), "end");
      [from, isOver] = [child.offset, (await child.wait()).exitCode === 0 && child.offset === Buffer.byteLength(await textOf(run))];
    }
    expect(Buffer.concat(pieces).toString()).toBe(await textOf(run));
  });

  test.for([["utf8", "at once"], ["utf8", "late"], ["latin1", "at once"]])("`offset` counts the bytes behind %s text that is read in parts, with the encoding set %s", async ([encoding, when]) => {
    // One of each length, two that are not valid, and a character that is cut off by the end.
    const characters = ["61", "c3a9", "e282ac", "ff", "f09f9880", "e282", "62", "f09f"].map((hex) => Buffer.from(hex, "hex"));
    const octal = Array.from(Buffer.concat(characters), (byte) => `\\${byte.toString(8)}`);
    const { run } = await started(`printf '${octal.slice(0, 4).join("")}'; sleep 0.2; printf '${octal.slice(4).join("")}'`);
    const child = run.attach();
    if (when === "late") await child.wait();
    child.stdout.setEncoding(encoding);
    let offset = 0;
    const parts = encoding === "utf8" ? characters : Array.from(Buffer.concat(characters), (byte) => Buffer.of(byte));
    // Node drops the unfinished end of a stream that has ended before it got its encoding.
    for (const bytes of when === "late" ? parts.slice(0, -1) : parts) {
      expect(child.offset).toBe(offset);
      const text = bytes.toString(encoding);
      await eventually(() => child.stdout.read(text.length)).toBe(text);
      offset += bytes.length;
    }
    expect(child.offset).toBe(offset);
  });

  test("detaching, an abort, disposal and closing the runtime leave the run alone, with what was written", async () => {
    const { run, handle, sessionId } = await started("cat", { interactive: true });
    const leavers = [(child) => child.detach(), (_, { controller }) => controller.abort(), (child) => child[Symbol.dispose](), (_, { runtime }) => runtime.close()];
    for (const [index, leave] of leavers.entries()) {
      const [runtime, controller] = [newRuntime(), new AbortController()];
      const child = runtime.getRun(handle, sessionId).attach({ signal: controller.signal });
      const [events, output] = [eventsOf(child), buffer(child.stdout)];
      await once(child, "spawn");
      const written = new Promise((resolve) => child.stdin.write(`${index}`, resolve));
      if (index === 3) await written;
      await leave(child, { runtime, controller });
      expect([await events, (await output).length]).toEqual([[["spawn"], ["close", null, null]], child.offset]);
    }
    await run.write(".");
    await eventually(() => textOf(run)).toBe("0123.");
  });

  test("a client that leaves before it has joined is quiet, and has the right offset", async () => {
    const { run, handle, sessionId } = await started("echo past; sleep 600");
    await eventually(() => textOf(run)).toBe("past\n");
    const [child, runtime] = [run.attach({ from: "now" }), newRuntime()];
    await child.detach();
    expect(child.offset).toBe(5);
    // The close of a pool is not that of its runtime.
    await runtime.createPool({ labels: { test: sessionId }, size: 0, maxSize: 1 }).close();
    const events = eventsOf(runtime.getRun(handle, sessionId).attach());
    await runtime.close();
    expect(await events).toEqual([["close", null, null]]);
    await expect(runtime.getRun(handle, sessionId).attach().wait()).rejects.toMatchObject({ code: "runtimeClosed" });
  });

  test("`kill` ends the run, and another signal goes to its command", async () => {
    const { run } = await started("trap 'echo got' USR1; echo ready; while :; do sleep 0.1 & wait; done");
    const child = run.attach();
    const shows = screenOf(child);
    await shows(/ready/);
    child.kill("SIGUSR1");
    await shows(/got/);
    child.kill();
    expect([await child.wait(), (await run.status()).state]).toEqual([{ exitCode: null, signal: "SIGTERM" }, "killed"]);
  });

  test("a takeover leaves earlier clients only able to watch, and hands on the saved offset", async () => {
    const { run } = await started("cat", { interactive: true });
    const first = run.attach();
    const shows = screenOf(first);
    await first.write("a", { key: "k" });
    await first.saveOffset(1);
    const leaver = run.attach();
    await once(leaver, "spawn");
    const second = run.attach({ takeOver: true });
    expect([await second.write("a", { key: "k" }), second.savedOffset]).toEqual([{ duplicate: true }, 1]);

    const refused = { code: "runTakenOver" };
    await expect(first.write("x")).rejects.toMatchObject(refused);
    await expect(first.saveOffset(9)).rejects.toMatchObject(refused);
    for (const attempt of [() => first.kill("SIGKILL"), () => first.stdin.end("x")]) {
      attempt();
      expect((await once(first, "error"))[0]).toMatchObject(refused);
    }
    leaver.stdin.write("x");
    await expect(leaver.detach()).rejects.toMatchObject(refused);
    second.stdin.end("b");
    await shows(/^ab$/);
    expect(await first.wait()).toEqual({ exitCode: 0, signal: null });
  });

  test("what cannot be done is an error that says why", async () => {
    const { runtime, handle, run, submit } = await started("sleep 600");
    await expect(runtime.getRun(handle, unique()).attach().wait()).rejects.toMatchObject({ code: "runNotFound" });
    await expect(run.attach({ from: -1 }).wait()).rejects.toThrow('or "now"');
    await expect(run.attach({ form: 1 }).wait()).rejects.toThrow("Did you mean `from`?");
    await expect(submit("true", { ...TTY, separateStderr: true })).rejects.toThrow("a terminal has one output");
    await expect(submit("true", { tty: { cols: 60_000, rows: 60_000 } })).rejects.toThrow("at most 2000 columns");
    const child = run.attach();
    child.stdin.write("x");
    expect((await once(child, "error"))[0]).toMatchObject({ code: "runNotInteractive" });
    await child.detach();
  });

  test("a lost run gives what it wrote, and then an error", async () => {
    const { run, sh } = await started("echo before; sleep 600");
    await eventually(() => textOf(run)).toBe("before\n");
    await sh(`kill -9 ${(await run.status()).commandId}`);
    const child = run.attach();
    const shows = screenOf(child);
    expect(await rejectionOf(child.wait())).toMatchObject({ code: "runLost" });
    await shows(/^before\n$/);
  });

  test("`abandonAfterMs` spares a run that has a client, and then ends it or removes what is left of it", ON_MICROVM, async () => {
    const abandonAfterMs = isLocal ? 15_000 : 2000;
    const { run, runtime, handle, submit, alive, sh } = await started("sleep 600 & echo $!; wait", { abandonAfterMs });
    const [child, ended] = [run.attach(), await submit("true", { abandonAfterMs })];
    await child.saveOffset(0);
    await run.attach({ takeOver: true }).detach();
    await eventually(ended.listed).toBeUndefined();
    await sleep(abandonAfterMs / 2);
    const pid = (await textOf(run)).trim();
    expect(await alive([pid])).toEqual([pid]);
    await child.detach();
    await eventually(async () => (await runtime.listRuns(handle)).filter(({ sessionId }) => sessionId === run.sessionId)).toEqual([]);
    expect(await alive([pid])).toEqual([]);
    await eventually(() => sh("cat /proc/[0-9]*/comm 2>/dev/null; :")).not.toContain("msb-janitor");
  });
});

describe.skipIf(!isNative)("a run on a terminal", () => {
  test("it has a size, job control and Ctrl-C, for every client that watches", ON_MICROVM, async () => {
    const { run } = await started("PS1='ready> ' sh -i", TTY, NONROOT);
    const [typist, watcher] = [run.attach(), run.attach()];
    const shows = screenOf(watcher);
    typist.stdin.write("echo $TERM $(stty size) $(id -u)\n");
    await shows(/xterm-256color 30 100 1000/);
    expect(watcher.tty).toEqual(TTY.tty);
    typist.resize(77, 11);
    typist.stdin.write("stty size | cat - /dev/tty\n");
    await shows(/11 77\r\n$/);
    typist.stdin.write("\x1a");
    await shows(/Stopped[^]*ready> /);
    await typist.detach();

    const next = run.attach({ from: "now" });
    next.stdout.resume();
    next.stdin.write("fg\n");
    await shows(/fg\r\n.*tty\r\n$/);
    next.stdin.write("back\n");
    await shows(/back\r\nback\r\n$/);
    next.stdin.write("\x03");
    await shows(/\^C[^]*ready> /);
    next.stdin.write("exit 7\n");
    expect(await Promise.all([next.wait(), watcher.wait()])).toMatchObject([{ exitCode: 7 }, { exitCode: 7 }]);
  });

  test("all that a command wrote is kept, and the end of input is Ctrl-D", async () => {
    const { run } = await started("stty -echo; echo ready; cat; seq 20000", TTY);
    await eventually(() => textOf(run)).toContain("ready");
    await run.write("half a line");
    await run.endInput();
    await run.wait();
    expect((await textOf(run)).replaceAll("\r", "")).toBe(`ready\nhalf a line${numbers(20_000)}`);
  });

  test("typing keeps no file for each key", async () => {
    const { run, sh, sessionId } = await started("cat", TTY);
    const child = run.attach();
    const shows = screenOf(child);
    for (let key = 0; key < 300; key++) await new Promise((resolve) => child.stdin.write("k", resolve));
    await shows(/^k{300}$/);
    await eventually(() => sh(`ls /tmp/microsandbox-run/${sessionId}/in | wc -l`)).toBe("3\n");
    await child.detach();
  });
});
