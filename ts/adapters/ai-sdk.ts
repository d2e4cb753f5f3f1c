// A sandbox as the sandbox session of Vercel's AI SDK.

import { once } from "node:events";
import type { Dirent, Stats } from "node:fs";
import { posix } from "node:path";
import { type Readable, Writable } from "node:stream";
import { ReadableStream as WebReadable } from "node:stream/web";
import type { FileSystemOptions, MicrosandboxRuntime, RuntimeHandle, SandboxProcess } from "@agent-relay/microsandbox";
import type { Experimental_SandboxProcess as Process, Experimental_SandboxSession as Session } from "ai";

export interface SandboxSessionOptions extends FileSystemOptions {
  /** Added to the sandbox's, for each command. */
  env?: Record<string, string>;
  /** What the model is told of the sandbox. */
  description?: string;
}

type Command = Parameters<Session["run"]>[0];

/** Of each stream of `run`, in UTF-16 code units. */
const MAX_OUTPUT_LENGTH = 2 ** 26;
const GRACE_MS = 2000;

const toWeb = (stream: Readable): ReadableStream<Uint8Array> => WebReadable.from(stream) as ReadableStream<Uint8Array>;

const typeOf = (node: Stats | Dirent): "file" | "directory" | "other" => (node.isFile() ? "file" : node.isDirectory() ? "directory" : "other");

function ifMissing<T>(value: T, codes = ["ENOENT", "ENOTDIR"]): (error: NodeJS.ErrnoException) => T {
  return (error) => {
    if (!codes.includes(error.code ?? "")) throw error;
    return value;
  };
}

/** Keeps the start of a stream, and counts all of it. */
function headOf(limit: number): { text: string; length: number; add: (text: string) => void } {
  const head = {
    text: "",
    length: 0,
    add(text: string): void {
      // Never half of a surrogate pair.
      if (head.length < limit) head.text += text.slice(0, limit - head.length).replace(/[\ud800-\udbff]$/, "");
      head.length += text.length;
    },
  };
  return head;
}

function processOf(child: SandboxProcess): Process {
  const exit = child.wait().then(({ exitCode }) => ({ exitCode: exitCode ?? -1 }));
  const ended = exit.then(() => {}, () => {});
  return {
    pid: child.pid,
    stdout: toWeb(child.stdout),
    stderr: toWeb(child.stderr),
    wait: () => exit,
    async kill() {
      child.kill();
      const lastResort = setTimeout(() => child.kill("SIGKILL"), GRACE_MS);
      await ended;
      clearTimeout(lastResort);
    },
  };
}

/** Files and commands are those of one user. It neither launches nor destroys the sandbox. */
export function createSandboxSession(runtime: MicrosandboxRuntime, handle: RuntimeHandle, options: SandboxSessionOptions = {}): Session {
  const { user, cwd } = options;
  const fs = runtime.fs(handle, { user, cwd });

  async function settingsOf({ workingDirectory: folder, env, abortSignal: signal }: Command) {
    const isRelative = folder !== undefined && !posix.isAbsolute(folder);
    return { user, signal, cwd: isRelative ? await fs.realpath(folder || ".") : (folder ?? cwd), env: { ...options.env, ...env } };
  }

  async function write(path: string, content: Parameters<typeof fs.writeFile>[1], signal?: AbortSignal, encoding?: string): Promise<void> {
    signal?.throwIfAborted();
    await fs.mkdir(posix.dirname(path), { recursive: true });
    await fs.writeFile(path, content, { signal, encoding: encoding as BufferEncoding });
  }

  function spawn(command: Command & { stdin: true }): Promise<Process & { stdin: WritableStream<Uint8Array> }>;
  function spawn(command: Command & { stdin?: boolean }): Promise<Process>;
  async function spawn(command: Command & { stdin?: boolean }): Promise<Process> {
    const child = runtime.spawn(handle, command.command, { ...(await settingsOf(command)), shell: true });
    if (!command.stdin) child.stdin.end();
    await Promise.race([child.wait(), once(child, "spawn")]);
    return { ...processOf(child), ...(command.stdin && { stdin: Writable.toWeb(child.stdin) }) };
  }

  const folder = cwd ?? handle.workdir;
  return {
    description: options.description ?? `A Linux sandbox. Commands run in a POSIX shell${folder ? `, in ${folder}` : ""}.`,
    spawn,

    async run(command) {
      const { maxOutputLength: limit = MAX_OUTPUT_LENGTH } = command;
      if (!Number.isSafeInteger(limit) || limit < 1) throw new RangeError("`maxOutputLength` must be a whole number, 1 or more");
      const [out, err] = [headOf(limit), headOf(limit)];
      const { exitCode } = await runtime.exec(handle, command.command, { ...(await settingsOf(command)), onStdout: out.add, onStderr: err.add, maxOutputBytes: 1 });
      const hasLengths = command.maxOutputLength !== undefined || Math.max(out.length, err.length) > limit;
      return { exitCode, stdout: out.text, stderr: err.text, ...(hasLengths && { stdoutLength: out.length, stderrLength: err.length }) };
    },

    async readFile({ path, abortSignal: signal }) {
      const stream = fs.createReadStream(path, { signal });
      // A later failure reaches whoever reads, and must not end Node before anyone does.
      stream.on("error", () => {});
      return await once(stream, "readable").then(() => toWeb(stream), ifMissing(null));
    },

    readBinaryFile: ({ path, abortSignal: signal }) => fs.readFile(path, { signal }).catch(ifMissing(null)),

    async readTextFile({ path, abortSignal: signal, encoding = "utf-8", startLine, endLine }) {
      const text = await fs.readFile(path, { signal, encoding: encoding as BufferEncoding }).catch(ifMissing(null));
      if (text === null || (startLine === undefined && endLine === undefined)) return text;
      const lines = text.split(/(?<=\n)/);
      const range = lines.slice(Math.max(startLine ?? 1, 1) - 1, Math.max(endLine ?? Infinity, 0)).join("");
      return (endLine ?? Infinity) <= lines.length ? range.replace(/\r?\n$/, "") : range;
    },

    writeFile: ({ path, content, abortSignal }) => write(path, content as WebReadable<Uint8Array>, abortSignal),
    writeBinaryFile: ({ path, content, abortSignal }) => write(path, content, abortSignal),
    writeTextFile: ({ path, content, abortSignal, encoding }) => write(path, content, abortSignal, encoding),

    async stat({ path, abortSignal }) {
      abortSignal?.throwIfAborted();
      return await fs.stat(path).then((node) => ({ type: typeOf(node), size: node.size }), ifMissing(null));
    },

    async listDirectory({ path, abortSignal }) {
      abortSignal?.throwIfAborted();
      const entries = await fs.readdir(path, { withFileTypes: true }).catch(ifMissing(null, ["ENOENT"]));
      return entries && entries.map((entry) => ({ name: entry.name, type: entry.isSymbolicLink() ? "symlink" : typeOf(entry) }));
    },

    async deleteFile({ path, abortSignal }) {
      abortSignal?.throwIfAborted();
      return await fs.unlink(path).then(() => true, ifMissing(false));
    },
  };
}
