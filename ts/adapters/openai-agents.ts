// The sandbox client of the OpenAI Agents SDK.

import { randomUUID } from "node:crypto";
import type { MicrosandboxLaunchOptions, MicrosandboxRuntime, RuntimeHandle } from "@agent-relay/microsandbox";
import { type Manifest, normalizeSandboxClientCreateArgs, SandboxConfigurationError, SandboxUnsupportedFeatureError } from "@openai/agents-core/sandbox";
import type { SandboxClient, SandboxClientCreateArgs, SandboxClientResumeOptions, SandboxSession, SandboxSessionState } from "@openai/agents-core/sandbox";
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
};

export interface MicrosandboxSessionState extends SandboxSessionState {
  sandboxName: string;
  /** A label of the session's own sandbox has this too, so that a stored state can lead to no other. */
  sessionKey: string;
  /** By the id that the model knows: how much it has read of each command that was still running. */
  offsets: Record<string, number>;
}

type Methods = "applyManifest" | "close" | "createEditor" | "exec" | "execCommand" | "listDir" | "pathExists" | "readFile" | "resolveExposedPort" | "writeStdin";

export type MicrosandboxSession = SandboxSession<MicrosandboxSessionState> & Required<Pick<SandboxSession, Methods>> & { readonly handle: RuntimeHandle };

const SESSION_LABEL = "openai-agents-session";

/** Each session has a detached sandbox of its own, until it is closed. */
export class MicrosandboxSandboxClient implements SandboxClient<MicrosandboxClientOptions, MicrosandboxSessionState> {
  readonly backendId = "microsandbox";
  readonly supportsDefaultOptions = true;
  readonly #runtime: MicrosandboxRuntime;
  readonly #options: MicrosandboxClientOptions;

  constructor(runtime: MicrosandboxRuntime, options: MicrosandboxClientOptions = {}) {
    this.#runtime = runtime;
    this.#options = options;
  }

  async create(args?: SandboxClientCreateArgs<MicrosandboxClientOptions> | Manifest, manifestOptions?: MicrosandboxClientOptions): Promise<MicrosandboxSession> {
    const { manifest, snapshot, options: given } = normalizeSandboxClientCreateArgs(args, manifestOptions);
    // The runner asks for a local one by default, and the sandbox's own disk serves as that.
    if (snapshot && snapshot.type !== "noop" && (snapshot.type !== "local" || "baseDir" in snapshot)) throw new SandboxUnsupportedFeatureError("A microsandbox session takes no `snapshot`. Its sandbox keeps its disk until the session is closed");
    const { launch, handle: lent, ...place } = { ...this.#options, ...given };
    const sessionKey = randomUUID();
    const handle = lent ?? (await this.#runtime.launchDetached({ ...launch, labels: { ...launch?.labels, [SESSION_LABEL]: sessionKey } }));
    const session = new GuestSession(this.#runtime, handle, { place, isOwned: !lent }, { manifest, sandboxName: handle.id, sessionKey, offsets: {} });
    try {
      await session.applyManifest(manifest);
      return session;
    } catch (error) {
      await session.close().catch(() => {});
      throw error;
    }
  }

  async resume(state: MicrosandboxSessionState, { clientOptions }: SandboxClientResumeOptions<MicrosandboxClientOptions> = {}): Promise<MicrosandboxSession> {
    const { launch: _launch, handle: lent, ...place } = { ...this.#options, ...clientOptions };
    if (lent?.id === state.sandboxName) return new GuestSession(this.#runtime, lent, { place, isOwned: false }, state);
    const found = await this.#find(state);
    if (!found) throw new SandboxConfigurationError(`The session's sandbox "${state.sandboxName}" is gone, or was lent to it and is not this client's \`handle\``);
    const handle = found.state === "STOPPED" ? await this.#runtime.start(found) : found;
    return new GuestSession(this.#runtime, handle, { place, isOwned: true }, state);
  }

  async delete(state: MicrosandboxSessionState): Promise<void> {
    const handle = await this.#find(state);
    if (handle) await this.#runtime.destroy(handle);
  }

  /** A session that the runner closes leaves nothing to resume. */
  canPersistOwnedSessionState(): boolean {
    return false;
  }

  async serializeSessionState(state: MicrosandboxSessionState): Promise<Record<string, unknown>> {
    const { sandboxName, sessionKey, offsets } = state;
    const manifest = serializeManifestRecord(serializeManifest(state.manifest));
    return { sandboxName, sessionKey, offsets: { ...offsets }, manifest, environment: sanitizeEnvironmentForPersistence(state) };
  }

  async deserializeSessionState(stored: Record<string, unknown>): Promise<MicrosandboxSessionState> {
    const { sandboxName, sessionKey, offsets } = stored;
    if (typeof sandboxName !== "string" || typeof sessionKey !== "string") throw new SandboxConfigurationError("This is not the state of a microsandbox session");
    const manifest = deserializeManifest(stored.manifest as Record<string, unknown>);
    const environment = await rehydratePersistedEnvironmentForRuntime(manifest, stored.environment as Record<string, string>);
    return { sandboxName, sessionKey, offsets: { ...(offsets as Record<string, number>) }, manifest, environment };
  }

  /** Takes ownership only of the sandbox that was launched for this session. */
  async #find({ sandboxName, sessionKey }: MicrosandboxSessionState): Promise<RuntimeHandle | null> {
    const handle = await this.#runtime.getById(sandboxName);
    if (!handle || (await this.#runtime.getLabels(handle))[SESSION_LABEL] !== sessionKey) return null;
    return await this.#runtime.getById(sandboxName, { owned: true });
  }
}
