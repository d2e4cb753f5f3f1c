// Each framework with a scripted model. A script is a list of turns, and a turn is `[tool, input]` or a
// list of those. Each function gives what the model was told of its calls.

import { AIMessage } from "@langchain/core/messages";
import { fakeModel } from "@langchain/core/testing";
import { Agent } from "@mastra/core/agent";
import { Workspace } from "@mastra/core/workspace";
import { Runner } from "@openai/agents-core";
import { filesystem, SandboxAgent, shell } from "@openai/agents-core/sandbox";
import { assistantMessage, functionCall, ScriptedModel } from "@openai/agents-core/testing";
import { generateText, stepCountIs, tool } from "ai";
import { MockLanguageModelV4 } from "ai/test";
import { createDeepAgent } from "deepagents";
import { expect, vi } from "vitest";
import { z } from "zod";

// Whatever this machine has set, nothing is sent to a tracing service.
for (const name of ["LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2"]) vi.stubEnv(name, undefined);
vi.stubEnv("MASTRA_TELEMETRY_DISABLED", "1");

const callsOf = (turn) => (Array.isArray(turn[0]) ? turn : [turn]);

export async function playDeepagents(backend, turns, options = {}) {
  const model = turns.reduce((script, turn) => script.respondWithTools(callsOf(turn).map(([name, args]) => ({ name, args }))), fakeModel());
  const agent = createDeepAgent({ model: model.respond(new AIMessage("done")), backend, ...options });
  const { messages } = await agent.invoke({ messages: [{ role: "user", content: "go" }] }, { recursionLimit: 200 });
  return messages.filter(({ type }) => type === "tool").map(({ text }) => text);
}

function aiModel(turns, prefix = "") {
  const reply = (content, unified) => ({ content, finishReason: { unified }, usage: { inputTokens: {}, outputTokens: {} }, warnings: [] });
  const callOf = ([name, input], id) => ({ type: "tool-call", toolCallId: id, toolName: prefix + name, input: JSON.stringify(input) });
  const replies = turns.map((turn, number) => reply(callsOf(turn).map((call, index) => callOf(call, `call-${number}-${index}`)), "tool-calls"));
  return new MockLanguageModelV4({ doGenerate: async () => replies.shift() ?? reply([{ type: "text", text: "done" }], "stop") });
}

const toolResultsIn = (model) => model.doGenerateCalls.at(-1).prompt.filter(({ role }) => role === "tool").flatMap(({ content }) => content.map(({ output }) => output.value));

/** The AI SDK has no tools of its own, so each of `uses` becomes one. */
export async function playAiSdk(session, uses, turns) {
  const model = aiModel(turns);
  const toolOf = (use) => tool({ inputSchema: z.looseObject({}), execute: (input, { experimental_sandbox, abortSignal }) => use(experimental_sandbox, { ...input, abortSignal }) });
  const tools = Object.fromEntries(Object.entries(uses).map(([name, use]) => [name, toolOf(use)]));
  await generateText({ model, experimental_sandbox: session, prompt: "go", stopWhen: stepCountIs(turns.length + 1), tools });
  return toolResultsIn(model);
}

export async function playMastra(providers, turns) {
  const model = aiModel(turns, "mastra_workspace_");
  await new Agent({ id: "coder", name: "Coder", instructions: "Code", model, workspace: new Workspace(providers) }).generate("go", { maxSteps: turns.length + 1 });
  return toolResultsIn(model);
}

export function openAiAgent(turns, options = {}) {
  const itemOf = ([name, input], callId) => (name === "apply_patch" ? { type: "apply_patch_call", callId, status: "completed", ...input } : functionCall(name, input, { callId }));
  const steps = turns.map((turn) => callsOf(turn).map((call) => itemOf(call, crypto.randomUUID())));
  const model = new ScriptedModel([...steps, [assistantMessage("done")]]);
  return new SandboxAgent({ name: "Coder", model, capabilities: [filesystem(), shell()], ...options });
}

export async function runOpenAi(agent, input, sandbox) {
  const result = await new Runner({ tracingDisabled: true }).run(agent, input, { sandbox, maxTurns: 50 });
  return { result, told: result.newItems.filter(({ type }) => type === "tool_call_output_item").map(({ output, rawItem }) => output || rawItem.status) };
}

export const playOpenAi = async (sandbox, turns, options?) => (await runOpenAi(openAiAgent(turns, options), "go", sandbox)).told;

/** The input of the OpenAI SDK's `apply_patch`, which replaces one line. */
export const patchOf = (path, from, to) => ["apply_patch", { operation: { type: "update_file", path, diff: `@@\n-${from}\n+${to}\n` } }];

export const having = (parts) => parts.map((part) => (part instanceof RegExp ? expect.stringMatching(part) : expect.stringContaining(part)));
