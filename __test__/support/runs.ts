import { expect, onTestFinished } from "vitest";
import { commandLine, originalClient } from "../guest/original";
import { eventually, outputOf } from "./observe";
import { isLocal, isNative, sharedSandbox, unique } from "./sandboxes";

export const RESTARTED = "the sandbox restarted while it was running";
export const PROCESS_GONE = "its process is gone and it never recorded an exit code";
export const RECORD_GONE = "its run-state directory is gone";

const TIME = expect.stringMatching(/^\d{4}-.*Z$/);
/** A whole entry of `listRuns`: these fields, and the times that go with them. */
export const withTimes = (run) => ({ ...run, startedAt: TIME, endedAt: run.exitCode === null ? null : TIME });

export async function collect(chunks) {
  const all = [];
  for await (const chunk of chunks) all.push(chunk);
  return all;
}

export const textOf = async (run, options?) => (await collect(run.text(options))).map(({ data }) => data).join("");

/** What `seq COUNT` prints: no two parts of it are alike, so a gap or a repeat shows. */
export const numbers = (count) => Array.from({ length: count }, (_, index) => `${index + 1}\n`).join("");

/** Shorthands for working with runs in one sandbox. */
export function runsIn({ runtime, handle }) {
  const sh = (command, options?) => outputOf({ runtime, handle }, command, options);

  async function submit(command, options = {}) {
    const started = await runtime.startScript(handle, { command, sessionId: unique("run"), ...options });
    const ids = [handle, started.sessionId, started.commandId];
    const run = runtime.getRun(handle, started.sessionId);
    return {
      ...started,
      run,
      status: () => runtime.getScriptStatus(...ids),
      logs: () => runtime.getScriptLogs(...ids),
      result: () => runtime.getExecLogs(...ids),
      listed: async () => (await runtime.listRuns(handle)).find(({ sessionId }) => sessionId === started.sessionId),
      printed: (text) => eventually(() => textOf(run)).toContain(text),
    };
  }

  async function finish(command, options?) {
    const job = await submit(command, options);
    await job.run.wait();
    return job.result();
  }

  /** Lets a test choose when a command goes on: `passed` is shell text that blocks until `open`. */
  function gate() {
    const path = `/tmp/${unique("gate")}`;
    const open = () => sh(`: >${path}`);
    // A test that fails must not leave a loop running in a shared sandbox.
    onTestFinished(() => open().then(() => {}, () => {}));
    return { passed: `until [ -e ${path} ]; do sleep ${isLocal ? 0.3 : 0.05}; done`, open };
  }

  /** Which of these pids are live processes. */
  async function alive(pids) {
    const script = `for p in ${pids.join(" ")}; do read -r _ _ s _ </proc/$p/stat && [ $s != Z ] && echo $p; done 2>/dev/null; :`;
    return (await sh(script)).split("\n").filter(Boolean);
  }

  // Only root may look into the helper and its supervisors.
  const asRoot = isNative ? { user: 0 } : {};
  /** How many processes have a session's record open, other than its command. */
  const aides = async (sessionId) => Number(await sh(`for p in /proc/[0-9]*; do ls -l $p/fd/ | grep -q "/$ID" && echo; done 2>/dev/null | wc -l`, { ...asRoot, env: { ID: sessionId } }));

  /** How many files the helpers watch, or with an injected SDK how many processes poll. */
  const watchers = async () => Number(await sh(isNative ? "cat /proc/[0-9]*/fdinfo/* 2>/dev/null | grep -c '^inotify'; :" : "grep -ls 'msb-watc[h]' /proc/[0-9]*/cmdline | wc -l", asRoot));

  const original = originalClient((argv) => sh(commandLine(argv)));
  return { runtime, handle, sh, submit, finish, gate, alive, aides, watchers, original };
}

export const sharedRuns = async (image?) => runsIn(await sharedSandbox(image));
