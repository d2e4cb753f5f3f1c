import { once } from "node:events";
import { writeSync } from "node:fs";
import { constants } from "node:os";
import { type Command, EXIT, Refusal, sandboxOf } from "./command";

const BEST_SHELL = "if command -v bash >/dev/null; then exec bash -i; else exec sh -i; fi";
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
    if (json || !stdin.isTTY || !stdout.isTTY) throw new Refusal(EXIT.usage, "shell needs a terminal, and has no --json");
    const size = (): { cols: number; rows: number } => ({ cols: stdout.columns || 80, rows: stdout.rows || 24 });
    const child = invocation.runtime.spawn(await sandboxOf(invocation), "/bin/sh", ["-c", BEST_SHELL], { user, tty: size() });
    await Promise.race([child.wait(), once(child, "spawn")]);

    // Ending the connection ends the guest's shell.
    for (const signal of ENDING_SIGNALS) process.on(signal, () => process.exit(128 + constants.signals[signal]));
    process.on("exit", restoreTerminal);
    stdin.setRawMode(true).pipe(child.stdin);
    stdout.on("resize", () => child.resize(size().cols, size().rows));
    child.stdout.pipe(stdout);
    try {
      await once(child, "close");
      return (await child.wait()).exitCode ?? EXIT.lost;
    } finally {
      process.off("exit", restoreTerminal);
      restoreTerminal();
      stdin.destroy();
    }
  },
};
