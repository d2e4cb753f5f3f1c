// A sandbox as the sandbox session of Vercel's AI SDK.

import { once } from "node:events";
import type { Dirent, Stats } from "node:fs";
import { type Readable, Writable } from "node:stream";
import type { ReadableStream as WebReadable } from "node:stream/web";
import { TextDecoder } from "node:util";
import type { MicrosandboxRuntime, RuntimeHandle, SandboxProcess, WorkspaceCommandOptions, WorkspaceOptions } from "@agent-relay/microsandbox";
import type { Experimental_SandboxProcess as Process, Experimental_SandboxSession as Session } from "ai";
import { encode } from "./shared/encodings";
import { ifMissing, writeWithFolders } from "./shared/files";
import { discard, follow, LogReader } from "./shared/runs";

export interface SandboxSessionOptions extends WorkspaceOptions {
  /** What the model is told of the sandbox. */
  description?: string;
}

type Command = Parameters<Session["run"]>[0];
type PathOptions = Parameters<Session["stat"]>[0];

/** Of each stream of `run`, in UTF-16 code units. */
const MAX_OUTPUT_LENGTH = 2 ** 26;
const GRACE_MS = 2000;

/** What `signal` cut short must not pass for the whole. Cancelling drops the rest, so that a process is not held up. */
function toWeb(stream: Readable, signal: AbortSignal | undefined, { isDrained = false } = {}): ReadableStream<Uint8Array> {
  const chunks: AsyncIterableIterator<Uint8Array> = stream.iterator();
  const drain = async (): Promise<void> => {
    while (!(await chunks.next()).done);
  };
  return new ReadableStream(
    {
      async pull(controller) {
        const { done, value } = await chunks.next();
        if (!done) return controller.enqueue(value);
        signal?.throwIfAborted();
        controller.close();
      },
      cancel: () => void (isDrained ? drain().catch(() => {}) : stream.destroy()),
    },
    { highWaterMark: 0 },
  );
}

const typeOf = (node: Stats | Dirent): "file" | "directory" | "other" => (node.isFile() ? "file" : node.isDirectory() ? "directory" : "other");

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

function processOf(child: SandboxProcess, signal: AbortSignal | undefined): Process {
  const exit = child.wait().then(({ exitCode }) => ({ exitCode: exitCode ?? -1 }));
  const ended = exit.then(() => {}, () => {});
  return {
    pid: child.pid,
    stdout: toWeb(child.stdout, signal, { isDrained: true }),
    stderr: toWeb(child.stderr, signal, { isDrained: true }),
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
  const { description, ...place } = options;
  const workspace = runtime.workspace(handle, place);
  const { fs } = workspace;

  const settingsOf = ({ workingDirectory: cwd, env, abortSignal: signal }: Command): WorkspaceCommandOptions => ({ cwd, env, signal });

  function pathOf({ path, abortSignal }: PathOptions): Promise<string> {
    abortSignal?.throwIfAborted();
    return workspace.resolve(path);
  }

  const write = ({ path, abortSignal: signal }: PathOptions, content: Parameters<typeof fs.writeFile>[1]): Promise<void> => writeWithFolders(workspace, path, content, { signal });

  const read = async (file: PathOptions): Promise<Buffer | null> => await fs.readFile(await pathOf(file), { signal: file.abortSignal }).catch(ifMissing(null));

  function spawn(command: Command & { stdin: true }): Promise<Process & { stdin: WritableStream<Uint8Array> }>;
  function spawn(command: Command & { stdin?: boolean }): Promise<Process>;
  async function spawn(command: Command & { stdin?: boolean }): Promise<Process> {
    const child = workspace.spawn(command.command, { ...settingsOf(command), stdio: [command.stdin ? "pipe" : "ignore"] }) as SandboxProcess;
    await Promise.race([child.wait(), once(child, "spawn")]);
    return { ...processOf(child, command.abortSignal), ...(command.stdin && { stdin: Writable.toWeb(child.stdin) }) };
  }

  const folder = options.cwd ?? handle.workdir;
  return {
    description: description ?? `A Linux sandbox. Commands run in bash, if it has that${folder ? `, in ${folder}` : ""}.`,
    spawn,

    async run(command) {
      const { maxOutputLength: limit = MAX_OUTPUT_LENGTH } = command;
      if (!Number.isSafeInteger(limit) || limit < 1) throw new RangeError("`maxOutputLength` must be a whole number, 1 or more");
      const [out, err] = [headOf(limit), headOf(limit)];
      const run = await workspace.start(command.command, { ...settingsOf(command), separateStderr: true });
      const readers = [new LogReader(run, "stdout", out.add), new LogReader(run, "stderr", err.add)];
      const { exitCode } = await follow(run, readers, command.abortSignal).catch(async (error: unknown) => {
        await discard(run, { kill: true });
        throw error;
      });
      await discard(run);
      const hasLengths = command.maxOutputLength !== undefined || Math.max(out.length, err.length) > limit;
      return { exitCode, stdout: out.text, stderr: err.text, ...(hasLengths && { stdoutLength: out.length, stderrLength: err.length }) };
    },

    async readFile(file) {
      const stream = fs.createReadStream(await pathOf(file), { signal: file.abortSignal });
      // A later failure reaches whoever reads, and must not end Node before anyone does.
      stream.on("error", () => {});
      return await once(stream, "readable").then(() => toWeb(stream, file.abortSignal), ifMissing(null));
    },

    readBinaryFile: read,

    async readTextFile({ encoding = "utf-8", startLine, endLine, ...file }) {
      const [decoder, bytes] = [new TextDecoder(encoding), await read(file)];
      const text = bytes && decoder.decode(bytes);
      if (text === null || (startLine === undefined && endLine === undefined)) return text;
      const lines = text.split(/(?<=\n)/);
      const range = lines.slice(Math.max(startLine ?? 1, 1) - 1, Math.max(endLine ?? Infinity, 0)).join("");
      return (endLine ?? Infinity) <= lines.length ? range.replace(/\r?\n$/, "") : range;
    },

    writeFile: (file) => write(file, file.content as WebReadable<Uint8Array>),
    writeBinaryFile: (file) => write(file, file.content),
    writeTextFile: async (file) => await write(file, encode(file.content, file.encoding ?? "utf-8")),

    stat: async (file) => await fs.stat(await pathOf(file)).then((node) => ({ type: typeOf(node), size: node.size }), ifMissing(null)),

    async listDirectory(folder) {
      const entries = await fs.readdir(await pathOf(folder), { withFileTypes: true }).catch(ifMissing(null, ["ENOENT"]));
      return entries && entries.map((entry) => ({ name: entry.name, type: entry.isSymbolicLink() ? "symlink" : typeOf(entry) }));
    },

    deleteFile: async (file) => await fs.unlink(await pathOf(file)).then(() => true, ifMissing(false)),
  };
}
