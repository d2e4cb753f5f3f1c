import { type Command, EXIT } from "./command";
import { messageOf, printJson, printTable } from "./output";

export const doctor: Command = {
  operands: [],
  options: [],
  async run({ runtime, options }) {
    const findings = await runtime.diagnose().then(
      (others) => [{ check: "addon", ok: true, message: `Loaded in Node ${process.versions.node}` }, ...others],
      (error: NodeJS.ErrnoException) => {
        if (error.code !== "addonUnavailable") throw error;
        return [{ check: "addon", ok: false, message: messageOf(error).replace(/\n */g, " ") }];
      },
    );
    if (options.json) printJson(findings);
    else printTable(["CHECK", "RESULT", "DETAIL"], findings.map(({ check, ok, message }) => [check, ok ? "ok" : "FAILED", message]));
    return findings.every(({ ok }) => ok) ? EXIT.ok : EXIT.problems;
  },
};
