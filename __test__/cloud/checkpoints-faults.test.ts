import { buffer } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { STORE, withShell } from "../support/checkpoints";
import { privateSandbox } from "../support/private-cloud";
import { DEBIAN } from "../support/sandboxes";

const MOMENTS = 6;
const fill = (word) => `for d in $(seq 15); do mkdir -p $d; for f in $(seq 30); do echo ${word} $d $f >$d/$f; done; done`;

async function guest(context, overrides = { image: DEBIAN }) {
  const sandbox = await privateSandbox(context, overrides);
  const places = ["/srv/a", "/srv/b"].map((cwd) => withShell(sandbox, { cwd, user: "agent" }));
  await Promise.all(places.map(({ workspace }) => workspace.create()));
  return { ...sandbox, ...places[0], other: places[1] };
}

describe.concurrent("a fault at any moment harms no checkpoint, and the call can be repeated", () => {
  test.for(["a kill", "a cut"])("%s", async (fault, context) => {
    const { workspace, sh, describe, other, cloud } = await guest(context);
    await sh(fill("base"));
    const [base, description] = [await workspace.checkpoint(), await describe()];
    const archive = await buffer(workspace.exportCheckpoint(base));
    const strike = () => (fault === "a cut" ? cloud.cutConnections() : sh("pkill -9 -f '^/dev/.msb-tools' || :"));
    const calls = {
      checkpoint: () => workspace.checkpoint(),
      restore: () => workspace.restore(base),
      copyTo: () => workspace.copyTo(other.workspace, { checkpoint: base }),
      importCheckpoint: () => other.workspace.importCheckpoint(archive),
      removeCheckpoint: async () => workspace.removeCheckpoint((await workspace.listCheckpoints()).at(1)),
    };
    let failures = 0;
    for (const [name, call] of Object.entries(calls)) {
      const began = performance.now();
      await call();
      const lastsMs = Math.max(performance.now() - began, 20);
      for (let moment = 0; moment < MOMENTS; moment++) {
        const word = `${name}${moment}`;
        await sh(`${fill(word)}; cd /srv/b; ${fill(`${word}b`)}`);
        const [changed, earlier] = [await describe(), (await workspace.listCheckpoints()).length];
        const [outcome] = await Promise.allSettled([call(), sleep((lastsMs * moment) / MOMENTS).then(strike)]);
        failures += Number(outcome.status === "rejected");
        // A call that was cut off may still be running.
        await sh("while pgrep -f '^/dev/.msb-tools' >/dev/null; do sleep 0.02; done").catch(() => {});
        const made = (await workspace.listCheckpoints()).slice(earlier);
        if (made.length > 0) await workspace.restore(made[0]);
        expect(await describe(), word).toBe(changed);
      }
      await Promise.all([workspace.restore(base), calls.copyTo()]);
      expect([await describe(), await other.describe()], name).toEqual([description, description]);
    }
    expect(failures).toBeGreaterThan(0);
    expect(await sh(`ls ${STORE}`, { user: 0 })).toBe("objects\nrecords\nseen\n");
  });

  test("a full disk", async (context) => {
    const { workspace, sh, other } = await guest(context, { diskMiB: 24 });
    await sh("head -c 2000000 /dev/urandom >large; echo 1 >small");
    const sums = () => sh("md5sum *");
    const [base, description] = [await workspace.checkpoint(), await sums()];
    const archive = await buffer(workspace.exportCheckpoint(base));
    await sh("head -c 1500000 /dev/urandom >large; echo 2 >small");
    const changed = await sums();
    const outcomes = new Set();
    for (const roomKiB of [0, 4, 8, 12, 700, 1468, 1476, 1484, 1500, 2500, 3500]) {
      await sh(`head -c ${roomKiB * 1024} /dev/zero >/var/tmp/room; cat /dev/zero >/var/tmp/fill 2>/dev/null || :; rm /var/tmp/room`);
      expect((await workspace.diff(base, { changesOnly: true })).changes).toHaveLength(2);
      for (const call of [() => workspace.checkpoint(), () => workspace.restore(base), () => workspace.copyTo(other.workspace, { checkpoint: base }), () => other.workspace.importCheckpoint(archive)]) {
        outcomes.add(await call().then(() => "done", ({ code }) => code));
      }
      const made = (await workspace.listCheckpoints()).slice(1);
      await sh("rm -f /var/tmp/fill /srv/b/*");
      if (made.length > 0) await workspace.restore(made[0]);
      expect(await sums(), `${roomKiB} KiB`).toBe(changed);
      // A removal needs no room.
      await sh("cat /dev/zero >/var/tmp/fill 2>/dev/null || :");
      for (const checkpoint of (await workspace.listCheckpoints()).slice(1)) await workspace.removeCheckpoint(checkpoint);
      await sh("rm /var/tmp/fill");
    }
    await workspace.restore(base);
    expect([await sums(), outcomes]).toEqual([description, new Set(["diskFull", "done"])]);
  });
});
