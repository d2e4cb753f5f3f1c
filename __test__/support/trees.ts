import { lstatSync, mkdirSync, readdirSync, readFileSync, readlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { outputOf, sha256 } from "./observe";
import { sharedSandbox, tempFolder, unique } from "./sandboxes";

export function folderWith(files, top = tempFolder()) {
  for (const [path, content] of Object.entries(files)) {
    mkdirSync(dirname(join(top, path)), { recursive: true });
    writeFileSync(join(top, path), content);
  }
  return top;
}

/** A shared sandbox with a new guest path, which `script` fills if given, and the two calls bound to it. */
export async function guestFolder(script?, image?) {
  const sandbox = await sharedSandbox(image);
  const { runtime, handle } = sandbox;
  const top = `/var/tmp/${unique()}`;
  const sh = (command) => outputOf(sandbox, `set -e; cd ${top}; ${command}`);
  if (script) await outputOf(sandbox, `set -e; mkdir ${top}; cd ${top}; ${script}`);
  return {
    ...sandbox,
    top,
    sh,
    upload: (hostDir, options?, beneath = "") => runtime.uploadDirectory(handle, hostDir, top + beneath, options),
    download: (hostDir, options?, beneath = "") => runtime.downloadDirectory(handle, top + beneath, hostDir, options),
  };
}

/** What a copy of a folder returns when it sends all of its source. */
export const sent = (entries, bytes) => ({ entries, bytes, skipped: 0, deleted: 0, omitted: [] });

/** Each path beneath a host folder, with its kind, its mode, and its target or a hash of its content. */
export function hostTree(top: string, folder = "", tree = {}) {
  for (const name of readdirSync(`${top}/${folder}`)) {
    const path = folder + name;
    const stat = lstatSync(`${top}/${path}`);
    const mode = (stat.mode & 0o7777).toString(8);
    if (stat.isSymbolicLink()) tree[path] = `link ${readlinkSync(`${top}/${path}`)}`;
    else if (stat.isFile()) tree[path] = `file ${mode} ${sha256(readFileSync(`${top}/${path}`))}`;
    else tree[path] = `${stat.isDirectory() ? "folder" : "special"} ${mode}`;
    if (stat.isDirectory()) hostTree(top, `${path}/`, tree);
  }
  return tree;
}

/** A bundle of small files, 20 to a folder, each holding its own path. */
export const smallFiles = (top: string, count: number) =>
  Array.from({ length: count }, (_, index) => `${top}/${Math.floor(index / 20)}/${index}`).map((destination) => ({
    source: Buffer.from(destination),
    destination,
  }));

/** Small files in a few folders, for `folderWith`. */
export const crowd = (content = "text", count = 40) => Object.fromEntries(Array.from({ length: count }, (_, index) => [`crowd/${index % 4}/${index}`, content]));
