// Builds the package in place: dist/, the type declarations and this platform's addon. It fails
// unless ts/ agrees with the addon's own declarations, which --js-only does not check.
//
//   node scripts/build.mjs [--debug] [--js-only] [--types] [--out FILE]
//
// --out writes the addon to FILE, and leaves the checkout's own as it is.
// --types rewrites the committed declarations, which is slow and needed only when the API changes.

import { execFileSync, spawnSync } from "node:child_process";
import { copyFileSync, mkdirSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { parseArgs } from "node:util";
import { ensureNodeModules, readJson, root } from "./bootstrap.mjs";
import { guestScript } from "./guest-script.mjs";
import { ADDON_FILE, PLATFORMS } from "./platform.mjs";

const manifest = readJson(root, "package.json");
const ENTRIES = /** @type {const} */ (["index", "internal"]);
const ADAPTERS = ["ai-sdk", "claude-agent-sdk", "deepagents", "mastra", "openai-agents"];
/** @type {Partial<Record<NodeJS.Platform, string>>} */
const LIBRARIES = { darwin: "librelay_core.dylib", win32: "relay_core.dll" };

/** Both entries and both module systems share one bundle, and so one set of classes and one gate. */
async function buildJavaScript() {
  const { build } = await import("esbuild");
  const dist = join(root, "dist");
  mkdirSync(dist, { recursive: true });
  /** @satisfies {import("esbuild").BuildOptions} */
  const options = {
    absWorkingDir: root,
    bundle: true,
    platform: "node",
    target: "node20",
    write: false,
    plugins: [{ name: "sh", setup: ({ onLoad }) => onLoad({ filter: /\.sh$/ }, ({ path }) => ({ contents: guestScript(basename(path)), loader: "text" })) }],
    define: {
      PACKAGE_VERSION: JSON.stringify(manifest.version),
      MSB_VERSION: JSON.stringify(manifest.devDependencies.microsandbox),
      PLATFORMS: JSON.stringify(PLATFORMS.join(", ")),
    },
  };
  const contents = ENTRIES.map((entry) => `export * from "./ts/${entry}";`).join("\n");
  const bundle = await build({ ...options, format: "cjs", stdin: { contents, resolveDir: root } });
  replaceFile(join(dist, "core.js"), bundle.outputFiles[0].text);

  for (const entry of ENTRIES) {
    const { metafile } = await build({ ...options, format: "esm", entryPoints: [`ts/${entry}.ts`], metafile: true });
    const names = Object.values(metafile.outputs)[0].exports;
    const assignments = names.map((name) => `exports.${name} = core.${name};\n`).join("");
    replaceFile(join(dist, `${entry}.js`), `"use strict";\nconst core = require("./core.js");\n${assignments}`);
    const exported = `export const { ${names.join(", ")} } = core;\n`;
    // Importing CommonJS makes Node scan it for exports, which doubles the cost of loading the package.
    const required = 'import { createRequire } from "node:module";\nconst core = createRequire(import.meta.url)("./core.js");\n';
    replaceFile(join(dist, `${entry}.mjs`), required + exported);
    replaceFile(join(dist, `${entry}.bundler.mjs`), `import core from "./core.js";\n${exported}`);
  }

  // These use the package as its users do.
  const apart = { ...options, packages: /** @type {const} */ ("external"), external: [manifest.name] };
  const cli = await build({ ...apart, format: "cjs", entryPoints: ["ts/cli/main.ts"] });
  replaceFile(join(dist, "cli.js"), cli.outputFiles[0].text, 0o755);
  const { default: ts } = await import("typescript");
  for (const adapter of ADAPTERS) {
    const source = `ts/adapters/${adapter}.ts`;
    const { outputText: declarations } = ts.transpileDeclaration(readFileSync(join(root, source), "utf8"), {});
    for (const [format, m] of /** @type {const} */ ([["cjs", ""], ["esm", "m"]])) {
      replaceFile(join(dist, `${adapter}.${m}js`), (await build({ ...apart, format, entryPoints: [source] })).outputFiles[0].text);
      replaceFile(join(dist, `${adapter}.d.${m}ts`), declarations);
    }
  }
}

async function buildDeclarations() {
  const { generateDtsBundle } = await import("dts-bundle-generator");
  const output = { noBanner: true, exportReferencedTypes: false };
  const entries = ENTRIES.map((entry) => ({ filePath: join(root, "ts", `${entry}.ts`), output }));
  const texts = generateDtsBundle(entries, { preferredConfigPath: join(root, "tsconfig.json") });
  const references = { index: '/// <reference types="node" />\n/// <reference lib="esnext.disposable" />\n', internal: "" };
  ENTRIES.forEach((entry, index) => {
    const banner = `// Generated from ts/${entry}.ts by \`npm run build:types\`.\n${references[entry]}\n`;
    replaceFile(join(root, `${entry}.d.ts`), banner + texts[index]);
    replaceFile(join(root, `${entry}.d.mts`), `export * from "./${entry}.js";\n`);
  });
}

/** @param {boolean} debug @param {string} addon where it goes */
function buildAddon(debug, addon) {
  // With `--tests` the debug addon shares its dependencies' builds with `cargo test`.
  const args = ["build", "--locked", "--lib", debug ? "--tests" : "--release"];
  const cargo = spawnSync("cargo", args, { cwd: root, stdio: "inherit" });
  if (cargo.error) throw new Error("The addon is built with Rust, and `cargo` could not be run", { cause: cargo.error });
  if (cargo.status !== 0) process.exit(cargo.status ?? 1);

  const library = LIBRARIES[process.platform] ?? "librelay_core.so";
  const built = resolve(root, process.env.CARGO_TARGET_DIR ?? "target", debug ? "debug" : "release", library);
  mkdirSync(dirname(addon), { recursive: true });
  copyFileSync(built, `${addon}.${process.pid}.node`);
  renameSync(`${addon}.${process.pid}.node`, addon);
  // Installing this folder in a project leaves an addon in dist/, which would hide the new one.
  if (addon === join(root, ADDON_FILE)) rmSync(join(root, "dist", ADDON_FILE), { force: true });
}

/** @param {string} addon */
function checkTypes(addon) {
  const print = "process.stdout.write(require(process.argv[1]).declarations())";
  replaceFile(join(root, "ts/bridge/generated.d.ts"), execFileSync(process.execPath, ["-e", print, addon], { encoding: "utf8" }));
  const tsc = spawnSync(process.execPath, ["node_modules/typescript/bin/tsc"], { cwd: root, stdio: "inherit" });
  if (tsc.status !== 0) process.exit(tsc.status ?? 1);
}

/** Renames into place, so that a running process never sees half a file. @param {string} path @param {string} text @param {number} [mode] */
function replaceFile(path, text, mode) {
  writeFileSync(`${path}.${process.pid}`, text, { mode });
  renameSync(`${path}.${process.pid}`, path);
}

const flag = /** @type {const} */ ({ type: "boolean", default: false });
const { values } = parseArgs({ options: { debug: flag, "js-only": flag, types: flag, out: { type: "string" } } });
ensureNodeModules();
if (!values["js-only"]) {
  const addon = resolve(values.out ?? join(root, ADDON_FILE));
  buildAddon(values.debug, addon);
  checkTypes(addon);
}
await buildJavaScript();
if (values.types) await buildDeclarations();
