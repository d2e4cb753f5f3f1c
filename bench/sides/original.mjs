// The first baseline: the npm SDK, called in the sequences that `@agent-relay/sandbox` uses.

import { posix } from "node:path";
import { Sandbox, withDefaultBackend } from "microsandbox";
import { ORIGINAL_ADMIT, ORIGINAL_STATUS } from "../../testbed/original-scripts.mjs";
import { sdkCalls } from "./sdk.mjs";

/** @type {import("../work.mjs").OpenSide} */
export async function open({ backend, image, sandbox: name }) {
  /** @template T @param {() => Promise<T>} call */
  const scoped = (call) => withDefaultBackend(backend, call);
  const sandbox = await (await scoped(() => Sandbox.get(name))).connectWithTimeout(10_000);
  const calls = sdkCalls(sandbox, image, scoped);
  return {
    ...calls,
    runToEnd: (command) => calls.runToEnd(command, [ORIGINAL_ADMIT, ORIGINAL_STATUS]),
    async upload(files) {
      for (const { source, destination } of files) {
        const fs = sandbox.fs();
        await fs.mkdir(posix.dirname(destination));
        await fs.write(destination, source);
      }
    },
  };
}
