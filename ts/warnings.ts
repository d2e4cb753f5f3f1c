// Input that is allowed, and is probably not what was meant. Refusing it could break a working program.

import type { NativePort } from "./addon";
import type { CallArgs } from "./call";
import { BACKEND_FIELDS, BUNDLE_FILE_FIELDS, CALL_OPTIONS, type Names } from "./option-names";
import type { MicrosandboxRuntimeOptions } from "./types/options";

type Fields = Record<string, unknown>;

/** Past this many, more would not be read. */
const MAX_WARNINGS = 100;
const MAX_QUOTED_LENGTH = 64;
const STATES = new Set(["STARTED", "STOPPED"]);
const INVISIBLE: Record<string, string> = {
  "\r": "a carriage return (\\r), as in Windows line ends",
  "\n": "a line feed (\\n)",
  "\u00a0": "a no-break space (U+00A0)",
  "\u200b": "a zero-width space (U+200B)",
  "\ufeff": "a byte order mark (U+FEFF)",
};
const WINDOWS_LINE_END = /\r(?=\n|$)/;
const ODD_SPACE = /[\u00a0\u200b\ufeff]/;
const QUOTED = /'[^']*'|"[^"]*"/g;
const INVISIBLE_AROUND_PATH = /^[\u200b\ufeff]|[\r\n\u00a0\u200b]$/;

const emitted = new Set<string>();

export function warnOnce(code: string, message: string): void {
  if (emitted.has(message) || emitted.size >= MAX_WARNINGS) return;
  emitted.add(message);
  process.emitWarning(message, { type: "MicrosandboxWarning", code });
}

export function reviewRuntime(port: NativePort, given: string[], known: Names, options: MicrosandboxRuntimeOptions): void {
  leniently(() => {
    reviewNames(port, "MicrosandboxRuntime", given, known);
    reviewNames(port, "`backend`", givenNames(options.backend), BACKEND_FIELDS);
    reviewSecrets(options.secrets);
    reviewPath("workdir", options.workdir);
    reviewTilde("runStateDir", options.runStateDir);
  });
}

export function reviewCall(port: NativePort, operation: string, args: CallArgs): void {
  const known = CALL_OPTIONS[operation];
  if (!known) return;
  leniently(() => {
    const options = fieldsOf(args.options);
    reviewNames(port, operation, givenNames(options), known);
    reviewCommand(args.command ?? options.command);
    reviewSecrets(options.secrets);
    reviewEnv(fieldsOf(options.env));
    for (const state of listOf(options.states)) reviewState(state);
    for (const name of ["cwd", "workdir"]) reviewPath(name, options[name]);
    for (const name of ["source", "destination", "guestDir", "hostDir"]) reviewPath(name, args[name]);
    reviewTilde("hostDir", args.hostDir);
    for (const file of listOf(options.files)) {
      reviewNames(port, "a bundle's file", givenNames(file), BUNDLE_FILE_FIELDS);
      reviewPath("destination", fieldsOf(file).destination);
    }
  });
}

/** A getter that throws is for the call itself to report. */
function leniently(review: () => void): void {
  try {
    review();
  } catch {
    // Nothing more can be said about this input.
  }
}

const fieldsOf = (value: unknown): Fields => (typeof value === "object" && value !== null ? (value as Fields) : {});
const listOf = (value: unknown): unknown[] => (Array.isArray(value) ? value : []);
const givenNames = (value: unknown): string[] => Object.keys(fieldsOf(value)).filter((name) => fieldsOf(value)[name] !== undefined);
const quote = (text: string): string => JSON.stringify(text.slice(0, MAX_QUOTED_LENGTH));

function reviewNames(port: NativePort, owner: string, given: string[], known: Names): void {
  for (const name of given.filter((each) => !Object.hasOwn(known, each)).slice(0, MAX_WARNINGS)) {
    const nearest = port.nearest(name.slice(0, MAX_QUOTED_LENGTH), Object.keys(known));
    const hint = nearest ? `. The nearest is "${nearest}"` : "";
    warnOnce("MICROSANDBOX_UNKNOWN_OPTION", `${quote(name)} is not an option of ${owner}, and is ignored${hint}`);
  }
}

function reviewState(state: unknown): void {
  if (typeof state !== "string" || STATES.has(state.trim().toUpperCase())) return;
  warnOnce("MICROSANDBOX_UNKNOWN_STATE", `No sandbox has the state ${quote(state)}, so it matches nothing. The states are "STARTED" and "STOPPED"`);
}

function reviewCommand(command: unknown): void {
  reviewInvisible("command", command, WINDOWS_LINE_END);
  // In quotes, an odd space is text that someone meant.
  if (typeof command === "string" && ODD_SPACE.test(command)) reviewInvisible("command", command.replace(QUOTED, ""), ODD_SPACE);
}

function reviewSecrets(secrets: unknown): void {
  for (const secret of listOf(secrets)) reviewEnv({ [String(fieldsOf(secret).env)]: "" });
}

function reviewEnv(env: Fields): void {
  // A name with "=" is refused, and may hold a secret.
  const names = Object.keys(env).filter((name) => /^[^=]+$/.test(name));
  const odd = names.find((name) => !/^[A-Za-z_]\w*$/.test(name));
  if (odd !== undefined) {
    warnOnce("MICROSANDBOX_ENV_NAME", `Most shells drop the variable ${quote(odd)}, so commands may not see it. Use letters, digits and _, with no digit first`);
  }
  const fromWindows = names.find((name) => typeof env[name] === "string" && env[name].endsWith("\r"));
  if (fromWindows !== undefined) reviewInvisible(`env.${fromWindows.slice(0, MAX_QUOTED_LENGTH)}`, env[fromWindows], /\r$/);
}

function reviewPath(name: string, path: unknown): void {
  reviewInvisible(name, path, INVISIBLE_AROUND_PATH);
}

/** The text itself is never shown, since it may hold a secret. */
function reviewInvisible(name: string, text: unknown, pattern: RegExp): void {
  const found = typeof text === "string" ? pattern.exec(text)?.[0] : undefined;
  if (found === undefined) return;
  warnOnce("MICROSANDBOX_INVISIBLE_CHARACTER", `\`${name}\` has ${INVISIBLE[found]}. It is passed on unchanged, and becomes part of the word beside it`);
}

/** Node does not expand one on the host, and records that were stored under one must stay where they are. */
function reviewTilde(name: string, path: unknown): void {
  if (typeof path !== "string" || !/^~(\/|$)/.test(path)) return;
  warnOnce("MICROSANDBOX_LITERAL_TILDE", `The ~ in \`${name}\` is a folder of that name, and not the home folder. Give an absolute path`);
}
