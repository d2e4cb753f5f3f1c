import { mkdirSync, readdirSync, readlinkSync, rmSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { FLAVOURS, SCRIPTS, startGuest, type Guest } from "./guest";

const homeOf = (guest: Guest, sandbox: string) => join(guest.home, "var", sandbox);
const link = (guest: Guest, sandbox: string) => guest.say(SCRIPTS.link, [guest.stateDir, homeOf(guest, sandbox)]);

async function finishRun(guest: Guest, id: string) {
  await guest.admit(id, "exit 3");
  await guest.settles(id, "EXIT 3");
}

describe.each(FLAVOURS)("a sandbox's own folder under $name", (flavour) => {
  test("keeps runs when the default path is wiped, and not for a copy of the sandbox", async () => {
    const guest = await startGuest(flavour);
    expect(await Promise.all([1, 2, 3, 4].map(() => link(guest, "one")))).toEqual(Array(4).fill("LINKED"));
    expect(readdirSync(readlinkSync(guest.stateDir))).toEqual([]);
    expect(statSync(homeOf(guest, "one")).mode & 0o777).toBe(0o700);
    await finishRun(guest, "a");
    rmSync(guest.stateDir);
    await link(guest, "one");
    expect(await guest.original.status("a")).toBe("EXIT 3");
    expect(await link(guest, "copy")).toBe("LINKED");
    expect(await guest.status("a")).toBe("MISSING");
  });

  test("a real directory at the default path serves its runs and the earlier ones", async () => {
    const guest = await startGuest(flavour);
    await link(guest, "one");
    await finishRun(guest, "earlier");
    rmSync(guest.stateDir);
    await guest.original.admit("theirs", "exit 4");
    expect(await link(guest, "one")).toBe("DIRECTORY");
    await guest.settles("theirs", "EXIT 4");
    expect(await guest.admit("earlier", "exit 3")).toMatch(/^CLAIMED/);
    expect(await guest.say(SCRIPTS.remove, [guest.dir("earlier"), "/proc"])).toBe("REMOVED");
    await link(guest, "one");
    expect(readdirSync(guest.stateDir)).toEqual(["theirs"]);
  });

  test("a link in the folder's place is refused", async () => {
    const guest = await startGuest(flavour);
    mkdirSync(join(guest.home, "var"));
    symlinkSync(guest.home, homeOf(guest, "one"));
    expect(await link(guest, "one")).toBe("");
  });

  test("a chosen state folder starts empty in a copy of the sandbox", async () => {
    const guest = await startGuest(flavour);
    const adopt = (owner: string) => guest.say(SCRIPTS.adopt, [guest.stateDir, owner]);
    await finishRun(guest, "a");
    guest.record("notes", { keep: "me" });
    for (const owner of ["one", "one"]) expect(await adopt(owner)).toBe("DIRECTORY");
    expect(await guest.status("a")).toBe("EXIT 3");
    await Promise.all([adopt("copy"), adopt("copy")]);
    expect(readdirSync(guest.stateDir).toSorted()).toEqual([".owner-copy", ".runs-of-one", "notes"]);
  });
});
