// What several frameworks ask of files.

import { posix } from "node:path";
import type { SandboxFileSystem, Workspace, WriteFileOptions } from "@agent-relay/microsandbox";

export const codeOf = (error: unknown): string => String((error as { code?: unknown } | undefined)?.code);

/** For `catch`. Any other failure, such as a lost connection, must not pass for a fact about the file. */
export function ifMissing<T>(value: T, codes = ["ENOENT", "ENOTDIR"]): (error: unknown) => T {
  return (error) => {
    if (!codes.includes(codeOf(error))) throw error;
    return value;
  };
}

export async function makeParent(fs: SandboxFileSystem, file: string): Promise<void> {
  await fs.mkdir(posix.dirname(file), { recursive: true });
}

export async function writeWithFolders(workspace: Workspace, path: string, content: Parameters<SandboxFileSystem["writeFile"]>[1], options: WriteFileOptions = {}): Promise<void> {
  const file = await workspace.resolve(path);
  await makeParent(workspace.fs, file);
  await workspace.fs.writeFile(file, content, options);
}
