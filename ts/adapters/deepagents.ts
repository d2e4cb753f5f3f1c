// A sandbox as a backend of LangChain's deepagents.

import { posix } from "node:path";
import type { GlobMatch, MicrosandboxRuntime, RuntimeHandle, SandboxFileSystem, Workspace, WorkspaceOptions } from "@agent-relay/microsandbox";
import { BaseSandbox } from "deepagents";
import type { DeleteResult, EditResult, ExecuteResponse, FileDownloadResponse, FileInfo, FileOperationError, FileUploadResponse, GlobResult, GrepResult, LsResult, ReadRawResult, ReadResult, WriteResult } from "deepagents";
import { codeOf, ifMissing, writeWithFolders } from "./shared/files";

export interface MicrosandboxBackendOptions extends WorkspaceOptions {
  /** For each command and search, so that a model which starts a server gets an answer. Defaults to 120,000. */
  timeoutMs?: number;
  /** Of longer output, a command returns both ends. Defaults to 64,000. */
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
};
/** The arguments that a model chooses. */
const MODELS_FIELDS: unknown[] = ["command", "glob", "maxMatches", "newText", "oldText", "path", "pattern"];
const MODELS_CODES = ["textNotFound", "textNotUnique", "limitExceeded", "diskFull", "GenericFailure", "ERR_FS_FILE_TOO_LARGE"];
/** The framework saves long results in these, where only root could make a folder. */
const FRAMEWORKS_FOLDERS = /^\/(large_tool_results|conversation_history)(?=\/)/;
const MAX_READ_BYTES = 256 * 1024 * 1024;
const LONGEST_TIMER_MS = 2 ** 31 - 1;

const fieldOf = (error: unknown): unknown => (error as { field?: unknown } | undefined)?.field;

/** Any other failure, such as a lost connection, must not pass for a fact about the file. */
function fileError(error: unknown): FileOperationError {
  const known = fieldOf(error) === "path" ? "invalid_path" : FILE_ERRORS[codeOf(error)];
  if (!known) throw error;
  return known;
}

/** What the model is told of a failure that it can mend. Any other is thrown. */
function explain(error: unknown, path: string): string {
  const [code, { message }] = [codeOf(error), error as Error];
  if (code === "ENOENT") return `Error: '${path}' not found (file_not_found)`;
  if (FILE_ERRORS[code]) return `Error: ${message} (${FILE_ERRORS[code]})`;
  if (/^E[A-Z]+$/.test(code) || MODELS_CODES.includes(code) || MODELS_FIELDS.includes(fieldOf(error))) return `Error: ${message}`;
  throw error;
}

function infoOf({ path, kind, size, mtimeMs }: GlobMatch): FileInfo {
  const [is_dir, modified_at] = [kind === "directory", new Date(mtimeMs).toJSON()];
  return is_dir ? { path: `${path}/`, is_dir, size: 0, modified_at } : { path, is_dir, size, modified_at };
}

const listOf = (matches: GlobMatch[]): FileInfo[] => matches.map(infoOf).toSorted((one, other) => one.path.localeCompare(other.path));

/** The framework gives `/` for a search that names no path. */
const searchPathOf = (path: string | null | undefined): string => (!path || path === "/" ? "." : path);

function pageOf(text: string, offset: number, limit: number): ReadResult {
  if (text.trim() === "") return { content: "System reminder: File exists but has empty contents" };
  const wholeNumber = (value: number): number => (Number.isFinite(value) ? Math.max(Math.floor(value), 0) : 0);
  const [lines, start] = [text.split("\n"), wholeNumber(offset)];
  const [totalLines, end] = [lines.length - Number(text.endsWith("\n")), start + wholeNumber(limit)];
  if (start >= totalLines) return { error: `Line offset ${start} exceeds file length (${totalLines} lines)` };
  if (end === start) return { content: "" };
  const position = { totalLines, startLine: start + 1, endLine: Math.min(end, totalLines), nextOffset: end < totalLines ? end : undefined };
  return { content: lines.slice(start, end).join("\n"), ...position };
}

/** Files and commands are those of one user. It neither launches nor destroys the sandbox. */
export class MicrosandboxBackend extends BaseSandbox {
  readonly id: string;
  readonly #workspace: Workspace;
  readonly #rootsFiles: SandboxFileSystem;
  readonly #limits: { timeoutMs: number; maxOutputBytes: number | undefined; signal: AbortSignal | undefined };
  #hasStopped = false;

  constructor(runtime: MicrosandboxRuntime, handle: RuntimeHandle, options: MicrosandboxBackendOptions = {}) {
    super();
    const { timeoutMs = 120_000, maxOutputBytes, signal, ...place } = options;
    this.id = handle.id;
    this.#workspace = runtime.workspace(handle, place);
    this.#rootsFiles = runtime.fs(handle, { user: 0 });
    this.#limits = { timeoutMs, maxOutputBytes, signal };
  }

  /** It is `false` once the signal has aborted, or while the last tool found the sandbox stopped or lost. */
  get isRunning(): boolean {
    return !this.#hasStopped && !this.#limits.signal?.aborted;
  }

  async execute(command: string): Promise<ExecuteResponse> {
    const result = await this.#tool("", () => this.#workspace.run(command, this.#limits));
    if ("error" in result) return { output: result.error, exitCode: null, truncated: false };
    return { output: result.output, exitCode: result.exitCode, truncated: result.truncated };
  }

  async uploadFiles(files: Array<[string, Uint8Array]>): Promise<FileUploadResponse[]> {
    const responses: FileUploadResponse[] = [];
    // In turn, since a path may come twice.
    for (const [path, content] of files) responses.push({ path, error: await this.#store(path, content).then(() => null, fileError) });
    return responses;
  }

  downloadFiles(paths: string[]): Promise<FileDownloadResponse[]> {
    const download = async (path: string): Promise<FileDownloadResponse> => {
      try {
        return { path, content: await this.#workspace.fs.readFile(await this.#workspace.resolve(path), { signal: this.#limits.signal }), error: null };
      } catch (error) {
        return { path, content: null, error: fileError(error) };
      }
    };
    return Promise.all(paths.map(download));
  }

  override async read(path: string, offset = 0, limit = 500): Promise<ReadResult> {
    const { data, error } = await this.readRaw(path);
    if (!data || !("mimeType" in data)) return { error };
    const page = typeof data.content === "string" ? pageOf(data.content, offset, limit) : { content: data.content };
    return "error" in page ? page : { ...page, mimeType: data.mimeType };
  }

  /** Only the base class knows which names the framework takes for text. */
  override readRaw(path: string): Promise<ReadRawResult> {
    return this.#tool(path, async () => {
      const { fs, resolve } = this.#workspace;
      const file = await resolve(path);
      const node = await fs.stat(file);
      if (node.size > MAX_READ_BYTES) return { error: `Error: '${path}' has ${node.size} bytes, which is too large to read. Use grep, or a command such as sed` };
      const content = await fs.readFile(file, { signal: this.#limits.signal });
      const { data } = await BaseSandbox.prototype.readRaw.call({ downloadFiles: async () => [{ path, content, error: null }] }, path);
      return { data: data && { ...data, created_at: node.ctime.toJSON(), modified_at: node.mtime.toJSON() } };
    });
  }

  override write(path: string, content: string): Promise<WriteResult> {
    return this.#tool(path, () => super.write(path, content));
  }

  override edit(path: string, oldText: string, newText: string, all = false): Promise<EditResult> {
    const { edit, fs, resolve } = this.#workspace;
    return this.#tool(path, async () => {
      // The framework lets a model fill an empty file in this way.
      if (oldText === "" && (await fs.stat(await resolve(path))).size === 0) {
        await this.#store(path, newText);
        return { path, filesUpdate: null, occurrences: 0 };
      }
      const { replaced } = await edit(path, { oldText, newText, all, signal: this.#limits.signal });
      return { path, filesUpdate: null, occurrences: replaced };
    });
  }

  override delete(path: string): Promise<DeleteResult> {
    return this.#tool(path, async () => {
      // An empty path would mean the whole workspace.
      await this.#workspace.fs.rm(path && (await this.#workspace.resolve(path)), { recursive: true });
      return { path, filesUpdate: null };
    });
  }

  override ls(path: string): Promise<LsResult> {
    return this.#search(path, async (signal) => {
      const matches = await this.#find("*", path, signal);
      return { files: listOf(matches.filter(({ kind }) => kind !== "other")) };
    });
  }

  override glob(pattern: string, path?: string): Promise<GlobResult> {
    return this.#search(searchPathOf(path), async (signal) => {
      // To the framework a slash at the start means `path`. A model may also mean the sandbox's root.
      let matches = await this.#find(pattern.replace(/^\/+/, ""), searchPathOf(path), signal);
      if (matches.length === 0 && /^\/[\w.-]+\//.test(pattern)) matches = await this.#find(pattern, "/", signal);
      return { files: listOf(matches.filter(({ kind }) => kind === "file")) };
    });
  }

  override grep(pattern: string, path?: string | null, glob?: string | null, maxCount?: number | null): Promise<GrepResult> {
    return this.#search(searchPathOf(path), async (signal) => {
      const found = this.#workspace.grep(pattern, { path: searchPathOf(path), glob: glob ?? undefined, maxMatches: maxCount ?? undefined, signal });
      const { matches, truncated } = await found.catch(ifMissing({ matches: [], truncated: false }));
      return truncated ? { matches, truncated } : { matches };
    });
  }

  async #find(pattern: string, path: string, signal: AbortSignal): Promise<GlobMatch[]> {
    const { matches, truncated } = await this.#workspace.glob(pattern, { path, maxMatches: Infinity, signal }).catch(ifMissing({ matches: [], truncated: false }));
    // The framework would show a part of the list as all of it.
    if (truncated) throw Object.assign(new Error("there are too many files to list. Search a smaller folder"), { code: "limitExceeded" });
    return matches;
  }

  async #store(path: string, content: string | Uint8Array): Promise<void> {
    const folder = FRAMEWORKS_FOLDERS.exec(posix.normalize(path))?.[0];
    const wasMade = folder && (await this.#rootsFiles.mkdir(folder).then(() => true, ifMissing(false, ["EEXIST"])));
    if (wasMade) await this.#rootsFiles.chmod(folder, 0o1777);
    await writeWithFolders(this.#workspace, path, content, { signal: this.#limits.signal });
  }

  async #search<Result>(path: string, search: (signal: AbortSignal) => Promise<Result>): Promise<Result | { error: string }> {
    const { timeoutMs, signal } = this.#limits;
    const timeout = AbortSignal.timeout(Math.ceil(Math.min(timeoutMs, LONGEST_TIMER_MS)));
    try {
      return await this.#tool(path, () => search(AbortSignal.any(signal ? [signal, timeout] : [timeout])));
    } catch (error) {
      if (error !== timeout.reason) throw error;
      return { error: `Error: the search took over ${timeoutMs} ms. Search a smaller folder` };
    }
  }

  async #tool<Result>(path: string, use: () => Promise<Result>): Promise<Result | { error: string }> {
    this.#limits.signal?.throwIfAborted();
    try {
      const result = await use();
      this.#hasStopped = false;
      return result;
    } catch (error) {
      this.#hasStopped = ["sandboxNotRunning", "sandboxNotFound", "leaseLost"].includes(codeOf(error));
      return { error: explain(error, path) };
    }
  }
}
