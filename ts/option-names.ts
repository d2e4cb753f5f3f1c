// The options of each call, so that a misspelt one is noticed. The types keep each list whole.

import type {
  CommandOptions,
  DirectoryOptions,
  DownloadDirectoryOptions,
  DownloadFileOptions,
  DurableRunOptions,
  LeaseOptions,
  MicrosandboxLaunchOptions,
  UploadBundleOptions,
  UploadFileOptions,
} from "./types/options";
import type { GetByIdOptions, SandboxCountOptions, SandboxLookupOptions } from "./types/ports";

export type Names<Options = Record<string, unknown>> = Record<keyof Options, unknown>;

const launch: Names<MicrosandboxLaunchOptions> = {
  cpus: 1, createTimeoutSeconds: 1, diskMiB: 1, env: 1, image: 1, label: 1, labels: 1, memoryMiB: 1, name: 1,
  network: 1, onProgress: 1, registryAuth: 1, secrets: 1, signal: 1, user: 1, workdir: 1,
};
const listing = { limit: 1, pageSize: 1, signal: 1, states: 1, timeoutMs: 1 };
const find: Names<SandboxLookupOptions> = { ...listing, excludeIds: 1, owned: 1 };
const command = { cwd: 1, env: 1, signal: 1, timeoutMs: 1 };
const exec: Names<CommandOptions> = { ...command, maxOutputBytes: 1, onStderr: 1, onStdout: 1, stdin: 1 };
/** The options that only `exec` has are refused here, and need no warning. */
const refused = { onStderr: 1, onStdout: 1, stdin: 1 };
const submit: Names<DurableRunOptions> = { ...command, ...refused, keepAwake: 1, killAfterMs: 1, maxLogBytes: 1, sessionId: 1 };
const upload: Names<UploadFileOptions> = { mode: 1, owner: 1, signal: 1 };
const directory: Names<DirectoryOptions> = { exclude: 1, onProgress: 1, preserveTimestamps: 1, signal: 1, skipVanished: 1 };
/** `extent` is the stream's own. */
const output = { extent: 1, follow: 1, from: 1, signal: 1 };

export const CALL_OPTIONS: Partial<Record<string, Names>> = {
  launch,
  launchDetached: launch,
  findByLabels: find,
  findAllByLabels: find,
  countByLabels: { ...listing, maxCount: 1 } satisfies Names<SandboxCountOptions & typeof listing>,
  getById: { homeDir: 1, owned: 1, signal: 1, states: 1, workdir: 1 } satisfies Names<GetByIdOptions & { signal: 1 }>,
  acquireLease: { signal: 1, ttlMs: 1 } satisfies Names<LeaseOptions>,
  exec,
  runScript: { ...exec, command: 1, sessionId: 1 },
  startExec: submit,
  startScript: { ...submit, command: 1, suppressInputEcho: 1 },
  listRuns: { signal: 1 },
  uploadFile: upload,
  uploadBundle: { ...upload, files: 1 } satisfies Names<UploadBundleOptions>,
  downloadFile: { maxBytes: 1, signal: 1 } satisfies Names<DownloadFileOptions>,
  uploadDirectory: directory,
  downloadDirectory: { ...directory, links: 1, maxBytes: 1, maxEntries: 1 } satisfies Names<DownloadDirectoryOptions>,
  "run.output": output,
  "run.text": output,
  "run.wait": { signal: 1 },
  "run.kill": { graceMs: 1 },
  "run.remove": { graceMs: 1, kill: 1 },
};

export const BUNDLE_FILE_FIELDS: Names<UploadBundleOptions["files"][number]> = { destination: 1, mode: 1, owner: 1, source: 1 };
export const BACKEND_FIELDS: Names = { apiKey: 1, kind: 1, profile: 1, url: 1 };
