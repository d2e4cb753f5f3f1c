// Mastra's file system. It gives the errors that Mastra's `LocalFilesystem` gives.

import { type Buffer, isUtf8 } from "node:buffer";
import { posix } from "node:path";
import type { GlobMatch, GrepMatch, Workspace } from "@agent-relay/microsandbox";
import { DirectoryNotEmptyError, DirectoryNotFoundError, FileExistsError, FileNotFoundError, FilesystemError, IsDirectoryError, MastraFilesystem } from "@mastra/core/workspace";
import { NotDirectoryError, PermissionError, StaleFileError, UnsupportedGrepPatternError } from "@mastra/core/workspace";
import type { CopyOptions, FileContent, FileEntry, FileStat, ListOptions, ProviderStatus, ReadOptions, RemoveOptions, WorkspaceFilesystem, WriteOptions } from "@mastra/core/workspace";
import { codeOf, ifMissing, makeParent } from "../shared/files";
import { Spellings } from "./spellings";
import { withUndecodedLines } from "./undecoded";
import type { Site } from "./site";

type Grep = NonNullable<WorkspaceFilesystem["grep"]>;
type GrepResults = Awaited<ReturnType<Grep>>;
type ErrorClass = new (path: string, operation: string) => Error;

const ERRORS: Record<string, ErrorClass> = {
  EACCES: PermissionError,
  EEXIST: FileExistsError,
  EISDIR: IsDirectoryError,
  ENOTDIR: NotDirectoryError,
  ENOTEMPTY: DirectoryNotEmptyError,
  EPERM: PermissionError,
  ERR_FS_EISDIR: IsDirectoryError,
};

export class GuestFilesystem extends MastraFilesystem {
  readonly id: string;
  override readonly name = "MicrosandboxFilesystem";
  readonly provider = "microsandbox";
  status: ProviderStatus = "pending";
  readonly #workspace: Workspace;
  readonly #fs: Workspace["fs"];
  readonly #folder: string | undefined;
  readonly #spellings = new Spellings();

  constructor({ handle, workspace, folder }: Site) {
    super({ name: "MicrosandboxFilesystem" });
    this.id = `${handle.id}-files`;
    this.#workspace = workspace;
    this.#fs = workspace.fs;
    this.#folder = folder;
  }

  override async init(): Promise<void> {
    await this.#workspace.create();
  }

  getInstructions(): string {
    return `The files are those of a Linux sandbox. A relative path starts in ${this.#folder ?? "the folder in which commands run"}.`;
  }

  readFile(path: string, options: ReadOptions = {}): Promise<string | Buffer> {
    this.#spellings.noteRead(path);
    return this.#at(path, FileNotFoundError, (file) => this.#fs.readFile(file, { encoding: options.encoding }));
  }

  writeFile(path: string, content: FileContent, { recursive, overwrite, expectedMtime }: WriteOptions = {}): Promise<void> {
    const write = async (file: string): Promise<void> => {
      if (recursive !== false) await makeParent(this.#fs, file);
      const mtime = expectedMtime && (await this.#fs.stat(file).catch(ifMissing(undefined)))?.mtime;
      if (mtime && mtime.getTime() !== expectedMtime.getTime()) throw new StaleFileError(path, expectedMtime, mtime);
      await this.#fs.writeFile(file, await this.#keepingBytes(file, content), { flag: overwrite === false ? "wx" : "w" });
    };
    return this.#at(path, DirectoryNotFoundError, (file) => this.#spellings.write(path, posix.normalize(file), () => write(file)));
  }

  appendFile(path: string, content: FileContent): Promise<void> {
    return this.#at(path, DirectoryNotFoundError, async (file) => {
      await makeParent(this.#fs, file);
      await this.#fs.appendFile(file, content);
    });
  }

  deleteFile(path: string, { force = false }: RemoveOptions = {}): Promise<void> {
    return this.#at(path, FileNotFoundError, (file) => this.#fs.rm(file, { force }));
  }

  copyFile(source: string, destination: string, { recursive = false, overwrite = true }: CopyOptions = {}): Promise<void> {
    return this.#at(source, FileNotFoundError, async (from) => {
      const errorOnExist = (await this.#fs.stat(from)).isFile();
      const copying = this.#fs.cp(from, await this.#workspace.resolve(destination), { recursive, force: overwrite, errorOnExist, verbatimSymlinks: true });
      await copying.catch((error: unknown) => Promise.reject(codeOf(error) === "ERR_FS_CP_EEXIST" ? new FileExistsError(destination) : error));
    });
  }

  moveFile(source: string, destination: string, { overwrite }: CopyOptions = {}): Promise<void> {
    return this.#at(source, FileNotFoundError, async (from) => {
      const to = await this.#workspace.resolve(destination);
      if (overwrite === false && (await this.exists(to))) throw new FileExistsError(destination);
      await makeParent(this.#fs, to);
      if (await this.#fs.rename(from, to).then(() => true, ifMissing(false, ["EXDEV"]))) return;
      await this.#fs.cp(from, to, { recursive: true, verbatimSymlinks: true, preserveTimestamps: true });
      await this.#fs.rm(from, { recursive: true });
    });
  }

  mkdir(path: string, { recursive = true }: { recursive?: boolean } = {}): Promise<void> {
    return this.#at(path, DirectoryNotFoundError, async (folder) => {
      if (!recursive) await this.#fs.stat(posix.dirname(folder));
      await this.#fs.mkdir(folder, { recursive: true });
    });
  }

  rmdir(path: string, { recursive = false, force = false }: RemoveOptions = {}): Promise<void> {
    return this.#at(path, DirectoryNotFoundError, (folder) => this.#fs.rmdir(folder, { recursive }).catch(ifMissing(undefined, force ? ["ENOENT"] : [])));
  }

  readdir(path: string, { recursive, maxDepth = Infinity, extension }: ListOptions = {}): Promise<FileEntry[]> {
    const extensions = [extension ?? []].flat().map((given) => given.replace(/^\.?/, "."));
    return this.#at(path, DirectoryNotFoundError, async (folder) => {
      const { matches, truncated } = await this.#workspace.glob(recursive ? "**/*" : "*", { path: folder, maxMatches: Infinity });
      if (truncated) throw new FilesystemError(`The folder has too many files to list: ${path}`, "E2BIG", path);
      const isWanted = (match: GlobMatch): boolean =>
        posix.relative(folder, match.path).split("/").length <= maxDepth + 1 && (match.kind === "directory" || !extension || extensions.includes(posix.extname(match.path)));
      return await Promise.all(matches.filter(isWanted).map((match) => this.#entryOf(folder, match)));
    });
  }

  exists(path: string): Promise<boolean> {
    return this.#at(path, FileNotFoundError, (file) => this.#fs.access(file).then(() => true, ifMissing(false)));
  }

  stat(path: string): Promise<FileStat> {
    return this.#at(path, FileNotFoundError, async (file) => {
      const [node, top] = await Promise.all([this.#fs.stat(file), this.#workspace.resolve()]);
      const type = node.isDirectory() ? "directory" : "file";
      return { name: posix.basename(file), path: posix.relative(top, file), type, size: node.size, createdAt: node.birthtime, modifiedAt: node.mtime };
    });
  }

  /** Mastra applies its glob and its ignore rules afterwards. Matches that it will drop must not use up `maxTotalMatches`. */
  grep({ pattern, path, caseSensitive, includeHidden, maxCountPerFile, contextLines }: Parameters<Grep>[0]): Promise<GrepResults> {
    const options = { regex: true, glob: "!.git", ignoreCase: !caseSensitive, includeHidden, contextLines, maxMatches: Infinity, maxMatchesPerFile: maxCountPerFile };
    return this.#at(path, DirectoryNotFoundError, async (folder) => {
      const { matches, truncated } = await this.#workspace.grep(pattern, { ...options, path: folder }).catch((error: Error & { field?: string }) => {
        // Mastra then searches by itself, as it must for a look-behind.
        throw error.field === "pattern" ? new UnsupportedGrepPatternError(pattern, error.message) : error;
      });
      if (truncated) throw new UnsupportedGrepPatternError(pattern, "It matches too much");
      return byFile(matches, folder, new RegExp(pattern, caseSensitive ? "" : "i"));
    });
  }

  async #entryOf(folder: string, { path, kind, isSymbolicLink, size }: GlobMatch): Promise<FileEntry> {
    const entry = { name: posix.relative(folder, path), type: kind === "directory" ? kind : "file" } as const;
    if (isSymbolicLink) return { ...entry, isSymlink: true, symlinkTarget: await this.#fs.readlink(path).catch(ifMissing(undefined)) };
    return kind === "directory" ? entry : { ...entry, size };
  }

  async #keepingBytes(file: string, content: FileContent): Promise<FileContent> {
    if (typeof content !== "string" || !content.includes("\ufffd")) return content;
    const old = await this.#fs.readFile(file).catch(ifMissing(undefined));
    return !old || isUtf8(old) ? content : withUndecodedLines(content, old, file);
  }

  async #at<Result>(path: string, Missing: ErrorClass, use: (absolute: string) => Promise<Result>): Promise<Result> {
    await this.ensureReady();
    try {
      return await use(await this.#workspace.resolve(path));
    } catch (error) {
      const Class = codeOf(error) === "ENOENT" ? Missing : ERRORS[codeOf(error)];
      throw Class && !(error instanceof FilesystemError) ? new Class(path, (error as NodeJS.ErrnoException).syscall ?? "access") : error;
    }
  }
}

function byFile(matches: GrepMatch[], folder: string, pattern: RegExp): GrepResults {
  const files = new Map<string, GrepResults[number]>();
  for (const { path, ...match } of matches) {
    const file = files.get(path) ?? { path: posix.relative(folder, path), matches: [] };
    file.matches.push({ ...match, column: Math.max(match.text.search(pattern), 0) });
    files.set(path, file);
  }
  return [...files.values()];
}
