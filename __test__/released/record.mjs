// node __test__/released/record.mjs BUILT_CHECKOUT >records.json
// Has a release write its runs and its lease, and prints the files that it left in the guest.

import { createRequire } from "node:module";
import { resolve } from "node:path";
import { startCloud } from "../../testbed/cloud/index.mjs";

const { MicrosandboxRuntime } = createRequire(import.meta.url)(resolve(process.argv[2], "dist/index.js"));
const cloud = await startCloud();
const runtime = new MicrosandboxRuntime({ backend: cloud.backend, image: "local/busybox:1", homeDir: "/root" });
const handle = await runtime.launch();
const sh = async (command) => (await runtime.exec(handle, command)).output.trim();

const runs = [
  { sessionId: "finished", command: "echo out; echo err >&2; printf 'é'; exit 3" },
  { sessionId: "killed", command: "echo started; sleep 600" },
  { sessionId: "timed/out", command: "echo started; sleep 600", killAfterMs: 500 },
  { sessionId: "lost", command: "echo started; sleep 600" },
  { sessionId: "a long id/".repeat(20), command: "echo hashed" },
];
for (const run of runs) {
  run.commandId = (await runtime.startScript(handle, run)).commandId;
  await runtime.getRun(handle, run.sessionId).text({ follow: true }).next();
  if (run.sessionId === "killed") await runtime.getRun(handle, run.sessionId).kill();
  if (run.sessionId === "lost") await sh(`kill -9 ${run.commandId}`);
  else await runtime.getRun(handle, run.sessionId).wait();
}
await (await runtime.acquireLease({}, { ttlMs: 1000 })).release();
await runtime.acquireLease({}, { ttlMs: 20 * 365 * 86_400_000 });

const folder = await sh("echo /var/tmp/microsandbox-*");
const files = {};
for (const path of (await sh(`cd ${folder}; find . -type f | sort`)).split("\n")) files[path.slice(2)] = String(await runtime.downloadFile(handle, `${folder}/${path}`));
console.log(JSON.stringify({ cloudId: (await cloud.sandboxes())[0].id, folder, runs, files }, null, 2));
await runtime.close();
await cloud.close();
