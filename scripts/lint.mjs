// npm run lint: formatting, lints and types, on all code, tests too.

import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { checkout, ensureDebianPackages } from "../testbed/setup.mjs";
import { ensureNodeModules } from "./bootstrap.mjs";
import { runLanes, tool } from "./steps.mjs";

await ensureNodeModules();
if (process.platform === "linux") ensureDebianPackages(["shellcheck"]);

/** @param {string[]} patterns */
function files(...patterns) {
  const listed = execFileSync("git", ["ls-files", "-z", "-co", "--exclude-standard", ...patterns], { cwd: checkout, encoding: "utf8" });
  return listed.split("\0").filter((file) => file && existsSync(join(checkout, file)));
}

const rustSteps = files("Cargo.toml", "*/Cargo.toml", ":!macros", ":!guest/*/Cargo.toml").flatMap((manifest) => {
  const crate = ["--manifest-path", manifest];
  // The fuzz crate includes the main crate's sources, whose tests need that crate's dependencies.
  const targets = manifest.startsWith("fuzz/") ? ["--lib", "--bins"] : ["--workspace", "--all-targets"];
  return [
    { name: `rustfmt ${manifest}`, command: ["cargo", "fmt", ...crate, "--all", "--check"] },
    {
      name: `clippy ${manifest}`,
      command: ["cargo", "clippy", ...crate, "--target-dir", "target", "--locked", ...targets, "--quiet", "--", "-D", "warnings"],
    },
  ];
});

// The build runs tsc, against the declarations that it generates.
const tsc = { name: "tsc", command: [process.execPath, "scripts/build.mjs", "--debug", "--out", "target/lint.node"] };

const quickSteps = [
  { name: "tsc of the adapters and the command", command: tool("typescript/bin/tsc", "-p", "tsconfig.consumers.json") },
  { name: "oxlint", command: tool("oxlint/bin/oxlint", "--deny-warnings") },
  { name: "shellcheck", command: ["shellcheck", ...files("*.sh", ".ci/run")] },
];
await runLanes([[tsc, ...rustSteps], quickSteps]);
