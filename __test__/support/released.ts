// Puts a sandbox that `__test__/released/record.mjs` took down into a loopback cloud.

import { expect } from "vitest";
import { commandLine } from "../guest/original";
import { outputOf, sha256 } from "./observe";
import { BUSYBOX } from "./provider.mjs";

export const fingerprintOf = (cloudId) => sha256(`cloud:${cloudId} None`).slice(0, 32);

/** a0543bb's records hold only the files of one folder. This gives them the form of later ones. */
export function fromFilesAlone({ cloudId, folder, runs, files }) {
  const entries = Object.entries(files).map(([path, text]) => [`${folder}/${path}`, { mode: "600", owner: "0:0", text }]);
  const spec = { name: "runs", image: { type: "oci", reference: BUSYBOX } };
  return { cloudId, spec, runs, entries: Object.fromEntries(entries) };
}

async function post(cloud, path, body) {
  const response = await fetch(`${cloud.url}${path}`, { method: "POST", headers: { authorization: `Bearer ${cloud.apiKey}` }, body: JSON.stringify(body) });
  if (!response.ok) throw new Error(`${path} answered ${response.status}: ${await response.text()}`);
  return response.json();
}

/** Repeats the release's own request, so that the name and the labels owe nothing to this version. Gives the new id. */
async function createRecord(cloud, spec) {
  const volumes = new Set((await cloud.sandboxes()).flatMap((sandbox) => sandbox.spec.mounts ?? []).map(({ name }) => name));
  for (const { name } of spec.mounts ?? []) {
    if (!volumes.has(name)) await post(cloud, "/v1/volumes", { name });
  }
  return (await post(cloud, "/v1/sandboxes?start=true", spec)).id;
}

/** The commands that give an entry all but a file's content, mode and owner. */
function commandsFor(path, { mode, owner, modified, text, target }) {
  if (target) return [["ln", "-s", target, path], ["chown", "-h", owner, path]];
  const folder = text === undefined ? [["mkdir", "-p", path], ["chown", owner, path], ["chmod", mode, path]] : [];
  return modified ? [...folder, ["touch", "-d", `@${modified}`, path]] : folder;
}

/**
 * The sandbox is as it would be after a restart, which empties `/tmp`. The cloud gives it a new id,
 * so its fingerprint is replaced in every path, and that includes the path in a tied lease.
 *
 * A pool's records are valid only in the boot that wrote them. So `sameBoot` also replaces the boot
 * id, and the uptime in `set-up`. Their leases are too long for the uptime to matter.
 */
export async function restore({ cloud, another }, stored, { sameBoot = false } = {}) {
  const cloudId = await createRecord(cloud, stored.spec);
  // The runtime under test must meet the sandbox only once its records are there.
  await using runtime = another();
  const handle = await runtime.getById(stored.spec.name);
  const sh = async (command) => (await outputOf({ runtime, handle }, command, { user: "root" })).trim();

  let json = JSON.stringify(stored.entries);
  expect(json).toContain(fingerprintOf(stored.cloudId));
  json = json.replaceAll(fingerprintOf(stored.cloudId), fingerprintOf(cloudId));
  if (sameBoot) json = json.replaceAll(stored.bootId, await sh("cat /proc/sys/kernel/random/boot_id"));
  const entries = Object.entries(JSON.parse(json)).filter(([path]) => sameBoot || !path.startsWith("/tmp/"));
  const setUp = entries.find(([path]) => path.endsWith("-pool/set-up"));
  if (sameBoot && setUp) setUp[1].text = `${Math.round(parseFloat(await sh("cat /proc/uptime")) * 100)}\n`;

  const files = entries
    .filter(([, { text }]) => text !== undefined)
    .map(([destination, { text, mode, owner }]) => ({ source: Buffer.from(text), destination, mode, owner }));
  await runtime.uploadBundle(handle, { files });
  // Children come first, since making one changes its folder's time.
  const commands = entries.toReversed().flatMap(([path, entry]) => commandsFor(path, entry));
  await sh(["set -e", ...commands.map(commandLine)].join("\n"));
  return { handle, cloudId };
}
