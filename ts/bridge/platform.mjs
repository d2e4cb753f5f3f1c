// This machine, as the platform packages name it. JavaScript, since the build scripts use it too.

import { readFileSync } from "node:fs";

/** @returns {string} */
function currentPlatform() {
  const base = `${process.platform}-${process.arch}`;
  if (process.platform === "linux") return `${base}-${usesMusl() ? "musl" : "gnu"}`;
  return process.platform === "win32" ? `${base}-msvc` : base;
}

/** @returns {boolean} */
function usesMusl() {
  try {
    return readFileSync("/proc/self/maps", "latin1").includes("/ld-musl-");
  } catch {
    return false;
  }
}

export const PLATFORM = currentPlatform();
export const ADDON_FILE = `microsandbox.${PLATFORM}.node`;
