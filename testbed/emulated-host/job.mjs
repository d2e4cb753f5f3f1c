// What `runWithMicroVms` starts inside the emulated host.
import { runHere } from "../microvm.mjs";

const { command, archives } = JSON.parse(process.argv[2]);
const env = /** @type {NodeJS.ProcessEnv & { TESTBED_MSB: string }} */ (process.env);
process.exitCode = await runHere(command, archives, process.cwd(), env);
