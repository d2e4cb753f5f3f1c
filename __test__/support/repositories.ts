// Real repositories on the host and in a Debian guest, with the real git at both ends.

import { execFileSync } from "node:child_process";
import { DEBIAN } from "./sandboxes";
import { folderWith, guestFolder } from "./trees";

const IDENTITY = { GIT_AUTHOR_NAME: "test", GIT_AUTHOR_EMAIL: "test@example.test", GIT_COMMITTER_NAME: "test", GIT_COMMITTER_EMAIL: "test@example.test" };

/** Runs a shell command in a host folder, where git has no settings of this machine's. */
export function onHost(folder, command, env = {}) {
  const settings = { ...IDENTITY, GIT_CONFIG_GLOBAL: "/dev/null", GIT_CONFIG_NOSYSTEM: "1", ...env };
  return execFileSync("sh", ["-ec", command], { cwd: folder, encoding: "utf8", stdio: "pipe", env: { ...process.env, ...settings } });
}

/** A repository with one commit of these files, and a way to run commands in it. */
export function repositoryWith(files, initFlags = "") {
  const folder = folderWith(files);
  onHost(folder, `git init -q -b main ${initFlags}; git add --all --force; git commit -qm first`);
  return { folder, host: (command) => onHost(folder, command) };
}

/** `guestFolder` on Debian, where `guest` can commit. */
export async function gitGuest(script?) {
  const sandbox = await guestFolder(script, DEBIAN);
  const exports = Object.entries(IDENTITY).map((pair) => `export ${pair.join("=")};`).join(" ");
  return { ...sandbox, guest: (command) => sandbox.sh(`${exports} ${command}`) };
}

/** A repository on the host, and its copy in a guest. */
export async function uploadedRepository(files, uploadOptions?, prepare = ":") {
  const [repository, sandbox] = [repositoryWith(files), await gitGuest()];
  repository.host(prepare);
  await sandbox.upload(repository.folder, uploadOptions);
  return { ...repository, ...sandbox };
}
