// Lends this process's terminal to a program in a guest.

import { writeSync } from "node:fs";
import { constants } from "node:os";

/** Undoes what a full-screen program turns on: its screen, mouse and focus reports, pasting and key modes, a hidden cursor, colours. */
const RESET = "\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1004l\x1b[?1006l\x1b[?2004l\x1b[?1l\x1b>\x1b[?25h\x1b[0m";
const ENDING_SIGNALS = ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"] as const;

export const hasTerminal = (): boolean => Boolean(process.stdin.isTTY && process.stdout.isTTY);

export const terminalSize = (): { cols: number; rows: number } => ({ cols: process.stdout.columns || 80, rows: process.stdout.rows || 24 });

function restore(): void {
  try {
    process.stdin.setRawMode(false);
    writeSync(process.stdout.fd, RESET);
  } catch {
    // The terminal has gone.
  }
}

/** The terminal is raw during `work`, and is restored however this process ends. */
export async function withRawTerminal<Result>(resize: (cols: number, rows: number) => void, work: () => Promise<Result>): Promise<Result> {
  for (const signal of ENDING_SIGNALS) process.on(signal, () => process.exit(128 + constants.signals[signal]));
  process.on("exit", restore);
  process.stdin.setRawMode(true);
  process.stdout.on("resize", () => resize(terminalSize().cols, terminalSize().rows));
  try {
    return await work();
  } finally {
    process.off("exit", restore);
    restore();
  }
}
