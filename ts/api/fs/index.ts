// `runtime.fs`. Its methods need no `this`, and reject rather than throw, as Node's do.

import { Buffer } from "node:buffer";
import { constants } from "node:fs";
import { addAbortSignal, finished, type Readable, type Writable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import type { Core } from "../../bridge/core";
import type { FileStatus, FolderEntry, OpenFlags } from "../../bridge/generated";
import type { Resource } from "../../bridge/resource";
import { type Pipe, readableFrom, writableTo, writeInPieces } from "../streams";
import type { FileSystemOptions, SandboxFileSystem } from "../types/fs";
import type { RuntimeHandle } from "../types/original";
import { bytesOf, followsLink, integerOf, modeOf, openingOf, type Options, optionsOf, pathOf, secondsOf, streamSettingsOf, switchOf, wrongValue } from "./arguments";
import { direntOf, nodeError, type Place, type Site, statsOf, textOf } from "./results";
import { treeMethods } from "./trees";

/** Errors that come from the call after `open`. */
const LATE_ERRORS: Record<string, string[]> = { read: ["EISDIR", "EIO"], write: ["ENOSPC", "EDQUOT", "EFBIG", "EIO"] };

/** What `rm` tries again after, with `maxRetries`. */
const PASSING_ERRORS: unknown[] = ["EBUSY", "EMFILE", "ENFILE", "ENOTEMPTY", "EPERM"];
/** As for a file stream of Node's. */
const CHUNK_BYTES = 64 * 1024;

const codeOf = (error: unknown): unknown => (error as { code?: unknown }).code;

function fileStream<Stream extends Readable | Writable>(stream: Stream, signal: AbortSignal | undefined, end: () => void): Stream {
  const close = (callback?: () => void): void => {
    if (callback) finished(stream, () => callback());
    end();
  };
  if (signal) addAbortSignal(signal, stream);
  Object.assign(stream, { close });
  return stream;
}

export function guestFileSystem(core: Core["fs"], handle: RuntimeHandle, view: FileSystemOptions | undefined): SandboxFileSystem {
  const given = { user: undefined, cwd: undefined, ...view };

  async function attempt<Result>(site: Site, work: (place: Place) => Promise<Result>): Promise<Result> {
    try {
      return await work({ handle, options: { ...given, signal: site.signal }, path: site.path });
    } catch (error) {
      const isEarly = LATE_ERRORS[site.syscall]?.includes((error as { errno: string })?.errno) === false;
      throw nodeError(error, isEarly ? { ...site, syscall: "open" } : site);
    }
  }

  const call = async <Result>(syscall: string, path: unknown, work: (place: Place) => Promise<Result>): Promise<Result> =>
    await attempt({ syscall, path: pathOf(path) }, work);

  async function pipeOf<Item>(site: Site, open: (place: Place) => Promise<Resource<Item>>): Promise<Pipe<Item>> {
    const resource = await attempt(site, open);
    return {
      next: () => attempt(site, () => resource.next()),
      write: (data) => attempt(site, () => resource.write(data)),
      close: () => resource.close(),
    };
  }

  const writerOf = (site: Site, opening: OpenFlags): Promise<Pipe<unknown>> =>
    pipeOf(site, async (place): Promise<Resource<unknown>> => await core.createWriteStream({ ...place, opening }));

  async function write(path: unknown, data: unknown, options: Options, flag: string): Promise<void> {
    const [site, opening] = [{ syscall: "write", path: pathOf(path), signal: options.signal }, openingOf(options.flag ?? flag, options, false)];
    if (typeof data !== "object" || !data || ArrayBuffer.isView(data) || !(Symbol.iterator in data || Symbol.asyncIterator in data)) {
      const bytes = bytesOf(data, options.encoding);
      return await attempt(site, (place) => core.writeFile({ ...place, data: bytes, opening }));
    }
    const writer = await writerOf(site, opening);
    const checkSignal = (): Promise<void> => attempt(site, async () => options.signal?.throwIfAborted());
    try {
      for await (const chunk of data as AsyncIterable<unknown>) {
        await checkSignal();
        await writeInPieces(writer, bytesOf(chunk, options.encoding));
      }
      await checkSignal();
      await writer.write();
    } finally {
      writer.close();
    }
  }

  const stat = (name: "stat" | "lstat") => async (path: unknown, options?: { bigint?: boolean }) =>
    statsOf(await call(name, path, async (place): Promise<FileStatus> => await core[name](place)), Boolean(options?.bigint));

  const readPath = (name: "readlink" | "realpath") => async (path: unknown, options?: unknown) => {
    const { encoding } = optionsOf(options);
    return textOf(await call(name, path, async (place): Promise<Buffer> => await core[name](place)), encoding);
  };

  async function rm(path: unknown, rawOptions?: unknown): Promise<void> {
    const options = optionsOf(rawOptions);
    const [recursive, force] = [switchOf(options, "recursive"), switchOf(options, "force")];
    const maxRetries = integerOf(options.maxRetries ?? 0, "options.maxRetries");
    const retryDelayMs = integerOf(options.retryDelay ?? 100, "options.retryDelay", 0, 2 ** 31 - 1);
    for (let retries = 0; ; retries++) {
      try {
        return await call("rm", path, (place) => core.rm({ ...place, recursive }));
      } catch (error) {
        if (force && codeOf(error) === "ENOENT") return;
        if (codeOf(error) === "EISDIR") Object.assign(error as Error, { code: "ERR_FS_EISDIR" });
        if (retries >= maxRetries || !PASSING_ERRORS.includes(codeOf(error))) throw error;
      }
      await sleep((retries + 1) * retryDelayMs);
    }
  }

  const methods = {
    ...treeMethods(core, attempt, (): SandboxFileSystem => methods as unknown as SandboxFileSystem),
    async readFile(path: unknown, rawOptions?: unknown) {
      const { encoding, flag, signal } = optionsOf(rawOptions);
      const read = async (place: Place): Promise<Buffer> => await core.readFile({ ...place, followsLink: followsLink(flag) });
      const content = await attempt({ syscall: "read", path: pathOf(path), signal }, read);
      return textOf(content, encoding || "buffer");
    },
    writeFile: async (path: unknown, data: unknown, options?: unknown) => await write(path, data, optionsOf(options), "w"),
    appendFile: async (path: unknown, data: unknown, options?: unknown) => await write(path, data, optionsOf(options), "a"),

    async readdir(path: unknown, rawOptions?: unknown) {
      const [top, options] = [pathOf(path), optionsOf(rawOptions)];
      const [withFileTypes, recursive] = [Boolean(options.withFileTypes), Boolean(options.recursive)];
      const entries = await call("scandir", top, async (place): Promise<FolderEntry[]> => await core.readdir({ ...place, withFileTypes, recursive }));
      return entries.map((entry) => (withFileTypes ? direntOf(top, entry, options.encoding) : textOf(entry.path, options.encoding)));
    },
    stat: stat("stat"),
    lstat: stat("lstat"),
    access: (path: unknown, mode?: unknown) => call("access", path, (place) => core.access({ ...place, mode: integerOf(mode ?? 0, "mode", 0, 7) })),
    readlink: readPath("readlink"),
    realpath: readPath("realpath"),

    async mkdir(path: unknown, rawOptions?: unknown) {
      const options = typeof rawOptions === "object" ? optionsOf(rawOptions) : { mode: rawOptions };
      const [mode, recursive] = [modeOf(options.mode ?? 0o777), switchOf(options, "recursive")];
      return await call("mkdir", path, async (place): Promise<string | undefined> => await core.mkdir({ ...place, mode, recursive }));
    },
    async mkdtemp(rawPrefix: unknown, options?: unknown) {
      const [prefix, { encoding }] = [pathOf(rawPrefix, "prefix"), optionsOf(options)];
      const suffix = await attempt({ syscall: "mkdtemp", path: `${prefix}XXXXXX` }, async (place): Promise<string> => await core.mkdtemp({ ...place, path: prefix }));
      return textOf(Buffer.from(prefix + suffix), encoding);
    },
    rm,
    async rmdir(path: unknown, rawOptions?: unknown) {
      const options = optionsOf(rawOptions);
      const isRecursive = switchOf(options, "recursive");
      await call("rmdir", path, (place) => core.rmdir(place)).catch((error: unknown) =>
        isRecursive && codeOf(error) === "ENOTEMPTY" ? rm(path, options) : Promise.reject(error),
      );
    },
    unlink: (path: unknown) => call("unlink", path, (place) => core.unlink(place)),

    async rename(oldPath: unknown, newPath: unknown) {
      const [path, dest] = [pathOf(oldPath, "oldPath"), pathOf(newPath, "newPath")];
      await attempt({ syscall: "rename", path, dest }, (place) => core.rename({ ...place, dest }));
    },
    async copyFile(source: unknown, destination: unknown, mode?: unknown) {
      const [path, dest, flags] = [pathOf(source, "src"), pathOf(destination, "dest"), integerOf(mode ?? 0, "mode", 0, 7)];
      if (flags & constants.COPYFILE_FICLONE_FORCE) throw wrongValue("mode", "cannot force a clone in a sandbox");
      const exclusive = Boolean(flags & constants.COPYFILE_EXCL);
      await attempt({ syscall: "copyfile", path, dest }, (place) => core.copyFile({ ...place, dest, exclusive }));
    },
    async symlink(target: unknown, link: unknown) {
      const [path, dest] = [pathOf(target, "target"), pathOf(link)];
      await attempt({ syscall: "symlink", path, dest }, (place) => core.symlink({ ...place, dest }));
    },
    chmod: (path: unknown, mode: unknown) => call("chmod", path, (place) => core.chmod({ ...place, mode: modeOf(mode) })),
    utimes: (path: unknown, atime: unknown, mtime: unknown) =>
      call("utime", path, (place) => core.utimes({ ...place, accessed: secondsOf(atime, "atime"), modified: secondsOf(mtime, "mtime") })),

    createReadStream(path: unknown, rawOptions?: unknown): Readable {
      const options = optionsOf(rawOptions);
      const { encoding, signal, flags, start: first = 0, end = Infinity } = options;
      const settings = { highWaterMark: CHUNK_BYTES, ...streamSettingsOf(options) };
      const reading = { followsLink: followsLink(flags), chunkBytes: Math.max(settings.highWaterMark, 1) };
      const start = integerOf(first, "start");
      const length = end === Infinity ? Infinity : Math.min(integerOf(end, "end", start) - start + 1, Number.MAX_SAFE_INTEGER);
      const open = async (place: Place): Promise<Resource<Buffer>> => await core.createReadStream({ ...place, ...reading, start, length });
      const opened = pipeOf({ syscall: "read", path: pathOf(path), signal }, open);
      const { stream } = readableFrom(() => opened, settings);
      opened.catch((error: Error) => stream.destroy(error));
      if (encoding && encoding !== "buffer") stream.setEncoding(encoding);
      return fileStream(stream, signal, () => stream.destroy());
    },
    createWriteStream(path: unknown, rawOptions?: unknown): Writable {
      const options = optionsOf(rawOptions);
      const { encoding, signal } = options;
      const settings = streamSettingsOf(options);
      const opened = writerOf({ syscall: "write", path: pathOf(path), signal }, openingOf(options.flags ?? "w", options, true));
      const stream = writableTo(opened, (writer) => writer.close(), settings);
      opened.catch((error: Error) => stream.destroy(error));
      if (encoding && encoding !== "buffer") stream.setDefaultEncoding(encoding);
      return fileStream(stream, signal, () => stream.end());
    },
  } satisfies Record<keyof SandboxFileSystem, unknown>;
  return methods as unknown as SandboxFileSystem;
}
