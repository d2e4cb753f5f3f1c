// The provider under test. Plain JavaScript, so that child processes can import it too.

import { MicrosandboxRuntime } from "@agent-relay/microsandbox";

/** "microvm": native on a real microVM. "cloud": native on the loopback cloud. "sdk": the npm SDK, injected, on that cloud. */
export const provider = process.env.TESTBED_PROVIDER;
export const isNative = provider !== "sdk";
export const isLocal = provider === "microvm";

/** Options of a test in the suite that rests on the real kernel, disk or relay, or on the local backend. The `microvm` step runs only these. */
export const ON_MICROVM = { tags: ["microvm"] };

export const BUSYBOX = "local/busybox:1";
export const NONROOT = "local/busybox-nonroot:1";
export const MINIMAL = "local/minimal:1";
/** It holds one static program, `/sh`, and nothing else. */
export const ONE_PROGRAM = "local/one-program:1";
export const DEBIAN = "local/debian:1";
/** For the tests that name none. */
export const IMAGE = process.env.TESTBED_IMAGE ?? BUSYBOX;

/** Marks the sandboxes that the whole run shares, which the global teardown destroys. */
export const SHARED_LABELS = { "suite.shared": "yes" };

const sdk = isNative ? undefined : await import("microsandbox");

export function runtimeOptions(overrides = {}) {
  const backend = isLocal ? "local" : JSON.parse(process.env.TESTBED_BACKEND);
  const shell = (overrides.image ?? IMAGE) === ONE_PROGRAM ? { shell: "/sh" } : {};
  // An emulated host under load is far slower than the defaults allow for.
  return { backend, sdk, image: IMAGE, homeDir: "/root", connectTimeoutMs: 60_000, lookupTimeoutMs: 60_000, ...shell, ...overrides };
}

export function newRuntime(overrides) {
  return new MicrosandboxRuntime(runtimeOptions(overrides));
}
