// This package, on its native provider.

import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { AT_ONCE } from "../work.mjs";

/** @type {import("../work.mjs").OpenSide} */
export async function open({ backend, image, sandbox }) {
  const runtime = new MicrosandboxRuntime({ backend, image, homeDir: "/root", lookupTimeoutMs: 60_000 });
  const handle = { id: sandbox };
  const execIn = async (/** @type {{ id: string }} */ target, /** @type {string} */ command) => (await runtime.exec(target, command)).exitCode;
  return {
    exec: (command) => execIn(handle, command),
    execAtOnce: (command) => Promise.all(Array.from({ length: AT_ONCE }, () => execIn(handle, command))),
    status: async ({ sessionId, commandId }) => (await runtime.getScriptStatus(handle, sessionId, commandId)).exitCode,
    runToEnd: async (command) => (await runtime.getRun(handle, (await runtime.startExec(handle, command)).sessionId).wait({ signal: AbortSignal.timeout(20_000) })).exitCode,
    upload: (files) => runtime.uploadBundle(handle, { files }),
    download: (path) => runtime.downloadFile(handle, path),
    uploadTree: (hostDir, guestDir, isSync) => runtime.uploadDirectory(handle, hostDir, guestDir, { skipUnchanged: isSync, delete: isSync }),
    downloadTree: (guestDir, hostDir) => runtime.downloadDirectory(handle, guestDir, hostDir),
    find: async (labels) => (await runtime.findByLabels(labels))?.id,
    async launch() {
      const launched = await runtime.launch();
      return { exec: (command) => execIn(launched, command), destroy: () => runtime.destroy(launched) };
    },
  };
}
