// Runs the Claude Agent SDK's CLI in a sandbox.

import { addAbortListener } from "node:events";
import type { FileSystemOptions, MicrosandboxRuntime, RuntimeHandle } from "@agent-relay/microsandbox";
import type { SpawnedProcess, SpawnOptions } from "@anthropic-ai/claude-agent-sdk";

export interface ClaudeCodeSpawnerOptions extends FileSystemOptions {
  /** Added to the sandbox's. The SDK's own `env` option is not passed on. */
  env?: Record<string, string | undefined>;
  /** In place of the SDK's `stderr`, which it calls only for a process of its own. */
  onStderr?: (text: string) => void;
}

/** What the SDK names if it is given no `pathToClaudeCodeExecutable`. */
const BUNDLED_CLI = /[\\/]claude-agent-sdk[^\\/]*[\\/]claude(\.exe)?$/;
/** The SDK sets these for the CLI, perhaps in this process too. */
const ALWAYS_SET = ["CLAUDE_AGENT_SDK_VERSION", "CLAUDE_CODE_ENTRYPOINT"];
const SETTING = /^CLAUDE_(?!.*(TOKEN|KEY|SECRET))/;

/** The rest may be a copy of this process's environment, whose paths are wrong in a guest and whose secrets are not for one. */
function settingsIn(env: SpawnOptions["env"], given: object = {}): SpawnOptions["env"] {
  const added = Object.keys(env).filter((name) => ALWAYS_SET.includes(name) || env[name] !== process.env[name]);
  const left = added.filter((name) => !SETTING.test(name) && !name.startsWith("BUN_") && !(name in given));
  if (left.length > 0) {
    process.emitWarning(`Give ${left.join(", ")} in the \`env\` of createClaudeCodeSpawner: that of query() does not reach a sandbox`, { type: "MicrosandboxWarning", code: "MICROSANDBOX_ENV_NOT_SENT" });
  }
  return Object.fromEntries(added.filter((name) => SETTING.test(name)).map((name) => [name, env[name]]));
}

/** For the SDK's `spawnClaudeCodeProcess`. It runs the guest's `claude`, or `pathToClaudeCodeExecutable` as a path in the guest. */
export function createClaudeCodeSpawner(runtime: MicrosandboxRuntime, handle: RuntimeHandle, options: ClaudeCodeSpawnerOptions = {}): (options: SpawnOptions) => SpawnedProcess {
  // The rest is passed on whole, so that the runtime can refuse a misspelt option.
  const { onStderr, ...rest } = options;
  return ({ command, args, cwd = options.cwd, env, signal }) => {
    const settings = { ...rest, cwd, env: { ...settingsIn(env, options.env), ...options.env } };
    const child = runtime.spawn(handle, BUNDLED_CLI.test(command) ? "claude" : command, args, settings);
    // From the code, the SDK would conclude that its own copy on this machine is broken.
    child.on("error", (error: NodeJS.ErrnoException) => delete error.code);
    // The SDK does not read it, and a full pipe would stop the CLI.
    child.stderr.setEncoding("utf8").on("data", (text: string) => onStderr?.(text));
    // Given to `spawn`, it would be an `error`, which the SDK would throw in place of its own.
    const listener = addAbortListener(signal, () => void child[Symbol.asyncDispose]().then(undefined, () => {}));
    return child.once("close", () => listener[Symbol.dispose]());
  };
}
