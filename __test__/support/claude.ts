// The real Claude Code, in a guest with no network, against a scripted model.

import { createRequire } from "node:module";
import { createClaudeCodeSpawner } from "@agent-relay/microsandbox/claude-agent-sdk";
import { query } from "@anthropic-ai/claude-agent-sdk";
import { startScriptedApi } from "../../examples/claude-session/scripted-api.mjs";
import { outputOf } from "./observe";
import { DEBIAN, newRuntime, SHARED_LABELS } from "./sandboxes";

const CLI = createRequire(import.meta.url).resolve(`@anthropic-ai/claude-agent-sdk-linux-${process.arch}/claude`);

export const allow = async (_, updatedInput) => ({ behavior: "allow", updatedInput });

const blocksOf = ({ content }) => (typeof content === "string" ? [{ type: "text", text: content }] : content);
const promptsIn = (message) => (message.role === "user" ? blocksOf(message).flatMap(({ text }) => /^(run|tool|say) .*/s.exec(text ?? "")?.[0] ?? []) : []);

/** `run COMMAND` and `tool NAME` make one call and repeat its result. `say` lists the conversation's prompts. */
export function obey(messages) {
  const [verb, rest] = messages.flatMap(promptsIn).at(-1).split(/ (.*)/s);
  const since = messages.slice(messages.findLastIndex((message) => promptsIn(message).length > 0));
  const result = since.flatMap(blocksOf).find(({ type }) => type === "tool_result");
  if (result) return { text: blocksOf(result)[0].text };
  if (verb === "say") return { text: messages.flatMap(promptsIn).join("; ") };
  return verb === "run" ? { tool: "Bash", input: { command: rest } } : { tool: rest, input: {} };
}

/** The global teardown destroys the sandbox. */
export async function claudeSandbox(script = obey) {
  const [runtime, api] = [newRuntime({ image: DEBIAN }), await startScriptedApi(script)];
  const handle = await runtime.launchDetached({ network: "none", memoryMiB: 1536, labels: SHARED_LABELS });
  await runtime.uploadFile(handle, CLI, "/usr/local/bin/claude", { mode: 0o755 });
  const route = await runtime.exposeHostPort(handle, api.port);
  const env = { ANTHROPIC_BASE_URL: route.url, ANTHROPIC_API_KEY: "none", CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1" };

  function start(prompt, options = {}, { runtime: own = runtime, ...spawnerOptions } = {}) {
    const spawner = createClaudeCodeSpawner(own, handle, { ...spawnerOptions, env: { ...env, ...spawnerOptions.env } });
    return { spawner, turn: query({ prompt, options: { spawnClaudeCodeProcess: spawner, canUseTool: allow, ...options } }) };
  }

  async function converse(...args) {
    const messages = [];
    for await (const message of start(...args).turn) messages.push(message);
    return { messages, ...messages.findLast(({ type }) => type === "result") };
  }

  const close = () => route.close().finally(api.close);
  return { runtime, handle, url: route.url, env, start, converse, close, sh: (command, options?) => outputOf({ runtime, handle }, command, options) };
}
