// Node's many forms of a file call's arguments, each as one. A bad one has Node's code.

import { Buffer, isUtf8 } from "node:buffer";
import { constants } from "node:fs";
import { fileURLToPath } from "node:url";
import { types } from "node:util";
import type { OpenFlags } from "../../bridge/generated";
import type { StreamSettings } from "../streams";

export type Encoding = BufferEncoding | "buffer" | null | undefined;
export type Options = Record<string, unknown> & { encoding?: Encoding; signal?: AbortSignal };

const { O_APPEND, O_CREAT, O_EXCL, O_RDWR, O_TRUNC, O_WRONLY } = constants;
// Windows lacks these.
const { O_DSYNC = 0, O_NOCTTY = 0, O_NOFOLLOW = 0, O_NONBLOCK = 0, O_SYNC = 0 } = constants as Partial<typeof constants>;
const FLAGS: Record<string, number> = { r: 0, w: O_WRONLY | O_CREAT | O_TRUNC, a: O_WRONLY | O_CREAT | O_APPEND, x: O_EXCL, s: O_SYNC, "+": O_RDWR };
/** The last two are how every file is opened in the guest. */
const KNOWN_FLAGS = O_APPEND | O_CREAT | O_DSYNC | O_EXCL | O_NOFOLLOW | O_RDWR | O_SYNC | O_TRUNC | O_WRONLY | O_NOCTTY | O_NONBLOCK;

const invalid = (type: ErrorConstructor, code: string) => (name: string, problem: string): Error =>
  Object.assign(new type(`The "${name}" argument ${problem}`), { code });
export const wrongType = invalid(TypeError, "ERR_INVALID_ARG_TYPE");
export const wrongValue = invalid(TypeError, "ERR_INVALID_ARG_VALUE");
const outOfRange = invalid(RangeError, "ERR_OUT_OF_RANGE");

export function pathOf(path: unknown, name = "path"): string {
  if (path instanceof URL) return pathOf(fileURLToPath(path, { windows: false }), name);
  if (types.isUint8Array(path) && !isUtf8(path)) throw wrongValue(name, "must be UTF-8");
  if (typeof path !== "string" && !types.isUint8Array(path)) throw wrongType(name, "must be a string, a Buffer or a URL");
  // Through UTF-8, so that a lone surrogate becomes U+FFFD.
  const text = Buffer.from(path as string).toString();
  if (text.includes("\0")) throw wrongValue(name, "must not contain null bytes");
  return text;
}

/** A string stands for its encoding. */
export function optionsOf(given: unknown): Options {
  const options = (typeof given === "string" ? { encoding: given } : (given ?? {})) as Options;
  if (typeof options !== "object") throw wrongType("options", "must be a string or an object");
  if (options.encoding && options.encoding !== "buffer" && !Buffer.isEncoding(options.encoding)) throw wrongValue("encoding", "is not an encoding");
  return options;
}

export function switchOf(options: Options, name: string): boolean {
  const value = options[name] ?? false;
  if (typeof value !== "boolean") throw wrongType(`options.${name}`, "must be a boolean");
  return value;
}

export function integerOf(value: unknown, name: string, min = 0, max = Number.MAX_SAFE_INTEGER): number {
  if (typeof value !== "number") throw wrongType(name, "must be a number");
  if (!Number.isInteger(value) || value < min || value > max) throw outOfRange(name, `must be an integer from ${min} to ${max}`);
  return value;
}

export function modeOf(mode: unknown): number {
  if (typeof mode === "string" && !/^[0-7]+$/.test(mode)) throw wrongValue("mode", "must be an integer or an octal string");
  return integerOf(typeof mode === "string" ? Number.parseInt(mode, 8) : mode, "mode", 0, 2 ** 32 - 1);
}

/** As in Node, a negative number means now. */
export function secondsOf(time: unknown, name: string): number {
  const seconds = types.isDate(time) ? time.getTime() / 1000 : typeof time === "string" ? Number(time) : time;
  if (typeof seconds !== "number" || !Number.isFinite(seconds)) throw wrongType(name, "must be a Date or a time in seconds");
  return typeof time === "number" && time < 0 ? Date.now() / 1000 : seconds;
}

function flagsOf(flag: unknown): number {
  if (typeof flag === "number" && flag & ~KNOWN_FLAGS) throw wrongValue("flags", "has a flag that a sandbox does not take, such as O_DIRECT, O_DIRECTORY or O_NOATIME");
  if (typeof flag === "number") return flag;
  if (typeof flag !== "string" || !/^(rs?|sr|wx?|xw|a[xs]?|[xs]a)\+?$/.test(flag)) throw wrongValue("flags", "is not a flag");
  return [...flag].reduce((bits, letter) => bits | (FLAGS[letter] ?? 0), 0);
}

/** Checks a flag for reading, and says whether a link at the end of the path is followed. */
export function followsLink(flag: unknown): boolean {
  const flags = flagsOf(flag ?? "r");
  if (flags & (O_CREAT | O_TRUNC | O_WRONLY)) throw wrongValue("flags", 'must only read, as "r" does');
  return !(flags & O_NOFOLLOW);
}

export function streamSettingsOf(options: Options): StreamSettings {
  for (const name of ["fd", "fs"]) {
    if (options[name] !== undefined && options[name] !== null) throw wrongValue(`options.${name}`, "belongs to this machine, and the file is in a sandbox");
  }
  const { highWaterMark = null, emitClose = true, autoClose = true } = options;
  const size = highWaterMark === null ? {} : { highWaterMark: integerOf(highWaterMark, "options.highWaterMark", 0, 2 ** 31 - 1) };
  return { ...size, emitClose: Boolean(emitClose), autoDestroy: Boolean(autoClose) };
}

export function openingOf(flag: unknown, options: Options, streamed: boolean): OpenFlags {
  const flags = flagsOf(flag);
  const has = (bits: number): boolean => (flags & bits) !== 0;
  const atomic = switchOf(options, "atomic");
  if (!has(O_WRONLY | O_RDWR)) throw wrongValue("flags", "must allow writing");
  if (atomic && (has(O_APPEND) || !has(O_TRUNC))) throw wrongValue("options.atomic", 'replaces a whole file, so its flag must be "w" or "wx"');
  const [mode, create] = [modeOf(options.mode ?? 0o666), has(O_CREAT)];
  return {
    create,
    exclusive: create && has(O_EXCL),
    append: has(O_APPEND),
    truncate: has(O_TRUNC),
    followsLink: !has(O_NOFOLLOW),
    flush: switchOf(options, "flush"),
    sync: has(O_SYNC | O_DSYNC),
    atomic,
    streamed,
    mode,
    start: streamed ? integerOf(options.start ?? 0, "start") : 0,
  };
}

export function bytesOf(data: unknown, encoding: Encoding): Buffer {
  if (ArrayBuffer.isView(data)) return Buffer.from(data.buffer, data.byteOffset, data.byteLength);
  if (typeof data !== "string") throw wrongType("data", "must be a string, a Buffer, a TypedArray, a DataView or an iterable of those");
  return Buffer.from(data, (encoding || "utf8") as BufferEncoding);
}
