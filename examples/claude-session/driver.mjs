// node driver.mjs SANDBOX MODEL_URL SESSION
// Drives one turn of Claude Code, and prints what happens. Any number of these may die on the way.

import { writeSync } from "node:fs";
import { createClaudeCodeSpawner } from "@agent-relay/microsandbox/claude-agent-sdk";
import { query } from "@anthropic-ai/claude-agent-sdk";
import { createRuntime } from "../runtime-options.mjs";

const [id, modelUrl, sessionId] = process.argv.slice(2);
const runtime = createRuntime();
const env = { ANTHROPIC_BASE_URL: modelUrl, ANTHROPIC_API_KEY: "none", CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" };
const spawner = createClaudeCodeSpawner(runtime, { id }, { sessionId, env });

/** A platform would put this in its database. @param {object} event */
const save = (event) => writeSync(1, `${JSON.stringify(event)}\n`);

/** @type {import("@anthropic-ai/claude-agent-sdk").CanUseTool} */
async function canUseTool(_tool, input) {
  save({ type: "permission", command: input.command });
  return { behavior: "allow", updatedInput: input };
}

const turn = query({ prompt: `Write three lines to /tmp/${sessionId}`, options: { spawnClaudeCodeProcess: spawner, canUseTool } });
for await (const message of spawner.track(turn)) save(message);
await runtime.close();
