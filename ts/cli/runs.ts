// `runs`, `logs` and `kill`.

import { once } from "node:events";
import type { DurableRun, RunInfo } from "@agent-relay/microsandbox";
import { type Command, EXIT, type Invocation, mapInTurn, sandboxOf } from "./command";
import { duration, escaped, printJson, printTable, withVisibleEnds } from "./output";

const SHOWN_COMMAND_LENGTH = 120;

/** Takes a session id as it is, or else as `runs` prints it. */
export async function runOf(invocation: Invocation): Promise<DurableRun> {
  const { runtime, operands: [, given = ""] } = invocation;
  const handle = await sandboxOf(invocation);
  if (!given.includes("\\")) return runtime.getRun(handle, given);
  const ids = (await runtime.listRuns(handle)).flatMap(({ sessionId }) => sessionId ?? []);
  const meant = ids.includes(given) ? given : ids.find((id) => escaped(withVisibleEnds(id)) === given);
  return runtime.getRun(handle, meant ?? given);
}

function cellsOf({ sessionId, state, exitCode, startedAt, endedAt, command }: RunInfo & { command: string | null }): string[] {
  const end = state === "running" ? Date.now() : Date.parse(endedAt ?? "");
  const ms = end - Date.parse(startedAt ?? "");
  return [
    withVisibleEnds(sessionId ?? "?"),
    exitCode === null ? state : `${state} (${exitCode})`,
    startedAt?.replace(/\.\d+/, "") ?? "?",
    Number.isNaN(ms) ? "?" : duration(ms),
    command === null ? "?" : command.length > SHOWN_COMMAND_LENGTH ? `${command.slice(0, SHOWN_COMMAND_LENGTH)}…` : command,
  ];
}

export const runs: Command = {
  operands: ["SANDBOX"],
  options: [],
  async run(invocation) {
    const [{ runtime, options }, handle] = [invocation, await sandboxOf(invocation)];
    // It may have been removed since the listing.
    const unlessRemoved = (error: NodeJS.ErrnoException): Promise<null> | null => (error.code === "runNotFound" ? null : Promise.reject(error));
    const rows = await mapInTurn(await runtime.listRuns(handle), async (run) => ({
      ...run,
      command: run.sessionId === null ? null : await runtime.getRun(handle, run.sessionId).getCommand().catch(unlessRemoved),
    }));
    rows.sort((a, b) => (a.startedAt ?? "").localeCompare(b.startedAt ?? ""));
    if (options.json) printJson(rows);
    else printTable(["RUN", "STATE", "STARTED", "DURATION", "COMMAND"], rows.map(cellsOf));
    return EXIT.ok;
  },
};

export const logs: Command = {
  operands: ["SANDBOX", "RUN"],
  options: ["follow"],
  async run(invocation) {
    const [{ json, follow }, run] = [invocation.options, await runOf(invocation)];
    async function copy(stream: "stdout" | "stderr"): Promise<void> {
      if (json) for await (const { data: text } of run.text({ stream, follow })) await drained(process.stdout, () => printJson({ stream, text }));
      else for await (const { data } of run.output({ stream, follow })) await drained(process[stream], () => process[stream].write(data));
    }
    // Most runs have one log.
    const unlessAbsent = (error: { field?: string }): Promise<void> | void => (error.field === "stream" ? undefined : Promise.reject(error));
    const copies = await Promise.allSettled([copy("stdout"), copy("stderr").catch(unlessAbsent)]);
    for (const outcome of copies) if (outcome.status === "rejected") throw outcome.reason;
    if (!follow) return EXIT.ok;
    const outcome = await run.wait();
    if (json) printJson(outcome);
    return outcome.exitCode;
  },
};

async function drained(stream: NodeJS.WriteStream, write: () => unknown): Promise<void> {
  write();
  if (stream.writableNeedDrain) await once(stream, "drain");
}

export const kill: Command = {
  operands: ["SANDBOX", "RUN"],
  options: [],
  async run(invocation) {
    const run = await runOf(invocation);
    await run.kill();
    const status = await run.status();
    if (invocation.options.json) printJson(status);
    else console.log(status.state);
    return EXIT.ok;
  },
};
