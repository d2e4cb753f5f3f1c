import { readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readJson, root } from "../../scripts/bootstrap.mjs";
import { PLATFORM, PLATFORMS } from "../../scripts/platform.mjs";
import { NAME, newProject, OPTIONS, VERSION } from "./project";

test("the types resolve with skipLibCheck off, and with no addon or SDK installed", async () => {
  const project = newProject();
  project.link("@types/node");
  const source = `
    import { MicrosandboxRuntime, type RuntimeHandle } from "${NAME}";
    import { MICROSANDBOX_RUN_LOG_SCRIPT } from "${NAME}/internal";
    const runtime = new MicrosandboxRuntime(${OPTIONS});
    export const launched: Promise<RuntimeHandle> = runtime.launch({ name: MICROSANDBOX_RUN_LOG_SCRIPT });
    // @ts-expect-error The types are real ones, and not \`any\`.
    runtime.exec(7);`;
  for (const file of ["esm.mts", "cjs.cts"]) project.write(file, source);
  const flags = ["--noEmit", "--strict", "--skipLibCheck", "false", "--module", "node16", "--lib", "es2022"];
  const { stdout } = await project.node([join(root, "node_modules/typescript/bin/tsc"), ...flags, "esm.mts", "cjs.cts"]);
  expect(stdout).toBe("");
});

const documented = /## Bundling with esbuild[^]*?```js\r?\n([^]*?)```/.exec(readFileSync(join(root, "docs/installing.md"), "utf8"))![1];
const recipe = documented.replace("linux-x64-gnu", PLATFORM);
const asCommonJs = recipe.replace('format: "esm"', 'format: "cjs"').replace("out/app.mjs", "out/app.cjs").replace(/^ *banner:.*/m, "");

test.each([
  ["out/app.mjs", recipe],
  ["out/app.cjs", asCommonJs],
])("the documented esbuild recipe makes %s, which runs without node_modules", async (bundle, build) => {
  const project = newProject();
  project.addPlatformPackage();
  project.link("esbuild");
  project.write("build.mjs", build);
  project.write("app.mjs", `import { MicrosandboxRuntime } from "${NAME}"; new MicrosandboxRuntime(${OPTIONS}).getHomeDir({ id: "a" }).then(console.log);`);
  expect((await project.node(["build.mjs"])).stderr).toBe("");
  rmSync(project.path("node_modules/@agent-relay"), { recursive: true });
  expect((await project.node([bundle])).stdout).toBe("/home/user\n");
});

test("each platform that msb has gets a package of this version, for that system", () => {
  const makers = Object.keys(readJson(root, "package.json").optionalDependencies);
  expect(PLATFORMS.map((platform) => `@superradcompany/microsandbox-${platform}`)).toEqual(makers);
  const workflow = readFileSync(join(root, ".github/workflows/packages.yml"), "utf8");
  for (const platform of PLATFORMS) {
    const [os, cpu] = platform.split("-");
    const main = `microsandbox.${platform}.node`;
    const expected = { name: `${NAME}-${platform}`, version: VERSION, os: [os], cpu: [cpu], main, files: expect.arrayContaining([main]) };
    expect(readJson(root, "npm", platform, "package.json")).toMatchObject(expected);
    expect(workflow).toContain(`platform: ${platform},`);
  }
});
