// Collects a run that another process started. It knows only the sandbox's name and the session id.
//
//   node collect.mjs IMAGE SANDBOX SESSION

import { MicrosandboxRuntime } from "@agent-relay/microsandbox";

const [image, name, sessionId] = process.argv.slice(2);
const runtime = new MicrosandboxRuntime({ backend: "local", image, homeDir: "/tmp", connectTimeoutMs: 60_000 });

const sandbox = await runtime.getById(name);
if (!sandbox) throw new Error(`There is no sandbox ${name}`);

const run = runtime.getRun(sandbox, sessionId);
let output = "";
for await (const chunk of run.text({ follow: true })) output += chunk.data;
const { exitCode } = await run.wait();

if (exitCode !== 0) throw new Error(`The run ended with exit code ${exitCode}: ${output}`);
console.log(`  process ${process.pid} got exit code ${exitCode} and "${output.trim()}"`);
