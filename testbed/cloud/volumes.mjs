// The cloud's named volumes: folders that its sandboxes have mounted.
import { randomUUID } from "node:crypto";
import { chmodSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import { removeTree } from "./guest.mjs";
import { ApiError } from "./api-error.mjs";

/** @import { Sandboxes } from "./sandboxes.mjs" */
/** @import { Spec } from "./types.d.mts" */

/** @param {string} which */
const notFound = (which) => new ApiError(404, "volume_not_found", `volume '${which}' not found`);

export class Volumes {
  /** @type {{ id: string, name: string | null, kind: string, status: string, created_at: string }[]} */
  all = [];
  #sandboxes;

  /** @param {Sandboxes} sandboxes */
  constructor(sandboxes) {
    this.#sandboxes = sandboxes;
    // An organization has a default volume, without a name.
    this.add(null);
  }

  /** @param {string | null} name */
  add(name) {
    if (this.all.some((volume) => volume.name === name)) throw new ApiError(409, "name_already_exists", `a volume named '${name}' already exists`);
    const volume = { id: randomUUID(), name, kind: name ? "managed" : "host", status: "active", created_at: new Date().toISOString() };
    mkdirSync(this.#folderOf(volume));
    chmodSync(this.#folderOf(volume), 0o777);
    this.all.push(volume);
    return volume;
  }

  /** @param {string} id */
  async remove(id) {
    const volume = this.all.find((other) => other.id === id);
    if (!volume) throw notFound(id);
    this.all.splice(this.all.indexOf(volume), 1);
    await removeTree(this.#folderOf(volume));
    return { message: "volume deleted" };
  }

  /**
   * @param {Spec} spec
   * @returns {[folder: string, guestPath: string, isReadOnly: boolean][]}
   */
  bindsOf({ mounts = [] }) {
    return mounts.map(({ type, name, guest, options }) => {
      const volume = this.all.find((other) => type === "named" && other.name === name);
      if (!volume) throw notFound(name);
      return [this.#folderOf(volume), guest, options?.readonly ?? false];
    });
  }

  /** @param {{ id: string }} volume */
  #folderOf({ id }) {
    return join(this.#sandboxes.folder, `volume-${id}`);
  }
}
