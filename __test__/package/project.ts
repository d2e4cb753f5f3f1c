import { execFile } from "node:child_process";
import { mkdirSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { root } from "../../scripts/bootstrap.mjs";
import { ADDON_FILE, PLATFORM } from "../../scripts/platform.mjs";
import { stageMainPackage, stagePlatformPackage } from "../../scripts/stage.mjs";
import { tempFolder } from "../support/sandboxes";

export const NAME = "@agent-relay/microsandbox";
export const PLATFORM_PACKAGE = `${NAME}-${PLATFORM}`;
export const { version: VERSION } = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));

/** Source for a runtime's options. `getHomeDir` on it needs the addon and no backend. */
export const OPTIONS = '{ backend: "local", image: "busybox", homeDir: "/home/user" }';

/** A project outside the checkout, with the main package installed as it is published, and nothing else. */
export function newProject() {
  const folder = realpathSync(tempFolder());
  const path = (...parts) => join(folder, ...parts);
  const write = (file, text) => {
    mkdirSync(dirname(path(file)), { recursive: true });
    writeFileSync(path(file), text);
  };
  const node = async (args, env = {}) => {
    const options = { cwd: folder, env: { ...process.env, MICROSANDBOX_ADDON_PATH: "", NODE_PATH: "", ...env } };
    return promisify(execFile)(process.execPath, args, options).catch((error) => Promise.reject(new Error(error.message + error.stdout)));
  };
  stageMainPackage(path("node_modules", NAME));
  return {
    path,
    write,
    node,
    /** Runs an ES module, and gives the JSON lines that it passed to `report`. */
    async run(source, env?) {
      write("main.mjs", `const report = (value) => console.log(JSON.stringify(value));\n${source}`);
      const { stdout } = await node(["main.mjs"], env);
      return stdout.trim().split("\n").map((line) => JSON.parse(line));
    },
    addPlatformPackage(where = `node_modules/${PLATFORM_PACKAGE}`) {
      stagePlatformPackage(path(where));
      symlinkSync(join(root, ADDON_FILE), path(where, ADDON_FILE));
    },
    /** Lends the project one of the checkout's tools. */
    link(name) {
      mkdirSync(dirname(path("node_modules", name)), { recursive: true });
      symlinkSync(join(root, "node_modules", name), path("node_modules", name), "junction");
    },
  };
}
