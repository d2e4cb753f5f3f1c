import { startCloud } from "../../testbed/cloud/index.mjs";
import { newRuntime } from "./provider.mjs";

/**
 * A loopback cloud that ends with the test, sandboxes and all, so that its faults and its log are
 * the test's alone. `context` is the test's own, as concurrent tests need.
 */
export async function privateCloud(context, runtimeOverrides = {}) {
  const cloud = await startCloud();
  context.onTestFinished(() => cloud.close());
  const reports = [];
  const onReclaimFailure = (name, error) => reports.push({ name, error });
  const another = (overrides) => newRuntime({ backend: cloud.backend, onReclaimFailure, ...runtimeOverrides, ...overrides });
  return { cloud, runtime: another(), another, reports };
}

/** `privateCloud`, with a sandbox that `runtime` has launched. */
export async function privateSandbox(context, runtimeOverrides) {
  const started = await privateCloud(context, runtimeOverrides);
  return { ...started, handle: await started.runtime.launch() };
}
