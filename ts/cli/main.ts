#!/usr/bin/env node
// relay-sandbox: a look inside sandboxes, for operators.

import { existsSync } from "node:fs";
import { constants, homedir } from "node:os";
import { parseArgs } from "node:util";
import { MicrosandboxRuntime, type MicrosandboxRuntimeOptions } from "@agent-relay/microsandbox";
import { attach } from "./attach";
import { build } from "./build";
import { type Command, EXIT, refusal } from "./command";
import { doctor } from "./doctor";
import { ls } from "./ls";
import { complain, messageOf, printJson } from "./output";
import { rm } from "./rm";
import { kill, logs, runs } from "./runs";
import { shell } from "./shell";

/** Set by the build. */
declare const PACKAGE_VERSION: string;

const HELP = `Usage: relay-sandbox COMMAND BACKEND [OPTIONS]

Commands
  doctor                        Check what the backend needs. Changes nothing
  build [FOLDER]                Build its Dockerfile, and print the image's name
  ls [FILTER]...                List sandboxes, with their time left, pool, lease and live runs
  rm SANDBOX... | FILTER...     Remove sandboxes. It asks first, unless given --yes,
                                and spares those that are leased, unless given --force
  runs SANDBOX                  List its durable runs
  logs SANDBOX RUN [--follow]   Print a run's output. With --follow, until it ends
  attach SANDBOX RUN            Join a run. Ctrl-] leaves one that has a terminal, and
                                Ctrl-C any other. The run goes on
  kill SANDBOX RUN              End a run and all that it started
  shell SANDBOX [--user USER]   Open a terminal

Filters
  --label LABELS                KEY=VALUE, or several with commas: a=1,b=2
  --pool POOL                   One version of a pool, as ls shows it

Options of build
  --file FILE, --target STAGE, --build-arg NAME[=VALUE], --secret VARIABLE,
  --push REGISTRY/NAME:TAG, --pull, --no-cache, --builder-image IMAGE

Backend, one of
  --backend local               MicroVMs on this machine. --home FOLDER replaces MSB_HOME
  --profile NAME                A cloud profile in microsandbox's config.json
  --url URL                     A cloud, with its key in MSB_API_KEY

Options
  --json                        Print JSON. For logs, one object on each line
  --run-state-dir FOLDER        The runStateDir that the runs were started with
  -h, --help, --version

Exit codes
  0    Done                     125  The call or its connection failed
  1    A check or a build       126  The run was lost, or the shell killed
       failed, or ls or rm      127  No such sandbox or run
       left some out
  2    Wrong usage
  logs --follow, attach and shell otherwise exit with the code of the run or the shell.

To create or stop sandboxes, use msb.`;

const COMMANDS = new Map<string, Command>(Object.entries({ doctor, build, ls, rm, runs, logs, attach, kill, shell }));
const [flag, text] = [{ type: "boolean" }, { type: "string" }] as const;
const SHARED = { backend: text, profile: text, url: text, home: text, "run-state-dir": text, json: flag, version: flag, help: { ...flag, short: "h" } } as const;
const texts = { ...text, multiple: true } as const;
const OF_BUILD = { file: text, target: text, "build-arg": texts, secret: texts, push: text, pull: flag, "no-cache": flag, "builder-image": text } as const;
const OPTIONS = { ...SHARED, ...OF_BUILD, label: texts, follow: { ...flag, short: "f" }, user: text, pool: text, yes: { ...flag, short: "y" }, force: flag } as const;

const usage = (problem: string): Error => refusal("usage", problem);

/** Never a default, since the same command would then mean another fleet on another machine. */
function backendOf({ backend, profile, url }: { backend?: string; profile?: string; url?: string }, count: number): MicrosandboxRuntimeOptions["backend"] {
  if (count !== 1) throw usage("Give one of --backend local, --profile NAME and --url URL");
  if (profile) return { kind: "cloud", profile };
  if (url) {
    const apiKey = process.env.MSB_API_KEY?.trim();
    if (!apiKey) throw usage("--url needs the API key in MSB_API_KEY");
    return { kind: "cloud", url, apiKey };
  }
  if (backend === undefined) throw usage("--profile and --url must not be empty");
  if (backend !== "local") throw usage('--backend takes only "local". For a cloud, give --profile NAME or --url URL');
  return backend;
}

/** A shell makes two words of `--label a=1, b=2`. */
function withLabelsRejoined(words: string[]): string[] {
  const joined: string[] = [];
  for (const word of words) {
    const last = joined.at(-1) ?? "";
    const isLabels = joined.at(-2) === "--label" || last.startsWith("--label=");
    if (isLabels && last.endsWith(",") && /^[^-=][^=]*=/.test(word)) joined[joined.length - 1] = `${last} ${word}`;
    else joined.push(word);
  }
  return joined;
}

async function main(): Promise<number> {
  const args = withLabelsRejoined(process.argv.slice(2));
  const { values, positionals: [name, ...operands], tokens } = parseArgs({ args, options: OPTIONS, allowPositionals: true, tokens: true });
  if (values.help || values.version || name === "help") return console.log(values.version ? PACKAGE_VERSION : HELP), EXIT.ok;
  const command = COMMANDS.get(name ?? "");
  if (!command) throw usage(`${name === undefined ? "Give a command" : `There is no command "${name}"`}: ${[...COMMANDS.keys()].join(", ")}`);
  if (command.operands && operands.length !== command.operands.length) throw usage(`${name} takes ${command.operands.join(" and ") || "no argument"}`);
  const stray = Object.keys(values).find((option) => !(option in SHARED) && !command.options.includes(option));
  if (stray) throw usage(`${name} has no --${stray}`);

  const backend = backendOf(values, tokens.filter((token) => token.kind === "option" && ["backend", "profile", "url"].includes(token.name)).length);
  if (values.home !== undefined && backend !== "local") throw usage("--home goes with --backend local");
  if (values.home && name !== "doctor" && name !== "build" && !existsSync(values.home.replace(/^~(?=\/|$)/, homedir()))) throw usage(`--home ${values.home} does not exist`);
  // Only a builder is ever launched, and it has an image of its own.
  const runtime = new MicrosandboxRuntime({ backend, image: "none", homeDir: "/", home: values.home, runStateDir: values["run-state-dir"], lookupTimeoutMs: 60_000 });
  return await command.run({ runtime, operands, options: values });
}

function exitCodeOf(error: NodeJS.ErrnoException): number {
  const byCode: Record<string, number> = { declined: EXIT.problems, buildFailed: EXIT.problems, usage: EXIT.usage, invalidArgument: EXIT.usage, runLost: EXIT.lost, runNotFound: EXIT.notFound, sandboxNotFound: EXIT.notFound };
  return error.code?.startsWith("ERR_PARSE_ARGS") ? EXIT.usage : (byCode[error.code ?? ""] ?? EXIT.failed);
}

// As other tools end when `head` has had enough.
for (const stream of [process.stdout, process.stderr]) {
  stream.on("error", ({ code }: NodeJS.ErrnoException) => process.exit(code === "EPIPE" ? 128 + constants.signals.SIGPIPE : EXIT.failed));
}

main().then(
  (code) => (process.exitCode = code),
  (error: NodeJS.ErrnoException & { sessionId?: string }) => {
    const noSuchRun = `There is no run "${error.sessionId}". \`runs\` lists them; those under another runStateDir need --run-state-dir`;
    const message = error.code === "runNotFound" ? noSuchRun : messageOf(error);
    process.exitCode = exitCodeOf(error);
    if (process.argv.includes("--json")) printJson({ error: { code: error.code, message } });
    complain(`${message}${process.exitCode === EXIT.usage ? "\nSee relay-sandbox --help" : ""}`);
  },
);
