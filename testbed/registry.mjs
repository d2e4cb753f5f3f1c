// A read-only OCI registry on 127.0.0.1 that serves the testbed's images over plain HTTP.
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import { sha256 } from "./cache.mjs";
import { SMALL_IMAGES, ensureImage } from "./images.mjs";

/**
 * @typedef {object} RegistryOptions
 * @property {{ username: string, password: string }} [auth] demands these as Basic credentials
 * @property {number} [chunkDelayMs] a pause after each 64 KiB of a blob
 *
 * @typedef {object} Registry
 * @property {string} host `127.0.0.1:PORT`
 * @property {(image: string) => string} reference the name under which to pull a testbed image
 * @property {{ method: string, path: string, status: number }[]} requests
 * @property {() => Promise<void>} close
 *
 * @typedef {{ mediaType: string, digest: string, size: number, bytes: Buffer }} Content
 */

const CHUNK_BYTES = 64 << 10;
const MANIFEST = "application/vnd.oci.image.manifest.v1+json";

/**
 * @param {string} mediaType
 * @param {Buffer} bytes
 * @returns {Content}
 */
const content = (mediaType, bytes) => ({ mediaType, digest: `sha256:${sha256(bytes)}`, size: bytes.length, bytes });

/**
 * @param {string} reference
 * @returns {[string, Content][]} the paths of an image, and what is at each
 */
function publish(reference) {
  const [repository, tag] = reference.split(":");
  const image = ensureImage(reference);
  const config = content("application/vnd.oci.image.config.v1+json", readFileSync(image.configFile));
  const layer = content("application/vnd.oci.image.layer.v1.tar+gzip", gzipSync(readFileSync(image.layer), { level: 1 }));
  const describe = (/** @type {Content} */ { mediaType, digest, size }) => ({ mediaType, digest, size });
  const document = { schemaVersion: 2, mediaType: MANIFEST, config: describe(config), layers: [describe(layer)] };
  const manifest = content(MANIFEST, Buffer.from(JSON.stringify(document)));
  return [
    [`/v2/${repository}/manifests/${tag}`, manifest],
    [`/v2/${repository}/manifests/${manifest.digest}`, manifest],
    [`/v2/${repository}/blobs/${config.digest}`, config],
    [`/v2/${repository}/blobs/${layer.digest}`, layer],
  ];
}

/**
 * Serves from this process, so a client must not block its event loop.
 * @param {RegistryOptions} [options]
 * @returns {Promise<Registry>}
 */
export async function startRegistry({ auth, chunkDelayMs = 0 } = {}) {
  const paths = new Map([["/v2/", content("application/json", Buffer.from("{}"))], ...SMALL_IMAGES.flatMap(publish)]);
  const credentials = auth && `Basic ${Buffer.from(`${auth.username}:${auth.password}`).toString("base64")}`;
  /** @type {Registry["requests"]} */
  const requests = [];

  const server = createServer(async ({ method = "", url: path = "", headers }, response) => {
    const found = paths.get(path.split("?")[0]);
    const status = credentials && headers.authorization !== credentials ? 401 : found ? 200 : 404;
    requests.push({ method, path, status });
    if (status !== 200 || !found) {
      const code = status === 401 ? "UNAUTHORIZED" : path.includes("/blobs/") ? "BLOB_UNKNOWN" : "MANIFEST_UNKNOWN";
      if (status === 401) response.setHeader("www-authenticate", 'Basic realm="testbed"');
      response.writeHead(status, { "content-type": "application/json" });
      response.end(JSON.stringify({ errors: [{ code, message: code.toLowerCase().replace("_", " ") }] }));
      return;
    }
    response.writeHead(200, { "content-type": found.mediaType, "content-length": found.size, "docker-content-digest": found.digest });
    for (let start = 0; method !== "HEAD" && start < found.size && !response.destroyed; start += CHUNK_BYTES) {
      if (start > 0 && chunkDelayMs > 0) await sleep(chunkDelayMs);
      response.write(found.bytes.subarray(start, start + CHUNK_BYTES));
    }
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");

  const host = `127.0.0.1:${/** @type {import("node:net").AddressInfo} */ (server.address()).port}`;
  return {
    host,
    reference: (image) => `${host}/${image}`,
    requests,
    async close() {
      const closed = once(server.close(), "close");
      server.closeAllConnections();
      await closed;
    },
  };
}

/**
 * Lets a microsandbox home pull from `host` over plain HTTP, and keeps its other settings.
 * A backend reads them when it is built, so call this first.
 * @param {string} home
 * @param {string} host
 * @returns {void}
 */
export function allowInsecureRegistry(home, host) {
  const file = join(home, "config.json");
  const config = existsSync(file) ? JSON.parse(readFileSync(file, "utf8")) : {};
  const hosts = ((config.registries ??= {}).hosts ??= {});
  hosts[host] = { ...hosts[host], insecure: true };
  mkdirSync(home, { recursive: true });
  writeFileSync(file, JSON.stringify(config, null, 2));
}
