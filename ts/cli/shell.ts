import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { writeSync } from "node:fs";
import { constants } from "node:os";
import { type Command, EXIT, refusal, sandboxOf } from "./command";

/** The guest reports an exit only once no background job holds the terminal, so the shell's is announced, in a code that terminals ignore. */
const BEST_SHELL = `trap : INT QUIT; if command -v bash >/dev/null; then bash -i; else sh -i; fi; printf '\\033]%s;%d\\007' "$0" $?`;
/** Undoes what a full-screen program turns on: its screen, mouse and focus reports, pasting and key modes, a hidden cursor, colours. */
const RESET = "\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l\x1b[?1l\x1b>\x1b[?25h\x1b[0m";
const ENDING_SIGNALS = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"] as const;

function restoreTerminal(): void {
  try {
    process.stdin.setRawMode(false);
    writeSync(process.stdout.fd, RESET);
  } catch {
    // The terminal has gone.
  }
}

export const shell: Command = {
  operands: ["SANDBOX"],
  options: ["user"],
  async run(invocation) {
    const [{ stdin, stdout }, { user, json }] = [process, invocation.options];
    if (json || !stdin.isTTY || !stdout.isTTY) throw refusal("usage", "shell needs a terminal, and has no --json");
    const size = (): { cols: number; rows: number } => ({ cols: stdout.columns || 80, rows: stdout.rows || 24 });
    const mark = `7777;${randomUUID()}`;
    const child = invocation.runtime.spawn(await sandboxOf(invocation), "/bin/sh", ["-c", BEST_SHELL, mark], { user, tty: size() });
    await Promise.race([child.wait(), once(child, "spawn")]);

    // Ending the connection ends the guest's shell.
    for (const signal of ENDING_SIGNALS) process.on(signal, () => process.exit(128 + constants.signals[signal]));
    process.on("exit", restoreTerminal);
    stdin.setRawMode(true).pipe(child.stdin);
    stdout.on("resize", () => child.resize(size().cols, size().rows));
    child.stdout.pipe(stdout);
    const announced = new Promise<number>((resolve) => {
      let tail = "";
      child.stdout.on("data", (data: Buffer) => {
        tail = tail.slice(-64) + data.toString("latin1");
        const [, code] = new RegExp(`${mark};(\\d+)\\D`).exec(tail) ?? [];
        if (code) resolve(Number(code));
      });
    });
    try {
      return await Promise.race([announced, once(child, "close").then(() => EXIT.lost)]);
    } finally {
      process.off("exit", restoreTerminal);
      restoreTerminal();
      stdin.destroy();
      await invocation.runtime.close();
    }
  },
};
