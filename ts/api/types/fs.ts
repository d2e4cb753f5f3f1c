import type { Dirent, Mode, PathLike } from "node:fs";
import type * as NodeFs from "node:fs/promises";
import type { Readable, Writable } from "node:stream";

export interface FileSystemOptions {
  /** A name, a uid or `uid:gid`, in place of the sandbox's user. */
  user?: string | number;
  /** Where relative paths start, in place of the workdir. */
  cwd?: string;
}

export interface ReadStreamOptions {
  encoding?: BufferEncoding | null;
  flags?: string | number;
  highWaterMark?: number;
  autoClose?: boolean;
  emitClose?: boolean;
  start?: number;
  /** The last byte to read. */
  end?: number;
  signal?: AbortSignal;
}

export interface WriteStreamOptions {
  encoding?: BufferEncoding | null;
  flags?: string | number;
  mode?: Mode;
  /** Syncs the file to the guest's disk before it is closed. */
  flush?: boolean;
  highWaterMark?: number;
  autoClose?: boolean;
  emitClose?: boolean;
  start?: number;
  signal?: AbortSignal;
}

export interface WriteFileOptions extends Omit<WriteStreamOptions, "flags" | "start" | "highWaterMark" | "autoClose" | "emitClose"> {
  flag?: string | number;
  /** The path holds the whole old file or the whole new one, even to a reader meanwhile or after a crash of the guest. */
  atomic?: boolean;
}

/** Those of Node 22's `glob`, which the declarations for Node 20 lack. */
export interface FileGlobOptions<Entry> {
  cwd?: string | URL;
  /** Globs, or a function. A folder is left out with all that is in it. */
  exclude?: readonly string[] | ((entry: Entry) => boolean);
}

interface Closable {
  close(callback?: () => void): void;
}

/** Stands in for `node:fs/promises`, and acts as the sandbox's user. A path is never a file handle. */
export interface SandboxFileSystem
  extends Pick<
    typeof NodeFs,
    | "access"
    | "appendFile"
    | "chmod"
    | "copyFile"
    | "cp"
    | "lstat"
    | "mkdir"
    | "mkdtemp"
    | "readdir"
    | "readFile"
    | "readlink"
    | "realpath"
    | "rename"
    | "rm"
    | "rmdir"
    | "stat"
    | "symlink"
    | "unlink"
    | "utimes"
    | "watch"
  > {
  glob(pattern: string | readonly string[], options: FileGlobOptions<Dirent> & { withFileTypes: true }): AsyncIterableIterator<Dirent>;
  glob(pattern: string | readonly string[], options?: FileGlobOptions<string> & { withFileTypes?: false }): AsyncIterableIterator<string>;
  writeFile: typeof NodeFs.writeFile & ((path: PathLike, data: Parameters<typeof NodeFs.writeFile>[1], options: WriteFileOptions) => Promise<void>);
  createReadStream(path: PathLike, options?: ReadStreamOptions | BufferEncoding): Readable & Closable;
  createWriteStream(path: PathLike, options?: WriteStreamOptions | BufferEncoding): Writable & Closable;
}
