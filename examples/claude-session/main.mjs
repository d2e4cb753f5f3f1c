// node examples/claude-session/main.mjs
// The process that drives Claude Code is killed in the middle of a turn, and another finishes that turn.
// The CLI is the real one. Its model is a script, so this needs no key and the sandbox has no network.

import { createRequire } from "node:module";
import { createRuntime } from "../runtime-options.mjs";
import { script } from "./conversation.mjs";
import { drive } from "./drive.mjs";
import { startScriptedApi } from "./scripted-api.mjs";

/** @param {string} driver @param {any[]} events */
function tell(driver, events) {
  for (const event of events) {
    if (event.type === "permission") console.log(`[${driver}] was asked to allow: ${event.command}`);
    if (event.type === "result") console.log(`[${driver}] got the result: ${event.result}`);
  }
}

const runtime = createRuntime({ image: process.env.SANDBOX_IMAGE ?? "debian:stable-slim", memoryMiB: 1536 });
const [handle, api] = await Promise.all([runtime.launch({ network: "none" }), startScriptedApi(script)]);
try {
  // An image of your own would have the CLI installed.
  const cli = createRequire(import.meta.url).resolve(`@anthropic-ai/claude-agent-sdk-linux-${process.arch}/claude`);
  await runtime.uploadFile(handle, cli, "/usr/local/bin/claude", { mode: 0o755 });
  const args = [handle.id, (await runtime.exposeHostPort(handle, api.port)).url, "turn-1"];

  const first = await drive(args, { killAfterMs: (event) => (event?.command?.includes("two") ? 0 : undefined) });
  tell("first", first.events);
  console.log(`[first] died of ${first.signal}`);
  const second = await drive(args);
  tell("second", second.events);

  console.log(`The file has: ${(await runtime.exec(handle, "echo $(cat /tmp/turn-1)")).output.trim()}`);
  console.log(`Records left: ${(await runtime.listRuns(handle)).length}`);
  process.exitCode = second.code ?? 1;
} finally {
  api.close();
  await runtime.destroy(handle);
  await runtime.close();
}
