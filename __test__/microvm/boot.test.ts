import { execFile } from "node:child_process";
import { cpSync, existsSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { allowInsecureRegistry, startRegistry } from "../../testbed/registry.mjs";
import { eventually } from "../support/observe";
import { newRuntime, rejectionOf, runtimeOptions, tempFolder, unique } from "../support/sandboxes";

const checkout = fileURLToPath(new URL("../..", import.meta.url));
const msb = process.env.TESTBED_MSB;

/**
 * Runs a script in another process, behind the command `wrapper` if given, and gives what it returns.
 * There `launch(name)` gives "booted" or the error's message, and destroys what it has booted.
 */
async function evaluate(body, { entry = join(checkout, "dist/index.js"), env = {}, wrapper = [] } = {}) {
  const source = `
    const { MicrosandboxRuntime } = require(${JSON.stringify(entry)});
    const runtime = new MicrosandboxRuntime(${JSON.stringify(runtimeOptions())});
    async function launch(name) {
      try {
        const handle = await runtime.launch({ name });
        return (await runtime.exec(handle, "printf booted").finally(() => runtime.destroy(handle))).output;
      } catch (error) {
        return error.message;
      }
    }
    (async () => { ${body} })().then((value) => console.log(JSON.stringify(value)));`;
  const [program, ...args] = [...wrapper, process.execPath, "-e", source];
  const { stdout } = await promisify(execFile)(program, args, { env: { ...process.env, ...env } });
  return JSON.parse(stdout);
}

/** A copy of the package that the makers' `msb` package was not installed with, and no `msb` on the PATH. */
function withoutMsbPackage(env) {
  const folder = tempFolder();
  cpSync(join(checkout, "dist"), join(folder, "dist"), { recursive: true });
  const addon = `microsandbox.${process.platform}-${process.arch}${process.platform === "linux" ? "-gnu" : ""}.node`;
  symlinkSync(join(checkout, addon), join(folder, addon));
  return { entry: join(folder, "dist/index.js"), env: { PATH: folder, NODE_PATH: "", ...env } };
}

/** Lays out an installation whose `bin/msb` is this shell script, and gives that file. */
function install(folder, script) {
  mkdirSync(join(folder, "bin"), { recursive: true });
  symlinkSync(join(dirname(msb), "../lib"), join(folder, "lib"));
  writeFileSync(join(folder, "bin/msb"), `#!/bin/sh\n${script}\n`, { mode: 0o755 });
  return join(folder, "bin/msb");
}

/** The real `msb`, noting its first argument in `log`. */
const noting = (log) => `echo "$1" >>${log}; exec ${msb} "$@"`;

test("a launch with no usable msb says how to get one", async () => {
  const tooNew = install(tempFolder(), "echo msb 0.7.2");
  const [missing, misplaced, mismatched] = await evaluate(
    `const messages = [await launch()];
    for (process.env.MSB_PATH of ["/nope/msb", ${JSON.stringify(tooNew)}]) messages.push(await launch());
    return messages;`,
    withoutMsbPackage({ MSB_HOME: tempFolder() }),
  );
  expect(missing).toMatch(/msb binary.* was not found/);
  expect(misplaced).toContain("/nope/msb");
  expect(mismatched).toContain(`${tooNew} is version 0.7.2`);
  for (const message of [missing, misplaced, mismatched]) {
    expect(message).toMatch(/npm install @superradcompany\/microsandbox-\S+@0\.6\.18.*MSB_PATH/);
  }
});

test.each(["echo msb 0.6.16", "true"])("an msb whose version is `%s` boots no network policy or secret, and otherwise warns", async (answer) => {
  const folder = tempFolder();
  const log = join(folder, "log");
  const env = { MSB_PATH: install(folder, `echo "$1" >>${log}; [ "$1" = --version ] || exit 1; ${answer}`) };
  const { refusals, warnings } = await evaluate(
    `const [refusals, warnings] = [[], []];
    process.on("warning", ({ message }) => warnings.push(message));
    for (const options of [{ network: "none" }, { secrets: [{ env: "A", value: "b", hosts: ["c.test"] }] }]) {
      await runtime.launch(options).catch(({ code, message }) => refusals.push({ code, message }));
    }
    await launch();
    return { refusals, warnings };`,
    { env },
  );
  const advice = expect.stringMatching(/npm install @superradcompany\/microsandbox-\S+@0\.6\.18/);
  expect({ refusals, warnings }).toEqual({ refusals: Array(2).fill({ code: "untestedMsb", message: advice }), warnings: [advice] });
  expect(readFileSync(log, "utf8")).toBe("--version\nsandbox\n");
});

if (process.platform === "linux") {
  test("a launch with no /dev/kvm, or no access to it, says what to do", async () => {
    // A private, empty /dev, and no capability that would override a file's mode.
    const script = 'mount -t tmpfs tmpfs /dev && : >/dev/null && exec setpriv --bounding-set=-all --inh-caps=-all "$@"';
    const wrapper = ["unshare", process.getuid() === 0 ? "-m" : "-Urm", "sh", "-c", script, "sh"];
    const [missing, denied] = await evaluate(
      `const missing = await launch();
      require("node:fs").writeFileSync("/dev/kvm", "", { mode: 0, flag: "wx" });
      return [missing, await launch()];`,
      { wrapper },
    );
    expect(missing).toMatch(/\/dev\/kvm.*no hardware virtualization.*VT-x or AMD-V.*cloud backend/);
    expect(denied).toMatch(/no access to \/dev\/kvm.*usermod -aG kvm/);
  });
}

test("an msb that dies while booting gives advice, and frees the name", async () => {
  const name = unique();
  const env = { MSB_PATH: install(tempFolder(), '[ "$1" = --version ] || exit 1; echo msb 0.6.18') };
  expect(await evaluate(`return launch("${name}")`, { env })).toMatch(/hardware virtualization/);
  expect(await newRuntime().getById(name)).toBeNull();
});

test("an image that the registry lacks is named, with what to do", async () => {
  const registry = await startRegistry();
  onTestFinished(() => registry.close());
  allowInsecureRegistry(process.env.MSB_HOME, registry.host);
  const [image, name] = [registry.reference("local/absent:1"), unique()];
  const runtime = newRuntime({ image });
  const error = await rejectionOf(runtime.launch({ name }));
  expect(error).toMatchObject({ name: "ImageError", code: "image" });
  expect(error.message).toContain(`"${image}" was not found`);
  expect(error.message).toContain("Check its name and tag");
  expect(registry.requests).toContainEqual(expect.objectContaining({ method: "GET", path: "/v2/local/absent/manifests/1", status: 404 }));
  expect(await runtime.getById(name)).toBeNull();
});

test("MSB_PATH goes before the packaged msb", async () => {
  const folder = tempFolder();
  const log = join(folder, "log");
  expect(await evaluate("return launch()", { env: { MSB_PATH: install(folder, noting(log)) } })).toBe("booted");
  expect(readFileSync(log, "utf8")).toContain("sandbox\n");
});

test("an installation in the home serves when the package has no msb", async () => {
  const home = tempFolder();
  const log = join(home, "log");
  install(home, noting(log));
  symlinkSync(join(process.env.MSB_HOME, "cache"), join(home, "cache"));
  expect(await evaluate("return launch()", withoutMsbPackage({ MSB_HOME: home }))).toBe("booted");
  expect(readFileSync(log, "utf8")).toContain("sandbox\n");
});

test("a create that fails after making its record frees the name", async () => {
  const [runtime, name] = [newRuntime(), unique()];
  await expect(runtime.launch({ name, workdir: "/nope" })).rejects.toThrow("/nope");
  await runtime.close();
  expect(await newRuntime().getById(name)).toBeNull();
  expect(existsSync(join(process.env.MSB_HOME, "sandboxes", name))).toBe(false);
});

test("a boot that outlasts its deadline is reclaimed, and a relaunch behind it keeps its own deadline", async () => {
  const [folder, name] = [tempFolder(), unique()];
  const go = join(folder, "go");
  const held = install(folder, `[ "$1" = --version ] || until [ -e ${go} ]; do sleep 0.1; done; exec ${msb} "$@"`);
  // The process does not wait for the reclamation: that must keep Node alive by itself.
  const errors = evaluate(
    `const failure = (createTimeoutSeconds) => runtime.launchDetached({ name: "${name}", createTimeoutSeconds }).catch((error) => error.name);
    const errors = [await failure(${process.env.TESTBED_EMULATED ? 8 : 3}), await failure(0.2)];
    require("node:fs").writeFileSync(${JSON.stringify(go)}, "");
    return errors;`,
    { env: { MSB_PATH: held } },
  );
  const onlooker = newRuntime();
  await eventually(() => onlooker.getById(name)).not.toBeNull();
  expect(await errors).toEqual(["MicrosandboxCreateTimeoutError", "MicrosandboxCreateTimeoutError"]);
  expect(await onlooker.getById(name)).toBeNull();
});
