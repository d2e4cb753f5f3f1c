import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { type Command, EXIT, refusal, sandboxOf } from "./command";
import { hasTerminal, terminalSize, withRawTerminal } from "./terminal";

/** The guest reports an exit only once no background job holds the terminal, so the shell's is announced, in a code that terminals ignore. */
const BEST_SHELL = `trap : INT QUIT; if command -v bash >/dev/null; then bash -i; else sh -i; fi; printf '\\033]%s;%d\\007' "$0" $?`;

export const shell: Command = {
  operands: ["SANDBOX"],
  options: ["user"],
  async run(invocation) {
    const [{ stdin, stdout }, { user, json }] = [process, invocation.options];
    if (json || !hasTerminal()) throw refusal("usage", "shell needs a terminal, and has no --json");
    const mark = `7777;${randomUUID()}`;
    const child = invocation.runtime.spawn(await sandboxOf(invocation), "/bin/sh", ["-c", BEST_SHELL, mark], { user, tty: terminalSize() });
    await Promise.race([child.wait(), once(child, "spawn")]);

    child.stdout.pipe(stdout);
    const announced = new Promise<number>((resolve) => {
      let tail = "";
      child.stdout.on("data", (data: Buffer) => {
        tail = tail.slice(-64) + data.toString("latin1");
        const [, code] = new RegExp(`${mark};(\\d+)\\D`).exec(tail) ?? [];
        if (code) resolve(Number(code));
      });
    });
    try {
      return await withRawTerminal(child.resize, () => {
        stdin.pipe(child.stdin);
        return Promise.race([announced, once(child, "close").then(() => EXIT.lost)]);
      });
    } finally {
      stdin.destroy();
      await invocation.runtime.close();
    }
  },
};
