// The layer of local/debian:1: what a coding agent's image holds, and a user who is not root.
import { execFileSync } from "node:child_process";
import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { ensureDebianPackages, toStderr } from "./setup.mjs";

const SUITE = "bookworm";
/** Beside the essential packages, which bring bash, dash and tar. */
const PACKAGES = ["git", "make", "procps", "python3", "python3-pytest", "vim-tiny"];
const LEFT_OUT = ["doc", "info", "locale", "man"];

/**
 * Without root, mmdebstrap needs the user to have subordinate ids.
 * @param {string} folder
 * @returns {void}
 */
export function writeDebianLayer(folder) {
  ensureDebianPackages(["mmdebstrap", "debian-archive-keyring", "uidmap"]);
  console.error(`Building a Debian image with ${PACKAGES.join(", ")}`);
  const options = [
    "--quiet",
    "--variant=essential",
    `--include=passwd,${PACKAGES.join()}`,
    ...LEFT_OUT.map((name) => `--dpkgopt=path-exclude=/usr/share/${name}/*`),
    "--dpkgopt=force-unsafe-io",
    '--customize-hook=chroot "$1" useradd --uid 1000 --create-home --shell /bin/bash agent',
    // These are copies of this machine's own.
    '--customize-hook=rm -f "$1/etc/hostname" "$1/etc/resolv.conf"',
  ];
  execFileSync("mmdebstrap", [...options, SUITE, "layer.tar"], { ...toStderr, cwd: folder });
  mkdirSync(join(folder, "rootfs"));
  execFileSync("tar", ["-xpf", "layer.tar", "--numeric-owner", "--exclude=./dev/*", "-C", "rootfs"], { cwd: folder });
}
