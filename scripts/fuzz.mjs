// Runs each fuzz target in turn: node scripts/fuzz.mjs [SECONDS [TARGET...]]
// Needs `cargo install cargo-fuzz`. The parsers have no unsafe code, so they run without a
// sanitizer, and so on stable Rust.
import { spawnSync } from "node:child_process";
import { readdirSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";

const fuzz = fileURLToPath(new URL("../fuzz", import.meta.url));
const [seconds = "300", ...chosen] = process.argv.slice(2);
const all = readdirSync(join(fuzz, "fuzz_targets")).map((file) => basename(file, ".rs"));

for (const target of chosen.length > 0 ? chosen : all) {
  const limits = [`-max_total_time=${seconds}`, "-max_len=512", "-timeout=10"];
  const flags = [...limits, "-dict=words.dict", "-verbosity=0", "-print_final_stats=1"];
  console.log(`Fuzzing ${target} for ${seconds} s`);
  const args = ["fuzz", "run", "--sanitizer", "none", target, "--", ...flags];
  const { status, error } = spawnSync("cargo", args, { cwd: fuzz, stdio: "inherit" });
  if (error) throw error;
  if (status !== 0) process.exit(status ?? 1);
}
