// The sandbox client of the OpenAI Agents SDK.

import { randomUUID } from "node:crypto";
import type { MicrosandboxLaunchOptions, MicrosandboxRuntime, RuntimeHandle } from "@agent-relay/microsandbox";
import { type Manifest, normalizeSandboxClientCreateArgs, SandboxConfigurationError, SandboxUnsupportedFeatureError } from "@openai/agents-core/sandbox";
import type { RemoteSnapshotSpec, SandboxClient, SandboxClientCreateArgs, SandboxClientResumeOptions, SandboxSession, SandboxSessionState } from "@openai/agents-core/sandbox";
import { deserializeManifest, rehydratePersistedEnvironmentForRuntime, sanitizeEnvironmentForPersistence, serializeManifest, serializeManifestRecord } from "@openai/agents-core/sandbox/internal";
import { GuestSession } from "./openai-agents/session";

export type MicrosandboxClientOptions = {
  /** For the sandbox that each session gets. */
  launch?: Omit<MicrosandboxLaunchOptions, "name">;
  /** A sandbox to use in place of a new one, such as a pool's. It is never destroyed. */
  handle?: RuntimeHandle;
  /** A name, a uid or `uid:gid`, in place of the sandbox's user. An agent's `runAs` goes before it. */
  user?: string | number;
  /** Added to the sandbox's, for each command. The manifest's go over these. */
  env?: Record<string, string>;
  /** A store that gets the workspace whenever a session's state is saved. The session can then resume after its sandbox is gone. */
  snapshot?: RemoteSnapshotSpec;
};

export interface MicrosandboxSessionState extends SandboxSessionState {
  sandboxName: string;
  /** A label of the session's own sandbox has this too, so that a stored state can lead to no other. */
  sessionKey: string;
  /** By the id that the model knows: how much it has read of each command that was still running. */
  offsets: Record<string, number>;
  /** Of the workspace in the `snapshot` store. */
  snapshotId?: string;
}

type Methods = "applyManifest" | "close" | "createEditor" | "exec" | "execCommand" | "hydrateWorkspace" | "listDir" | "pathExists" | "persistWorkspace" | "readFile" | "resolveExposedPort" | "writeStdin";

export type MicrosandboxSession = SandboxSession<MicrosandboxSessionState> & Required<Pick<SandboxSession, Methods>> & { readonly handle: RuntimeHandle };

const SESSION_LABEL = "openai-agents-session";

/** Each session has a detached sandbox of its own, until it is closed. */
export class MicrosandboxSandboxClient implements SandboxClient<MicrosandboxClientOptions, MicrosandboxSessionState> {
  readonly backendId = "microsandbox";
  readonly supportsDefaultOptions = true;
  readonly #runtime: MicrosandboxRuntime;
  readonly #options: MicrosandboxClientOptions;
  /** By their states, the sessions that have a store. */
  readonly #stored = new WeakMap<object, { session: MicrosandboxSession; snapshot: RemoteSnapshotSpec }>();

  constructor(runtime: MicrosandboxRuntime, options: MicrosandboxClientOptions = {}) {
    this.#runtime = runtime;
    this.#options = options;
  }

  async create(args?: SandboxClientCreateArgs<MicrosandboxClientOptions> | Manifest, manifestOptions?: MicrosandboxClientOptions): Promise<MicrosandboxSession> {
    const { manifest, snapshot, options: given } = normalizeSandboxClientCreateArgs(args, manifestOptions);
    // The runner asks for a local one by default, and the sandbox's own disk serves as that.
    const isDefault = !snapshot || snapshot.type === "noop" || (snapshot.type === "local" && !("baseDir" in snapshot));
    if (!isDefault && snapshot.type !== "remote") throw new SandboxUnsupportedFeatureError('A microsandbox session takes only a `snapshot` of the type "remote", with a store');
    const options = { ...this.#options, ...given, ...(!isDefault && { snapshot: snapshot as RemoteSnapshotSpec }) };
    const { id, store } = options.snapshot ?? {};
    const isStored = id !== undefined && (await store?.exists?.({ id })) !== false;
    return await this.#open(options, { manifest, snapshotId: isStored ? id : undefined });
  }

  async resume(state: MicrosandboxSessionState, { clientOptions }: SandboxClientResumeOptions<MicrosandboxClientOptions> = {}): Promise<MicrosandboxSession> {
    const options = { ...this.#options, ...clientOptions };
    const { launch: _launch, handle: lent, snapshot, ...place } = options;
    if (lent?.id === state.sandboxName) return this.#keep(new GuestSession(this.#runtime, lent, { place, isOwned: false }, state), snapshot);
    const found = await this.#find(state);
    if (!found && snapshot && state.snapshotId !== undefined) return await this.#open(options, state);
    if (!found) throw new SandboxConfigurationError(`The session's sandbox "${state.sandboxName}" is gone, or was lent to it and is not this client's \`handle\`. With the client's \`snapshot\`, a session outlasts its sandbox`);
    const handle = found.state === "STOPPED" ? await this.#runtime.start(found) : found;
    return this.#keep(new GuestSession(this.#runtime, handle, { place, isOwned: true }, state), snapshot);
  }

  async delete(state: MicrosandboxSessionState): Promise<void> {
    const handle = await this.#find(state);
    if (handle) await this.#runtime.destroy(handle);
  }

  /** Without a store, a session that the runner closes leaves nothing to resume. */
  canPersistOwnedSessionState(state: MicrosandboxSessionState): boolean {
    return this.#stored.has(state);
  }

  async serializeSessionState(state: MicrosandboxSessionState): Promise<Record<string, unknown>> {
    const stored = this.#stored.get(state);
    if (stored) {
      const { store, id = state.snapshotId, metadata } = stored.snapshot;
      state.snapshotId = (await store.save({ id, metadata, data: await stored.session.persistWorkspace() })).id;
    }
    const { sandboxName, sessionKey, offsets, snapshotId } = state;
    const manifest = serializeManifestRecord(serializeManifest(state.manifest));
    return { sandboxName, sessionKey, snapshotId, offsets: { ...offsets }, manifest, environment: sanitizeEnvironmentForPersistence(state) };
  }

  async deserializeSessionState(stored: Record<string, unknown>): Promise<MicrosandboxSessionState> {
    const { sandboxName, sessionKey, offsets } = stored;
    const snapshotId = typeof stored.snapshotId === "string" ? stored.snapshotId : undefined;
    if (typeof sandboxName !== "string" || typeof sessionKey !== "string") throw new SandboxConfigurationError("This is not the state of a microsandbox session");
    const manifest = deserializeManifest(stored.manifest as Record<string, unknown>);
    const environment = await rehydratePersistedEnvironmentForRuntime(manifest, stored.environment as Record<string, string>);
    return { sandboxName, sessionKey, snapshotId, offsets: { ...(offsets as Record<string, number>) }, manifest, environment };
  }

  /** A new session, whose files are the manifest's or else the stored ones. */
  async #open(options: MicrosandboxClientOptions, { manifest, snapshotId }: Pick<MicrosandboxSessionState, "manifest" | "snapshotId">): Promise<MicrosandboxSession> {
    const { launch, handle: lent, snapshot, ...place } = options;
    const sessionKey = randomUUID();
    const handle = lent ?? (await this.#runtime.launchDetached({ ...launch, labels: { ...launch?.labels, [SESSION_LABEL]: sessionKey } }));
    const session = new GuestSession(this.#runtime, handle, { place, isOwned: !lent }, { manifest, sandboxName: handle.id, sessionKey, offsets: {}, snapshotId });
    try {
      await session.applyManifest(manifest);
      if (snapshot && snapshotId !== undefined) await session.hydrateWorkspace((await snapshot.store.load({ id: snapshotId })).data);
      return this.#keep(session, snapshot);
    } catch (error) {
      await session.close().catch(() => {});
      throw error;
    }
  }

  #keep(session: MicrosandboxSession, snapshot: RemoteSnapshotSpec | undefined): MicrosandboxSession {
    if (snapshot) this.#stored.set(session.state, { session, snapshot });
    return session;
  }

  /** Takes ownership only of the sandbox that was launched for this session. */
  async #find({ sandboxName, sessionKey }: MicrosandboxSessionState): Promise<RuntimeHandle | null> {
    const handle = await this.#runtime.getById(sandboxName);
    if (!handle || (await this.#runtime.getLabels(handle))[SESSION_LABEL] !== sessionKey) return null;
    return await this.#runtime.getById(sandboxName, { owned: true });
  }
}
