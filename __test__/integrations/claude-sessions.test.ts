// A session that passes from one process to the next. Closing a runtime stands in for a death, except where one is needed.

import { Readable } from "node:stream";
import { createSdkMcpServer, InMemorySessionStore, tool } from "@anthropic-ai/claude-agent-sdk";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { script, STEPS } from "../../examples/claude-session/conversation.mjs";
import { drive } from "../../examples/claude-session/drive.mjs";
import { Random } from "../../soak/random.mjs";
import { allow, claudeSandbox } from "../support/claude";
import { eventually } from "../support/observe";
import { collect } from "../support/runs";
import { newRuntime, rejectionOf, runtimeOptions, startProcess, unique } from "../support/sandboxes";

let claude;
beforeAll(async () => void (claude = await claudeSandbox()));
afterAll(() => claude.close());

const typesOf = (messages) => messages.map(({ type }) => type).filter((type) => type !== "system");
const userMessage = (content) => ({ type: "user", message: { role: "user", content }, parent_tool_use_id: null });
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

test("a driver that is killed at any of 20 moments is followed by one that finishes its turn", async () => {
  const scripted = await claudeSandbox(script);
  onTestFinished(scripted.close);
  const { url, apiKey } = runtimeOptions().backend;
  const env = { ...process.env, SANDBOX_API_URL: url, SANDBOX_API_KEY: apiKey };
  const [random, began] = [new Random(process.env.TESTBED_SEED ?? "deploys"), performance.now()];
  let startMs;
  const whole = await drive([scripted.handle.id, scripted.url, unique()], { env, killAfterMs: (event) => void (event && (startMs ??= performance.now() - began)) });
  expect(typesOf(whole.events)).toHaveLength(STEPS.length * 3 + 2);

  let kills = 0;
  for (let round = 0; kills < 20; round++) {
    const [sessionId, at] = [unique(), round % (whole.events.length + 1)];
    const delayMs = at === 0 ? startMs * (0.5 + random.below(50) / 100) : random.below(25);
    const args = [scripted.handle.id, scripted.url, sessionId];
    const first = await drive(args, { env, killAfterMs: (_, count) => (count === at ? delayMs : undefined) });
    kills += Number(first.signal === "SIGKILL");
    // A platform that has saved the result, and finds no session, has nothing left to do.
    const isDone = first.events.some(({ type }) => type === "result") && !(await scripted.runtime.listRuns(scripted.handle)).length;
    const second = isDone ? { events: [], code: 0 } : await drive(args, { env });

    const moment = `killed ${delayMs} ms after event ${at}`;
    const messages = [...first.events, ...second.events].filter(({ type }) => type !== "permission" && type !== "system");
    const distinct = [...new Map(messages.map((message) => [message.uuid, message])).values()];
    expect([second.code, await scripted.sh(`cat /tmp/${sessionId}`)], moment).toEqual([0, `${STEPS.join("\n")}\n`]);
    expect(typesOf(distinct), moment).toEqual([...STEPS.flatMap(() => ["assistant", "user"]), "assistant", "result"]);
    expect(messages.length - distinct.length, moment).toBeLessThanOrEqual(1);
    expect(await scripted.runtime.listRuns(scripted.handle), moment).toEqual([]);
  }
});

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

test("in a conversation of several turns, the next process goes on from the turn that was open", async () => {
  const [runtime, sessionId] = [newRuntime(), unique()];
  const count = `run echo x >>/tmp/${sessionId}; wc -l </tmp/${sessionId}`;
  async function talk(prompts, options, spawnerOptions) {
    const [input, results] = [new Readable({ objectMode: true, read() {} }), []];
    const next = () => input.push(prompts.length > 0 ? userMessage(prompts.shift()) : null);
    next();
    for await (const message of tracked(input, options, { sessionId, ...spawnerOptions })) {
      if (message.type !== "result") continue;
      results.push(message.result);
      next();
    }
    return results;
  }
  let asks = 0;
  const canUseTool = (...args) => (++asks < 2 ? allow(...args) : runtime.close().then(() => new Promise(() => {})));
  await rejectionOf(talk(["/cost", count, count], { canUseTool }, { runtime }));
  expect(await talk([count, "/cost", count], {}, {})).toEqual(["2", expect.any(String), "3"]);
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
