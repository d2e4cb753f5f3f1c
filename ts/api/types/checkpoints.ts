import type { Buffer } from "node:buffer";
import type { AbortOptions, DownloadDirectoryOptions, TransferResult } from "./options";

export interface Checkpoint {
  id: string;
  name: string | null;
  /** ISO 8601, on the guest's clock. */
  createdAt: string;
}

/** A checkpoint, its id or its name. */
export type CheckpointReference = string | { id: string };

export interface ImportCheckpointOptions extends AbortOptions {
  /** It must be free among the folder's checkpoints, or the call rejects with `checkpointExists`. */
  name?: string;
  /** Removes the checkpoint that has the name, once the new one exists. */
  replace?: boolean;
}

export interface CheckpointOptions extends ImportCheckpointOptions {
  /** Lines in the syntax of `.gitignore`. What they match is not recorded, and a restore leaves it alone. */
  exclude?: readonly string[];
}

export interface DiffOptions extends AbortOptions {
  /** Defaults to the folder as it is now. */
  to?: CheckpointReference;
  /** Includes what git would ignore. */
  includeIgnored?: boolean;
  /** Includes `.git`. `git apply` refuses such a patch. */
  includeGit?: boolean;
  /** Leaves `patch` empty, as a diff of very large files needs. */
  changesOnly?: boolean;
}

/** Of a file or a link. Its path leads from the workspace. */
export interface FileChange {
  path: string;
  kind: "added" | "modified" | "deleted";
}

export interface DiffResult {
  /** In the order of their paths. */
  changes: FileChange[];
  /** For `git apply`, with binary files, modes and links. */
  patch: Buffer;
}

export interface CopyToOptions extends AbortOptions {
  /** Defaults to a new checkpoint of the folder as it is now. */
  checkpoint?: CheckpointReference;
}

export interface ApplyOptions extends AbortOptions, Pick<DownloadDirectoryOptions, "links" | "maxBytes" | "maxEntries" | "overwrite"> {
  /** The checkpoint at which the workspace had what the host's folder had. */
  since: CheckpointReference;
  /** Includes what git would ignore. */
  includeIgnored?: boolean;
}

export interface ApplyResult extends Pick<TransferResult, "omitted"> {
  /** What the host's folder now has. */
  changes: FileChange[];
}
