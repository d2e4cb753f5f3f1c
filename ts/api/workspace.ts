// `runtime.workspace`. Its methods need no `this`.

import type { Core } from "../bridge/core";
import type { CheckpointPiece } from "../bridge/generated";
import type { Resource } from "../bridge/resource";
import { archiveFrom, copyBetween, importArchive } from "./checkpoints";
import { guestFileSystem } from "./fs";
import { nodeError } from "./fs/results";
import { spawn } from "./process";
import { GuestRun } from "./run";
import type { RuntimeHandle } from "./types/original";
import type { SpawnOptionsWithStdio } from "./types/process";
import type { Workspace, WorkspaceOptions } from "./types/workspace";

/** Holds a workspace's half of a copy into it. It is found through a Proxy too, and by another copy of the package. */
const RECEIVE = Symbol.for("@agent-relay/microsandbox.receiveCopy");

type Receiver = (signal: AbortSignal | undefined) => Promise<Resource<CheckpointPiece>>;

function receiverOf(other: Workspace): Receiver {
  const receive = Reflect.get(Object(other), RECEIVE) as Receiver | undefined;
  if (!receive) throw Object.assign(new TypeError("`other` must be a workspace, as `runtime.workspace` gives"), { code: "invalidArgument", field: "other" });
  return receive;
}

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
  const receive: Receiver = (signal) => methods.receiveCopy({ ...site, options: { signal } });
  const workspace: Workspace = {
    fs: guestFileSystem(core.fs, handle, view),
    resolve: (path) => onFile("resolve", path, methods.resolve({ ...site, path })),
    create: () => onFile("mkdir", view.cwd, methods.create(site)),
    grep: (pattern, options) => onFile("grep", options?.path ?? view.cwd, methods.grep({ ...site, pattern, options })),
    glob: (pattern, options) => onFile("scandir", options?.path ?? view.cwd, methods.glob({ ...site, pattern, options })),
    edit: (path, options) => onFile("edit", path, methods.edit({ ...site, path, options })),
    run: (command, options) => methods.run({ ...site, command, options }),
    start: async (command, options) => new GuestRun(core, handle, await methods.start({ ...site, command, options })),
    spawn: spawnInShell as Workspace["spawn"],
    checkpoint: (options) => methods.checkpoint({ ...site, options }),
    listCheckpoints: (options) => methods.listCheckpoints({ ...site, options }),
    removeCheckpoint: (checkpoint, options) => methods.removeCheckpoint({ ...site, checkpoint, options }),
    restore: (checkpoint, options) => methods.restore({ ...site, checkpoint, options }),
    diff: (checkpoint, options) => methods.diff({ ...site, checkpoint, options }),
    applyTo: (hostDir, options) => methods.applyTo({ ...site, hostDir, options }),
    exportCheckpoint: (checkpoint, options) => archiveFrom(() => methods.exportCheckpoint({ ...site, checkpoint, options }), options?.signal),
    importCheckpoint: (archive, options) => importArchive(() => methods.importCheckpoint({ ...site, options }), archive, options?.signal),
    async copyTo(other, options) {
      const receiveThere = receiverOf(other);
      return await copyBetween(() => methods.copyTo({ ...site, options }), () => receiveThere(options?.signal), options?.signal);
    },
  };
  return Object.assign(workspace, { [RECEIVE]: receive });
}
