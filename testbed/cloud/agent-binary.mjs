// Builds testbed/agent when it is stale. `node testbed/cloud/agent-binary.mjs` does so ahead of time.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { sha256 } from "../cache.mjs";
import { checkout, isMain } from "../setup.mjs";

/** @returns {Promise<string>} the binary's path */
export async function ensureAgent() {
  if (process.platform !== "linux") throw new Error("The loopback cloud needs Linux");
  const crate = join(checkout, "testbed/agent");
  const target = join(checkout, "target/testbed");
  const binary = join(target, "release/testbed-agent");
  const stamp = `${binary}.sources`;
  const sources = ["Cargo.toml", "Cargo.lock", ...readdirSync(join(crate, "src")).sort().map((file) => `src/${file}`)];
  const digest = sha256(sources.map((file) => readFileSync(join(crate, file), "utf8")).join("\0"));
  if (existsSync(binary) && existsSync(stamp) && readFileSync(stamp, "utf8") === digest) return binary;

  const cargo = spawn("cargo", ["build", "--release", "--locked", "--target-dir", target], { cwd: crate, stdio: ["ignore", 2, 2] });
  const [code] = await once(cargo, "exit");
  if (code !== 0) throw new Error("Building testbed/agent failed");
  writeFileSync(stamp, digest);
  return binary;
}

if (isMain(import.meta.url)) console.log(await ensureAgent());
