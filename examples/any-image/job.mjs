// Starts a durable run in a microVM, and has another process collect it. The image needs only a shell.
//
//   node job.mjs [IMAGE]

import { execFile } from "node:child_process";
import { release, type } from "node:os";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { MicrosandboxRuntime } from "@agent-relay/microsandbox";

const image = process.argv[2] ?? "busybox";
/** @param {string} name */
const besideThis = (name) => fileURLToPath(new URL(name, import.meta.url));

const runtime = new MicrosandboxRuntime({ backend: "local", image, homeDir: "/tmp", namePrefix: "demo-", connectTimeoutMs: 60_000 });

console.log(`Booting a microVM from ${image}`);
const sandbox = await runtime.launch();
try {
  const kernel = await runtime.exec(sandbox, "uname -sr");
  console.log(`  sandbox:      ${sandbox.id}`);
  console.log(`  guest kernel: ${kernel.output.trim()}`);
  console.log(`  host kernel:  ${type()} ${release()}`);

  console.log("Uploading primes.sh");
  await runtime.uploadFile(sandbox, besideThis("primes.sh"), "/tmp/demo/primes.sh");

  console.log("Starting it as a durable run");
  const { sessionId } = await runtime.startScript(sandbox, { sessionId: "primes", command: "sh primes.sh 100 primes.txt", cwd: "/tmp/demo" });

  console.log(`Collecting the result from a second process (this one is ${process.pid})`);
  const collected = await promisify(execFile)(process.execPath, [besideThis("collect.mjs"), image, sandbox.id, sessionId]);
  process.stdout.write(collected.stdout);

  console.log("Downloading primes.txt");
  const primes = await runtime.downloadFile(sandbox, "/tmp/demo/primes.txt");
  console.log(`  ${primes.toString().trim().split("\n").join(" ")}`);
} finally {
  console.log("Destroying the sandbox");
  await runtime.destroy(sandbox);
}
console.log("Done");
