// A session's workspace as a tar archive, by way of a checkpoint that is kept no longer than needed.

import { Buffer } from "node:buffer";
import type { Workspace } from "@agent-relay/microsandbox";
import { DEFAULT_SANDBOX_ARCHIVE_LIMITS, type Manifest, SandboxArchiveError, type WorkspaceArchiveData, type WorkspaceArchiveOptions } from "@openai/agents-core/sandbox";

function checkSize(bytes: number, { archiveLimits }: WorkspaceArchiveOptions): void {
  const limit = archiveLimits?.maxInputBytes === undefined ? DEFAULT_SANDBOX_ARCHIVE_LIMITS.maxInputBytes : archiveLimits.maxInputBytes;
  if (archiveLimits !== null && limit !== null && bytes > limit) throw new SandboxArchiveError(`The workspace's archive is over ${limit} bytes`);
}

export async function persist(workspace: Workspace, manifest: Manifest): Promise<Uint8Array> {
  const exclude = [...manifest.ephemeralPersistencePaths()].map((path) => `/${path.replace(/[^\w/]/gu, "\\$&") || "*"}`);
  const checkpoint = await workspace.checkpoint({ exclude });
  try {
    const chunks: Buffer[] = [];
    let bytes = 0;
    for await (const chunk of workspace.exportCheckpoint(checkpoint) as AsyncIterable<Buffer>) {
      checkSize((bytes += chunk.length), {});
      chunks.push(chunk);
    }
    return Buffer.concat(chunks);
  } finally {
    await workspace.removeCheckpoint(checkpoint);
  }
}

export async function hydrate(workspace: Workspace, data: WorkspaceArchiveData, options: WorkspaceArchiveOptions = {}): Promise<void> {
  const archive = typeof data === "string" ? Buffer.from(data) : data instanceof ArrayBuffer ? new Uint8Array(data) : data;
  checkSize(archive.length, options);
  const imported = await workspace.importCheckpoint(archive);
  const replaced = await workspace.restore(imported);
  for (const checkpoint of [imported, replaced]) await workspace.removeCheckpoint(checkpoint);
}
