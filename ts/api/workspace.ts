// `runtime.workspace`. Its methods need no `this`.

import type { Core } from "../bridge/core";
import { guestFileSystem } from "./fs";
import { nodeError } from "./fs/results";
import { spawn } from "./process";
import { GuestRun } from "./run";
import type { RuntimeHandle } from "./types/original";
import type { SpawnOptionsWithStdio } from "./types/process";
import type { Workspace, WorkspaceOptions } from "./types/workspace";

/** A file's errors have the shape that they have in `fs`. */
async function onFile<Result>(syscall: string, path: string | undefined, call: Promise<Result>): Promise<Result> {
  try {
    return await call;
  } catch (error) {
    throw nodeError(error, { syscall, path: path ?? "." });
  }
}

export function openWorkspace(core: Core, handle: RuntimeHandle, given: WorkspaceOptions | undefined): Workspace {
  const [methods, site] = [core.workspace, { handle, workspace: { ...given } }];
  const { env: _env, ...view } = site.workspace;
  const spawnInShell = (command: string, options?: Partial<SpawnOptionsWithStdio>): unknown =>
    spawn(core, handle, command, undefined, { ...options, shell: true }, site.workspace);
  return {
    fs: guestFileSystem(core.fs, handle, view),
    resolve: (path) => onFile("resolve", path, methods.resolve({ ...site, path })),
    create: () => onFile("mkdir", view.cwd, methods.create(site)),
    grep: (pattern, options) => onFile("grep", options?.path ?? view.cwd, methods.grep({ ...site, pattern, options })),
    glob: (pattern, options) => onFile("scandir", options?.path ?? view.cwd, methods.glob({ ...site, pattern, options })),
    edit: (path, options) => onFile("edit", path, methods.edit({ ...site, path, options })),
    run: (command, options) => methods.run({ ...site, command, options }),
    start: async (command, options) => new GuestRun(core, handle, await methods.start({ ...site, command, options })),
    spawn: spawnInShell as Workspace["spawn"],
  };
}
