// What several frameworks ask of commands.

import type { DurableRun, RunOutcome, RunOutputOptions } from "@agent-relay/microsandbox";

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
  const [outcome] = await Promise.all([run.wait({ signal }), ...readers.map((reader) => reader.read({ follow: true, signal }))]);
  return outcome;
}

/** The caller has its result by now, and must not lose that to a failure here. */
export const discard = (run: DurableRun, options?: { kill: boolean }): Promise<void> => run.remove(options).catch(() => {});
