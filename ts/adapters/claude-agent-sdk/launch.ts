// Starts the CLI as a durable run, unless its session id has one.

import { randomUUID } from "node:crypto";
import type { DurableRun, MicrosandboxRuntime, RuntimeHandle } from "@agent-relay/microsandbox";
import type { SpawnOptions } from "@anthropic-ai/claude-agent-sdk";
import type { ClaudeCodeSpawnerOptions } from "../claude-agent-sdk";
import { codeOf } from "../shared/files";
import { quoted } from "../shared/runs";
import { environmentFor } from "./environment";
import type { Transcripts } from "./store";

export interface Launch {
  runtime: MicrosandboxRuntime;
  handle: RuntimeHandle;
  options: ClaudeCodeSpawnerOptions;
  request: SpawnOptions;
}

/** What the SDK names if it is given no `pathToClaudeCodeExecutable`. */
const BUNDLED_CLI = /[\\/]claude-agent-sdk[^\\/]*[\\/]claude(\.exe)?$/;
/** The arguments come in a variable. So they are in no record, and a new release of the caller with other options can still join. */
const COMMAND = 'eval "unset CLAUDE_COMMAND; exec $CLAUDE_COMMAND"';
const PRINT_FOLDERS = 'printf "%s\\n" "${CLAUDE_CONFIG_DIR:-$HOME/.claude}" "${CLAUDE_CONFIG_DIR:+$CLAUDE_CODE_PROJECT_DIR_NAME}"; pwd -P';
/** Long enough for a deploy that goes wrong. */
const SESSION_PATIENCE_MS = 3_600_000;
/** Longer than a client takes to give a silent connection up and make another. */
const PATIENCE_MS = 120_000;
const SUBMIT_TRIES = 3;

export async function launch({ runtime, handle, options, request }: Launch, transcripts: Transcripts): Promise<DurableRun> {
  // The rest is passed on whole, so that the runtime can refuse a misspelt option.
  const { onStderr: _onStderr, sessionId = `claude-${randomUUID()}`, abandonAfterMs, ...rest } = options;
  const place = { ...rest, cwd: request.cwd ?? options.cwd };
  const variables = Object.entries(environmentFor(transcripts.env, options.env)).filter((pair): pair is [string, string] => pair[1] !== undefined);
  const env = Object.fromEntries(variables);
  const run = runtime.getRun(handle, sessionId);

  // A CLI that is live has a newer transcript than the store.
  if (transcripts.hasLoaded && !(await exists(run))) {
    const { output } = await runtime.exec(handle, PRINT_FOLDERS, { ...place, env });
    const [home = "", key = "", cwd = ""] = output.split("\n");
    await transcripts.upload(runtime.fs(handle, { user: place.user, cwd }), { home, key, cwd });
  }

  const words = [BUNDLED_CLI.test(request.command) ? "claude" : request.command, ...request.args];
  const settings = {
    ...place,
    sessionId,
    env: { ...env, CLAUDE_COMMAND: words.map(quoted).join(" ") },
    interactive: true,
    separateStderr: true,
    maxLogBytes: Infinity,
    abandonAfterMs: abandonAfterMs ?? (options.sessionId === undefined ? PATIENCE_MS : SESSION_PATIENCE_MS),
  };
  // The session id makes it safe to submit again after a cut.
  for (let tries = 1; ; tries++) {
    try {
      await runtime.startExec(handle, COMMAND, settings);
      return run;
    } catch (error) {
      if (codeOf(error) !== "runtime" || tries === SUBMIT_TRIES) throw error;
    }
  }
}

function exists(run: DurableRun): Promise<boolean> {
  return run.status().then(
    () => true,
    (error: unknown) => (codeOf(error) === "runNotFound" ? false : Promise.reject(error)),
  );
}
