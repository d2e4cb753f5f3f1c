import { outputOf } from "./observe";
import { DEBIAN } from "./sandboxes";
import { workspaceWith } from "./workspaces";

const GIT_ENV = { GIT_AUTHOR_NAME: "test", GIT_AUTHOR_EMAIL: "test@example.test", GIT_COMMITTER_NAME: "test", GIT_COMMITTER_EMAIL: "test@example.test" };

/** Prints all that a checkpoint records of the current folder, with Debian's tools. */
export const DESCRIBE = "find . -printf '%y %m %p %l\\n' | sort; find . -type f -print0 | sort -z | xargs -0r sha256sum";
export const STORE = "$(echo /var/lib/microsandbox-*/checkpoints-1000)";

/** Gives a workspace a shell, which must succeed. */
export function withShell({ runtime, handle }, place) {
  const sh = (command, options?) => outputOf({ runtime, handle }, `set -e; ${command}`, { env: GIT_ENV, ...place, ...options });
  return { runtime, handle, place, sh, workspace: runtime.workspace(handle, place), describe: () => sh(DESCRIBE) };
}

/** A new workspace on Debian, in which `script` has run. */
export async function project(script = ":") {
  const sandbox = await workspaceWith({}, { image: DEBIAN });
  const made = withShell(sandbox, sandbox.place);
  await made.sh(script);
  return made;
}

export const listed = ({ changes }) => changes.map(({ kind, path }) => `${kind} ${path}`);
