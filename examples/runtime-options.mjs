// Where the examples run: on local microVMs, or in the cloud if SANDBOX_API_KEY is set.

import { MicrosandboxRuntime } from "@agent-relay/microsandbox";

const { SANDBOX_API_KEY: apiKey, SANDBOX_API_URL: url, SANDBOX_IMAGE: image = "alpine" } = process.env;

/** @type {import("@agent-relay/microsandbox").MicrosandboxRuntimeOptions} */
export const runtimeOptions = {
  backend: apiKey ? { kind: "cloud", apiKey, url } : "local",
  image,
  homeDir: "/root",
};

/**
 * @param {Partial<typeof runtimeOptions>} [overrides]
 * @returns {MicrosandboxRuntime}
 */
export const createRuntime = (overrides) => new MicrosandboxRuntime({ ...runtimeOptions, ...overrides });
