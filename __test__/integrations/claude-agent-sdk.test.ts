import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createClaudeCodeSpawner } from "@agent-relay/microsandbox/claude-agent-sdk";
import { AbortError, InMemorySessionStore, query } from "@anthropic-ai/claude-agent-sdk";
import { afterAll, afterEach, beforeAll, expect, test, vi } from "vitest";
import { allow, claudeSandbox } from "../support/claude";
import { runBlock } from "../support/docs";
import { eventually, hangNoting, processesNotedIn } from "../support/observe";
import { cuttableRuntime } from "../support/outages";
import { newRuntime, rejectionOf, tempFolder, unique } from "../support/sandboxes";

let claude;
beforeAll(async () => void (claude = await claudeSandbox()));
afterAll(() => claude.close());
afterEach(() => void vi.unstubAllEnvs());

const guestEnv = async (options?, spawnerOptions?) => (await claude.converse("run env", options, spawnerOptions)).result;

test("a conversation runs in the sandbox as its user, and leaves no record", async () => {
  const { messages, result } = await claude.converse("run id -un; echo \"it's $HOME\"", { cwd: "/var/tmp", systemPrompt: "it's $HOME" });
  expect([messages[0].cwd, result]).toEqual(["/var/tmp", "agent\nit's /home/agent"]);
  expect(await claude.runtime.listRuns(claude.handle)).toEqual([]);
});

test("variables that are named reach the CLI, and the rest of this process's stay here", async () => {
  vi.stubEnv("HOST_SECRET", "hunter2");
  vi.stubEnv("SHARED", "on purpose");
  const named = await guestEnv({ env: { SHARED: process.env.SHARED, PATH: process.env.PATH, CLAUDE_CODE_MAX_OUTPUT_TOKENS: "777" } }, { env: { GIVEN: "yes" } });
  expect(named.split("\n")).toEqual(expect.arrayContaining(["SHARED=on purpose", "GIVEN=yes", "CLAUDE_CODE_MAX_OUTPUT_TOKENS=777"]));
  for (const absent of ["hunter2", process.env.PATH, "CLAUDE_COMMAND"]) expect(named).not.toContain(absent);
  expect(await guestEnv()).not.toMatch(/hunter2|on purpose/);

  const early = { ...process.env };
  for (const name of Object.keys(early)) vi.stubEnv(`LATER_${name}`, "as from a file");
  expect(await guestEnv({ env: early })).not.toMatch(/hunter2|on purpose/);

  const warned = once(process, "warning");
  const copied = await guestEnv({ env: { ...process.env, ADDED: "new", HOST_SECRET: "from before a rotation" } });
  expect(copied).toContain("ADDED=new");
  expect(copied).not.toMatch(/rotation|on purpose/);
  expect((await warned)[0].message).toMatch(/^Give HOST_SECRET in/);
});

test("the first example of its page changes a file, also as root", async () => {
  await claude.sh("mkdir -p /srv/project", { user: 0 });
  const runtime = { launch: async () => claude.handle };
  const spawner = (_, handle, options) => createClaudeCodeSpawner(claude.runtime, handle, { ...options, user: 0, env: claude.env });
  const scripted = ({ options }) => query({ prompt: "run id -u >changed", options });
  await runBlock("docs/claude-code.md", 0, { runtime, apiKey: "none", createClaudeCodeSpawner: spawner, query: scripted });
  expect(await claude.sh("cat /srv/project/changed")).toBe("0\n");
});

test("a failure says what the CLI said", async () => {
  let stderr = "";
  const badFlag = await rejectionOf(claude.converse("say", { extraArgs: { "no-such-flag": null } }, { onStderr: (text) => (stderr += text) }));
  expect(badFlag.message).toMatch(/^Claude Code process exited with code 1\. stderr: .*unknown option '--no-such-flag'/);
  expect(stderr).toContain("--no-such-flag");
  await expect(claude.converse("say", { pathToClaudeCodeExecutable: "/opt/absent" })).rejects.toThrow(/code 127.*\/opt\/absent: not found/);
  await expect(claude.converse("say", {}, { usr: "nobody" })).rejects.toThrow("Did you mean `user`?");
  await expect(claude.converse("say", { cwd: "/absent" })).rejects.toMatchObject({ code: "cwdNotFound" });
  expect(await claude.runtime.listRuns(claude.handle)).toEqual([]);
});

test("cut connections do not touch a turn", async () => {
  const [{ runtime, cut }, path] = [await cuttableRuntime(claude.handle), `/tmp/${unique()}`];
  const cutting = setInterval(cut, 150);
  const canUseTool = (...args) => (cut(), allow(...args));
  const { result } = await claude.converse(`run sleep 1; echo once >>${path}; cat ${path}`, { canUseTool }, { runtime }).finally(() => clearInterval(cutting));
  expect(result).toBe("once");
});

test("a cut as the turn ends leaves no record", async () => {
  const { runtime, cutNextRequest } = await cuttableRuntime(claude.handle);
  const runs = Object.getPrototypeOf(runtime.getRun(claude.handle, "any"));
  const { remove } = runs;
  const spy = vi.spyOn(runs, "remove").mockImplementationOnce(function (...args) {
    cutNextRequest();
    return remove.apply(this, args);
  });
  await claude.converse("say this", {}, { runtime }).finally(() => spy.mockRestore());
  expect(await claude.runtime.listRuns(claude.handle)).toEqual([]);
});

test("aborting ends the CLI and what it started", async () => {
  const [abortController, path] = [new AbortController(), `/tmp/${unique()}`];
  const ended = rejectionOf(claude.converse(`run ${hangNoting(path)}`, { abortController }));
  const living = await processesNotedIn(claude, path);
  abortController.abort();
  expect(await ended).toBeInstanceOf(AbortError);
  await eventually(living).toBe(0);
  await eventually(() => claude.runtime.listRuns(claude.handle)).toEqual([]);
});

test("a CLI that nobody comes back to is ended, and its record removed", async () => {
  const [runtime, path] = [newRuntime(), `/tmp/${unique()}`];
  const ended = rejectionOf(claude.converse(`run ${hangNoting(path)}`, {}, { runtime, sessionId: unique(), abandonAfterMs: 3000 }));
  const living = await processesNotedIn(claude, path);
  await runtime.close();
  expect(await ended).toMatchObject({ code: "runtimeClosed" });
  await eventually(() => claude.runtime.listRuns(claude.handle)).toEqual([]);
  expect(await living()).toBe(0);
});

test.for([["a cwd", { cwd: "/var/tmp" }], ["no cwd", {}], ["a long cwd", { cwd: `/tmp/${"long/".repeat(45)}x` }]])(
  "with %s, a session is stored, and resumes in another sandbox without this machine's login",
  async ([, place], { onTestFinished }) => {
    const [sessionStore, other, home] = [new InMemorySessionStore(), await claudeSandbox(), tempFolder()];
    onTestFinished(other.close);
    mkdirSync(join(home, ".claude"));
    writeFileSync(join(home, ".claude/.credentials.json"), '{"token":"host-login"}');
    vi.stubEnv("HOME", home);
    for (const { sh } of [claude, other]) await sh(`mkdir -p ${place.cwd ?? "."}`);

    const { session_id: resume } = await claude.converse("say first", { ...place, sessionStore });
    expect(await other.converse("say second", { ...place, sessionStore, resume })).toMatchObject({ result: "say first; say second", session_id: resume });
    expect(await claude.converse("say third", { ...place, sessionStore, resume })).toMatchObject({ result: "say first; say second; say third" });
    expect(await other.sh("grep -rl host-login ~ /tmp/; :")).toBe("");
    await other.runtime.destroy(other.handle);
  },
);
