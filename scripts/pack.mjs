// npm run pack [-- --addon FILE]
//
// Writes the main tarball and this platform's to artifacts/. It builds the release addon, unless
// --addon names one that is built already.

import { execFileSync } from "node:child_process";
import { cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { npm, root } from "./bootstrap.mjs";
import { thirdPartyLicenses } from "./licenses.mjs";
import { ADDON_FILE } from "./platform.mjs";
import { stageMainPackage, stagePlatformPackage } from "./stage.mjs";

const { values } = parseArgs({ options: { addon: { type: "string" } } });
const staging = mkdtempSync(join(tmpdir(), "microsandbox-pack-"));
try {
  const [main, platform] = [join(staging, "main"), join(staging, "platform")];
  stagePlatformPackage(platform);
  const addon = join(platform, ADDON_FILE);
  const buildArgs = values.addon ? ["--js-only"] : ["--out", addon];
  execFileSync(process.execPath, [join(root, "scripts/build.mjs"), ...buildArgs], { stdio: "inherit" });
  if (values.addon) cpSync(values.addon, addon);
  writeFileSync(join(platform, "THIRD-PARTY-LICENSES.txt"), thirdPartyLicenses());
  stageMainPackage(main);

  const artifacts = join(root, "artifacts");
  mkdirSync(artifacts, { recursive: true });
  for (const cwd of [main, platform]) {
    console.log(join("artifacts", npm(["pack", "--loglevel=error", `--pack-destination=${artifacts}`], { cwd }).trim()));
  }
} finally {
  rmSync(staging, { recursive: true, force: true });
}
