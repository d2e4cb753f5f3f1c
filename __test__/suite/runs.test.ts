import { MicrosandboxRunLostError, MicrosandboxRunNotFinishedError, MicrosandboxSessionConflictError } from "@agent-relay/microsandbox";
import { describe, expect, test } from "vitest";
import { runDirectory } from "../guest/original";
import { eventually } from "../support/observe";
import { PROCESS_GONE, runsIn, sharedRuns, textOf, withTimes } from "../support/runs";
import { BUSYBOX, isLocal, isNative, MINIMAL, newRuntime, NONROOT, ON_MICROVM, rejectionOf, unique } from "../support/sandboxes";

describe("submitting", () => {
  test("a run is polled while it goes on, and adopted before and after its end", async () => {
    const { sh, submit, gate } = await sharedRuns();
    const { passed, open } = gate();
    const ledger = `/tmp/${unique()}`;
    const command = `echo x >>${ledger}; echo out; echo err >&2; ${passed}; exit 3`;
    const job = await submit(command);
    const { sessionId, commandId } = job;
    expect(job.reconciled).toBeUndefined();

    await eventually(job.logs).toEqual({ output: "out\nerr\n", exitCode: null, cmdId: commandId });
    expect(await job.status()).toEqual({ exitCode: null });
    expect(await rejectionOf(job.result())).toBeInstanceOf(MicrosandboxRunNotFinishedError);
    expect(await submit(command, { sessionId })).toMatchObject({ commandId, reconciled: true });
    expect(await rejectionOf(submit(`${command}\n`, { sessionId }))).toBeInstanceOf(MicrosandboxSessionConflictError);

    await open();
    await eventually(job.status).toEqual({ exitCode: 3 });
    expect(await submit(command, { sessionId })).toMatchObject({ commandId, reconciled: true });
    expect(await job.result()).toEqual({ output: "out\nerr\n", exitCode: 3 });
    expect(await sh(`cat ${ledger}`)).toBe("x\n");
  });

  test("of identical submits at once, one is admitted and the others adopt it", async () => {
    const { handle, sh } = await sharedRuns();
    const clients = [1, 2, 3].map(() => runsIn({ runtime: newRuntime(), handle }));
    await Promise.all(clients.map((client) => client.sh("true")));
    for (let round = 0; round < (isLocal ? 2 : 10); round++) {
      const sessionId = unique();
      const jobs = await Promise.all(clients.map(({ submit }) => submit(`echo x >>/tmp/${sessionId}`, { sessionId })));
      expect(jobs.filter((job) => !job.reconciled)).toHaveLength(1);
      expect(new Set(jobs.map((job) => job.commandId)).size).toBe(1);
      await jobs[0].run.wait();
      expect(await sh(`cat /tmp/${sessionId}`)).toBe("x\n");
    }
  });

  test("a 300 KB command runs, is adopted, and conflicts with one that differs in its last byte", async () => {
    const { submit } = await sharedRuns();
    const command = `text='${"é".repeat(150_000)}'; printf %s "$text" | wc -c; exit 4`;
    const job = await submit(command);
    const { sessionId, commandId } = job;
    await job.run.wait();
    expect(await job.result()).toEqual({ output: "300000\n", exitCode: 4 });
    expect(await submit(command, { sessionId })).toMatchObject({ commandId, reconciled: true });
    expect(await rejectionOf(submit(command.replace(/4$/, "5"), { sessionId }))).toBeInstanceOf(MicrosandboxSessionConflictError);
  });

  test("an unusable runStateDir is named, and nothing runs", async () => {
    const { handle, sh } = await sharedRuns();
    const { submit } = runsIn({ runtime: newRuntime({ runStateDir: "/proc/x" }), handle });
    const mark = `/tmp/${unique()}`;
    const error = await rejectionOf(submit(`: >${mark}`));
    expect(error).not.toBeInstanceOf(MicrosandboxSessionConflictError);
    expect(error.message).toContain('"/proc/x"');
    await sh(`[ ! -e ${mark} ]`);
  });

  test.each([
    ["sessionId", { sessionId: "" }],
    ["killAfterMs", { killAfterMs: 0 }],
    ["killAfterMs", { killAfterMs: Number.NaN }],
    ["keepAwake", { keepAwake: "yes" }],
    ["stdin", { stdin: "text" }],
    ["/nope", { cwd: "/nope" }],
  ])("the refusal of a bad option names %s, and leaves no record: %o", async (named, options) => {
    const { runtime, handle, submit } = await sharedRuns();
    const sessionId = unique();
    const error = await rejectionOf(submit("true", { sessionId, ...options }));
    // An injected SDK's own error passes through.
    expect(error.message).toContain(options.cwd && !isNative ? "ExecFailed" : named);
    expect(await runtime.getRun(handle, sessionId).wait().catch(({ reason }) => reason)).toContain("directory is gone");
  });
});

describe("the command's surroundings", () => {
  test.each([
    ["names that a script might use", { cmd: "c", dir: "d", d: "1", c: "2", p: "3", v: "4", s: "5", i: "x y", k: "*" }],
    ["values that would derail a script", { PATH: "/nowhere", IFS: "0123456789/", CDPATH: "/etc", HOME: "", LC_ALL: "nonsense" }],
  ])("it sees the environment, folder and umask that exec sees, with %s", ON_MICROVM, async (_, env) => {
    const { sh, finish } = await sharedRuns();
    const command = "/bin/env | /bin/sort; pwd; umask; echo $# $0; /bin/cat";
    const options = { env, cwd: "/etc" };
    const expected = await sh(`${command} </dev/null`, options);
    for (const name of Object.keys(env)) expect(expected).toContain(`\n${name}=`);
    expect(await finish(command, options)).toEqual({ output: expected, exitCode: 0 });
  });

  test("a command and its output are private to the user that ran it", async () => {
    const { sh, submit } = await sharedRuns(BUSYBOX);
    const job = await submit("echo token-123");
    await job.run.wait();
    const read = `cat ${runDirectory(job.sessionId)}/cmd ${runDirectory(job.sessionId)}/out`;
    expect(await sh(read)).toBe("echo token-123token-123\n");
    const asAnother = await sh(`su agent -s /bin/sh -c 'id -un; ${read}' 2>&1; :`);
    expect(asAnother).toMatch(/^agent\n(.*Permission denied\n){2}$/);
  });

  test.each([
    [MINIMAL, "0"],
    [NONROOT, "1000"],
  ])("%s runs, adopts, follows, kills, lists and removes", async (image, uid) => {
    const { submit, finish } = await sharedRuns(image);
    const command = "id -u; sleep 600";
    const job = await submit(command);
    const { sessionId, commandId } = job;
    await eventually(job.logs).toMatchObject({ output: `${uid}\n` });
    expect(await submit(command, { sessionId })).toMatchObject({ commandId, reconciled: true });
    await job.run.kill();
    expect(await job.listed()).toEqual(withTimes({ sessionId, commandId, state: "killed", exitCode: 143 }));
    const followed = await textOf(job.run, { follow: true }).catch(({ message }) => message);
    // An injected SDK can carry raw bytes only as a dump.
    expect(followed).toContain(isNative || image !== MINIMAL ? `${uid}\n` : "od: not found");
    await job.run.remove();
    expect(await finish(`: ${"x".repeat(300_000)}; echo long`, { sessionId })).toEqual({ output: "long\n", exitCode: 0 });
  });
});

describe("polling", () => {
  test("polls around a run's end give no answer but running and the exit code", async () => {
    const { submit } = await sharedRuns();
    for (let round = 0; round < (isLocal ? 3 : 20); round++) {
      const job = await submit("sleep 0.03; exit 7");
      const poll = async () => (await job.status()).exitCode ?? poll();
      expect(await Promise.all([poll(), poll(), poll()])).toEqual([7, 7, 7]);
    }
  });

  test("a run whose wrapper was killed is lost under every method, and is not started again", async () => {
    const { sh, submit } = await sharedRuns();
    const command = "echo $$; exec sleep 600";
    const job = await submit(command);
    const { sessionId, commandId } = job;
    await job.printed("\n");
    const output = await textOf(job.run);
    const waiting = rejectionOf(job.run.wait());
    await sh(`kill -9 ${commandId} ${output}`);

    for (const error of [await waiting, await rejectionOf(job.status()), await rejectionOf(job.result())]) {
      expect(error).toBeInstanceOf(MicrosandboxRunLostError);
      expect(error).toMatchObject({ sessionId, commandId, reason: PROCESS_GONE });
    }
    expect(await job.listed()).toEqual(withTimes({ sessionId, commandId, state: "lost", exitCode: null }));
    expect(await submit(command, { sessionId })).toMatchObject({ commandId, reconciled: true });
    expect(await job.logs()).toMatchObject({ output });
  });

  test("a dead wrapper that nobody has reaped is lost", async () => {
    const { runtime, handle, sh, submit } = await sharedRuns();
    const parent = await submit("sleep 600 & echo $!; exec sleep 600");
    await parent.printed("\n");
    const pid = (await textOf(parent.run)).trim();
    const sessionId = unique();
    await sh(`mkdir ${runDirectory(sessionId)} && cd ${runDirectory(sessionId)} && printf true >cmd && printf ${pid} >pid &&
      cat /proc/sys/kernel/random/boot_id >boot && cut -d' ' -f22 /proc/${pid}/stat >start`);
    expect(await runtime.getScriptStatus(handle, sessionId, pid)).toEqual({ exitCode: null });

    await sh(`kill -9 ${pid}`);
    await eventually(() => sh(`cut -d' ' -f3 /proc/${pid}/stat`)).toBe("Z\n");
    expect(await rejectionOf(runtime.getScriptStatus(handle, sessionId, pid))).toMatchObject({ reason: PROCESS_GONE });
    await parent.run.kill();
  });

  test("the tail of a log is measured in raw bytes, and cut on a character", async () => {
    const { finish } = await sharedRuns();
    const euros = await finish("yes € | head -n 70000 | tr -d '\\n'");
    expect(euros).toEqual({ output: "€".repeat(66_666), exitCode: 0, truncated: true });
    const invalid = await finish("head -c 70000 /dev/zero | tr '\\0' '\\377'");
    expect(invalid).toEqual({ output: "\ufffd".repeat(70_000), exitCode: 0 });
  });

  test.skipIf(!isNative)("a run that prints 140 MB, more than /tmp holds, gives its exit code and its tail", async () => {
    const { submit } = await sharedRuns();
    const job = await submit("dd if=/dev/zero bs=1000000 count=140 2>/dev/null && echo end && exit 5");
    expect(await job.run.wait()).toEqual({ exitCode: 5, reason: "exited" });
    expect(await job.result()).toEqual({ output: `${"\0".repeat(199_996)}end\n`, exitCode: 5, truncated: true });
    expect(await textOf(job.run, { from: 140_000_000 })).toBe("end\n");
    await job.run.remove();
  });
});

describe("during an upgrade", () => {
  test("the original polls and adopts our runs", async () => {
    const { submit, gate, original } = await sharedRuns();
    const { passed, open } = gate();
    const command = `echo ours; ${passed}; exit 6`;
    const { sessionId, commandId, run } = await submit(command, { sessionId: unique("é/") });
    expect(await original.status(sessionId)).toBe("RUNNING");
    expect(await original.admit(sessionId, command)).toBe(`CLAIMED ${commandId}`);
    await open();
    await run.wait();
    expect(await original.status(sessionId)).toBe("EXIT 6");
    expect(await original.log(sessionId)).toBe("ours\n");
  });

  test("we adopt, follow, await, list and remove the original's runs", async () => {
    const { runtime, handle, submit, gate, original } = await sharedRuns();
    await runtime.listRuns(handle);
    const { passed, open } = gate();
    const [sessionId, hashedId] = [unique("é/"), unique("x".repeat(200))];
    const command = `echo theirs; ${passed}; echo done; exit 6`;
    const [, commandId] = (await original.admit(sessionId, command)).split(" ");
    const [, hashedCommandId] = (await original.admit(hashedId, "exit 2")).split(" ");

    const job = await submit(command, { sessionId });
    expect(job).toMatchObject({ commandId, reconciled: true });
    expect(await job.listed()).toEqual(withTimes({ sessionId, commandId, state: "running", exitCode: null }));
    const ending = Promise.all([textOf(job.run, { follow: true }), job.run.wait()]);
    await open();
    expect(await ending).toEqual(["theirs\ndone\n", { exitCode: 6, reason: "exited" }]);
    await runtime.getRun(handle, hashedId).wait();
    expect(await runtime.listRuns(handle)).toContainEqual(withTimes({ sessionId: null, commandId: hashedCommandId, state: "exited", exitCode: 2 }));
    await job.run.remove();
    expect(await original.status(sessionId)).toBe("MISSING");
  });
});
