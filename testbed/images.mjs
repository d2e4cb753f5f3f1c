// The guest images, built from Debian's packages.
// `node testbed/images.mjs FOLDER` exports them for a machine that cannot build them.
import { execFileSync } from "node:child_process";
import { chmodSync, copyFileSync, cpSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { addBuildah } from "./builder.mjs";
import { cached, sha256 } from "./cache.mjs";
import { writeDebianLayer } from "./debian.mjs";
import { IMAGE_PACKAGES, ensureDebianPackages, isMain } from "./setup.mjs";

/**
 * @typedef {{ Env: string[], User?: string, WorkingDir?: string }} ImageConfig
 * @typedef {object} Image
 * @property {string} archive what `msb load -i` takes
 * @property {string} layer the one layer, an uncompressed tar
 * @property {string} configFile the OCI configuration
 * @property {string} rootfs the unpacked layer
 * @property {ImageConfig} config
 */

export const BUSYBOX = "local/busybox:1";
export const BUSYBOX_NONROOT = "local/busybox-nonroot:1";
export const MINIMAL = "local/minimal:1";
export const ONE_PROGRAM = "local/one-program:1";
export const DEBIAN = "local/debian:1";
export const BUILDER = "local/builder:1";

const PATH = "PATH=/usr/local/bin:/usr/bin:/bin";
const AS_AGENT = { User: "agent", WorkingDir: "/home/agent" };
const STEADY_TAR = ["--sort=name", "--mtime=@1700000000", "--numeric-owner", "-C", "rootfs"];
const MINIMAL_TOOLS = `[ basename cat chmod cp cut date dd dirname echo env false grep head id kill ln ls mkdir mv
  printf rm rmdir sed sleep sync tail test touch tr true uname wc`.split(/\s+/);

/**
 * `writeLayer` puts layer.tar and its unpacked form, rootfs, in a folder. `inputs` are the files that it depends on.
 * @type {Record<string, { writeLayer: (folder: string) => void, inputs: (string | URL)[], config: ImageConfig }>}
 */
const RECIPES = {
  [BUSYBOX]: { ...smallImage(addBusybox), config: { Env: [PATH] } },
  [BUSYBOX_NONROOT]: { ...smallImage(addBusybox), config: { Env: [PATH, "IMAGE_ENV=from-image"], ...AS_AGENT } },
  [MINIMAL]: { ...smallImage(addMinimalTools), config: { Env: [PATH] } },
  [ONE_PROGRAM]: { writeLayer: writeOneProgramLayer, inputs: ["/bin/busybox"], config: { Env: ["PATH=/"] } },
  [BUILDER]: {
    writeLayer: (folder) => writeSmallLayer(folder, (root) => [addBusybox, addBuildah].forEach((add) => add(root))),
    inputs: ["/bin/busybox", new URL("builder.mjs", import.meta.url)],
    config: { Env: [PATH] },
  },
  [DEBIAN]: {
    writeLayer: writeDebianLayer,
    inputs: [new URL("debian.mjs", import.meta.url)],
    config: { Env: ["PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "LANG=C.UTF-8"], ...AS_AGENT },
  },
};

/** All but the builder, which few tests need. */
export const IMAGES = Object.keys(RECIPES).filter((image) => image !== BUILDER);
/** Those of about 1 MiB. */
export const SMALL_IMAGES = [BUSYBOX, BUSYBOX_NONROOT, MINIMAL];

/**
 * @param {string} source
 * @param {string} target
 */
function install(source, target) {
  mkdirSync(dirname(target), { recursive: true });
  copyFileSync(source, target);
}

/** @param {string} root */
function addBusybox(root) {
  install("/bin/busybox", join(root, "bin/busybox"));
  for (const applet of execFileSync("/bin/busybox", ["--list"], { encoding: "utf8" }).trim().split("\n")) {
    if (applet !== "busybox" && applet !== "nohup") symlinkSync("busybox", join(root, "bin", applet));
  }
  // Ordinary images have nohup; Debian's busybox does not.
  writeFileSync(join(root, "bin/nohup"), "#!/bin/sh\ntrap '' HUP\nexec \"$@\"\n", { mode: 0o755 });
}

/**
 * The shell is dash, because busybox's would find tar and setsid inside itself.
 * @param {string} root
 */
function addMinimalTools(root) {
  install("/bin/dash", join(root, "bin/sh"));
  for (const library of execFileSync("ldd", ["/bin/dash"], { encoding: "utf8" }).match(/\/\S+/g) ?? []) {
    install(library, join(root, library));
  }
  install("/bin/busybox", join(root, "libexec/tools"));
  for (const tool of MINIMAL_TOOLS) symlinkSync("../libexec/tools", join(root, "bin", tool));
}

/** @param {(root: string) => void} addTools */
function smallImage(addTools) {
  return { writeLayer: (/** @type {string} */ folder) => writeSmallLayer(folder, addTools), inputs: ["/bin/busybox", "/bin/dash"] };
}

/**
 * @param {string} folder
 * @param {(root: string) => void} addTools
 */
function writeSmallLayer(folder, addTools) {
  const root = join(folder, "rootfs");
  for (const path of ["bin", "dev", "etc", "home/agent", "proc", "root", "sys", "tmp", "usr/local/bin", "var/tmp"]) {
    mkdirSync(join(root, path), { recursive: true });
  }
  writeFileSync(join(root, "etc/passwd"), "root:x:0:0::/root:/bin/sh\nagent:x:1000:1000::/home/agent:/bin/sh\n");
  writeFileSync(join(root, "etc/group"), "root:x:0:\nagent:x:1000:\n");
  addTools(root);
  execFileSync("chmod", ["-R", "u=rwX,go=rX", root]);
  for (const path of ["tmp", "var/tmp"]) chmodSync(join(root, path), 0o1777);

  const tar = (/** @type {string[]} */ ...args) => execFileSync("tar", args, { cwd: folder });
  tar("-cf", "layer.tar", "--owner=0", "--group=0", "--exclude=./home/agent", ...STEADY_TAR, ".");
  tar("-rf", "layer.tar", "--owner=1000", "--group=1000", ...STEADY_TAR, "./home/agent");
  // Under root this gives the unpacked home its owner.
  tar("-xpf", "layer.tar", "--numeric-owner", "-C", "rootfs", "./home/agent");
}

/**
 * Under this name busybox is a shell, which finds its other tools inside itself.
 * @param {string} folder
 */
function writeOneProgramLayer(folder) {
  install("/bin/busybox", join(folder, "rootfs/sh"));
  chmodSync(join(folder, "rootfs"), 0o755);
  execFileSync("tar", ["-cf", "layer.tar", "--owner=0", "--group=0", ...STEADY_TAR, "."], { cwd: folder });
}

/**
 * @param {string} reference
 * @param {string} folder
 */
function build(reference, folder) {
  const { writeLayer, config } = RECIPES[reference];
  writeLayer(folder);
  const rootfs = { type: "layers", diff_ids: [`sha256:${sha256(readFileSync(join(folder, "layer.tar")))}`] };
  const architecture = process.arch === "x64" ? "amd64" : process.arch;
  // Buildah matches cached steps by their history, which every builder writes.
  const history = [{ created: "2023-11-14T22:13:20Z", created_by: "testbed" }];
  writeFileSync(join(folder, "config.json"), JSON.stringify({ architecture, os: "linux", config, rootfs, history }));
  writeFileSync(join(folder, "manifest.json"), JSON.stringify([{ Config: "config.json", RepoTags: [reference], Layers: ["layer.tar"] }]));
  execFileSync("tar", ["-cf", "image.tar", "manifest.json", "config.json", "layer.tar"], { cwd: folder });
}

/** @param {string} reference */
const folderName = (reference) => reference.replace(/\W/g, "-");

/** @param {string} reference */
function imageFolder(reference) {
  if (process.env.TESTBED_IMAGE_DIR) return join(process.env.TESTBED_IMAGE_DIR, folderName(reference));
  ensureDebianPackages(IMAGE_PACKAGES);
  const recipe = [new URL(import.meta.url), ...RECIPES[reference].inputs].map((file) => readFileSync(file));
  return cached(folderName(reference), recipe, (folder) => build(reference, folder));
}

/**
 * Builds the image unless it is cached.
 * @param {string} reference {@link BUILDER}, or one of {@link IMAGES}
 * @returns {Image}
 */
export function ensureImage(reference) {
  if (!(reference in RECIPES)) throw new Error(`The testbed has no image ${reference}, only ${IMAGES.join(", ")}`);
  const folder = imageFolder(reference);
  return {
    archive: join(folder, "image.tar"),
    layer: join(folder, "layer.tar"),
    configFile: join(folder, "config.json"),
    rootfs: join(folder, "rootfs"),
    config: RECIPES[reference].config,
  };
}

if (isMain(import.meta.url)) {
  const target = process.argv[2];
  for (const reference of IMAGES) {
    const folder = imageFolder(reference);
    if (target) cpSync(folder, join(target, folderName(reference)), { recursive: true, verbatimSymlinks: true });
    console.log(reference, folder);
  }
}
