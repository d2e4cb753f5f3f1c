// Packs, installs the tarballs as a user without Rust would, and checks them.
//
//   node scripts/check-package.mjs [--packed] [--no-sandboxes] [--max-glibc VERSION]
//
// --packed takes the tarballs that are in artifacts/ already. --no-sandboxes leaves out the loopback
// cloud and the microVM, for a machine that can run neither.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { cpSync, existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, statSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { parseArgs } from "node:util";
import { BUSYBOX } from "../testbed/images.mjs";
import { runWithMicroVms } from "../testbed/microvm.mjs";
import { ensureNode22 } from "../testbed/conda.mjs";
import { ensureNodeModules, npm, readJson, root } from "./bootstrap.mjs";
import { checkLinuxAddon } from "./check-binary.mjs";
import { ADDON_FILE, PLATFORM, PLATFORMS } from "./platform.mjs";

/** The size of the npm SDK's Linux addon, and room for the guest's tools and for builds, which that has no counterpart to. */
const MAX_ADDON_BYTES = 29_000_000 + 3_000_000;

const flag = /** @type {const} */ ({ type: "boolean" });
const { values } = parseArgs({ options: { packed: flag, "no-sandboxes": flag, "max-glibc": { type: "string" } } });
const { name, version } = readJson(root, "package.json");
const tarballs = ["", `-${PLATFORM}`].map((suffix) => join(root, "artifacts", `agent-relay-microsandbox${suffix}-${version}.tgz`));

ensureNodeModules();
if (!values.packed) execFileSync(process.execPath, [join(root, "scripts/pack.mjs")], { stdio: "inherit" });

const project = mkdtempSync(join(tmpdir(), "microsandbox-user-"));
process.on("exit", () => rmSync(project, { recursive: true, force: true }));
const [mainFolder, platformFolder] = [name, `${name}-${PLATFORM}`].map((each) => join(project, "node_modules", each));

/** @param {string} folder */
const hasToolchain = (folder) => ["cargo", "rustc", "msb"].some((tool) => existsSync(join(folder, tool)) || existsSync(join(folder, `${tool}.exe`)));
const PATH = (process.env.PATH ?? "").split(delimiter).filter((folder) => !hasToolchain(folder)).join(delimiter);
const steering = /^(PATH$|MSB_|MICROSANDBOX_|npm_(package|lifecycle|config_local_prefix))/i;
const inherited = Object.entries(process.env).filter(([key]) => !steering.test(key));
const asUser = { cwd: project, env: { ...Object.fromEntries(inherited), PATH, MSB_HOME: join(project, "home") } };

/**
 * Runs `body` in the project with a `runtime` on this backend, and gives what it prints.
 * @param {unknown} backend @param {string} body @param {string} [node]
 */
function withRuntime(backend, body, node = process.execPath) {
  const options = JSON.stringify({ backend, image: BUSYBOX, homeDir: "/root" });
  const source = `import { MicrosandboxRuntime } from "${name}"; const runtime = new MicrosandboxRuntime(${options}); ${body}`;
  return execFileSync(node, ["--input-type=module", "-e", source], { ...asUser, encoding: "utf8" }).trim();
}

/** @param {string} title @param {() => unknown} work gives a remark, or throws */
async function check(title, work) {
  try {
    const remark = await work();
    console.log(`ok    ${title}${remark ? `: ${remark}` : ""}`);
  } catch (error) {
    console.log(`FAIL  ${title}\n${error instanceof Error ? error.message : error}`);
    process.exitCode = 1;
  }
}

/** @param {string} tool a package with one program @param {string[]} args */
function runTool(tool, ...args) {
  const folder = join(root, "node_modules", tool);
  const [program] = Object.values(readJson(folder, "package.json").bin);
  execFileSync(process.execPath, [join(folder, program), ...args], { cwd: project, stdio: "inherit" });
}

writeFileSync(join(project, "package.json"), '{ "private": true }\n');
npm(["install", "--ignore-scripts", "--loglevel=error", ...tarballs], asUser);

await check("the main package has no binary and no script, and names each platform's package", () => {
  const files = readdirSync(mainFolder, { recursive: true, encoding: "utf8" });
  assert.deepEqual(files.filter((file) => !/^(dist|LICENSE|README\.md|package\.json|.*\.(m?js|d\.m?ts))$/.test(file)), []);
  const [main, platform] = [mainFolder, platformFolder].map((folder) => readJson(folder, "package.json"));
  assert.deepEqual([main.scripts, main.dependencies, platform.scripts], [undefined, undefined, undefined]);
  for (const each of PLATFORMS) assert.equal(main.optionalDependencies[`${name}-${each}`], version);
});

await check("no framework is installed with it", () => {
  for (const peer of Object.keys(readJson(mainFolder, "package.json").peerDependencies)) assert.ok(!existsSync(join(project, "node_modules", peer)), peer);
});

await check("third-party licences ship with the addon", () => {
  const licenses = readFileSync(join(platformFolder, "THIRD-PARTY-LICENSES.txt"), "utf8");
  for (const entry of [/^microsandbox [\d.]+: Apache-2.0/m, /^tokio [\d.]+: LICENSE/m, /: aws-lc.LICENSE$/m]) {
    assert.ok(entry.test(licenses), `nothing matches ${entry}`);
  }
});

await check("publint", () => tarballs.forEach((tarball) => runTool("publint", "run", "--strict", "--level=warning", tarball)));
await check("are the types wrong", () => runTool("@arethetypeswrong/cli", "--no-definitely-typed", "--format=ascii", tarballs[0]));

if (process.platform === "linux") {
  const addon = join(platformFolder, ADDON_FILE);
  await check("the addon is within its size limit", () => {
    const { size } = statSync(addon);
    assert.ok(size < MAX_ADDON_BYTES, `it has ${size} bytes, and the limit is ${MAX_ADDON_BYTES}`);
    return `${(size / 1e6).toFixed(1)} MB`;
  });
  await check("the addon needs only system libraries", () => `glibc ${checkLinuxAddon(addon, values["max-glibc"])}`);
}

await check("the addon loads", () => assert.equal(withRuntime("local", 'console.log(await runtime.getHomeDir({ id: "any" }))'), "/root"));

if (!values["no-sandboxes"]) {
  const cloud = await (await import("../testbed/cloud/index.mjs")).startCloud();
  /** @param {string} output an expression of `sandbox` @param {string} [node] */
  const inSandbox = (output, node) => withRuntime(cloud.backend, `const sandbox = await runtime.launch(); console.log(${output}); await runtime.destroy(sandbox);`, node);
  await check("the cloud backend works as installed", () => assert.equal(inSandbox('(await runtime.exec(sandbox, "expr 6 + 7")).output'), "13"));
  await check("the AI SDK's adapter works on Node 22", () => {
    const session = `(await import("${name}/ai-sdk")).createSandboxSession(runtime, sandbox)`;
    assert.equal(inSandbox(`(await ${session}.run({ command: "expr 6 + 7" })).stdout`, ensureNode22()), "13");
  });
  await check("npx relay-sandbox", () => {
    const env = { ...asUser.env, MSB_API_KEY: cloud.apiKey };
    assert.equal(execFileSync("npx", ["--no", "--", "relay-sandbox", "ls", "--json", "--url", cloud.url], { ...asUser, env, encoding: "utf8" }), "[]\n");
  });
  await cloud.close();
}

await check("msb is installed, or the local backend's error gives the command that installs it", () => {
  const hasMsb = () => existsSync(join(project, "node_modules", `@superradcompany/microsandbox-${PLATFORM}`));
  if (Number.parseInt(process.versions.node) >= 22) return assert.ok(hasMsb(), "npm left out the package that holds msb");
  assert.ok(!hasMsb(), "npm no longer skips the package that holds msb, so docs/installing.md is out of date");
  const message = withRuntime("local", "await runtime.launch().catch((error) => console.log(error.message))");
  const [, command] = /`npm (install [^`]+)`/.exec(message) ?? assert.fail(`The error gives no command: ${message}`);
  npm([...command.split(" "), "--ignore-scripts", "--loglevel=error"], asUser);
  assert.ok(hasMsb(), `npm ${command} did not install it`);
  return `npm ${command}`;
});

if (!values["no-sandboxes"]) {
  await check("a job runs on a microVM", async () => {
    cpSync(join(root, "examples/any-image"), join(project, "example"), { recursive: true });
    // The testbed hands these two on to the job.
    process.env.PATH = PATH;
    delete process.env.MICROSANDBOX_ADDON_PATH;
    assert.equal(await runWithMicroVms([process.execPath, "example/job.mjs", BUSYBOX], { cwd: project, images: [BUSYBOX] }), 0);
  });
}
