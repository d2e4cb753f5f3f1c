// This package, on its native provider.

import { MicrosandboxRuntime } from "@agent-relay/microsandbox";

/** @type {import("../work.mjs").OpenSide} */
export async function open({ backend, image, sandbox, run }) {
  const runtime = new MicrosandboxRuntime({ backend, image, homeDir: "/root", lookupTimeoutMs: 60_000 });
  const handle = { id: sandbox };
  return {
    exec: async (command) => (await runtime.exec(handle, command)).exitCode,
    status: async () => (await runtime.getScriptStatus(handle, run.sessionId, run.commandId)).exitCode,
    upload: (files) => runtime.uploadBundle(handle, { files }),
    download: (path) => runtime.downloadFile(handle, path),
    uploadTree: (hostDir, guestDir, isSync) => runtime.uploadDirectory(handle, hostDir, guestDir, { skipUnchanged: isSync, delete: isSync }),
    downloadTree: (guestDir, hostDir) => runtime.downloadDirectory(handle, guestDir, hostDir),
    find: async (labels) => (await runtime.findByLabels(labels))?.id,
    async launchExecDestroy() {
      const launched = await runtime.launch();
      const { exitCode } = await runtime.exec(launched, "true");
      await runtime.destroy(launched);
      return exitCode;
    },
  };
}
