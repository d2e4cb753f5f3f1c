// node worker.mjs SANDBOX LOG
// Runs the job and copies its output to LOG. If it dies, the same line finishes the work.

import { open } from "node:fs/promises";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { runtimeOptions } from "../runtime-options.mjs";

const [sandbox, logPath] = process.argv.slice(2);
const runtime = new MicrosandboxRuntime(runtimeOptions);
const handle = { id: sandbox };

// The session id makes this safe to repeat: a second submit adopts the first one's run.
const { sessionId, reconciled } = await runtime.startScript(handle, {
  sessionId: "nightly-report",
  command: 'for step in 1 2 3 4 5 6 7 8; do echo "step $step of 8"; sleep 0.5; done',
  killAfterMs: 600_000,
});
const run = runtime.getRun(handle, sessionId);

// The log's length is the offset to resume from, so there is no checkpoint to fall out of step.
const log = await open(logPath, "a");
const { size: from } = await log.stat();
console.log(`${reconciled ? "adopted" : "started"} the job, reading from byte ${from}`);
for await (const { data } of run.output({ from, follow: true })) {
  await log.appendFile(data);
  process.stdout.write(data);
}
await log.close();

const { exitCode, reason } = await run.wait();
console.log(`the job ${reason} with code ${exitCode}`);
process.exitCode = exitCode;
