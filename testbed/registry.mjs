// An OCI registry on 127.0.0.1, over plain HTTP. It has the testbed's images, and takes pushes as the
// distribution specification describes them.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { existsSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { gzipSync } from "node:zlib";
import { cached, sha256 } from "./cache.mjs";
import { SMALL_IMAGES, ensureImage } from "./images.mjs";

/**
 * @typedef {object} RegistryOptions
 * @property {{ username: string, password: string }} [auth] demands these as Basic credentials
 * @property {boolean} [tokens] takes those only at its token service, as most public registries do
 * @property {number} [chunkDelayMs] a pause after each 64 KiB of a blob
 * @property {string[]} [images] in place of the small ones
 *
 * @typedef {object} Registry
 * @property {string} host `127.0.0.1:PORT`
 * @property {(image: string) => string} reference the name under which to pull a testbed image
 * @property {(name: string, image: string) => string} publish gives a testbed image this `repository:tag`, in an index, and gives that one's digest
 * @property {Map<string, Content>} paths all that it holds
 * @property {{ method: string, path: string, status: number, hasLogin: boolean }[]} requests
 * @property {() => Promise<void>} close
 *
 * @typedef {{ mediaType: string, digest: string, size: number, bytes: Buffer }} Content
 * @typedef {{ status: number, headers?: Record<string, string>, found?: Content }} Answer
 */

const CHUNK_BYTES = 64 << 10;
const MANIFEST = "application/vnd.oci.image.manifest.v1+json";
const INDEX = "application/vnd.oci.image.index.v1+json";

/**
 * @param {string} mediaType
 * @param {Buffer} bytes
 * @returns {Content}
 */
const content = (mediaType, bytes) => ({ mediaType, digest: `sha256:${sha256(bytes)}`, size: bytes.length, bytes });
const describe = (/** @type {Content} */ { mediaType, digest, size }) => ({ mediaType, digest, size });
/** @param {string} mediaType @param {object} fields */
const document = (mediaType, fields) => content(mediaType, Buffer.from(JSON.stringify({ schemaVersion: 2, mediaType, ...fields })));

/**
 * @param {string} name
 * @param {string} [reference]
 * @returns {[string, Content][]} the paths of an image, and what is at each
 */
function pathsOf(name, reference = name) {
  const [repository, tag] = name.split(":");
  const image = ensureImage(reference);
  const config = content("application/vnd.oci.image.config.v1+json", readFileSync(image.configFile));
  const packed = cached("layer", [config.bytes], (folder) => writeFileSync(join(folder, "gzip"), gzipSync(readFileSync(image.layer), { level: 1 })));
  const layer = content("application/vnd.oci.image.layer.v1.tar+gzip", readFileSync(join(packed, "gzip")));
  const manifest = document(MANIFEST, { config: describe(config), layers: [describe(layer)] });
  return [
    [`/v2/${repository}/manifests/${tag}`, manifest],
    [`/v2/${repository}/manifests/${manifest.digest}`, manifest],
    [`/v2/${repository}/blobs/${config.digest}`, config],
    [`/v2/${repository}/blobs/${layer.digest}`, layer],
  ];
}

/**
 * @param {Map<string, Content>} paths
 * @param {import("node:http").IncomingMessage} request
 * @param {URL} url
 * @returns {Promise<Answer>}
 */
async function take(paths, request, { pathname, searchParams }) {
  const [, prefix, kind] = /^(\/v2\/.+)\/(manifests|blobs\/uploads)\/[^/]*$/.exec(pathname) ?? [];
  if (request.method === "POST" && kind) return { status: 202, headers: { location: `${prefix}/blobs/uploads/${randomUUID()}` } };
  if (request.method !== "PUT" || !kind) return { status: 405 };
  const pushed = content(request.headers["content-type"] ?? "", await buffer(request));
  if (kind === "manifests") {
    const { config, layers } = JSON.parse(pushed.bytes.toString());
    if (![config, ...layers].every(({ digest }) => paths.has(`${prefix}/blobs/${digest}`))) return { status: 400 };
    paths.set(pathname, pushed);
  } else if (searchParams.get("digest") !== pushed.digest) {
    return { status: 400 };
  }
  const location = `${prefix}/${kind.split("/")[0]}/${pushed.digest}`;
  paths.set(location, pushed);
  return { status: 201, headers: { location } };
}

/**
 * Serves from this process, so a client must not block its event loop.
 * @param {RegistryOptions} [options]
 * @returns {Promise<Registry>}
 */
export async function startRegistry({ auth, tokens = false, chunkDelayMs = 0, images = SMALL_IMAGES } = {}) {
  const paths = new Map([["/v2/", content("application/json", Buffer.from("{}"))], ...images.flatMap((image) => pathsOf(image))]);
  const credentials = auth && `Basic ${Buffer.from(`${auth.username}:${auth.password}`).toString("base64")}`;
  const token = randomUUID();
  /** @type {Registry["requests"]} */
  const requests = [];

  /**
   * @param {import("node:http").IncomingMessage} request
   * @returns {Promise<Answer>}
   */
  async function answer(request) {
    const url = new URL(request.url ?? "", `http://${host}`);
    const isForToken = url.pathname === "/token";
    if (credentials && request.headers.authorization !== (tokens && !isForToken ? `Bearer ${token}` : credentials)) {
      return { status: 401, headers: { "www-authenticate": tokens ? `Bearer realm="http://${host}/token",service="testbed"` : 'Basic realm="testbed"' } };
    }
    if (request.method !== "GET" && request.method !== "HEAD") return await take(paths, request, url);
    const found = isForToken ? content("application/json", Buffer.from(JSON.stringify({ token }))) : paths.get(url.pathname);
    return { status: found ? 200 : 404, found };
  }

  const server = createServer(async (request, response) => {
    const { method = "", url: path = "" } = request;
    const { status, headers, found } = await answer(request).catch(() => /** @type {Answer} */ ({ status: 400 }));
    requests.push({ method, path, status, hasLogin: request.headers.authorization !== undefined });
    if (!found) {
      const code = status === 401 ? "UNAUTHORIZED" : path.includes("/blobs/") ? "BLOB_UNKNOWN" : "MANIFEST_UNKNOWN";
      response.writeHead(status, { "content-type": "application/json", ...headers });
      response.end(status < 400 ? undefined : JSON.stringify({ errors: [{ code, message: code.toLowerCase().replace("_", " ") }] }));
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
    publish(name, image) {
      const [[tagPath, manifest], ...rest] = pathsOf(name, image);
      const foreign = { ...describe(content(MANIFEST, Buffer.from("absent"))), platform: { os: "linux", architecture: "s390x" } };
      const platform = { os: "linux", architecture: process.arch === "x64" ? "amd64" : process.arch };
      const index = document(INDEX, { manifests: [foreign, { ...describe(manifest), platform }] });
      for (const [path, found] of rest) paths.set(path, found);
      paths.set(tagPath, index).set(tagPath.replace(/[^/]+$/, index.digest), index);
      return index.digest;
    },
    paths,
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
