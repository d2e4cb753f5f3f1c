// A `sessionStore` works on this machine's paths, and the CLI on the guest's.

import { createReadStream, realpathSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { homedir } from "node:os";
import { join, posix, relative, resolve, sep } from "node:path";
import type { SandboxFileSystem } from "@agent-relay/microsandbox";
import type { SpawnOptions } from "@anthropic-ai/claude-agent-sdk";

const MAX_KEY_LENGTH = 200;
const LOADED_SESSION = /[\\/]claude-resume-[^\\/]+$/;
/** A session's file, or a subagent's beneath it. */
const TRANSCRIPT = /^.*\/projects\/[^/]+\/([\da-f-]{36}(?:\/[\w-][\w.-]*)*\.jsonl)$/;

/** The name of a project's folder, which is also its key in a store. It must be the SDK's own. */
function keyOf(folder: string): string {
  const path = folder.normalize("NFC");
  const key = path.replace(/[^a-zA-Z0-9]/g, "-");
  if (key.length <= MAX_KEY_LENGTH) return key;
  const hash = path.split("").reduce((sum, unit) => (Math.imul(sum, 31) + unit.charCodeAt(0)) | 0, 0);
  return `${key.slice(0, MAX_KEY_LENGTH)}-${Math.abs(hash).toString(36)}`;
}

function realFolder(folder: string): string {
  try {
    return realpathSync(folder);
  } catch {
    return resolve(folder);
  }
}

export class Transcripts {
  /** The SDK's variables, without those that name a folder of this machine. */
  readonly env: SpawnOptions["env"];
  /** Whether the SDK has loaded a session from the store, for the CLI to resume. */
  readonly hasLoaded: boolean;
  readonly #projects: string;
  readonly #key: string;

  constructor({ cwd = ".", env }: SpawnOptions) {
    const { CLAUDE_CONFIG_DIR: home, CLAUDE_SECURESTORAGE_CONFIG_DIR: ownHome, ...rest } = env;
    this.hasLoaded = LOADED_SESSION.test(home ?? "");
    this.env = this.hasLoaded ? { ...rest, CLAUDE_CONFIG_DIR: ownHome || undefined } : env;
    this.#projects = join(home || join(homedir(), ".claude"), "projects");
    this.#key = (this.env.CLAUDE_CONFIG_DIR && env.CLAUDE_CODE_PROJECT_DIR_NAME) || keyOf(realFolder(cwd));
  }

  /** Where the SDK expects a transcript that the CLI has written. The guest does not choose the project. */
  hostPathOf(guestPath: unknown): string {
    const [, name] = TRANSCRIPT.exec(String(guestPath)) ?? [];
    return name ? join(this.#projects, this.#key, name) : "";
  }

  /** Copies the loaded transcripts alone. The SDK has put this machine's credentials beside them. */
  async upload(fs: SandboxFileSystem, guest: { home: string; cwd: string; key: string }): Promise<void> {
    const source = join(this.#projects, this.#key);
    const folder = posix.join(guest.home, "projects", guest.key || keyOf(guest.cwd));
    for (const entry of await readdir(source, { recursive: true, withFileTypes: true })) {
      if (!entry.isFile()) continue;
      const path = join(entry.parentPath, entry.name);
      const destination = posix.join(folder, ...relative(source, path).split(sep));
      await fs.mkdir(posix.dirname(destination), { recursive: true, mode: 0o700 });
      await fs.writeFile(destination, createReadStream(path), { mode: 0o600 });
    }
  }
}
