import { readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { ADDON_FILE, PLATFORM } from "../../scripts/platform.mjs";
import { stageMainPackage } from "../../scripts/stage.mjs";
import { NAME, newProject, OPTIONS, PLATFORM_PACKAGE, VERSION } from "./project";

const ATTEMPT = `
  import { renameSync } from "node:fs";
  const runtime = new (await import("${NAME}")).MicrosandboxRuntime(${OPTIONS});
  const attempt = () => runtime.getHomeDir({ id: "a" }).then(report, ({ code, message, cause }) => report({ code, message, cause: cause.code ?? cause.message }));
`;
const INSTALLED = `node_modules/${PLATFORM_PACKAGE}`;

test("with no addon a call names the platform, the package and the fix, and a later call finds it", async () => {
  const project = newProject();
  project.addPlatformPackage("aside");
  const [first, again, mended] = await project.run(`${ATTEMPT}
    await attempt();
    await attempt();
    renameSync("aside", "${INSTALLED}");
    await attempt();`);
  expect(first).toMatchObject({ code: "addonUnavailable", cause: "MODULE_NOT_FOUND" });
  expect(first.message).toContain(`for ${PLATFORM}. Run \`npm install ${PLATFORM_PACKAGE}@${VERSION}\``);
  expect([again, mended]).toEqual([first, "/home/user"]);
});

test("a platform package of another version is refused by name, and its replacement is accepted", async () => {
  const project = newProject();
  project.addPlatformPackage("aside");
  project.write(`${INSTALLED}/package.json`, '{ "version": "0.0.7" }');
  const [refused, mended] = await project.run(`${ATTEMPT}
    await attempt();
    renameSync("${INSTALLED}", "old");
    renameSync("aside", "${INSTALLED}");
    await attempt();`);
  expect(refused.message).toContain(`${PLATFORM_PACKAGE}: it is version 0.0.7, and ${VERSION} is needed`);
  expect(mended).toBe("/home/user");
});

test("an addon of another version is refused whatever its manifest says", async () => {
  const project = newProject();
  project.addPlatformPackage();
  const bundle = `node_modules/${NAME}/dist/core.js`;
  project.write(bundle, readFileSync(project.path(bundle), "utf8").replaceAll(`"${VERSION}"`, '"9.0.0"'));
  project.write(`${INSTALLED}/package.json`, '{ "version": "9.0.0" }');
  const [refused] = await project.run(`${ATTEMPT} await attempt();`);
  expect(refused.message).toContain(`${PLATFORM_PACKAGE}: it is version ${VERSION}, and 9.0.0 is needed`);
});

test("a broken addon is listed with the other attempts, and does not hide a good one", async () => {
  const project = newProject();
  const broken = `node_modules/${NAME}/${ADDON_FILE}`;
  project.write(broken, "not a library");
  project.addPlatformPackage("aside");
  const [failed, mended] = await project.run(`${ATTEMPT}
    await attempt();
    renameSync("aside", "${INSTALLED}");
    await attempt();`);
  expect(failed.cause).toBe("ERR_DLOPEN_FAILED");
  expect(failed.message.split("\n").slice(1)).toEqual([expect.stringContaining(project.path(broken)), expect.stringContaining(PLATFORM_PACKAGE)]);
  expect(mended).toBe("/home/user");
});

test("MICROSANDBOX_ADDON_PATH is the only addon tried", async () => {
  const project = newProject();
  project.addPlatformPackage();
  const [failed, found] = await project.run(`${ATTEMPT}
    for (process.env.MICROSANDBOX_ADDON_PATH of ["absent.node", "${INSTALLED}/${ADDON_FILE}"]) await attempt();`);
  expect(failed.message).toContain("Unset MICROSANDBOX_ADDON_PATH");
  expect(found).toBe("/home/user");
});

test("a platform with no build is told so, and not told to install one", async () => {
  const [{ message }] = await newProject().run(`Object.defineProperty(process, "arch", { value: "riscv64" }); ${ATTEMPT} await attempt();`);
  expect(message).toMatch(/There is no @agent-relay\/microsandbox-\w+-riscv64.*run on one of darwin-arm64, /);
  expect(message).not.toContain("npm install");
});

test("importing and constructing load nothing that only a call needs", async () => {
  const project = newProject();
  project.write(
    "main.cjs",
    `const { prototype } = require("node:module");
    const [original, loaded] = [prototype.require, []];
    const spy = function (id) { loaded.push(id); return original.call(this, id); };
    prototype.require = spy;
    new (original.call(module, "${NAME}").MicrosandboxRuntime)(${OPTIONS});
    console.log(loaded.filter((id) => id !== "node:buffer").join());`,
  );
  expect((await project.node(["main.cjs"])).stdout).toBe("./core.js\n");
});

test.each([NAME, `${NAME}/internal`])("import and require of %s give the same values", async (entry) => {
  const [imported, required, different] = await newProject().run(`
    import { createRequire } from "node:module";
    import * as imported from "${entry}";
    const required = createRequire(import.meta.url)("${entry}");
    report(Object.keys(imported));
    report(Object.keys(required).sort());
    report(Object.keys(imported).filter((name) => imported[name] === undefined || imported[name] !== required[name]));`);
  expect(imported.length).toBeGreaterThan(4);
  expect([required, different]).toEqual([imported, []]);
});

test("two installed copies share the addon, and instanceof holds across them for each error class alone", async () => {
  const project = newProject();
  project.addPlatformPackage();
  stageMainPackage(project.path("node_modules/second-copy"));
  const [areDistinct, names, matches, thrown] = await project.run(`
    import * as one from "${NAME}";
    import * as two from "second-copy";
    const names = Object.keys(one).filter((name) => name.endsWith("Error"));
    report(names.every((name) => one[name] !== two[name]));
    report(names);
    report(names.map((name) => names.filter((other) => new one[name]("a", "b") instanceof two[other])));
    const refusal = (copy) => new copy.MicrosandboxRuntime(${OPTIONS}).launch({ name: "n".repeat(200) }).catch((error) => error);
    report([(await refusal(one)) instanceof two.MicrosandboxNameTooLongError, (await refusal(two)) instanceof one.MicrosandboxNameTooLongError]);`);
  expect(areDistinct).toBe(true);
  expect(matches).toEqual(names.map((name) => [name]));
  expect(thrown).toEqual([true, true]);
});
