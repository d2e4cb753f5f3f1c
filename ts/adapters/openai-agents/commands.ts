// A model's commands, which it may leave running and come back to. Each is a durable run, unless it
// has a terminal.

import { randomInt } from "node:crypto";
import { finished } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import type { DurableRun, SandboxProcess, Workspace } from "@agent-relay/microsandbox";
import type { ExecCommandArgs, SandboxExecResult, WriteStdinArgs } from "@openai/agents-core/sandbox";
import { elapsedSeconds, truncateOutput } from "@openai/agents-core/sandbox/internal";
import type { MicrosandboxSessionState } from "../openai-agents";
import { discard, follow, LogReader, quoted } from "../shared/runs";

/** The SDK's own. */
const YIELD_MS = { start: 10_000, resume: 250 };
const DEFAULT_OUTPUT_TOKENS = 16_000;
/** Of each end of what the model has yet to see. */
const KEPT_LENGTH = 512 * 1024;
const LONGEST_TIMER_MS = 2 ** 31 - 1;
const CTRL_C = "\u0003";

/** Output that keeps both of its ends. */
class Unread {
  #head = "";
  #tail = "";
  #omitted = 0;

  readonly add = (text: string): void => {
    const room = KEPT_LENGTH - this.#head.length;
    this.#head += text.slice(0, room);
    this.#tail += text.slice(room);
    if (this.#tail.length <= 2 * KEPT_LENGTH) return;
    this.#omitted += this.#tail.length - KEPT_LENGTH;
    this.#tail = this.#tail.slice(-KEPT_LENGTH);
  };

  take(): string {
    const text = `${this.#head}${this.#omitted ? `\n[${this.#omitted} characters are left out here]\n` : ""}${this.#tail}`;
    [this.#head, this.#tail, this.#omitted] = ["", "", 0];
    return text;
  }
}

interface Terminal {
  child: SandboxProcess;
  unread: Unread;
  exitCode: Promise<number>;
}

/** It has no exit code while the command goes on. */
interface Progress {
  text: string;
  exitCode: number | undefined;
}

export class Commands {
  readonly #terminals = new Map<number, Terminal>();

  constructor(
    readonly runOf: (key: string) => DurableRun,
    readonly state: MicrosandboxSessionState,
  ) {}

  async start(workspace: Workspace, { cmd, workdir: cwd, shell, login = true, tty, yieldTimeMs = YIELD_MS.start, maxOutputTokens }: ExecCommandArgs): Promise<SandboxExecResult> {
    // A counter would repeat itself after a resume from an earlier state.
    const [id, began] = [randomInt(1e8, 1e9), Date.now()];
    // The default shell is no login shell, since Debian's profile would replace the image's PATH.
    const command = shell ? `exec ${quoted(shell)} ${login ? "-lc" : "-c"} ${quoted(cmd)}` : cmd;
    if (tty) {
      this.#terminals.set(id, terminalOf(workspace.spawn(command, { cwd, tty: { cols: 120, rows: 40 } })));
    } else {
      await workspace.start(command, { key: this.#keyOf(id), cwd });
      this.state.offsets[id] = 0;
    }
    return resultOf(id, await this.#poll(id, yieldTimeMs), began, maxOutputTokens);
  }

  async resume({ sessionId: id, chars = "", yieldTimeMs = YIELD_MS.resume, maxOutputTokens }: WriteStdinArgs): Promise<SandboxExecResult> {
    const [terminal, began] = [this.#terminals.get(id), Date.now()];
    if (!terminal && this.state.offsets[id] === undefined) return resultOf(id, { text: `write_stdin failed: session not found: ${id}`, exitCode: 1 }, began);
    if (terminal) terminal.child.stdin.write(chars);
    else if (chars.includes(CTRL_C)) await this.runOf(this.#keyOf(id)).kill();
    else if (chars) return resultOf(id, { text: "write_stdin failed: this command has no stdin. Start it with tty=true to type to it", exitCode: undefined }, began);
    return resultOf(id, await this.#poll(id, yieldTimeMs), began, maxOutputTokens);
  }

  endTerminals(): void {
    for (const { child } of this.#terminals.values()) child[Symbol.dispose]();
    this.#terminals.clear();
  }

  async endRuns(): Promise<void> {
    await Promise.all(Object.keys(this.state.offsets).map((id) => this.runOf(this.#keyOf(id)).remove({ kill: true })));
    this.state.offsets = {};
  }

  #keyOf(id: number | string): string {
    return `openai-${this.state.sessionKey}-${id}`;
  }

  async #poll(id: number, yieldTimeMs: number): Promise<Progress> {
    const [terminal, waitMs] = [this.#terminals.get(id), Math.min(yieldTimeMs, LONGEST_TIMER_MS)];
    if (!terminal) return await this.#pollRun(id, waitMs);
    const exitCode = await Promise.race([terminal.exitCode, sleep(waitMs, undefined, { ref: false })]);
    if (exitCode !== undefined) this.#terminals.delete(id);
    return { text: terminal.unread.take(), exitCode };
  }

  async #pollRun(id: number, waitMs: number): Promise<Progress> {
    const [run, unread, timeUp] = [this.runOf(this.#keyOf(id)), new Unread(), AbortSignal.timeout(waitMs)];
    const reader = new LogReader(run, "stdout", unread.add, this.state.offsets[id]);
    const outcome = await follow(run, [reader], timeUp).catch(async (error: unknown) => {
      if (error !== timeUp.reason) throw error;
      // The wait may have been shorter than a round trip.
      const { exitCode } = await run.status();
      await reader.read();
      return exitCode === null ? undefined : { exitCode };
    });
    this.state.offsets[id] = reader.offset;
    if (outcome) {
      delete this.state.offsets[id];
      await discard(run);
    }
    return { text: unread.take(), exitCode: outcome?.exitCode };
  }
}

function terminalOf(child: SandboxProcess): Terminal {
  const unread = new Unread();
  child.stdout.setEncoding("utf8").on("data", unread.add);
  // What is typed to a command that has ended goes nowhere, and the next poll tells of the end.
  child.stdin.on("error", () => {});
  const ended = Promise.all([child.wait(), finished(child.stdout)]);
  const exitCode = ended.then(
    ([exit]) => exit.exitCode ?? (exit.signal === "SIGINT" ? 130 : 1),
    (error: Error) => {
      unread.add(`${error.message}\n`);
      return 1;
    },
  );
  return { child, unread, exitCode };
}

function resultOf(id: number, { text, exitCode }: Progress, began: number, maxOutputTokens = DEFAULT_OUTPUT_TOKENS): SandboxExecResult {
  const { text: output, originalTokenCount } = truncateOutput(text, maxOutputTokens);
  return { output, stdout: text, stderr: "", wallTimeSeconds: elapsedSeconds(began), originalTokenCount, ...(exitCode === undefined ? { sessionId: id } : { exitCode }) };
}
