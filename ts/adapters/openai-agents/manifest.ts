// Puts what a manifest lists into a sandbox.

import { constants, createReadStream } from "node:fs";
import { realpath } from "node:fs/promises";
import { posix } from "node:path";
import type { MicrosandboxRuntime, RuntimeHandle, Workspace } from "@agent-relay/microsandbox";
import { type Entry, type GitRepo, type Manifest, Permissions, SandboxConfigurationError, type SandboxPathGrant, SandboxUnsupportedFeatureError } from "@openai/agents-core/sandbox";
import { isHostPathWithinRoot, sandboxPathGrantHostPath } from "@openai/agents-core/sandbox/internal";
import { ifMissing, writeWithFolders } from "../shared/files";
import { quoted } from "../shared/runs";

interface Target {
  runtime: MicrosandboxRuntime;
  handle: RuntimeHandle;
  workspace: Workspace;
  /** The workspace's. */
  user: string | number | undefined;
  grants: SandboxPathGrant[];
}

const CLONE_TIMEOUT_MS = 600_000;

async function mustRun(workspace: Workspace, what: string, command: string, timeoutMs?: number): Promise<void> {
  const { exitCode, output } = await workspace.run(command, { timeoutMs, maxOutputBytes: 4000 });
  if (exitCode !== 0) throw new SandboxConfigurationError(`Could not ${what}: ${output.trim()}`);
}

/**
 * Adds the users and groups that the image lacks. The SDK puts an agent's `runAs` last among the users.
 * So where commands would otherwise be root's, this gives that user, for whom the files are then made.
 */
export async function addAccounts(runtime: MicrosandboxRuntime, handle: RuntimeHandle, { users, groups }: Manifest): Promise<string | undefined> {
  const root = runtime.workspace(handle, { user: 0, cwd: "/" });
  const exists = (user: string): Promise<boolean> => runtime.fs(handle, { user }).stat("/").then(() => true, ifMissing(false, ["GenericFailure"]));
  for (const { name } of [...users, ...groups.flatMap((group) => group.users ?? [])]) {
    if (!(await exists(name))) await mustRun(root, `add the user ${name}`, `useradd -m -- ${quoted(name)} || adduser -D -- ${quoted(name)}`);
  }
  for (const { name, users: members = [] } of groups) {
    const group = quoted(name);
    if (!(await exists(`0:${name}`))) await mustRun(root, `add the group ${name}`, `groupadd -- ${group} || addgroup -- ${group}`);
    for (const member of members) await mustRun(root, `add ${member.name} to ${name}`, `usermod -aG ${group} -- ${quoted(member.name)} || addgroup -- ${quoted(member.name)} ${group}`);
  }
  const last = users.at(-1)?.name;
  return last && (await runtime.fs(handle).access("/", constants.W_OK).then(() => last, ifMissing(undefined, ["EACCES", "EROFS"])));
}

/** As in the SDK's own clients, a manifest reaches only this process's folder and what it has been granted. */
async function hostPathOf(source: string, grants: SandboxPathGrant[]): Promise<string> {
  const real = await realpath(source);
  const roots = await Promise.all([process.cwd(), ...grants.map(sandboxPathGrantHostPath)].map((root) => realpath(root).catch(() => root)));
  if (roots.some((root) => isHostPathWithinRoot(root, real))) return real;
  throw new SandboxConfigurationError(`A manifest's source must be within the current folder or one of its \`extraPathGrants\`: ${real}`);
}

/** It is cloned in the sandbox, so its `network` and `secrets` apply. */
async function clone(workspace: Workspace, path: string, { repo, host = "github.com", ref = "HEAD", subpath = "" }: GitRepo): Promise<void> {
  const url = quoted(repo.includes("://") || repo.startsWith("git@") ? repo : `https://${host}/${repo}.git`);
  await workspace.fs.mkdir(path, { recursive: true });
  const folder = subpath ? await workspace.fs.mkdtemp(`${path}/.clone-`) : path;
  // A server gives a commit by its whole name alone, so a short one needs all of the history.
  const checkOut = `if git fetch -q --depth 1 -- origin ${quoted(ref)}; then git checkout -q FETCH_HEAD; else git fetch -q origin && git checkout -q ${quoted(ref)} --; fi`;
  await mustRun(workspace, `clone ${repo}`, `cd ${quoted(folder)} && git init -q && git remote add -- origin ${url} && ${checkOut}`, CLONE_TIMEOUT_MS);
  if (!subpath) return;
  await workspace.fs.cp(posix.join(folder, subpath), path, { recursive: true, verbatimSymlinks: true });
  await workspace.fs.rm(folder, { recursive: true });
}

export async function materialize(target: Target, path: string, entry: Entry): Promise<void> {
  const { runtime, handle, workspace, user, grants } = target;
  switch (entry.type) {
    case "file":
      await writeWithFolders(workspace, path, entry.content);
      break;
    case "dir":
      await workspace.fs.mkdir(path, { recursive: true });
      for (const [name, child] of Object.entries(entry.children ?? {})) await materialize(target, posix.join(path, name), child);
      break;
    case "local_file": {
      const source = await hostPathOf(entry.src, grants);
      await writeWithFolders(workspace, path, { [Symbol.asyncIterator]: () => createReadStream(source)[Symbol.asyncIterator]() });
      break;
    }
    case "local_dir":
      await runtime.uploadDirectory(handle, await hostPathOf(entry.src, grants), path, { owner: user });
      break;
    case "git_repo":
      await clone(workspace, path, entry);
      break;
    default:
      throw new SandboxUnsupportedFeatureError(`A microsandbox session takes no entry of type ${entry.type}. Give the runtime \`mounts\``);
  }
  if (entry.group) await mustRun(runtime.workspace(handle, { user: 0, cwd: "/" }), `set the group of ${path}`, `chgrp -Rh -- ${quoted(entry.group.name)} ${quoted(path)}`);
  if (entry.permissions) await workspace.fs.chmod(path, new Permissions(entry.permissions).toMode() & 0o7777);
}
