// Starts the provider's backend, and fails the run if a test has left a sandbox behind.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";

/** The tests that meet a dead microVM can only say that it has stopped. Its logs say why. */
function showLogs(name) {
  const folder = join(process.env.MSB_HOME, "sandboxes", name, "logs");
  for (const file of readdirSync(folder).filter((file) => file !== "exec.log")) {
    console.error(`${name} has stopped. Its ${file} ends with:\n${readFileSync(join(folder, file), "utf8").slice(-4000)}`);
  }
}

export default async function setup() {
  let cloud;
  if (process.env.TESTBED_PROVIDER !== "microvm") {
    const { startCloud } = await import("../../testbed/cloud/index.mjs");
    cloud = await startCloud();
    process.env.TESTBED_BACKEND = JSON.stringify(cloud.backend);
  } else if (!process.env.TESTBED_MSB) {
    throw new Error("These tests need microVMs: run them through `node testbed/microvm.mjs`");
  }

  return async () => {
    const { newRuntime, SHARED_LABELS } = await import("./provider.mjs");
    const runtime = newRuntime({ sdk: undefined });
    const everyState = { states: null, owned: true };
    for (const handle of await runtime.findAllByLabels(SHARED_LABELS, everyState)) {
      if (!cloud && handle.state === "STOPPED") showLogs(handle.id);
      await runtime.destroy(handle);
    }
    const left = await runtime.findAllByLabels({}, everyState);
    for (const handle of left) await runtime.destroy(handle);
    await cloud?.close();
    if (left.length > 0) {
      // Vitest prints a teardown's error, but does not fail on it.
      process.exitCode = 1;
      throw new Error(`The tests left sandboxes behind: ${left.map((handle) => handle.id).join(", ")}`);
    }
  };
}
