// node scripts/lock-checksums.mjs [LOCK_FILE]
//
// Adds the registry's checksum to each entry of the lock file that has none. npm leaves it out for
// a package that its registry did not serve, and then installs that package unchecked.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { published, readJson, root } from "./bootstrap.mjs";

const path = process.argv[2] ?? join(root, "package-lock.json");
const lock = readJson(path);

for (const [folder, { version, integrity, ...rest }] of Object.entries(lock.packages)) {
  if (folder === "" || integrity) continue;
  const name = folder.replace(/.*node_modules\//, "");
  const found = published(name, version)?.integrity;
  if (found) lock.packages[folder] = { version, integrity: found, ...rest };
  else process.exitCode = 1;
  console.log(found ? `Added the checksum of ${name}@${version}` : `The registry has no ${name}@${version}`);
}
writeFileSync(path, `${JSON.stringify(lock, null, 2)}\n`);
