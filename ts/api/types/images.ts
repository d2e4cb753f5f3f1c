// Building images.

import type { AbortOptions, MicrosandboxRuntimeOptions } from "./options";

export interface BuildRegistryAuth {
  username: string;
  password: string;
  /** The only host that is sent this login. Defaults to the registry of `push`. */
  registry?: string;
}

export interface BuildImageOptions extends AbortOptions {
  /** A folder of this machine. What its `.dockerignore` lists is not read. */
  context: string;
  /** A path from `context`. Defaults to `Dockerfile`. */
  dockerfile?: string;
  /** Values for `ARG`. */
  args?: Record<string, string | undefined>;
  /** The stage to build. Defaults to the last. */
  target?: string;
  /** By id, for `RUN --mount=type=secret,id=…`. */
  buildSecrets?: Record<string, string | undefined>;
  /** `registry/name:tag`. The cloud backend needs it. */
  push?: string;
  /** For base images, for `push` and for `builderImage`. No step of the build can read it. */
  registryAuth?: BuildRegistryAuth | readonly BuildRegistryAuth[];
  /** Asks the registries for newer base images. */
  pull?: boolean;
  /** Runs every step again. */
  noCache?: boolean;
  /** Builds with one key share a cache, and so must trust each other. Defaults to the real path of `context`. */
  cacheKey?: string;
  /** An image with Buildah, `sh`, `mount` and the usual tools. Defaults to Buildah's own, at version 1.43.0. */
  builderImage?: string;
  /** The builder's. Defaults to the runtime's. */
  cpus?: number;
  /** The builder's. Defaults to the runtime's, and to at least 2048. */
  memoryMiB?: number;
  /** The builder's. Defaults to the runtime's, and locally to at least 32 GiB. */
  diskMiB?: number;
  /** What `RUN` and `ADD` can reach. Defaults to the runtime's. */
  network?: MicrosandboxRuntimeOptions["network"];
  /** The most that one base image, or the build's new layers, may take on this machine. Defaults to 32 GiB. */
  maxBytes?: number;
  onOutput?: (text: string) => void;
}

export interface BuiltImage {
  /** For `launch`. It always means this very image. */
  image: string;
  /** Of its OCI manifest. */
  digest: string;
  /** Whether an earlier build had made it, so that nothing was booted. */
  cached: boolean;
}

export interface BuiltImageInfo {
  image: string;
  cacheKey: string;
  createdAt: string;
  /** Compressed, with the layers that it shares. */
  sizeBytes: number;
}

export interface BuildCacheInfo {
  cacheKey: string;
  usedAt: string;
  /** Compressed, with the layers that it shares. */
  sizeBytes: number;
}
