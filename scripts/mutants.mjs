// Runs cargo-mutants on the gate, ownership, the drain, a run's input, the scripts' answers and the helper's records:
//   node scripts/mutants.mjs [GROUP [cargo-mutants options]]
// Needs `cargo install cargo-mutants`. Each group of the addon is copied, with only the modules that it needs,
// into a small crate under target/mutants, so that a mutant builds in seconds.
import { spawnSync } from "node:child_process";
import { cpSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";

const RUNTIME = ["backoff", "budget", "data", "egress", "error", "guest", "provider", "runtime", "text"];
/** Modules are paths in src/, and become top-level ones. @type {Record<string, { modules: string[], mutate: string[], workspace?: string }>} */
const GROUPS = {
  guest: { modules: RUNTIME, mutate: ["src/guest/*.rs", "src/provider/injected/shell/verdict.rs"] },
  records: { modules: [], mutate: ["records/src/**/*.rs"], workspace: "guest" },
  gate: { modules: ["budget", "data", "error", "provider/injected/gate"], mutate: ["src/gate.rs"] },
  listings: { modules: RUNTIME, mutate: ["src/runtime/sandboxes/drain.rs", "src/runtime/ownership.rs"] },
  input: { modules: RUNTIME, mutate: ["src/runtime/runs/input.rs", "src/runtime/queue.rs"] },
};
const UNNEEDED = /^(libsqlite3|microsandbox|napi|percent|rustls|tokio-tung|crate-type)/;

const root = fileURLToPath(new URL("..", import.meta.url));
const work = process.env.MUTANTS_DIR ?? join(root, "target", "mutants");

/**
 * @param {string} crate
 * @param {string[]} modules
 */
function generate(crate, modules) {
  rmSync(join(crate, "src"), { recursive: true, force: true });
  mkdirSync(crate, { recursive: true });
  cpSync(join(root, "src"), join(crate, "src"), { recursive: true });
  cpSync(join(root, "Cargo.lock"), join(crate, "Cargo.lock"));

  for (const folder of ["guest", "macros"]) cpSync(join(root, folder), join(crate, folder), { recursive: true });
  const [manifest] = readFileSync(join(root, "Cargo.toml"), "utf8").split("[profile.release]");
  const kept = manifest.split("\n").filter((line) => !UNNEEDED.test(line));
  // The groups share a target folder, so each needs a name of its own.
  const renamed = kept.join("\n").replace(/^name = .*/m, `name = "${basename(crate)}"`);
  writeFileSync(join(crate, "Cargo.toml"), renamed);
  for (const path of modules.filter((name) => name.includes("/"))) {
    for (const end of [".rs", ""]) cpSync(join(root, "src", path + end), join(crate, "src", basename(path) + end), { recursive: true });
  }
  const declarations = modules.map((path) => `mod ${basename(path)};\n`).join("");
  writeFileSync(join(crate, "src/lib.rs"), `#![allow(unused)]\n${declarations}`);
  writeFileSync(join(crate, "src/provider/native/mod.rs"), "");
  writeFileSync(join(crate, "src/provider/injected/mod.rs"), "pub mod shell;\n");
}

const [chosen, ...options] = process.argv.slice(2);
if (chosen !== undefined && !Object.hasOwn(GROUPS, chosen)) {
  console.error(`No group "${chosen}". The groups are: ${Object.keys(GROUPS).join(", ")}`);
  process.exit(2);
}
for (const name of chosen ? [chosen] : Object.keys(GROUPS)) {
  const { modules, mutate, workspace = "" } = GROUPS[name];
  const crate = join(work, name);
  generate(crate, modules);
  const files = mutate.flatMap((glob) => ["--file", glob]);
  const args = ["mutants", "--in-place", "--cargo-arg=--lib", ...files, "--exclude", "memory.rs", ...(workspace ? ["--package", "guest-records"] : []), ...options];
  // Shrinking a failed property would only slow the verdict.
  const env = { ...process.env, CARGO_TARGET_DIR: join(work, "target"), PROPTEST_MAX_SHRINK_ITERS: "0" };
  const { status, error } = spawnSync("cargo", args, { cwd: join(crate, workspace), env, stdio: "inherit" });
  if (error) throw error;
  if (status !== 0) process.exitCode = 1;
}
