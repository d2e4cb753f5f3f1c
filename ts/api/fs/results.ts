// What the core answers to a file call, in Node's shapes.

import type { Buffer } from "node:buffer";
import { type BigIntStats, constants, Dirent, Stats, statSync } from "node:fs";
import { posix } from "node:path";
import type { FileStatus, FolderEntry } from "../../bridge/generated";
import { errnoOf } from "../system-errors";
import type { RuntimeHandle } from "../types/original";
import type { Encoding } from "./arguments";

/** What an error says of its call. */
export interface Site {
  syscall: string;
  path: string;
  dest?: string;
  signal?: AbortSignal | undefined;
}

/** What the core is told of every call. */
export interface Place {
  handle: RuntimeHandle;
  options: { user: string | number | undefined; cwd: string | undefined; signal: AbortSignal | undefined };
  path: string;
}

/** Makes a call, and gives its failure Node's shape. */
export type Attempt = <Result>(site: Site, work: (place: Place) => Promise<Result>) => Promise<Result>;

/** By the type's bits of a mode. Node's names for these numbers are not in its declarations. */
const DIRENT_TYPES: Record<number, string> = { 0o10: "FILE", 0o4: "DIR", 0o12: "LINK", 0o1: "FIFO", 0o14: "SOCKET", 0o2: "CHAR", 0o6: "BLOCK" };

export const textOf = (bytes: Buffer, encoding: Encoding): string | Buffer => (encoding === "buffer" ? bytes : bytes.toString(encoding ?? "utf8"));

/** Any other failure, such as a lost connection, stays as it is. */
export function nodeError(error: unknown, { signal, ...site }: Site): unknown {
  if (signal?.aborted && error === signal.reason) {
    return Object.assign(new Error("The operation was aborted", { cause: error }), { name: "AbortError", code: "ABORT_ERR" });
  }
  const { code, errno: name, stack } = error as { code?: string; errno?: string; stack?: string };
  if (code !== "sandboxFsOps" || !name) return error;
  const { errno, text } = errnoOf(name) ?? { errno: undefined, text: "system error" };
  const paths = site.dest === undefined ? `'${site.path}'` : `'${site.path}' -> '${site.dest}'`;
  const made = Object.assign(new Error(`${name}: ${text}, ${site.syscall} ${paths}`), { errno, code: name, ...site });
  made.stack = `Error: ${made.message}${stack?.slice(stack.indexOf("\n    at ")) ?? ""}`;
  return made;
}

export function statsOf({ timesNs, ...fields }: FileStatus, isBigInt: boolean): Stats | BigIntStats {
  const convert = isBigInt ? BigInt : Number;
  // Node does not export the second class, and deprecates calling the first.
  const prototype = isBigInt ? Object.getPrototypeOf(statSync(process.execPath, { bigint: true })) : Stats.prototype;
  const values: Array<[string, unknown]> = Object.entries(fields).map(([name, digits]) => [name, convert(digits)]);
  for (const [index, name] of ["atime", "mtime", "ctime", "birthtime"].entries()) {
    const ns = BigInt(timesNs[index] ?? 0);
    const ms = Number(ns / 1_000_000_000n) * 1000 + Number(ns % 1_000_000_000n) / 1e6;
    values.push([`${name}Ms`, isBigInt ? ns / 1_000_000n : ms], [name, new Date(Math.round(ms))]);
    if (isBigInt) values.push([`${name}Ns`, ns]);
  }
  return Object.create(prototype, Object.fromEntries(values.map(([name, value]) => [name, { value, enumerable: true, writable: true, configurable: true }])));
}

export function direntOf(top: string, { path, kind }: FolderEntry, encoding: Encoding): Dirent {
  const start = path.lastIndexOf("/") + 1;
  const parent = start === 0 ? top : posix.join(top, path.toString("utf8", 0, start - 1));
  const type: unknown = Reflect.get(constants, `UV_DIRENT_${DIRENT_TYPES[kind >> 12] ?? "UNKNOWN"}`);
  return Reflect.construct(Dirent, [textOf(path.subarray(start), encoding), type, parent]);
}
