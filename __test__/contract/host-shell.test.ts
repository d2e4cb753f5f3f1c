// The double runs each request in this machine's /bin/sh, so the kernel's real limits apply.
import { MICROSANDBOX_RUN_ADMIT_SCRIPT, MICROSANDBOX_RUN_LOG_SCRIPT, MICROSANDBOX_RUN_STATUS_SCRIPT } from "@agent-relay/microsandbox/internal";
import { execFile } from "node:child_process";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { execOutput } from "./double";
import { BOX, rejection, setup, temporaryFolder, until } from "./support";

const MIB = 1024 * 1024;
const PATIENTLY = { timeout: 20_000, interval: 20 };

function run(program: string, args: string[], options: object = {}) {
  return new Promise<ReturnType<typeof execOutput>>((resolve) => {
    const child = execFile(program, args, { ...options, encoding: "utf8" }, (_error, stdout, stderr) => resolve(execOutput(stdout, stderr, child.exitCode)));
    child.stdin?.end();
  });
}

function onHostShell() {
  const runStateDir = temporaryFolder();
  const context = setup({ runStateDir });
  // The scripts find the cgroup tree beside the procfs, and must leave this machine's alone.
  const contained = (args: string[]) => args.map((arg) => (arg === "/proc" ? join(runStateDir, "proc") : arg));
  Object.assign(context.double.on, {
    exec: ({ program, args, cwd, envs }: any) => run(program, contained(args), { cwd, env: { PATH: process.env.PATH, ...envs } }),
    mkdir: (path: string) => mkdirSync(path, { recursive: true }),
    write: writeFileSync,
  });
  return { ...context, runStateDir };
}

/** A command of exactly this many bytes, whose output shows that its start and its end both ran. */
function commandOf(bytes: number) {
  const [start, end] = ["printf 'é%s' \"$A\" #", "\necho ' end'; exit 3\n"];
  const padding = bytes - Buffer.byteLength(start + end);
  return start + "€".repeat(Math.floor(padding / 3)) + "x".repeat(padding % 3) + end;
}

describe("a large command", { timeout: 60_000 }, () => {
  const SIZES = [131_071, 131_072, 300_000, 8 * MIB];

  test.each(SIZES)("of %i bytes runs", async (bytes) => {
    const { runtime } = onHostShell();
    expect(await runtime.exec(BOX, commandOf(bytes), { env: { A: "a" } })).toStrictEqual({ output: "éa end\n", exitCode: 3 });
  });

  test.each(SIZES)("of %i bytes runs durably, and is adopted only by its exact text", async (bytes) => {
    const { runtime, runStateDir } = onHostShell();
    const [command, options] = [commandOf(bytes), { sessionId: "big", env: { A: "a" } }];
    const { commandId } = await runtime.startExec(BOX, command, options);
    expect(await vi.waitFor(() => runtime.getExecLogs(BOX, "big", commandId), PATIENTLY)).toStrictEqual({ output: "éa end\n", exitCode: 3 });
    expect(readFileSync(join(runStateDir, "big/cmd"), "utf8") === command).toBe(true);
    expect(await runtime.startExec(BOX, command, options)).toStrictEqual({ sessionId: "big", commandId, reconciled: true });
    expect((await rejection(runtime.startExec(BOX, command.replace("exit 3", "exit 4"), options))).name).toBe("MicrosandboxSessionConflictError");
  });

  test.each(["exec", "startExec"])("past 8 MiB is refused by %s, with the limit", async (method) => {
    const { runtime, double } = setup();
    const { message } = await rejection(runtime[method](BOX, commandOf(8 * MIB + 1)));
    expect(message.slice(0, 500)).toMatch(/command.*(8 MiB|8388608)/);
    expect(double.timeline).toStrictEqual([]);
  });
});

describe("the exported scripts, run directly with a made-up procfs", { timeout: 60_000 }, () => {
  function scripts() {
    const root = temporaryFolder();
    const [state, procfs] = [join(root, "state"), join(root, "proc")];
    const directory = join(state, "job");
    const script = async (text: string, ...args: string[]) => (await run("/bin/sh", ["-c", text, "any-name", ...args])).stdout();
    return {
      directory,
      admit: (command: string) => script(MICROSANDBOX_RUN_ADMIT_SCRIPT, command, directory, state, "/bin/sh", procfs),
      status: () => script(MICROSANDBOX_RUN_STATUS_SCRIPT, directory, procfs),
      log: (bytes: number) => script(MICROSANDBOX_RUN_LOG_SCRIPT, join(directory, "out"), String(bytes)),
      setStartTicks(pid: number, ticks: number) {
        mkdirSync(join(procfs, String(pid)), { recursive: true });
        writeFileSync(join(procfs, String(pid), "stat"), `${pid} (a) b) S ${"0 ".repeat(18)}${ticks} 0 0\n`);
      },
    };
  }

  test("admit, adopt, refuse, report and tail", async () => {
    const { admit, status, log } = scripts();
    expect([await status(), await log(9)]).toStrictEqual(["MISSING\n", ""]);
    const command = "echo out; echo err >&2; exit 7";
    const admitted = await admit(command);
    expect(admitted).toMatch(/^ADMITTED \d+\n$/);
    await vi.waitFor(async () => expect(await status()).toBe("EXIT 7\n"), PATIENTLY);
    expect(await admit(command)).toBe(admitted.replace("ADMITTED", "CLAIMED"));
    expect(await admit(`${command}\n`)).toBe("CONFLICT\n");
    expect([await log(99), await log(4)]).toStrictEqual(["out\nerr\n", "err\n"]);
  });

  test("admit returns while the command runs, and killing the printed pid alone loses the run", async () => {
    const { admit, status } = scripts();
    const marker = join(temporaryFolder(), "running");
    const pid = Number((await admit(`: >'${marker}'; while [ -e '${marker}' ]; do sleep 0.1; done`)).split(" ")[1]);
    await until(() => existsSync(marker));
    expect(await status()).toBe("RUNNING\n");
    expect(pid).toBeGreaterThan(1);
    process.kill(pid, "SIGKILL");
    await vi.waitFor(async () => expect(await status()).toBe("LOST process-gone\n"), PATIENTLY);
  });

  test("status takes liveness from signal 0 and identity from the given procfs", async () => {
    const { directory, status, setStartTicks } = scripts();
    const sleeper = execFile("sleep", ["60"]);
    onTestFinished(() => void sleeper.kill());
    mkdirSync(directory, { recursive: true });
    writeFileSync(join(directory, "pid"), String(sleeper.pid));
    writeFileSync(join(directory, "start"), "500");
    expect(await status()).toBe("UNKNOWN starttime-unreadable\n");
    setStartTicks(sleeper.pid!, 501);
    expect(await status()).toBe("LOST pid-reused\n");
    setStartTicks(sleeper.pid!, 500);
    expect(await status()).toBe("RUNNING\n");
    await new Promise((resolve) => sleeper.on("exit", resolve).kill());
    expect(await status()).toBe("LOST process-gone\n");
  });
});
