// node examples/warm-lease/main.mjs [RESULTS_FOLDER]
// Leases a warm sandbox with no network, uploads a project, runs its tests durably with live
// output, and downloads the results.

import { randomUUID } from "node:crypto";
import { mkdtemp } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import { runtimeOptions } from "../runtime-options.mjs";

const project = fileURLToPath(new URL("project", import.meta.url));
const results = process.argv[2] ?? (await mkdtemp(join(tmpdir(), "test-results-")));
const labels = { pool: `tests-${randomUUID()}` };

// With a policy set, `acquireLease` passes over sandboxes that were launched under another one.
const options = { ...runtimeOptions, network: /** @type {const} */ ("none") };

/**
 * What a worker does for each job. Any number of them, in any process, can share the pool.
 * @param {MicrosandboxRuntime} runtime
 * @returns {Promise<number>} the tests' exit code
 */
async function testProject(runtime) {
  const lease = await runtime.acquireLease(labels, { ttlMs: 60_000, autoRenew: true });
  if (!lease) throw new Error("Every sandbox in the pool is taken");
  // The signal aborts before the sandbox can become another worker's.
  const { handle, token, signal } = lease;
  console.log(`leased ${handle.id} with token ${token}`);
  try {
    // Named for the token, so that nothing an earlier holder left can get in the way.
    const cwd = `/var/tmp/job-${token}`;
    const sessionId = `tests-${token}`;
    await runtime.uploadDirectory(handle, project, cwd, { signal });
    await runtime.startScript(handle, { command: "sh test.sh", cwd, sessionId, killAfterMs: 300_000, signal });

    const run = runtime.getRun(handle, sessionId);
    for await (const { data } of run.text({ follow: true, signal })) process.stdout.write(data);
    const { exitCode, reason } = await run.wait({ signal });
    await runtime.downloadDirectory(handle, `${cwd}/results`, results, { signal });
    console.log(`the tests ${reason} with code ${exitCode}; results are in ${results}`);

    // Whatever the tests left running would be the next holder's problem.
    await run.remove({ kill: true });
    await runtime.exec(handle, `rm -rf ${cwd}`, { signal });
    return exitCode;
  } finally {
    await lease.release();
  }
}

// A lease gives no ownership: whoever fills the pool also empties it.
const owner = new MicrosandboxRuntime(options);
const warm = await owner.launch({ labels });
try {
  process.exitCode = await testProject(new MicrosandboxRuntime(options));
} finally {
  await owner.destroy(warm);
}
