// Checkpoints beside git doing the same, in one guest.

import assert from "node:assert/strict";
import { DEBIAN } from "../testbed/images.mjs";
import { cloud, collect, runtime } from "./measuring.mjs";
import { EDITED, npmTree } from "./npm-tree.mjs";
import { RTT_MS } from "./report.mjs";
import { median, rounded } from "./stats.mjs";
import { ROUNDS, timed } from "./work.mjs";

const SAMPLES = 25;
/** The repository is outside the folder, as the store is. */
const GIT_ENV = { GIT_DIR: "/var/tmp/git", GIT_WORK_TREE: "." };
const GIT_CHECKPOINT = "git add -A -f && git write-tree";

async function guestWithTree() {
  // A round trip would hide a difference.
  await cloud.setRtt(0);
  const handle = await runtime.launch({ image: DEBIAN });
  await runtime.uploadDirectory(handle, npmTree(), "/srv/tree");
  /** @param {string} command */
  async function sh(command, cwd = "/srv/tree") {
    const { output, exitCode } = await runtime.exec(handle, command, { cwd, env: GIT_ENV });
    assert.equal(exitCode, 0, output);
    return output.trim();
  }
  /** The pause lets the files' clock move on, which git and we both wait for. */
  const editThree = (top = ".") => sh(`for file in ${EDITED.join(" ")}; do echo $$ >>${top}/$file; done; sleep 0.02`);
  return { handle, sh, editThree, workspace: runtime.workspace(handle, { cwd: "/srv/tree" }) };
}

/** @param {number[][]} pairs @returns {number[]} ours and git's */
const medians = (pairs) => [0, 1].map((side) => median(pairs.map((pair) => pair[side])));

/** @type {Record<string, () => Promise<import("./measuring.mjs").Row>>} */
export const CHECKPOINT_MEASURES = {
  async checkpoints() {
    const { handle, sh, editThree, workspace } = await guestWithTree();
    const storeKiB = async () => Number.parseInt(await sh("du -sk $(echo /var/lib/microsandbox-*/checkpoints-1000)"));
    const first = medians(await collect(ROUNDS, async () => {
      for (const checkpoint of await workspace.listCheckpoints()) await workspace.removeCheckpoint(checkpoint);
      await sh("rm -rf $GIT_DIR; git init -q; sleep 1");
      return [await timed(() => workspace.checkpoint()), await timed(() => sh(GIT_CHECKPOINT))];
    }));
    const [base, tree, baseKiB] = [await workspace.checkpoint(), await sh(GIT_CHECKPOINT), await storeKiB()];
    /** @param {() => Promise<unknown>} ours @param {string} git @param {() => Promise<unknown>} [between] */
    const beside = async (ours, git, between) => medians(await collect(SAMPLES, async () => {
      await editThree();
      const oursMs = await timed(ours);
      await between?.();
      return [oursMs, await timed(() => sh(git))];
    }));
    const checkpoint = await beside(() => workspace.checkpoint(), GIT_CHECKPOINT);
    const addedKiB = ((await storeKiB()) - baseKiB) / SAMPLES;
    const editedKiB = Number.parseInt(await sh(`du -ck ${EDITED.join(" ")} | tail -1`));
    const diff = await beside(() => workspace.diff(base), `git add -A -f && git diff --cached --binary ${tree}`);
    // Git must first record the present state too, or it would lose that and leave new files behind.
    const restore = await beside(() => workspace.restore(base), `${GIT_CHECKPOINT} && git read-tree -u --reset ${tree}`, editThree);
    const bare = await beside(() => workspace.restore(base), `git read-tree -u --reset ${tree}`, editThree);

    await cloud.setRtt(10 * RTT_MS);
    const calls = [() => workspace.checkpoint(), () => workspace.diff(base), () => workspace.restore(base)];
    let trips = 0;
    for (const call of calls) trips = Math.max(trips, (await editThree().then(() => timed(call))) / (10 * RTT_MS));
    await runtime.destroy(handle);

    const show = (/** @type {number[]} */ [ours, git]) => `${rounded(ours)} ms against ${rounded(git)} ms: ${rounded(git / ours)}×`;
    const growth = `${rounded(addedKiB)} KiB more for ${editedKiB} KiB of files, in a store of ${rounded(baseKiB / 1024)} MiB`;
    return {
      title: "Checkpoints of an npm tree beside git, with no delay: the first, and with 3 files changed",
      result: `First: ${show(first)}. Checkpoint: ${show(checkpoint)}. Diff: ${show(diff)}. Restore: ${show(restore)}, or beside \`read-tree\` alone ${show(bare)}. ${rounded(trips)} round trips at most. ${growth}`,
      target: "2× for the first and 1× for the rest, in 2 round trips; the files and 1%",
      isMet: first[1] >= 2 * first[0] && [checkpoint, diff, bare].every(([ours, git]) => ours <= git) && trips <= 2 && addedKiB <= editedKiB + baseKiB / 100,
    };
  },

  async "checkpoint-growth"() {
    const { handle, sh, editThree, workspace } = await guestWithTree();
    await collect(100, () => editThree().then(() => workspace.checkpoint()));
    // A second guest stays at its second checkpoint. The two take turns, since the machine's speed drifts.
    const young = await guestWithTree();
    let last = await young.workspace.checkpoint();
    const [late, early] = medians(await collect(SAMPLES, async () => {
      await Promise.all([editThree(), young.editThree()]);
      const lateMs = await timed(() => workspace.checkpoint());
      const previous = last;
      const earlyMs = await timed(async () => (last = await young.workspace.checkpoint()));
      await young.workspace.removeCheckpoint(previous);
      return [lateMs, earlyMs];
    }));
    await runtime.destroy(young.handle);

    await runtime.exec(handle, "mkdir /srv/large && chown agent /srv/large", { user: 0 });
    await sh("for copy in 0 1 2 3 4 5 6 7 8 9; do cp -a /srv/tree $copy; done; sleep 1", "/srv/large");
    const large = runtime.workspace(handle, { cwd: "/srv/large" });
    await large.checkpoint();
    const tenfold = median(await collect(SAMPLES, () => editThree("/srv/large/0").then(() => timed(() => large.checkpoint()))));
    await runtime.destroy(handle);
    return {
      title: "A checkpoint with 3 files changed: the hundredth beside the second, and in ten times the files",
      result: `${rounded(late)} ms against ${rounded(early)} ms: ${rounded(late / early)}×. ${rounded(tenfold)} ms: ${rounded(tenfold / early)}×`,
      target: "no growth, where 1.1× allows for noise; 11× at most",
      isMet: late / early <= 1.1 && tenfold / early <= 11,
    };
  },
};
