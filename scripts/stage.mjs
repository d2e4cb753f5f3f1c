// Lays the packages out as they are published.

import { cpSync, mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { readJson, root } from "./bootstrap.mjs";
import { PLATFORM, PLATFORMS } from "./platform.mjs";

/**
 * The checkout's manifest cannot name the platform packages: a version is locked before it is
 * published, and `npm ci` refuses a dependency that the lock file lacks.
 * @param {string} folder
 * @returns {void}
 */
export function stageMainPackage(folder) {
  const manifest = readJson(root, "package.json");
  delete manifest.scripts;
  delete manifest.devDependencies;
  for (const platform of PLATFORMS) {
    const { name, version } = readJson(root, "npm", platform, "package.json");
    if (version !== manifest.version) throw new Error(`npm/${platform} is version ${version}, and package.json is ${manifest.version}`);
    manifest.optionalDependencies[name] = version;
  }
  writeManifest(folder, manifest);
  copyMatching(root, folder, /^(README\.md|LICENSE|\w+\.d\.m?ts)$/);
  copyMatching(join(root, "dist"), join(folder, "dist"), /\.(m?js|d\.m?ts)$/);
}

/**
 * Everything of this platform's package but the addon and its licences.
 * @param {string} folder
 * @returns {void}
 */
export function stagePlatformPackage(folder) {
  if (!PLATFORMS.includes(PLATFORM)) throw new Error(`There is no package for ${PLATFORM}, only for ${PLATFORMS.join(", ")}`);
  writeManifest(folder, readJson(root, "npm", PLATFORM, "package.json"));
  cpSync(join(root, "npm/README.md"), join(folder, "README.md"));
  cpSync(join(root, "LICENSE"), join(folder, "LICENSE"));
}

/** @param {string} folder @param {object} manifest */
function writeManifest(folder, manifest) {
  // Provenance is refused unless the manifest names the repository that published it.
  const { GITHUB_SERVER_URL: server, GITHUB_REPOSITORY: name } = process.env;
  const repository = server && name ? { repository: { type: "git", url: `git+${server}/${name}.git` } } : {};
  mkdirSync(folder, { recursive: true });
  writeFileSync(join(folder, "package.json"), `${JSON.stringify({ ...manifest, ...repository }, null, 2)}\n`);
}

/** @param {string} from @param {string} to @param {RegExp} pattern */
function copyMatching(from, to, pattern) {
  for (const name of readdirSync(from).filter((each) => pattern.test(each))) cpSync(join(from, name), join(to, name));
}
