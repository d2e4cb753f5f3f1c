// Runs the Claude Agent SDK's CLI in a sandbox, as a durable run.

import type { FileSystemOptions, MicrosandboxRuntime, RuntimeHandle } from "@agent-relay/microsandbox";
import type { SpawnedProcess, SpawnOptions } from "@anthropic-ai/claude-agent-sdk";
import { CliProcess } from "./claude-agent-sdk/process";

export interface ClaudeCodeSpawnerOptions extends FileSystemOptions {
  /** Added to the sandbox's, and to what is sent of the `env` of `query()`. */
  env?: Record<string, string | undefined>;
  /** In place of the SDK's `stderr`, which it calls only for a process of its own. */
  onStderr?: (text: string) => void;
  /** The CLI's run. A `query()` in any process joins the CLI that has this id, and takes it over. */
  sessionId?: string;
  /** The guest ends a CLI that has had no client for this long. Defaults to an hour with a `sessionId`, and else to 2 minutes. */
  abandonAfterMs?: number;
}

/** For the SDK's `spawnClaudeCodeProcess`. */
export interface ClaudeCodeSpawner {
  (options: SpawnOptions): SpawnedProcess;
  /**
   * Gives a query's messages, and notes in the sandbox each one that the loop has finished with.
   * A process that joins the session gets only the rest.
   */
  track<Message extends object>(query: AsyncIterable<Message>): AsyncGenerator<Message, void, undefined>;
}

/** It runs the guest's `claude`, or `pathToClaudeCodeExecutable` as a path in the guest. */
export function createClaudeCodeSpawner(runtime: MicrosandboxRuntime, handle: RuntimeHandle, options: ClaudeCodeSpawnerOptions = {}): ClaudeCodeSpawner {
  let latest: CliProcess | undefined;
  // The SDK spawns within `query()`, or later if it first loads a session from a store.
  let isTracking = false;

  function spawn(request: SpawnOptions): SpawnedProcess {
    latest = new CliProcess({ runtime, handle, options, request }, () => isTracking);
    return latest;
  }

  async function* noting<Message extends object>(query: AsyncIterable<Message>): AsyncGenerator<Message, void, undefined> {
    try {
      for await (const message of query) {
        yield message;
        if (isTracking) await latest?.noteHandled(message);
      }
    } finally {
      if (isTracking) await latest?.release();
      isTracking = false;
    }
  }

  function track<Message extends object>(query: AsyncIterable<Message>): AsyncGenerator<Message, void, undefined> {
    isTracking = options.sessionId !== undefined;
    return noting(query);
  }

  return Object.assign(spawn, { track });
}
