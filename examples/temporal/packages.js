import { execSync } from "node:child_process";
import { existsSync } from "node:fs";

/**
 * Installs the example's packages on first use.
 * @returns {void}
 */
export function ensurePackages() {
  const here = new URL(".", import.meta.url);
  if (existsSync(new URL("node_modules/.package-lock.json", here))) return;
  execSync("npm ci --ignore-scripts --no-audit --no-fund", { cwd: here, stdio: ["ignore", 2, 2] });
}
