// The SDK's `apply_patch`.

import { Buffer, isUtf8 } from "node:buffer";
import type { Workspace } from "@agent-relay/microsandbox";
import { applyDiff, type Editor } from "@openai/agents-core";
import { ifMissing, makeParent, writeWithFolders } from "../shared/files";

const BOM = Buffer.from("\ufeff");
/** Each try fails only if another change has come first. */
const MAX_TRIES = 20;

/** It keeps a byte order mark, and the bytes that are not UTF-8. Latin-1 has a character for every byte. */
function patched(old: Buffer, diff: string): Buffer {
  const start = old.subarray(0, BOM.length).equals(BOM) ? BOM.length : 0;
  const encoding = isUtf8(old) ? "utf8" : "latin1";
  const text = applyDiff(old.toString(encoding, start), Buffer.from(start ? diff.replaceAll("\ufeff", "") : diff).toString(encoding));
  return Buffer.concat([old.subarray(0, start), Buffer.from(text, encoding)]);
}

async function update({ fs, edit }: Workspace, file: string, diff: string): Promise<void> {
  for (let tries = 1; ; tries++) {
    const oldText = await fs.readFile(file);
    const newText = patched(oldText, diff);
    if (oldText.length === 0) return await fs.writeFile(file, newText);
    // The edit finds the old content only if nothing has changed it meanwhile.
    if (await edit(file, { oldText, newText }).catch(ifMissing(null, tries < MAX_TRIES ? ["textNotFound"] : []))) return;
  }
}

/** The SDK tells the model of whatever these throw. */
export function editorOf(workspace: Workspace, resolve: (path: string) => string): Editor {
  const { fs } = workspace;
  return {
    async createFile({ path, diff }) {
      await writeWithFolders(workspace, resolve(path), applyDiff("", diff, "create"), { flag: "wx" });
    },
    async updateFile({ path, diff, moveTo }) {
      const [file, destination] = [resolve(path), resolve(moveTo || path)];
      if (destination !== file) {
        // Neither a patch that does not fit nor a move that fails may leave half of the change.
        patched(await fs.readFile(file), diff);
        await makeParent(fs, destination);
        await fs.rename(file, destination);
      }
      await update(workspace, destination, diff);
    },
    async deleteFile({ path }) {
      await fs.unlink(resolve(path));
    },
  };
}
