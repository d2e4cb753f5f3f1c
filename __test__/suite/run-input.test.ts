import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { eventually, MIB, sha256 } from "../support/observe";
import { cuttableRuntime } from "../support/outages";
import { collect, runsIn, sharedRuns, textOf } from "../support/runs";
import { BUSYBOX, cloudControls, DEBIAN, isLocal, isNative, MINIMAL, newRuntime, NONROOT, ON_MICROVM, ownSandbox, rejectionOf, startProcess, unique } from "../support/sandboxes";

const INTERACTIVE = { interactive: true };
const bytesOf = async (run, options?) => Buffer.concat((await collect(run.output(options))).map(({ data }) => data));
const codeOf = async (promise) => (await rejectionOf(promise)).code;

describe.skipIf(!isNative)("an interactive run", () => {
  for (const image of [BUSYBOX, NONROOT, MINIMAL]) test(`on ${image} takes each key once, from any runtime, and answers`, image === MINIMAL ? ON_MICROVM : {}, async () => {
    const { submit, handle } = await sharedRuns(image);
    const command = 'while read -r line; do echo "got $line"; done </dev/stdin; exit 3';
    const { run, sessionId } = await submit(command, INTERACTIVE);
    const [other, answers] = [newRuntime().getRun(handle, sessionId), run.text({ follow: true })];
    for (const key of ["turn 1", "../'$(x)\n"]) {
      const answer = answers.next();
      await sleep(200);
      expect(await run.write(`${key.length}\n`, { key })).toEqual({ duplicate: false });
      expect((await answer).value.data).toBe(`got ${key.length}\n`);
    }
    expect(await other.write(Buffer.from("6\n"), { key: "turn 1" })).toEqual({ duplicate: true });
    expect(await codeOf(other.write("7\n", { key: "turn 1" }))).toBe("inputConflict");

    await Promise.all([other.write("a"), other.write(""), other.write(new Uint8Array([97, 10])), other.endInput(), other.endInput()]);
    expect(await run.wait()).toEqual({ exitCode: 3, reason: "exited" });
    expect(await textOf(run)).toBe("got 6\ngot 9\ngot aa\n");
    expect([await run.write("6\n", { key: "turn 1" }), await run.endInput(), await codeOf(run.write("new"))]).toEqual([{ duplicate: true }, undefined, "inputClosed"]);
    await answers.return();
  });

  test("takes binary data and 8 MiB while its command is not reading", async () => {
    const { submit, gate } = await sharedRuns();
    const { passed, open } = gate();
    const { run } = await submit(`${passed}; cat`, INTERACTIVE);
    const messages = [Buffer.from([0, 255, 13, 10, 4]), randomBytes(8 * MIB), randomBytes(70_000)];
    await Promise.all([...messages.map((message) => run.write(message)), run.endInput()]);
    await open();
    expect(sha256(await bytesOf(run, { follow: true }))).toBe(sha256(Buffer.concat(messages)));
    expect(await rejectionOf(run.write(Buffer.alloc(16 * MIB + 1)))).toMatchObject({ name: "RangeError", field: "data" });
  });

  test("refuses a new write once it cannot be delivered, and says why", async () => {
    const { submit, sh, runtime, handle } = await sharedRuns();
    const [plain, ended, closed, lost] = await Promise.all([submit("sleep 600"), submit("true", INTERACTIVE), submit("sleep 600", INTERACTIVE), submit("cat", INTERACTIVE)]);
    await Promise.all([ended.run.wait(), closed.run.endInput(), lost.run.write("x", { key: "k" })]);
    await sh(`kill -9 ${lost.commandId}`);
    await rejectionOf(lost.run.wait());
    const runs = [plain.run, ended.run, closed.run, lost.run, runtime.getRun(handle, unique())];
    expect(await Promise.all(runs.map((run) => codeOf(run.write("x"))))).toEqual(["runNotInteractive", "inputClosed", "inputClosed", "runLost", "runNotFound"]);
    expect([await codeOf(plain.run.endInput()), await lost.run.write("x", { key: "k" })]).toEqual(["runNotInteractive", { duplicate: true }]);
    await Promise.all([plain, closed].map(({ run }) => run.remove({ kill: true })));
  });

  test("keeps its stdin open whatever becomes of its user's other processes, and with no room for more", async () => {
    const { submit, sh } = runsIn(await ownSandbox({ image: DEBIAN }));
    const killOthers = "for p in /proc/[0-9]*; do [ $p = /proc/$$ ] || [ $p = /proc/$PPID ] || kill -9 ${p##*/}; done 2>/dev/null";
    const { run, commandId, printed } = await submit(`${killOthers}; echo ready; read -r line && echo "$line"`, INTERACTIVE);
    await printed("ready");
    await sh(`prlimit --nproc=0 --pid ${commandId} || :`, { user: "root" });
    await run.write("hello\n");
    expect([await run.wait(), await textOf(run)]).toEqual([{ exitCode: 0, reason: "exited" }, "ready\nhello\n"]);
  });

  test("leaves no process behind, though its input was never ended or read", async () => {
    const { submit, aides, gate } = await sharedRuns();
    const { passed, open } = gate();
    const jobs = await Promise.all([0, 1].map(() => submit(passed, { ...INTERACTIVE, separateStderr: true })));
    await jobs[0].run.write(Buffer.alloc(MIB));
    expect(await aides(jobs[0].sessionId)).toBeGreaterThan(0);
    await open();
    for (const { sessionId } of jobs) await eventually(() => aides(sessionId), 20_000).toBe(0);
  });

  test.skipIf(isLocal)("a write whose answer is lost is no duplicate, and a full disk takes none of one", async () => {
    const { submit, handle, sh } = runsIn(await ownSandbox({ image: BUSYBOX, labels: { "testbed.disk-mib": "64" } }));
    const { run } = await submit("cat", INTERACTIVE);
    const cloud = await cloudControls();
    await sh("sleep 0.2");
    await cloud.fault({ route: "agent", name: handle.id, action: "cut", direction: "toClient", frame: 1 });
    expect(await run.write("a", { key: "a" })).toEqual({ duplicate: false });
    expect((await cloud.faults())[0].fired).toBe(1);

    await eventually(() => textOf(run)).toBe("a");
    await sh("cat /dev/zero >/var/tmp/filler; :");
    expect([await codeOf(run.write("b".repeat(70_000), { key: "b" })), await run.write("a", { key: "a" })]).toEqual(["diskFull", { duplicate: true }]);
    await sh("rm /var/tmp/filler");
    await Promise.all([run.write("c", { key: "b" }), run.endInput()]);
    expect(await textOf(run, { follow: true })).toBe("ac");
  });

  const stress = process.env.TESTBED_LONG_WAITS || !isLocal ? { each: 250, cuts: 100, kills: 20 } : { each: 12, cuts: 4, kills: 2 };
  test(`gets ${4 * stress.each} messages from 4 writers once, whole and in order, through ${stress.cuts} cuts and ${stress.kills} deaths`, { ...ON_MICROVM, timeout: 3_000_000 }, async () => {
    const { submit, handle } = runsIn(await ownSandbox({ image: NONROOT }));
    const { run, sessionId } = await submit("cat", INTERACTIVE);
    const { cut, overrides } = await cuttableRuntime(handle);
    const message = (writer, number) => `${writer} ${number} ${"abcd"[writer].repeat(number % 25 === 3 ? 100_000 : number)}\n`;
    // A new writer goes back two messages, as one with an old checkpoint would.
    const body = `const run = newRuntime(input.overrides).getRun(input.handle, input.sessionId), message = ${message};
      for (let number = input.from; number < input.each; number++) {
        const { duplicate } = await run.write(message(input.writer, number), { key: input.writer + "/" + number });
        console.log(number, duplicate);
      }`;
    const [children, done, claims] = [[], [0, 0, 0, 0], []];
    let [cuts, kills] = [0, 0];
    const disturb = async () => {
      const progress = done.reduce((sum, count) => sum + count) / (4 * stress.each * 0.9);
      await sleep(Math.random() * 10);
      if (cuts < Math.min(progress, 1) * stress.cuts && cut() > 0) cuts++;
      const victim = children.filter((child, writer) => !child.killed && done[writer] < stress.each - 3).at(-(kills % 2));
      if (victim && kills < Math.min(progress * 2, 1) * stress.kills) kills += Number(victim.kill("SIGKILL"));
    };
    await Promise.all(done.map(async (_, writer) => {
      while (done[writer] < stress.each) {
        const { child, ended } = startProcess(body, { handle, overrides, sessionId, writer, from: Math.max(0, done[writer] - 2), each: stress.each });
        children[writer] = child;
        child.stdout.on("data", (lines) => {
          for (const [, number, duplicate] of lines.matchAll(/(\d+) (\w+)/g)) {
            done[writer] = Math.max(done[writer], Number(number) + 1);
            if (duplicate === "false") claims.push(`${writer}/${number}`);
            void disturb();
          }
        });
        const { code, signal, stderr } = await ended;
        expect(signal ?? code, stderr).toBeOneOf([0, "SIGKILL"]);
      }
    }));
    await run.endInput();

    const lines = (await textOf(run, { follow: true })).split(/(?<=\n)/);
    expect([lines.length, cuts, kills, new Set(claims).size]).toEqual([4 * stress.each, stress.cuts, stress.kills, claims.length]);
    for (const writer of done.keys()) {
      const sent = Array.from({ length: stress.each }, (_, number) => message(writer, number));
      expect(sha256(lines.filter((line) => line.startsWith(`${writer} `)).join(""))).toBe(sha256(sent.join("")));
    }
  });
});

describe("separateStderr", () => {
  test("keeps stderr in a log of its own, which is whole when the run ends", ON_MICROVM, async () => {
    const { submit, gate } = await sharedRuns(NONROOT);
    const { passed, open } = gate();
    const job = await submit(`echo out; echo one >&2; ${passed}; echo two >/dev/fd/2; seq 50000 >&2`, { separateStderr: true });
    const errors = job.run.text({ stream: "stderr", follow: true });
    expect((await errors.next()).value).toEqual({ data: "one\n", nextOffset: 4 });
    const rest = collect(errors);
    await open();
    await job.run.wait();
    const whole = await textOf(job.run, { stream: "stderr" });
    expect(whole).toMatch(/^one\ntwo\n1\n[^]*\n50000\n$/);
    expect([(await rest).map(({ data }) => data).join(""), await textOf(job.run), (await job.result()).output]).toEqual([whole.slice(4), "out\n", "out\n"]);
  });

  test("has maxLogBytes for each log, and a run without it has no stderr to read", async () => {
    const { submit } = await sharedRuns();
    const { run } = await submit("echo out; yes >&2", { separateStderr: true, maxLogBytes: 1000 });
    expect([(await run.wait()).reason, await textOf(run), await textOf(run, { stream: "stderr" })]).toEqual(["log-limit", "out\n", "y\n".repeat(500)]);
    const plain = await submit("true");
    expect(await rejectionOf(textOf(plain.run, { stream: "stderr" }))).toMatchObject({ field: "stream", message: expect.stringContaining("separateStderr") });
  });
});
