import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { createClaudeCodeSpawner } from "@agent-relay/microsandbox/claude-agent-sdk";
import { AbortError, query } from "@anthropic-ai/claude-agent-sdk";
import { beforeAll, expect, onTestFinished, test, vi } from "vitest";
import { eventually, hangNoting, processesNotedIn } from "../support/observe";
import { DEBIAN, rejectionOf, sharedSandbox, unique } from "../support/sandboxes";

let sandbox;
beforeAll(async () => {
  sandbox = await sharedSandbox(DEBIAN);
  await sandbox.runtime.uploadFile(sandbox.handle, fileURLToPath(new URL("claude-stand-in.py", import.meta.url)), "/usr/local/bin/claude", { mode: 0o755 });
});

async function converse(prompt, options = {}, spawnerOptions = {}) {
  const spawnClaudeCodeProcess = createClaudeCodeSpawner(sandbox.runtime, sandbox.handle, spawnerOptions);
  const canUseTool = async (_, updatedInput) => ({ behavior: "allow", updatedInput });
  const messages = [];
  for await (const message of query({ prompt, options: { spawnClaudeCodeProcess, canUseTool, ...options } })) messages.push(message);
  return { messages, env: JSON.parse(messages.at(-1).result) };
}

test("a conversation runs in the sandbox as its user, with none of this process's environment", async () => {
  vi.stubEnv("HOST_SECRET", "hunter2");
  onTestFinished(() => void vi.unstubAllEnvs());
  let stderrLength = 0;
  const { messages, env } = await converse("id -un", { cwd: "/var/tmp" }, { env: { GIVEN: "yes" }, onStderr: (text) => (stderrLength += text.length) });
  expect(messages).toMatchObject([{ type: "system", cwd: "/var/tmp" }, { type: "assistant", message: { content: [{ text: "agent\n" }] } }, { type: "result", subtype: "success" }]);
  expect(env).toMatchObject({ GIVEN: "yes", HOME: "/home/agent", CLAUDE_CODE_ENTRYPOINT: expect.any(String), CLAUDE_AGENT_SDK_VERSION: expect.any(String) });
  expect([env.HOST_SECRET, env.PATH === process.env.PATH]).toEqual([undefined, false]);
  await eventually(() => stderrLength).toBe(12 << 20);

  const warned = once(process, "warning");
  const stale = await converse("true", { env: { ...process.env, HOST_SECRET: "rotated", CLAUDE_CODE_OAUTH_TOKEN: "rotated" } });
  expect(JSON.stringify(stale.env)).not.toContain("rotated");
  expect((await warned)[0].message).toMatch(/^Give HOST_SECRET, CLAUDE_CODE_OAUTH_TOKEN in/);
});

test("a CLI that is missing or fails is the SDK's own error", async () => {
  await expect(converse("true", { pathToClaudeCodeExecutable: "/opt/absent" })).rejects.toThrow("/opt/absent ENOENT: the sandbox has no such program");
  await expect(converse("crash")).rejects.toThrow("exited with code 7");
});

test("aborting ends the CLI and what it started", async () => {
  const [abortController, path] = [new AbortController(), `/tmp/${unique()}`];
  const ended = rejectionOf(converse(hangNoting(path), { abortController }));
  const living = await processesNotedIn(sandbox, path);
  abortController.abort();
  expect(await ended).toBeInstanceOf(AbortError);
  await eventually(living).toBe(0);
});

test("a misspelt option is refused", async () => {
  await expect(converse("id -un", {}, { usr: "nobody" })).rejects.toThrow("Did you mean `user`?");
});
