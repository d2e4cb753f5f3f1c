import type { LeaseInfo, MicrosandboxRuntime, PoolMember, RuntimeHandle } from "@agent-relay/microsandbox";
import { type Command, EXIT, mapInTurn } from "./command";
import { findBySelectors, printedLabels, selectorsOf } from "./labels";
import { complain, duration, messageOf, printJson, printTable } from "./output";

/** So that one hung guest does not hold up the list. */
const PATIENCE_MS = 15_000;

interface Row {
  name: string;
  state: string | undefined;
  createdAt: string | null;
  labels?: Record<string, string>;
  member?: PoolMember | null;
  /** Absent, as are the next two, if the guest was not asked or did not answer. */
  endsAt?: string | null;
  lease?: LeaseInfo | null;
  liveRuns?: Array<string | null>;
  error?: string;
}

async function describe(runtime: MicrosandboxRuntime, handle: RuntimeHandle): Promise<Row> {
  const row: Row = { name: handle.id, state: handle.state, createdAt: handle.createdAt ?? null };
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const questions: Array<Promise<unknown>> = [
    runtime.getLabels(handle).then((labels) => (row.labels = labels)),
    runtime.getPoolMember(handle, { signal }).then((member) => (row.member = member)),
  ];
  if (handle.state === "STARTED") {
    questions.push(
      runtime.getLifetime(handle, { signal }).then(({ endsAt }) => (row.endsAt = endsAt)),
      runtime.getLease(handle, { signal }).then((lease) => (row.lease = lease)),
      runtime.listRuns(handle, { signal }).then((runs) => (row.liveRuns = runs.filter(({ state }) => state === "running").map(({ sessionId }) => sessionId))),
    );
  }
  const failure = (await Promise.allSettled(questions)).find((answer) => answer.status === "rejected");
  return failure ? { ...row, error: signal.aborted ? `It did not answer within ${duration(PATIENCE_MS)}` : messageOf(failure.reason) } : row;
}

function cellsOf({ name, state = "", createdAt, labels, member, endsAt, lease, liveRuns }: Row): string[] {
  const unknown = state === "STARTED" ? "?" : "-";
  const until = lease?.expiresAt ? `${duration(Date.parse(lease.expiresAt) - Date.now())} left` : "while its run lives";
  // Nobody can lease a pool's sandbox unless it is ready.
  const free = member && member.stage !== "ready" ? "-" : "free";
  return [
    name,
    state.toLowerCase(),
    createdAt ? duration(Date.now() - Date.parse(createdAt)) : "?",
    endsAt === undefined ? unknown : endsAt ? duration(Date.parse(endsAt) - Date.now()) : "-",
    ...(member === undefined ? ["?", "?", "?"] : [member?.pool ?? "-", member?.version ?? "-", member?.stage ?? "-"]),
    lease === undefined ? unknown : lease ? `#${lease.token}, ${until}` : free,
    liveRuns ? String(liveRuns.length) : unknown,
    labels ? printedLabels(labels) : "?",
  ];
}

export const ls: Command = {
  operands: [],
  options: ["label", "pool"],
  async run({ runtime, options }) {
    const handles = await findBySelectors(runtime, selectorsOf(options));
    const rows = await mapInTurn(handles, (handle) => describe(runtime, handle));
    if (options.json) printJson(rows);
    else printTable(["NAME", "STATE", "AGE", "TIME LEFT", "POOL", "VERSION", "STAGE", "LEASE", "LIVE RUNS", "LABELS"], rows.map(cellsOf));
    const failed = rows.filter((row) => row.error !== undefined);
    for (const { name, error } of failed) complain(`${name}: ${error}`);
    return failed.length > 0 ? EXIT.problems : EXIT.ok;
  },
};
