import { lstatSync, readdirSync, readFileSync, readlinkSync } from "node:fs";
import { sha256 } from "./observe";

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
