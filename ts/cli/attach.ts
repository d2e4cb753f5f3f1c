import type { Buffer } from "node:buffer";
import { once } from "node:events";
import { constants } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import type { AttachedRun } from "@agent-relay/microsandbox";
import { type Command, EXIT, refusal } from "./command";
import { complain, messageOf } from "./output";
import { runOf } from "./runs";
import { hasTerminal, terminalSize, withRawTerminal } from "./terminal";

/** Ctrl-], as in telnet. */
const ESCAPE = 0x1d;
/** How long the keys before an escape may take, so that it works in an outage too. */
const LAST_KEYS_MS = 1500;

async function leave(child: AttachedRun): Promise<void> {
  const isSent = await Promise.race([child.detach().then(() => true, () => false), sleep(LAST_KEYS_MS, false, { ref: false })]);
  if (!isSent) complain("The last keys may not have reached the run");
}

/** The end of this process's input does not end the run's, which other clients may need. */
async function converse(child: AttachedRun, hasEscape: boolean): Promise<number> {
  const { stdin, stdout, stderr } = process;
  const escaped = new AbortController();
  child.stdout.pipe(stdout);
  child.stderr.pipe(stderr);
  child.stdin.on("error", (error) => complain(messageOf(error)));
  child.stdin.on("drain", () => stdin.resume());
  stdin.on("data", (keys: Buffer) => {
    const escape = hasEscape ? keys.indexOf(ESCAPE) : -1;
    if (child.stdin.writable && !child.stdin.write(escape < 0 ? keys : keys.subarray(0, escape))) stdin.pause();
    if (escape >= 0) escaped.abort();
  });
  await once(child, "close", { signal: escaped.signal }).catch((error: unknown) => (escaped.signal.aborted ? leave(child) : Promise.reject(error)));
  return child.signalCode ? 128 + constants.signals[child.signalCode] : (child.exitCode ?? EXIT.ok);
}

export const attach: Command = {
  operands: ["SANDBOX", "RUN"],
  options: [],
  async run(invocation) {
    if (invocation.options.json) throw refusal("usage", "attach has no --json");
    const child = (await runOf(invocation)).attach({ from: "now", tty: hasTerminal() ? terminalSize() : undefined });
    try {
      await once(child, "spawn");
      if (!child.tty || !hasTerminal()) return await converse(child, false);
      const code = await withRawTerminal(child.resize, () => converse(child, true));
      if (child.exitCode === null && child.signalCode === null) console.error("\nDetached. The run goes on.");
      return code;
    } finally {
      process.stdin.destroy();
      await invocation.runtime.close();
    }
  },
};
