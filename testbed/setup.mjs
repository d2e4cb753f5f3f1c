// Installs what the testbed needs and is missing. Run it, or import the pieces.
import { execFileSync, spawnSync } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { PLATFORM } from "../scripts/platform.mjs";

export const checkout = fileURLToPath(new URL("..", import.meta.url));

const windows = process.platform === "win32";

/** Keeps a tool's chatter off stdout, which belongs to the command under test. @type {import("node:child_process").ExecFileSyncOptions} */
export const toStderr = { stdio: ["ignore", 2, 2] };

/**
 * Whether the module at `url` is the script that Node was started with.
 * @param {string} url
 * @returns {boolean}
 */
export function isMain(url) {
  const script = process.argv[1];
  return script !== undefined && existsSync(script) && realpathSync(script) === fileURLToPath(url);
}

/**
 * Installs the makers' package for this platform if npm skipped it, as it does on Node 20.
 * @returns {string} the path of `msb`
 */
export function ensureMsb() {
  const name = `@superradcompany/microsandbox-${PLATFORM}`;
  const folder = join(checkout, "node_modules", name);
  const msb = join(folder, "bin", windows ? "msb.exe" : "msb");
  if (existsSync(msb)) return msb;

  const version = JSON.parse(readFileSync(join(checkout, "package.json"), "utf8")).optionalDependencies[name];
  if (!version) throw new Error(`microsandbox has no build for ${process.platform} on ${process.arch}`);
  // In the checkout the package is optional, so npm would skip it there even when asked by name.
  const staging = mkdtempSync(join(tmpdir(), "testbed-npm-"));
  try {
    const args = ["install", "--no-save", "--no-audit", "--no-fund", "--loglevel=error", "--prefix=.", `${name}@${version}`];
    execFileSync("npm", args, { ...toStderr, cwd: staging, shell: windows });
    cpSync(join(staging, "node_modules", name), folder, { recursive: true, verbatimSymlinks: true });
  } finally {
    rmSync(staging, { recursive: true, force: true });
  }
  return msb;
}

/**
 * Installs the missing ones of these Debian packages. Without root, throws the line to run.
 * @param {string[]} packages
 * @returns {void}
 */
export function ensureDebianPackages(packages) {
  const query = spawnSync("dpkg-query", ["-W", "-f", "${Package} ${db:Status-Status}\n", ...packages], { encoding: "utf8" });
  if (query.error) throw new Error(`This needs Debian, for the packages ${packages.join(", ")}`, { cause: query.error });
  const states = query.stdout.split("\n");
  const missing = packages.filter((name) => !states.includes(`${name} installed`));
  if (missing.length === 0) return;

  const install = ["install", "-y", "-qq", "--no-install-recommends", ...missing];
  if (process.getuid?.() !== 0) {
    throw new Error(`Debian packages are missing. Run: sudo apt-get update && sudo apt-get ${install.join(" ")}`);
  }
  const options = { ...toStderr, env: { ...process.env, DEBIAN_FRONTEND: "noninteractive" } };
  execFileSync("apt-get", ["update", "-qq"], options);
  execFileSync("apt-get", ["-o", "DPkg::Lock::Timeout=300", ...install], options);
}

/**
 * Whether microVMs boot on this machine itself. A `/dev/kvm` alone does not prove it.
 * @returns {boolean}
 */
export function hasHardwareVirtualization() {
  if (process.platform !== "linux") return windows || (process.platform === "darwin" && process.arch === "arm64");
  if (spawnSync("sh", ["-c", "test -r /dev/kvm && test -w /dev/kvm"]).status !== 0) return false;
  return process.arch !== "x64" || /\b(vmx|svm)\b/.test(readFileSync("/proc/cpuinfo", "utf8"));
}

export const IMAGE_PACKAGES = ["busybox-static", "dash"];
export const EMULATED_HOST_PACKAGES = ["qemu-system-x86", "busybox-static", "cpio", "kmod", "e2fsprogs", "iproute2", "xz-utils"];

if (isMain(import.meta.url)) {
  ensureMsb();
  if (process.platform === "linux") {
    ensureDebianPackages([...new Set([...IMAGE_PACKAGES, ...(hasHardwareVirtualization() ? [] : EMULATED_HOST_PACKAGES)])]);
  }
}
