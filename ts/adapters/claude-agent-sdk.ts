// Runs the Claude Agent SDK's CLI in a sandbox.

import { addAbortListener } from "node:events";
import type { FileSystemOptions, MicrosandboxRuntime, RuntimeHandle } from "@agent-relay/microsandbox";
import type { SpawnedProcess, SpawnOptions } from "@anthropic-ai/claude-agent-sdk";

export interface ClaudeCodeSpawnerOptions extends FileSystemOptions {
  /** Added to the sandbox's. This is the way to pass on a variable of this process. */
  env?: Record<string, string | undefined>;
  /** In place of the SDK's `stderr`, which it calls only for a process of its own. */
  onStderr?: (text: string) => void;
}

/** What the SDK names if it is given no `pathToClaudeCodeExecutable`. */
const BUNDLED_CLI = /[\\/]claude-agent-sdk[^\\/]*[\\/]claude(\.exe)?$/;
/** The SDK sets these for the CLI, perhaps in this process too. */
const OF_THE_SDK = ["CLAUDE_AGENT_SDK_VERSION", "CLAUDE_CODE_ENTRYPOINT"];

/** The SDK's default is a copy of this process's environment, whose paths are wrong in a guest and whose secrets are not for one. */
function withoutInherited(env: SpawnOptions["env"]): SpawnOptions["env"] {
  const ours = Object.keys(process.env).filter((name) => !OF_THE_SDK.includes(name));
  const inherited = new Set(ours.filter((name) => env[name] === process.env[name]));
  const isCopy = inherited.size * 2 > ours.length;
  return isCopy ? Object.fromEntries(Object.entries(env).filter(([name]) => !inherited.has(name))) : env;
}

/** For the SDK's `spawnClaudeCodeProcess`. It runs the guest's `claude`, or `pathToClaudeCodeExecutable` as a path in the guest. */
export function createClaudeCodeSpawner(runtime: MicrosandboxRuntime, handle: RuntimeHandle, options: ClaudeCodeSpawnerOptions = {}): (options: SpawnOptions) => SpawnedProcess {
  return ({ command, args, cwd = options.cwd, env, signal }) => {
    const settings = { cwd, user: options.user, env: { ...withoutInherited(env), ...options.env } };
    const child = runtime.spawn(handle, BUNDLED_CLI.test(command) ? "claude" : command, args, settings);
    // The SDK does not read it, and a full pipe would stop the CLI.
    child.stderr.setEncoding("utf8").on("data", (text: string) => options.onStderr?.(text));
    // Given to `spawn`, it would be an `error`, which the SDK would throw in place of its own.
    const listener = addAbortListener(signal, () => void child[Symbol.asyncDispose]().then(undefined, () => {}));
    return child.once("close", () => listener[Symbol.dispose]());
  };
}
