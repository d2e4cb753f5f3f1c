// node driver.mjs SANDBOX [--die-after TURN]
// Holds a conversation with Python. It keeps no state: after a death, it just starts again from the top.

import { writeSync } from "node:fs";
import { createInterface } from "node:readline";
import { Readable } from "node:stream";
import { parseArgs } from "node:util";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { runtimeOptions } from "../runtime-options.mjs";

/** Each prints one line. The second would give another answer if it ran twice. */
const TURNS = ["total = 40; total", "total += 2; total", "f'the total is still {total}'"];

const { values, positionals } = parseArgs({ options: { "die-after": { type: "string" } }, allowPositionals: true });
const runtime = new MicrosandboxRuntime(runtimeOptions);
const handle = { id: positionals[0] };

// Python's prompts go to stderr, so stdout has only answers.
const { sessionId } = await runtime.startScript(handle, { sessionId: "repl", command: "python3 -qui", interactive: true, separateStderr: true });
const run = runtime.getRun(handle, sessionId);
const output = Readable.from(run.text({ follow: true })).map(({ data }) => data);
const answers = createInterface(output)[Symbol.asyncIterator]();

for (const [index, code] of TURNS.entries()) {
  const turn = String(index + 1);
  const { duplicate } = await run.write(`${code}\n`, { key: `turn-${turn}` });
  if (turn === values["die-after"]) process.kill(process.pid, "SIGKILL");
  const { value: answer } = await answers.next();
  writeSync(1, `>>> ${code}${duplicate ? "  # sent before" : ""}\n${answer}\n`);
}

await run.endInput();
process.exitCode = (await run.wait()).exitCode;
