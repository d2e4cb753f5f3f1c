// `cp`, `glob` and `watch`. The guest does the work, and the caller's callbacks run here.

import { Buffer } from "node:buffer";
import { constants, type Dirent } from "node:fs";
import { posix } from "node:path";
import type { Core } from "../../bridge/core";
import type { FileChange, FolderEntry } from "../../bridge/generated";
import type { Resource } from "../../bridge/resource";
import type { SandboxFileSystem } from "../types/fs";
import { integerOf, type Options, optionsOf, pathOf, switchOf, wrongType, wrongValue } from "./arguments";
import { type Attempt, direntOf, textOf } from "./results";

type Filter = (source: string, destination: string) => unknown;
type Lister = Pick<SandboxFileSystem, "readdir" | "stat" | "lstat">;

const FOLDER = 0o040000;

function stringsOf(value: unknown, name: string): string[] {
  const list: unknown[] = Array.isArray(value) ? value : [value];
  if (list.some((item) => typeof item !== "string")) throw wrongType(name, "must be a string or an array of strings");
  return list.map((item) => pathOf(item, name));
}

/** The paths below `source` that the filter refuses. It is not asked about what is in those. */
async function refusedBy(filter: Filter, fs: Lister, [source, destination]: [string, string], followsLinks: boolean): Promise<string[]> {
  const isFolder = (path: string): Promise<boolean> => (followsLinks ? fs.stat(path) : fs.lstat(path)).then((node) => node.isDirectory(), () => false);
  const refused: string[] = [];
  const folders = (await isFolder(source)) ? [""] : [];
  for (const folder of folders) {
    for (const entry of await fs.readdir(posix.join(source, folder), { withFileTypes: true })) {
      const path = posix.join(folder, entry.name);
      const from = posix.join(source, path);
      if (!(await filter(from, posix.join(destination, path)))) refused.push(path);
      else if (entry.isDirectory() || (followsLinks && entry.isSymbolicLink() && (await isFolder(from)))) folders.push(path);
    }
  }
  return refused;
}

function copyFlagsOf(options: Options): Parameters<Core["fs"]["cp"]>[0]["flags"] {
  const flag = (name: string): boolean => switchOf(options, name);
  if (flag("dereference") && flag("verbatimSymlinks")) {
    throw Object.assign(new TypeError('Option "dereference" cannot be used with "verbatimSymlinks"'), { code: "ERR_INCOMPATIBLE_OPTION_PAIR" });
  }
  if (integerOf(options.mode ?? 0, "mode", 0, 7) & constants.COPYFILE_FICLONE_FORCE) throw wrongValue("mode", "cannot force a clone in a sandbox");
  return {
    recursive: flag("recursive"),
    dereference: flag("dereference"),
    force: options.force === undefined || flag("force"),
    errorOnExist: flag("errorOnExist"),
    preserveTimestamps: flag("preserveTimestamps"),
    verbatimSymlinks: flag("verbatimSymlinks"),
  };
}

/** An excluded folder takes all that is in it along, so each match's folders are asked about too. */
function exclusion(exclude: (entry: unknown) => unknown, shapeOf: (path: string, kind: number) => unknown): (path: string, kind: number) => boolean {
  const verdicts = new Map<string, boolean>();
  return function isExcluded(path, kind) {
    if (path === "." || path === "/") return false;
    if (!verdicts.has(path)) verdicts.set(path, isExcluded(posix.dirname(path), FOLDER) || Boolean(exclude(shapeOf(path, kind))));
    return verdicts.get(path) === true;
  };
}

export function treeMethods(core: Core["fs"], attempt: Attempt, lister: () => Lister): Record<"cp" | "glob" | "watch", unknown> {
  return {
    async cp(source: unknown, destination: unknown, rawOptions?: unknown): Promise<void> {
      const [path, dest, options] = [pathOf(source, "src"), pathOf(destination, "dest"), optionsOf(rawOptions)];
      const [flags, filter] = [copyFlagsOf(options), options.filter as Filter | undefined];
      if (filter !== undefined && typeof filter !== "function") throw wrongType("options.filter", "must be a function");
      if (filter && !(await filter(path, dest))) return;
      const skipped = filter && flags.recursive ? await refusedBy(filter, lister(), [path, dest], flags.dereference === true) : [];
      await attempt({ syscall: "cp", path, dest }, (place) => core.cp({ ...place, dest, skipped, flags }));
    },

    async *glob(pattern: unknown, rawOptions?: unknown): AsyncGenerator<string | Dirent, void, undefined> {
      const { cwd = ".", exclude = [], withFileTypes } = optionsOf(rawOptions);
      const [top, patterns] = [pathOf(cwd, "options.cwd") || ".", stringsOf(pattern, "pattern")];
      const excluded = typeof exclude === "function" ? [] : stringsOf(exclude, "options.exclude");
      const entries = await attempt({ syscall: "scandir", path: top }, async (place): Promise<FolderEntry[]> => await core.glob({ ...place, patterns, excluded }));
      const shapeOf = (path: string, kind: number): string | Dirent =>
        withFileTypes ? direntOf(posix.isAbsolute(path) ? "/" : top, { path: Buffer.from(path), kind }, "utf8") : path;
      const isExcluded = typeof exclude === "function" ? exclusion(exclude as (entry: unknown) => unknown, shapeOf) : () => false;
      const kinds = new Map(entries.map(({ path, kind }) => [posix.normalize(path.toString()), kind]));
      for (const [path, kind] of kinds) if (!isExcluded(path, kind)) yield shapeOf(path, kind);
    },

    async *watch(filename: unknown, rawOptions?: unknown): AsyncGenerator<unknown, void, undefined> {
      const options = optionsOf(rawOptions);
      const { encoding, signal, persistent = true, overflow } = options;
      const [site, recursive] = [{ syscall: "watch", path: pathOf(filename, "filename"), signal }, switchOf(options, "recursive")];
      const watcher = await attempt(site, async (place): Promise<Resource<FileChange[]>> => await core.watch({ ...place, recursive }));
      const next = (): Promise<FileChange[] | undefined> => attempt(site, () => (persistent ? watcher.next(signal) : watcher.watch(signal)));
      // An abort must end the watch in the guest even if nobody asks for another event.
      const close = (): void => watcher.close();
      signal?.addEventListener("abort", close);
      try {
        for (let changes = await next(); changes; changes = await next()) {
          for (const { eventType, path } of changes) {
            if (signal?.aborted) break;
            if (!path && overflow === "throw") throw Object.assign(new Error("The watch has lost events"), { code: "ERR_FS_WATCH_QUEUE_OVERFLOW" });
            yield { eventType, filename: path ? textOf(path, encoding) : null };
          }
        }
      } finally {
        signal?.removeEventListener("abort", close);
        close();
      }
    },
  };
}
