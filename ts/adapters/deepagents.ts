// A sandbox as a backend of LangChain's deepagents.

import { constants } from "node:fs";
import { posix } from "node:path";
import type { FileSystemOptions, MicrosandboxRuntime, RuntimeHandle } from "@agent-relay/microsandbox";
import { BaseSandbox } from "deepagents";
import type { DeleteResult, EditResult, ExecuteResponse, FileDownloadResponse, FileOperationError, FileUploadResponse, GlobResult, GrepResult, LsResult, ReadResult } from "deepagents";
import { type Place, placeOf } from "./place";

export interface MicrosandboxBackendOptions extends FileSystemOptions {
  /** Added to the sandbox's, for each command. */
  env?: Record<string, string>;
  /** For each command, so that a model which starts a server gets an answer. Defaults to 120,000. */
  timeoutMs?: number;
  /** How much of the end of each stream a command returns. Defaults to the runtime's. */
  maxOutputBytes?: number;
  /** Ends every call, as a lease's signal should. */
  signal?: AbortSignal;
}

const FILE_ERRORS: Record<string, FileOperationError> = {
  ENOENT: "file_not_found",
  EISDIR: "is_directory",
  EACCES: "permission_denied",
  EPERM: "permission_denied",
  EROFS: "permission_denied",
  ENOTDIR: "invalid_path",
  EEXIST: "invalid_path",
  ELOOP: "invalid_path",
  ENAMETOOLONG: "invalid_path",
  ENXIO: "invalid_path",
  ERR_INVALID_ARG_VALUE: "invalid_path",
};

/** Any other failure, such as a lost connection, must not pass for a fact about the file. */
function fileError(error: unknown): FileOperationError {
  const known = FILE_ERRORS[(error as NodeJS.ErrnoException).code ?? ""];
  if (!known) throw error;
  return known;
}

/** The framework's file tools run commands, and would take a part of their output for all of it. */
class Incomplete extends Error {}

/** Files and commands are those of one user. It neither launches nor destroys the sandbox. */
export class MicrosandboxBackend extends BaseSandbox {
  readonly id: string;
  readonly #runtime: MicrosandboxRuntime;
  readonly #handle: RuntimeHandle;
  readonly #options: MicrosandboxBackendOptions;
  readonly #place: Place;
  /** The base class's tools, over commands that give all of their output or fail. */
  readonly #tools: BaseSandbox;

  constructor(runtime: MicrosandboxRuntime, handle: RuntimeHandle, options: MicrosandboxBackendOptions = {}) {
    super();
    this.id = handle.id;
    this.#runtime = runtime;
    this.#handle = handle;
    this.#options = { ...options, timeoutMs: options.timeoutMs ?? 120_000 };
    const { env: _env, timeoutMs: _timeoutMs, maxOutputBytes: _maxOutputBytes, signal: _signal, ...forFiles } = options;
    this.#place = placeOf(runtime, handle, forFiles);
    this.#tools = Object.assign(Object.create(BaseSandbox.prototype) as BaseSandbox, {
      uploadFiles: this.uploadFiles.bind(this),
      downloadFiles: this.downloadFiles.bind(this),
      execute: async (command: string): Promise<ExecuteResponse> => {
        const response = await this.#run(command, 2 ** 26);
        if (response.truncated || response.exitCode === null) throw new Incomplete("It took too long, gave too much or could not be run, so there is no whole answer. Ask for less");
        return response;
      },
    });
  }

  execute(command: string): Promise<ExecuteResponse> {
    return this.#run(command, this.#options.maxOutputBytes);
  }

  async uploadFiles(files: Array<[string, Uint8Array]>): Promise<FileUploadResponse[]> {
    const [{ fs }, { signal }, responses] = [this.#place, this.#options, [] as FileUploadResponse[]];
    // In turn, since a path may come twice.
    for (const [path, content] of files) {
      const file = await this.#place.path(path);
      const written = fs.mkdir(posix.dirname(file), { recursive: true }).then(() => fs.writeFile(file, content, { signal }));
      responses.push({ path, error: await written.then(() => null, fileError) });
    }
    return responses;
  }

  downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    const download = async (path: string): Promise<FileDownloadResponse> =>
      await this.#place.fs.readFile(await this.#place.path(path), { signal: this.#options.signal }).then(
        (content) => ({ path, content, error: null }),
        (error: unknown) => ({ path, content: null, error: fileError(error) }),
      );
    return Promise.all(paths.map(download));
  }

  override read(path: string, offset?: number, limit?: number): Promise<ReadResult> {
    return this.#use(path, (file) => this.#tools.read(file, offset, limit), { isFile: true });
  }

  override edit(path: string, oldString: string, newString: string, replaceAll?: boolean): Promise<EditResult> {
    return this.#use(path, (file) => this.#tools.edit(file, oldString, newString, replaceAll), { isFile: true });
  }

  override ls(path: string): Promise<LsResult> {
    return this.#use(path, (folder) => this.#tools.ls(folder));
  }

  override glob(pattern: string, path = "/"): Promise<GlobResult> {
    return this.#use(path, (folder) => this.#tools.glob(pattern, folder));
  }

  override grep(pattern: string, path = "/", glob?: string | null, maxCount?: number | null): Promise<GrepResult> {
    return this.#use(path, (top) => this.#tools.grep(pattern, top, glob, maxCount));
  }

  override async delete(path: string): Promise<DeleteResult> {
    return await this.#tools.delete(await this.#place.path(path)).catch(ifIncomplete);
  }

  /** The base class calls every path that it cannot read missing or empty. */
  async #use<Result>(given: string, tool: (path: string) => Promise<Result>, { isFile = false } = {}): Promise<Result | { error: string }> {
    const [{ fs }, path] = [this.#place, await this.#place.path(given)];
    const looks = Promise.all([fs.stat(path), fs.access(path, constants.R_OK)]);
    const obstacle = looks.then(([node]) => (isFile && node.isDirectory() ? "is_directory" : null), fileError);
    const [error, result] = await Promise.all([obstacle, tool(path).catch(ifIncomplete)]);
    return error ? { error: `${given}: ${error}` } : result;
  }

  async #run(command: string, maxOutputBytes: number | undefined): Promise<ExecuteResponse> {
    try {
      const options = { ...this.#options, maxOutputBytes, cwd: await this.#place.cwd() };
      const { output, exitCode, truncated = false } = await this.#runtime.exec(this.#handle, command, options);
      return { output, exitCode, truncated };
    } catch (error) {
      const { code, field, message, stdout, stderr } = error as Record<string, string | undefined>;
      // The model's own mistake, which it can mend.
      if (field === "command") return { output: `${message}`, exitCode: null, truncated: false };
      if (code !== "execTimeout") throw error;
      const advice = "To leave a program running, start it with `>/dev/null 2>&1 &`.";
      return { output: `${stdout}${stderr}\nThe command was killed after ${this.#options.timeoutMs} ms. ${advice}`, exitCode: null, truncated: true };
    }
  }
}

function ifIncomplete(error: unknown): { error: string } {
  if (!(error instanceof Incomplete)) throw error;
  return { error: error.message };
}
