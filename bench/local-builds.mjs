// node bench/local-builds.mjs OUT.json, where microVMs boot.

import { writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { measureBuilds } from "./builds.mjs";

writeFileSync(resolve(process.env.TESTBED_OUT ?? ".", process.argv[2]), JSON.stringify(await measureBuilds("local", 3)));
