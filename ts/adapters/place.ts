// Where an adapter's commands and file calls happen, which must be one place for both.

import { posix } from "node:path";
import type { FileSystemOptions, MicrosandboxRuntime, RuntimeHandle, SandboxFileSystem } from "@agent-relay/microsandbox";

export interface Place {
  fs: SandboxFileSystem;
  /** A model writes `~` in a path as it does in a command. */
  path(path: string): Promise<string>;
  /** A command's `cwd`. A relative one starts where a file's path does. */
  cwd(folder?: string): Promise<string | undefined>;
}

/** `options` has all that the adapter does not use itself, so that the runtime can refuse a misspelt one. */
export function placeOf(runtime: MicrosandboxRuntime, handle: RuntimeHandle, options: FileSystemOptions): Place {
  const fs = runtime.fs(handle, options);
  const path = async (text: string): Promise<string> => (/^~(\/|$)/.test(text) ? posix.join(await runtime.getHomeDir(handle), text.slice(1)) : text);
  return {
    fs,
    path,
    async cwd(folder) {
      const given = folder || options.cwd;
      if (given === undefined) return undefined;
      const expanded = await path(given);
      return posix.isAbsolute(expanded) ? expanded : await fs.realpath(folder || ".");
    },
  };
}
