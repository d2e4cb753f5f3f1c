// A session that passes from one process to the next. Closing a runtime stands in for a death, except where one is needed.

import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { Readable } from "node:stream";
import { createSdkMcpServer, InMemorySessionStore, tool } from "@anthropic-ai/claude-agent-sdk";
import { afterAll, beforeAll, expect, test } from "vitest";
import { allow, claudeSandbox } from "../support/claude";
import { eventually } from "../support/observe";
import { collect } from "../support/runs";
import { newRuntime, rejectionOf, startProcess, unique } from "../support/sandboxes";

let claude;
beforeAll(async () => void (claude = await claudeSandbox()));
afterAll(() => claude.close());

const typesOf = (messages) => messages.map(({ type }) => type).filter((type) => type !== "system");
const userMessage = (prompt) => ({ type: "user", message: { role: "user", content: prompt.text ?? prompt }, parent_tool_use_id: null, uuid: prompt.uuid });
const isLeft = async (sessionId) => (await claude.runtime.listRuns(claude.handle)).some((run) => run.sessionId === sessionId);

function tracked(...args) {
  const { spawner, turn } = claude.start(...args);
  return spawner.track(turn);
}

/** Begins a turn, and leaves it once `options` has called `leave`. */
async function abandon(prompt, optionsFor, sessionId) {
  const runtime = newRuntime();
  const leave = () => runtime.close().then(() => new Promise(() => {}));
  expect(await rejectionOf(collect(tracked(prompt, optionsFor(leave), { runtime, sessionId })))).toMatchObject({ code: "runtimeClosed" });
}

test("a pending permission is asked again, and without `track` the turn is given from its start", async () => {
  const [sessionId, sessionStore, asked] = [unique(), new InMemorySessionStore(), []];
  const prompt = `run echo once >>/tmp/${sessionId}; cat /tmp/${sessionId}`;
  const runtime = newRuntime();
  const canUseTool = () => runtime.close().then(() => new Promise(() => {}));
  await rejectionOf(claude.converse(prompt, { canUseTool }, { runtime, sessionId }));

  const second = await claude.converse(prompt, { sessionStore, canUseTool: (...args) => (asked.push(args[0]), allow(...args)) }, { sessionId });
  expect([asked, typesOf(second.messages), second.result]).toEqual([["Bash"], ["assistant", "user", "assistant", "result"], "once"]);
  expect(await isLeft(sessionId)).toBe(false);
});

test("a store gets the part of the transcript that its first process never saved", async () => {
  const [sessionId, sessionStore, prompt] = [unique(), new InMemorySessionStore(), "run touch /tmp/stored"];
  const deaf = { append: async () => {}, load: async () => null };
  await abandon(prompt, (leave) => ({ sessionStore: deaf, canUseTool: leave }), sessionId);
  const [{ session_id: resume }] = (await collect(tracked(prompt, { sessionStore }, { sessionId }))).slice(-1);
  await claude.sh("rm -r ~/.claude/projects");
  expect((await claude.converse("say more", { sessionStore, resume })).result).toBe(`${prompt}; say more`);
});

test("a tool of the dead process's own is not run twice, and the model is told that its outcome is unknown", async () => {
  const sessionId = unique();
  let calls = 0;
  const serving = (work) => ({ mcpServers: { host: createSdkMcpServer({ name: "host", tools: [tool("pay", "Pays", {}, () => (calls++, work()))] }) } });
  await abandon("tool mcp__host__pay", serving, sessionId);
  const { result } = await claude.converse("tool mcp__host__pay", serving(async () => ({ content: [] })), { sessionId });
  expect([calls, result]).toEqual([1, expect.stringContaining("may or may not have taken effect")]);
});

test("a slow loop loses nothing, though the CLI ended long before, and a new prompt gets a new CLI", async () => {
  for (const prompt of ["say again", "say other"]) {
    const [runtime, sessionId] = [newRuntime(), unique()];
    const first = tracked("say again", {}, { runtime, sessionId });
    await first.next();
    await eventually(() => runtime.getRun(claude.handle, sessionId).status()).toMatchObject({ state: "exited" });
    await runtime.close();
    const messages = await collect(tracked(prompt, {}, { sessionId }));
    expect([typesOf(messages), messages.at(-1).result, await isLeft(sessionId)]).toEqual([["assistant", "result"], prompt, false]);
  }
});

/** Sends each prompt once the one before has its result. */
async function talk(prompts, options, spawnerOptions, pauseMs = 0) {
  const [input, results, left] = [new Readable({ objectMode: true, read() {} }), [], [...prompts]];
  const next = () => setTimeout(() => input.push(left.length > 0 ? userMessage(left.shift()) : null), pauseMs);
  next();
  for await (const message of tracked(input, options, spawnerOptions)) {
    if (message.type !== "result") continue;
    results.push(message.result);
    next();
  }
  return results;
}

/** Leaves at that permission request. */
async function talkUntil(ask, prompts, sessionId) {
  const runtime = newRuntime();
  const canUseTool = (...args) => (--ask > 0 ? allow(...args) : runtime.close().then(() => new Promise(() => {})));
  await rejectionOf(talk(prompts, { canUseTool }, { runtime, sessionId }));
}

test("in a conversation of several turns, the next process goes on from the turn that was open", async () => {
  const sessionId = unique();
  const count = `run echo x >>/tmp/${sessionId}; wc -l </tmp/${sessionId}`;
  await talkUntil(2, ["say hello", "/cost", count, count], sessionId);
  await expect(talk(["say hello"], { canUseTool: () => new Promise(() => {}) }, { sessionId })).rejects.toThrow("Give each prompt a `uuid`");
  expect(await talk([count, "/cost", count], {}, { sessionId })).toEqual(["2", expect.any(String), "3"]);
});

test("a conversation whose prompts have uuids can be sent again from its start, slowly too", async () => {
  const sessionId = unique();
  const prompts = [1, 2, 3, 4].map(() => ({ uuid: randomUUID(), text: `run echo x >>/tmp/${sessionId}; wc -l </tmp/${sessionId}` }));
  await talkUntil(3, prompts, sessionId);
  expect(await talk(prompts, {}, { sessionId }, 600)).toEqual(["1", "2", "3", "4"]);
});

test("a prompt that comes only after its turn's result gets that again", async () => {
  const [sessionId, prompt] = [unique(), "run touch /tmp/late; echo late"];
  await talkUntil(1, [prompt], sessionId);
  const seen = new EventEmitter();
  const hasResult = once(seen, "result");
  async function* late() {
    await hasResult;
    yield userMessage(prompt);
  }
  const results = [];
  for await (const { type, result } of tracked(late(), {}, { sessionId })) if (type === "result") seen.emit(type, results.push(result));
  expect([results, await isLeft(sessionId)]).toEqual([["late", "late"], false]);
});

test.for(["UserPromptSubmit", "PreToolUse", "Stop"])("a pending %s hook is called again, and one that was answered is not", async (event) => {
  const [sessionId, called] = [unique(), []];
  const prompt = `run echo once >>/tmp/${sessionId}; cat /tmp/${sessionId}`;
  const events = ["UserPromptSubmit", "PreToolUse", "Stop"];
  const hooksThat = (act) => ({ hooks: Object.fromEntries(events.map((name) => [name, [{ hooks: [async () => (await act(name), {})] }]])) });
  for (let deaths = 0; deaths < 2; deaths++) await abandon(prompt, (leave) => hooksThat((name) => name === event && leave()), sessionId);
  const { result } = await claude.converse(prompt, hooksThat((name) => called.push(name)), { sessionId });
  expect([result, called]).toEqual(["once", events.slice(events.indexOf(event))]);
});

test.for([["with", unique()], ["without"]])("a CLI %s a session id ends with its loop, though the runtime is closed at once", async ([, sessionId]) => {
  const runtime = newRuntime();
  for await (const { type } of claude.start("run sleep 600", {}, { runtime, sessionId }).turn) if (type === "assistant") break;
  await runtime.close();
  expect(await claude.runtime.listRuns(claude.handle)).toEqual([]);
});

test("a process that was only paused can neither answer nor end the session that has been taken from it", async () => {
  const sessionId = unique();
  const prompt = `run echo $0 >>/tmp/${sessionId}`;
  const paused = startProcess(
    `import { createClaudeCodeSpawner } from "@agent-relay/microsandbox/claude-agent-sdk";
    import { query } from "@anthropic-ai/claude-agent-sdk";
    const spawner = createClaudeCodeSpawner(newRuntime(), input.handle, { sessionId: input.sessionId, env: input.env });
    async function canUseTool() {
      console.log("asked");
      process.kill(process.pid, "SIGSTOP");
      return { behavior: "deny", message: "from the paused process" };
    }
    try {
      for await (const _ of spawner.track(query({ prompt: input.prompt, options: { spawnClaudeCodeProcess: spawner, canUseTool } })));
    } catch (error) {
      console.log(error.code);
    }`,
    { handle: claude.handle, sessionId, env: claude.env, prompt },
  );
  await eventually(() => paused.output.stdout).toBe("asked\n");
  async function canUseTool(...args) {
    paused.child.kill("SIGCONT");
    await paused.ended;
    return allow(...args);
  }
  const { result } = await claude.converse(prompt, { canUseTool }, { sessionId });
  expect([paused.output.stdout, result]).toEqual(["asked\nrunTakenOver\n", "(Bash completed with no output)"]);
});

test("a process that exits for a deploy leaves its session running", async () => {
  const sessionId = unique();
  const { ended } = startProcess(
    `import { createClaudeCodeSpawner } from "@agent-relay/microsandbox/claude-agent-sdk";
    import { query } from "@anthropic-ai/claude-agent-sdk";
    const spawnClaudeCodeProcess = createClaudeCodeSpawner(newRuntime(), input.handle, { sessionId: input.sessionId, env: input.env });
    for await (const _ of query({ prompt: "run touch /tmp/deploy; echo done", options: { spawnClaudeCodeProcess, canUseTool: () => process.exit(0) } }));`,
    { handle: claude.handle, sessionId, env: claude.env },
  );
  await ended;
  expect((await claude.converse("run touch /tmp/deploy; echo done", {}, { sessionId })).result).toBe("done");
});
