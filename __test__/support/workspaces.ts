import { posix } from "node:path";
import { NONROOT, sharedSandbox, unique } from "./sandboxes";

/** A new workspace of a user who is not root, which holds these files. */
export async function workspaceWith(files = {}, { image = NONROOT, ...options } = {}) {
  const { runtime, handle } = await sharedSandbox(image);
  const place = { cwd: `/srv/${unique()}/project`, user: "agent", ...options };
  const workspace = runtime.workspace(handle, place);
  await workspace.create();
  for (const [path, content] of Object.entries(files)) {
    await workspace.fs.mkdir(posix.dirname(path), { recursive: true });
    await workspace.fs.writeFile(path, content);
  }
  return { runtime, handle, workspace, place, cwd: place.cwd, fs: workspace.fs };
}

export async function all(iterable) {
  const items = [];
  for await (const item of iterable) items.push(item);
  return items;
}
