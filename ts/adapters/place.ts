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

export function placeOf(runtime: MicrosandboxRuntime, handle: RuntimeHandle, { user, cwd }: FileSystemOptions): Place {
  const fs = runtime.fs(handle, { user, cwd });
  const path = async (text: string): Promise<string> => (/^~(\/|$)/.test(text) ? posix.join(await runtime.getHomeDir(handle), text.slice(1)) : text);
  return {
    fs,
    path,
    async cwd(folder) {
      const given = folder || cwd;
      if (given === undefined) return undefined;
      const expanded = await path(given);
      return posix.isAbsolute(expanded) ? expanded : await fs.realpath(folder || ".");
    },
  };
}
