// What several frameworks ask of commands.

import { setTimeout as sleep } from "node:timers/promises";
import type { DurableRun, RunOutcome, RunOutputOptions } from "@agent-relay/microsandbox";
import { codeOf } from "./files";

/** For how long a removal that has lost its connection is sent again. */
const DISCARD_MS = 5000;
const DISCARD_PAUSE_MS = 20;

export const quoted = (word: string): string => `'${word.replaceAll("'", String.raw`'\''`)}'`;

/** Hands on a log's text. Each read goes on from where the last one stopped. */
export class LogReader {
  constructor(
    readonly run: DurableRun,
    readonly stream: "stdout" | "stderr",
    readonly onText: (text: string) => void,
    public offset = 0,
  ) {}

  async read(options: Pick<RunOutputOptions, "follow" | "signal"> = {}): Promise<void> {
    for await (const { data, nextOffset } of this.run.text({ ...options, stream: this.stream, from: this.offset })) {
      this.offset = nextOffset;
      this.onText(data);
    }
  }
}

/** Resolves once the run has ended, and the readers have all of its output. */
export async function follow(run: DurableRun, readers: LogReader[], signal: AbortSignal | undefined): Promise<RunOutcome> {
  const reads = readers.map((reader) => reader.read({ follow: true, signal }));
  const [outcome, ...ends] = await Promise.allSettled([run.wait({ signal }), ...reads]);
  // A command can kill its own supervisor, or fill the disk under its log. Its caller is then told so.
  const failure = [outcome, ...ends].find((end) => end.status === "rejected");
  if (failure && !isCommandsDoing(failure.reason)) throw failure.reason;
  if (failure) readers.at(-1)?.onText(`\n[${(failure.reason as Error).message}]\n`);
  return outcome.status === "fulfilled" ? outcome.value : { exitCode: -1, reason: "killed" };
}

function isCommandsDoing(error: unknown): boolean {
  return ["runLost", "runNotFound"].includes(codeOf(error)) || (codeOf(error) === "logRead" && !(error as Error).cause);
}

const isLostConnection = (error: Error): boolean => error.name === "MicrosandboxStatusProbeError" || codeOf(error) === "runtime";

/**
 * The caller has its result by now, and must not lose that to a failure here. `remove` is sent only once, since
 * another run may take the id. So give `isOurs` unless the id is one that is never used again.
 */
export async function discard(run: DurableRun, options?: Parameters<DurableRun["remove"]>[0], isOurs?: () => Promise<boolean>): Promise<void> {
  const deadline = performance.now() + DISCARD_MS;
  while (!isOurs || (await isOurs())) {
    const wasCut = await run.remove(options).then(() => false, isLostConnection);
    if (!wasCut || performance.now() > deadline) return;
    await sleep(DISCARD_PAUSE_MS);
  }
}
