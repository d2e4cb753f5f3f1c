// Gives a sandbox its image: one of the testbed's, or one from a registry on this machine.
import { execFile } from "node:child_process";
import { mkdirSync, mkdtempSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { ensureImage } from "../images.mjs";

/** @typedef {{ username: string, password: string }} Login */
/** @typedef {Pick<import("../images.mjs").Image, "rootfs" | "config">} Unpacked */

const run = promisify(execFile);
const ON_LOOPBACK = /^(127\.0\.0\.1:\d+)\/([^:@]+)[:@](.+)$/;

/** By name for the testbed's, and else by the digest of the configuration. @type {Map<string, Unpacked | Promise<Unpacked>>} */
const images = new Map();

/**
 * @param {string} rootfs
 * @param {string} layer
 */
async function addLayer(rootfs, layer) {
  const { stdout } = await run("tar", ["-tf", layer], { maxBuffer: 1 << 30 });
  for (const path of stdout.split("\n").filter((name) => basename(name).startsWith(".wh."))) {
    const folder = join(rootfs, dirname(path));
    mkdirSync(folder, { recursive: true });
    const hidden = basename(path) === ".wh..wh..opq" ? readdirSync(folder) : [basename(path).slice(".wh.".length)];
    for (const name of hidden) rmSync(join(folder, name), { recursive: true, force: true });
  }
  await run("tar", ["-xpf", layer, "--numeric-owner", "--exclude=.wh.*", "--anchored", "--exclude=./dev/*", "-C", rootfs]);
}

/**
 * @param {string} reference
 * @param {Login | undefined} login
 * @param {string} stateDir where pulled images are unpacked
 * @returns {Promise<Unpacked>}
 */
export async function imageFor(reference, login, stateDir) {
  const [, host, repository, tag] = ON_LOOPBACK.exec(reference) ?? [];
  if (!host) return images.get(reference) ?? /** @type {Unpacked} */ (images.set(reference, ensureImage(reference)).get(reference));

  /** @type {Record<string, string>} */
  const headers = login ? { authorization: `Basic ${btoa(`${login.username}:${login.password}`)}` } : {};
  /** @param {string} path */
  async function get(path) {
    const response = await fetch(`http://${host}/v2/${repository}/${path}`, { headers });
    if (!response.ok) throw new Error(`the image ${reference} could not be pulled: ${response.status}`);
    return Buffer.from(await response.arrayBuffer());
  }
  const manifest = JSON.parse(`${await get(`manifests/${tag}`)}`);

  async function unpack() {
    const folder = mkdtempSync(join(stateDir, "image-"));
    const [rootfs, layer] = [join(folder, "rootfs"), join(folder, "layer")];
    mkdirSync(rootfs);
    for (const { digest } of manifest.layers) {
      writeFileSync(layer, await get(`blobs/${digest}`));
      await addLayer(rootfs, layer);
    }
    const { config } = JSON.parse(`${await get(`blobs/${manifest.config.digest}`)}`);
    return { rootfs, config: { Env: config.Env ?? [], User: config.User || undefined, WorkingDir: config.WorkingDir || undefined } };
  }
  if (!images.has(manifest.config.digest)) images.set(manifest.config.digest, unpack());
  return await /** @type {Promise<Unpacked>} */ (images.get(manifest.config.digest));
}
