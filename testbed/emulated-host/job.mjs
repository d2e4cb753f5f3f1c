// What `runWithMicroVms` starts inside the emulated host.
import { execFileSync } from "node:child_process";
import { runAndSweep } from "../leftovers.mjs";

const env = /** @type {NodeJS.ProcessEnv & { MSB_HOME: string, TESTBED_MSB: string }} */ (process.env);
// The home was filled outside. It moves to a disk with extended attributes, and keeps its path.
execFileSync("sh", ["-c", 'cp -a "$MSB_HOME" "$TMPDIR/home" && mount --bind "$TMPDIR/home" "$MSB_HOME"']);
process.exitCode = await runAndSweep(process.argv.slice(2), process.cwd(), env);
