import { mkdirSync, readFileSync, readdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import released from "../released/a0543bb/scripts.json";
import { FLAVOURS, SCRIPTS, faultBefore, startGuest, until } from "./guest";

async function startLeases(flavour) {
  const guest = await startGuest(flavour);
  const [folder, copy] = [join(guest.home, "lib", "one"), join(guest.home, "tmp", "one")];
  const ask = (action, holder, { ttlCs = 60_000, script = SCRIPTS.lease, args = action === "acquire" ? ["-", "-", "1"] : [] } = {}) =>
    guest.say(script, [folder, copy, action, `n-${holder}`, String(ttlCs), ...args]).then((said) => said.replace(/ (n-\w+|- held)$/, ""));
  const askAsReleased = (action, holder, ttlCs = 60_000) => guest.say(released.lease, [copy, action, holder, String(ttlCs)]);
  return { guest, folder, copy, ask, askAsReleased };
}

describe.each(FLAVOURS)("a lease under $name", (flavour) => {
  test("has one holder, and its token rises with each", async () => {
    const { ask } = await startLeases(flavour);
    const steps = [
      ["acquire", "a", "HELD 1"], ["acquire", "a", "HELD 1"], ["acquire", "b", "BUSY"], ["renew", "b", "LOST"],
      ["renew", "a", "HELD 1"], ["release", "a", "RELEASED"], ["renew", "a", "LOST"], ["acquire", "b", "HELD 2"],
      ["release", "a", "LOST"], ["acquire", "c", "BUSY"],
    ];
    for (const [action, holder, verdict] of steps) expect(await ask(action, holder), `${action} ${holder}`).toBe(verdict);
    expect([await ask("resume", "d", { ttlCs: 1, args: ["2"] }), await sleep(50), await ask("acquire", "c")]).toEqual(["HELD 2", undefined, "BUSY"]);
    await ask("acquire", "b", { ttlCs: 5 });
    await until(async () => expect(await ask("acquire", "c")).toBe("HELD 3"));
    expect(await ask("renew", "b")).toBe("LOST");
  });

  test("goes to one of many who ask at once, of either release", async () => {
    const { ask, askAsReleased } = await startLeases(flavour);
    const verdicts = await Promise.all(Array.from({ length: 16 }, (_, index) => (index % 2 ? ask : askAsReleased)("acquire", `h${index}`)));
    expect(verdicts.toSorted()).toEqual([...Array(15).fill("BUSY"), "HELD 1"]);
  });

  test("passes between a0543bb's holders and ours", async () => {
    const { ask, askAsReleased: old } = await startLeases(flavour);
    const steps = [
      [old, "acquire", "a", "HELD 1"], [ask, "acquire", "b", "BUSY"], [old, "renew", "a", "HELD 1"], [old, "release", "a", "RELEASED"],
      [ask, "acquire", "b", "HELD 2"], [old, "acquire", "c", "BUSY"], [old, "renew", "a", "LOST"], [ask, "release", "b", "RELEASED"],
      [old, "acquire", "c", "HELD 3"], [ask, "renew", "b", "LOST"], [ask, "acquire", "d", "BUSY"],
    ];
    for (const [by, action, holder, verdict] of steps) expect(await by(action, holder), `${action} ${holder}`).toBe(verdict);
  });

  test("keeps its holder and its token when the temporary folder is emptied", async () => {
    const { ask, askAsReleased, copy } = await startLeases(flavour);
    for (const [action, holder] of [["acquire", "a"], ["release", "a"], ["acquire", "b"]]) await ask(action, holder);
    rmSync(copy, { recursive: true });
    expect([await ask("acquire", "c"), await ask("renew", "b"), await askAsReleased("acquire", "d")]).toEqual(["BUSY", "HELD 2", "BUSY"]);
    await ask("release", "b");
    rmSync(copy, { recursive: true });
    await askAsReleased("acquire", "d");
    expect(await ask("acquire", "c")).toBe("BUSY");
    await askAsReleased("release", "d");
    expect(await ask("acquire", "c")).toBe("HELD 3");
  });

  test("is not blocked by a holder that was killed inside the lock", async () => {
    const { ask, folder, copy } = await startLeases(flavour);
    expect(await ask("acquire", "a", { script: faultBefore(SCRIPTS.lease, "store && store_copy", "kill -9 $$") })).toBe("");
    expect(await ask("acquire", "b")).toBe("HELD 1");
    expect([readdirSync(folder), readdirSync(copy)]).toEqual([["lease"], ["lease"]]);
  });

  test("lasts by the wall clock after a restart, and the token goes on", async () => {
    const { ask, folder } = await startLeases(flavour);
    await ask("acquire", "a");
    const file = join(folder, "lease");
    const wallEnd = readFileSync(file, "utf8").split(" ")[4];
    writeFileSync(file, `41 n-a earlier-boot 0 ${wallEnd} - 100 -\n`);
    expect(await ask("acquire", "b")).toBe("BUSY");
    writeFileSync(file, "41 n-a earlier-boot 99999999999 1 - 100 -\n");
    expect(await ask("acquire", "b")).toBe("HELD 42");
    writeFileSync(file, "damaged\n");
    expect(await ask("acquire", "c")).toBe("");
  });

  test("refuses a link in a folder's place", async () => {
    const { guest, ask, folder, copy } = await startLeases(flavour);
    for (const [path, verdict] of [[copy, ""], [folder, "NO_FOLDER"]]) {
      rmSync(path, { recursive: true, force: true });
      mkdirSync(join(path, ".."), { recursive: true });
      symlinkSync(guest.home, path);
      expect(await ask("acquire", "a")).toBe(verdict);
    }
  });
});
