// The emulated host's kernel (Debian's, unpacked but not installed) and initial file system.
// `node testbed/emulated-host/boot-files.mjs` only caches the kernel, for a machine that is not Debian.
import { execFileSync, spawnSync } from "node:child_process";
import { copyFileSync, cpSync, mkdirSync, readFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { cached } from "../cache.mjs";
import { ensureDebianPackages, isMain, toStderr } from "../setup.mjs";

const MODULES = "virtio_pci virtio_console virtio_blk virtio_net 9pnet_virtio 9p crc32c_generic ext4 overlay dummy veth kvm-amd".split(" ");

/** @returns {string | undefined} */
function kernelPackage() {
  const depends = spawnSync("apt-cache", ["depends", "linux-image-amd64"], { encoding: "utf8" });
  return depends.stdout.match(/Depends: (linux-image-\S+)/)?.[1];
}

/** @param {string} folder */
function fetchKernel(folder) {
  if (process.getuid?.() === 0) execFileSync("apt-get", ["update", "-qq"], toStderr);
  const name = kernelPackage();
  if (!name) throw new Error("apt does not know linux-image-amd64. On Debian, run: sudo apt-get update");
  const unpacked = join(folder, "unpacked");
  mkdirSync(unpacked);
  const inside = { ...toStderr, cwd: unpacked };
  execFileSync("apt-get", ["-qq", "-o", "APT::Sandbox::User=root", "download", name], inside);
  execFileSync("dpkg-deb", ["-x", readdirSync(unpacked)[0], "."], inside);
  // From Debian 13 the modules are under usr/, where depmod does not look.
  const base = readdirSync(unpacked).includes("lib") ? unpacked : join(unpacked, "usr");
  const [version] = readdirSync(join(base, "lib/modules"));
  copyFileSync(join(unpacked, "boot", `vmlinuz-${version}`), join(folder, "vmlinuz"));

  execFileSync("/sbin/depmod", ["-b", base, version], toStderr);
  const plan = execFileSync("/sbin/modprobe", ["-d", base, "-S", version, "--show-depends", "-a", ...MODULES], { encoding: "utf8" });
  const files = new Set(Array.from(plan.matchAll(/^insmod (.+?\.ko(?:\.xz)?)\s/gm), (match) => match[1]));
  mkdirSync(join(folder, "modules"));
  // The numbers make the shell's sorted order the order of loading.
  [...files].forEach((file, index) => {
    const module = file.endsWith(".xz") ? execFileSync("xz", ["-dc", file], { maxBuffer: 1 << 26 }) : readFileSync(file);
    writeFileSync(join(folder, "modules", `${100 + index}.ko`), module);
  });
  rmSync(unpacked, { recursive: true });
}

/**
 * The recipe is this file's text, since Vitest rewrites a function's own and would miss the cache.
 * @returns {string} its folder
 */
const ensureKernel = () => cached("kernel", [readFileSync(new URL(import.meta.url))], fetchKernel);

/** @returns {{ kernel: string, initrd: string }} */
export function ensureBootFiles() {
  const kernel = ensureKernel();
  const init = readFileSync(new URL("init.sh", import.meta.url));
  const initrd = cached("initrd", [kernel, init, readFileSync(new URL(import.meta.url))], (folder) => {
    const tree = join(folder, "tree");
    cpSync(join(kernel, "modules"), join(tree, "modules"), { recursive: true });
    cpSync("/bin/busybox", join(tree, "bin/busybox"), { dereference: true });
    writeFileSync(join(tree, "init"), init, { mode: 0o755 });
    const input = readdirSync(tree, { recursive: true }).sort().join("\n");
    execFileSync("cpio", ["-o", "-H", "newc", "--quiet", "-O", "../initrd"], { cwd: tree, input });
    rmSync(tree, { recursive: true });
  });
  return { kernel: join(kernel, "vmlinuz"), initrd: join(initrd, "initrd") };
}

if (isMain(import.meta.url)) {
  ensureDebianPackages(["kmod", "xz-utils"]);
  console.log(ensureKernel());
}
