// Which of the variables that the SDK gives a CLI are meant for it, and which are only this machine's.

type Environment = Record<string, string | undefined>;

/** The SDK sets these for the CLI, perhaps in this process too. */
const SET_BY_SDK = /^(CLAUDE_AGENT_SDK_VERSION|CLAUDE_CODE_ENTRYPOINT|BUN_ENABLE_CRASH_REPORTING)$/;
/** A limit means the same on any machine, and tells nothing. */
const LIMIT = /^(CLAUDE_CODE_)?MAX_\w+_TOKENS$/;
const SETTING = /^CLAUDE_(?!.*(TOKEN(?!S)|KEY|SECRET))/;
/** This machine's values of these are wrong in a guest. */
const OF_THIS_MACHINE = /^(PATH|HOME|USER|LOGNAME|SHELL|PWD|TMPDIR|TEMP|TMP|USERPROFILE|SYSTEMROOT|XDG_\w+|CLAUDE_CONFIG_DIR)$/i;
/** A copy of the environment may be older than a change to it. */
const AT_LOAD = { ...process.env };

/** The SDK's default is such a copy, and so is `{ ...process.env, NAME }`. */
function isCopyOf(ours: Environment, env: Environment): boolean {
  const names = Object.keys(ours).filter((name) => !SET_BY_SDK.test(name));
  return names.filter((name) => env[name] === ours[name]).length * 2 > names.length;
}

/** `given` is the adapter's own `env`, which wins. */
export function environmentFor(env: Environment, given: Environment = {}): Environment {
  const isCopy = isCopyOf(process.env, env) || isCopyOf(AT_LOAD, env);
  const withheld: string[] = [];

  function isMeant([name, value]: [string, string | undefined]): boolean {
    if (SET_BY_SDK.test(name) || LIMIT.test(name)) return true;
    if (value === process.env[name]) return !isCopy && !OF_THIS_MACHINE.test(name);
    const isOurs = name in process.env || name in AT_LOAD;
    if (!isCopy || !isOurs || SETTING.test(name)) return true;
    // It may be an override, or this process's own value from before a change.
    if (!(name in given)) withheld.push(name);
    return false;
  }

  const meant = Object.entries(env).filter(([, value]) => value !== undefined).filter(isMeant);
  if (withheld.length > 0) {
    const advice = `Give ${withheld.join(", ")} in the \`env\` of createClaudeCodeSpawner: a copy of this process's environment does not reach a sandbox`;
    process.emitWarning(advice, { type: "MicrosandboxWarning", code: "MICROSANDBOX_ENV_NOT_SENT" });
  }
  // Without this the CLI refuses to bypass permissions as root.
  return { IS_SANDBOX: "1", ...Object.fromEntries(meant), ...given };
}
