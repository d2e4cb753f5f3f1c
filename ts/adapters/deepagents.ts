// A sandbox as a backend of LangChain's deepagents.

import { posix } from "node:path";
import type { FileSystemOptions, MicrosandboxRuntime, RuntimeHandle, SandboxFileSystem } from "@agent-relay/microsandbox";
import { BaseSandbox, type ExecuteResponse, type FileDownloadResponse, type FileOperationError, type FileUploadResponse } from "deepagents";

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

/** Files and commands are those of one user. It neither launches nor destroys the sandbox. */
export class MicrosandboxBackend extends BaseSandbox {
  readonly id: string;
  readonly #runtime: MicrosandboxRuntime;
  readonly #handle: RuntimeHandle;
  readonly #options: MicrosandboxBackendOptions;
  readonly #fs: SandboxFileSystem;

  constructor(runtime: MicrosandboxRuntime, handle: RuntimeHandle, options: MicrosandboxBackendOptions = {}) {
    super();
    this.id = handle.id;
    this.#runtime = runtime;
    this.#handle = handle;
    this.#options = { ...options, timeoutMs: options.timeoutMs ?? 120_000 };
    this.#fs = runtime.fs(handle, { user: options.user, cwd: options.cwd });
  }

  async execute(command: string): Promise<ExecuteResponse> {
    try {
      const { output, exitCode, truncated = false } = await this.#runtime.exec(this.#handle, command, this.#options);
      return { output, exitCode, truncated };
    } catch (error) {
      const { code, stdout, stderr } = error as { code?: string; stdout?: string; stderr?: string };
      if (code !== "execTimeout") throw error;
      return { output: `${stdout}${stderr}\nThe command was killed after ${this.#options.timeoutMs} ms.`, exitCode: null, truncated: true };
    }
  }

  async uploadFiles(files: Array<[string, Uint8Array]>): Promise<FileUploadResponse[]> {
    const responses: FileUploadResponse[] = [];
    // In turn, since a path may come twice.
    for (const [path, content] of files) {
      const written = this.#fs.mkdir(posix.dirname(path), { recursive: true }).then(() => this.#fs.writeFile(path, content, { signal: this.#options.signal }));
      responses.push({ path, error: await written.then(() => null, fileError) });
    }
    return responses;
  }

  downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    const download = (path: string): Promise<FileDownloadResponse> =>
      this.#fs.readFile(path, { signal: this.#options.signal }).then(
        (content) => ({ path, content, error: null }),
        (error: unknown) => ({ path, content: null, error: fileError(error) }),
      );
    return Promise.all(paths.map(download));
  }
}
