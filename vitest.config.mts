import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";

// TESTBED_PROVIDER picks the provider that __test__/suite runs on. Without it, the tests that
// bring their own doubles and servers run. scripts/test.mjs goes through them all.
const provider = process.env.TESTBED_PROVIDER;

const providerTests: Record<string, string[]> = {
  microvm: ["suite", "microvm", "smoke", "integrations"],
  cloud: ["suite", "cloud", "builds", "integrations", "frameworks"],
  sdk: ["suite"],
};
const folders = provider ? providerTests[provider] : ["contract", "guest", "process", "package", "testbed", "emulated-host"];
if (!folders) throw new Error(`TESTBED_PROVIDER must be one of ${Object.keys(providerTests).join(", ")}`);

export default defineConfig({
  test: {
    include: folders.map((folder) => `__test__/${folder}/**/*.test.ts`),
    // The record of copied folders stays out of the home of whoever runs the tests.
    env: { XDG_STATE_HOME: fileURLToPath(new URL("target/test-state", import.meta.url)) },
    tags: [{ name: "microvm" }],
    // Node itself loads the package, as it does for users.
    server: { deps: { external: [/\/dist\/[a-z-]+\.m?js$/] } },
    testTimeout: provider ? 300_000 : 120_000,
    hookTimeout: 300_000,
    // One process for all files, so that they share sandboxes and load the addon once.
    ...(provider && { globalSetup: "__test__/support/global-setup.ts", isolate: false, maxWorkers: 1 }),
  },
});
