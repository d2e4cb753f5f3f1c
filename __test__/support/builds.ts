// Real Buildah on the loopback cloud, with a loopback registry for bases and results.

import { join } from "node:path";
import { vi } from "vitest";
import { BUILDER, BUSYBOX } from "../../testbed/images.mjs";
import { allowInsecureRegistry, startRegistry } from "../../testbed/registry.mjs";
import { outputOf } from "./observe";
import { privateCloud } from "./private-cloud";
import { tempFolder } from "./sandboxes";
import { folderWith } from "./trees";

/** The host's store and settings are the test's own. */
export async function buildSite(context, { registry: registryOptions, ...runtimeOverrides } = {}) {
  const [home, state] = [tempFolder(context), tempFolder(context)];
  vi.stubEnv("MSB_HOME", home);
  vi.stubEnv("XDG_STATE_HOME", state);
  context.onTestFinished(() => vi.unstubAllEnvs());
  async function anotherRegistry(options) {
    const started = await startRegistry(options);
    context.onTestFinished(started.close);
    allowInsecureRegistry(home, started.host);
    return started;
  }
  const [site, registry] = [await privateCloud(context, runtimeOverrides), await anotherRegistry(registryOptions)];
  const { runtime, cloud } = site;
  const defaults = { builderImage: BUILDER, push: `${registry.host}/team/app:1`, registryAuth: registryOptions?.auth };

  /** `BASE` in a Dockerfile stands for busybox. */
  function project(dockerfile, files = {}) {
    const folder = tempFolder(context);
    const edit = (text, more = {}) => folderWith({ Dockerfile: text.replaceAll(/\bBASE\b/g, registry.reference(BUSYBOX)), ...more }, folder);
    edit(dockerfile, files);
    async function build(options = {}) {
      let log = "";
      const built = await runtime.buildImage({ context: folder, ...defaults, onOutput: (text) => (log += text), ...options });
      return { ...built, log };
    }
    return { folder, edit, build };
  }

  async function inside({ image }, command) {
    const handle = await runtime.launch({ image, registryAuth: registryOptions?.auth });
    return await outputOf({ runtime, handle }, command).finally(() => runtime.destroy(handle));
  }

  const creates = async () => (await cloud.requests()).http.filter(({ method, path }) => method === "POST" && /sandboxes(\?|$)/.test(path));
  return { ...site, registry, anotherRegistry, defaults, project, inside, creates, store: join(state, "agent-relay-microsandbox/builds-1") };
}
