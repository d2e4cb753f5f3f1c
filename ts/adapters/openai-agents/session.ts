// One session of the OpenAI Agents SDK. Its file tools keep to the paths that the manifest allows.

import { posix } from "node:path";
import { buffer } from "node:stream/consumers";
import type { MicrosandboxRuntime, PortForward, RuntimeHandle, Workspace, WorkspaceOptions } from "@agent-relay/microsandbox";
import { type Editor, UserError } from "@openai/agents-core";
import { Manifest, normalizeExposedPort, recordExposedPortEndpoint, WorkspacePathPolicy } from "@openai/agents-core/sandbox";
import type { ExecCommandArgs, ExposedPortEndpoint, ListDirectoryArgs, MaterializeEntryArgs, ReadFileArgs, SandboxDirectoryEntry, SandboxExecResult, ViewImageArgs, WorkspaceArchiveData, WorkspaceArchiveOptions, WriteStdinArgs } from "@openai/agents-core/sandbox";
import { assertViewImageByteLength, formatExecResponse, imageOutputFromBytes, MAX_VIEW_IMAGE_BYTES, mergeManifestDelta } from "@openai/agents-core/sandbox/internal";
import type { MicrosandboxSession, MicrosandboxSessionState } from "../openai-agents";
import { codeOf, ifMissing } from "../shared/files";
import { hydrate, persist } from "./archives";
import { Commands } from "./commands";
import { editorOf } from "./editor";
import { addAccounts, materialize } from "./manifest";

export class GuestSession implements MicrosandboxSession {
  readonly #runtime: MicrosandboxRuntime;
  readonly #place: WorkspaceOptions;
  readonly #isOwned: boolean;
  readonly #commands: Commands;
  readonly #forwards = new Map<number, Promise<PortForward>>();

  constructor(
    runtime: MicrosandboxRuntime,
    readonly handle: RuntimeHandle,
    { place, isOwned }: { place: WorkspaceOptions; isOwned: boolean },
    public state: MicrosandboxSessionState,
  ) {
    this.#runtime = runtime;
    this.#place = place;
    this.#isOwned = isOwned;
    this.#commands = new Commands((key) => runtime.getRun(handle, key), state);
  }

  supportsPty(): boolean {
    return true;
  }

  async exec(args: ExecCommandArgs): Promise<SandboxExecResult> {
    return await this.#commands.start(this.#workspaceOf(args.runAs), { ...args, workdir: this.#resolve(args.workdir) });
  }

  /** The SDK hides the message of an error from the model, so a mistake of its own is given as output. */
  async execCommand(args: ExecCommandArgs): Promise<string> {
    const result = await this.exec(args).catch((error: Error & { field?: string }) => {
      if (!(error instanceof UserError) && error.field !== "command" && error.field !== "cwd" && !["GenericFailure", "diskFull"].includes(codeOf(error))) throw error;
      return { output: error.message, wallTimeSeconds: 0, exitCode: 1 };
    });
    return formatExecResponse(result);
  }

  async writeStdin(args: WriteStdinArgs): Promise<string> {
    return formatExecResponse(await this.#commands.resume(args));
  }

  createEditor(runAs?: string): Editor {
    return editorOf(this.#workspaceOf(runAs), (path) => this.#resolve(path, true));
  }

  async readFile({ path, runAs, maxBytes }: ReadFileArgs): Promise<Uint8Array> {
    const [{ fs }, file] = [this.#workspaceOf(runAs), this.#resolve(path)];
    return maxBytes === undefined ? await fs.readFile(file) : (await buffer(fs.createReadStream(file, { end: maxBytes }))).subarray(0, maxBytes);
  }

  async viewImage({ path, runAs }: ViewImageArgs): Promise<ReturnType<typeof imageOutputFromBytes>> {
    const bytes = await this.readFile({ path, runAs, maxBytes: MAX_VIEW_IMAGE_BYTES + 1 });
    assertViewImageByteLength(path, bytes.length);
    return imageOutputFromBytes(path, bytes);
  }

  async listDir({ path, runAs }: ListDirectoryArgs): Promise<SandboxDirectoryEntry[]> {
    const resolved = this.#policy().resolve(path);
    const entries = await this.#workspaceOf(runAs).fs.readdir(resolved.path, { withFileTypes: true });
    return entries.map((entry) => ({
      name: entry.name,
      path: posix.join(resolved.workspaceRelativePath ?? resolved.path, entry.name),
      type: entry.isFile() ? "file" : entry.isDirectory() ? "dir" : "other",
    }));
  }

  async pathExists(path: string, runAs?: string): Promise<boolean> {
    return await this.#workspaceOf(runAs).fs.access(this.#resolve(path)).then(() => true, ifMissing(false));
  }

  async directoryExists(path: string, runAs?: string): Promise<boolean> {
    return await this.#workspaceOf(runAs).fs.stat(this.#resolve(path)).then((node) => node.isDirectory(), ifMissing(false));
  }

  async applyManifest(manifest: Manifest, runAs?: string): Promise<void> {
    const [runtime, { handle, state }] = [this.#runtime, this];
    const merged = mergeManifestDelta(state.manifest, manifest);
    state.environment = { ...state.environment, ...(await manifest.resolveEnvironment()) };
    const accountsOwner = await addAccounts(runtime, handle, manifest);
    const user = runAs ?? this.#place.user ?? accountsOwner;
    const workspace = this.#workspaceOf(user);
    await workspace.create();
    for (const [path, entry] of Object.entries(manifest.entries)) {
      await materialize({ runtime, handle, workspace, user, grants: merged.extraPathGrants }, this.#resolve(path, true), entry);
    }
    state.manifest = merged;
  }

  async materializeEntry({ path, entry, runAs }: MaterializeEntryArgs): Promise<void> {
    const { workspaceRelativePath = path } = this.#policy().resolve(path, { forWrite: true });
    await this.applyManifest(new Manifest({ root: this.state.manifest.root, entries: { [workspaceRelativePath]: entry } }), runAs);
  }

  async persistWorkspace(): Promise<Uint8Array> {
    return await persist(await this.#ownersWorkspace(), this.state.manifest);
  }

  async hydrateWorkspace(data: WorkspaceArchiveData, options?: WorkspaceArchiveOptions): Promise<void> {
    await hydrate(await this.#ownersWorkspace(), data, options);
  }

  /** The endpoint is on this machine's loopback, for as long as this object is open. */
  async resolveExposedPort(given: number): Promise<ExposedPortEndpoint> {
    const port = normalizeExposedPort(given);
    const opening = this.#forwards.get(port) ?? this.#runtime.forwardPort(this.handle, port);
    this.#forwards.set(port, opening);
    opening.catch(() => this.#forwards.delete(port));
    return recordExposedPortEndpoint(this.state, { host: "127.0.0.1", port: (await opening).port, tls: false }, port);
  }

  async close(): Promise<void> {
    await Promise.allSettled([...this.#forwards.values()].map(async (forward) => await (await forward).close()));
    this.#forwards.clear();
    this.#commands.endTerminals();
    await (this.#isOwned ? this.#runtime.destroy(this.handle) : this.#commands.endRuns());
  }

  #workspaceOf(user: string | number | undefined): Workspace {
    const env = { ...this.#place.env, ...this.state.environment };
    return this.#runtime.workspace(this.handle, { ...this.#place, cwd: this.state.manifest.root, user: user ?? this.#place.user, env });
  }

  /** A manifest may have given the folder to a user of its own. */
  async #ownersWorkspace(): Promise<Workspace> {
    const { uid, gid } = await this.#workspaceOf(undefined).fs.stat(".");
    return this.#workspaceOf(this.#place.user ?? `${uid}:${gid}`);
  }

  #policy(): WorkspacePathPolicy {
    const { root, extraPathGrants } = this.state.manifest;
    return new WorkspacePathPolicy({ root, extraPathGrants });
  }

  #resolve(path: string | undefined, forWrite = false): string {
    return this.#policy().resolve(path, { forWrite }).path;
  }
}
