import { mkdirSync, readFileSync, readdirSync, readlinkSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { FLAVOURS, SCRIPTS, faultBefore, startGuest, until, type Guest } from "./guest";

const homeOf = (guest: Guest, sandbox: string) => join(guest.home, "var", sandbox);
const link = (guest: Guest, sandbox: string) => guest.say(SCRIPTS.link, [guest.stateDir, homeOf(guest, sandbox)]);
const lease = (guest: Guest, action: string, holder: string, ttlCs = 60_000, script = SCRIPTS.lease) =>
  guest.say(script, [homeOf(guest, "one"), action, holder, String(ttlCs)]);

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
    expect([await link(guest, "one"), await lease(guest, "acquire", "a")]).toEqual(["", ""]);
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

  test("a lease has one holder, and its token rises with each", async () => {
    const guest = await startGuest(flavour);
    const steps = [
      ["acquire", "a", "HELD 1"], ["acquire", "a", "HELD 1"], ["acquire", "b", "BUSY"], ["renew", "b", "LOST"],
      ["renew", "a", "HELD 1"], ["release", "a", "RELEASED"], ["renew", "a", "LOST"], ["acquire", "b", "HELD 2"],
      ["release", "a", "LOST"], ["acquire", "c", "BUSY"],
    ];
    for (const [action, holder, verdict] of steps) expect(await lease(guest, action, holder), `${action} ${holder}`).toBe(verdict);
    await lease(guest, "renew", "b", 5);
    await until(async () => expect(await lease(guest, "acquire", "c")).toBe("HELD 3"));
    expect(await lease(guest, "renew", "b")).toBe("LOST");
  });

  test("of many who ask at once, one gets the lease", async () => {
    const guest = await startGuest(flavour);
    const verdicts = await Promise.all(Array.from({ length: 16 }, (_, index) => lease(guest, "acquire", `h${index}`)));
    expect(verdicts.toSorted()).toEqual([...Array(15).fill("BUSY"), "HELD 1"]);
  });

  test("a holder killed inside the lock blocks nobody", async () => {
    const guest = await startGuest(flavour);
    expect(await lease(guest, "acquire", "a", 60_000, faultBefore(SCRIPTS.lease, 'store "$token', "kill -9 $$"))).toBe("");
    expect(await lease(guest, "acquire", "b")).toBe("HELD 1");
    expect(readdirSync(homeOf(guest, "one"))).toEqual(["lease"]);
  });

  test("after a restart a lease lasts by the wall clock, and the token goes on", async () => {
    const guest = await startGuest(flavour);
    await lease(guest, "acquire", "a");
    const file = join(homeOf(guest, "one"), "lease");
    const wallEnd = readFileSync(file, "utf8").trim().split(" ")[4];
    writeFileSync(file, `41 a earlier-boot 0 ${wallEnd}\n`);
    expect(await lease(guest, "acquire", "b")).toBe("BUSY");
    writeFileSync(file, "41 a earlier-boot 99999999999 1\n");
    expect(await lease(guest, "acquire", "b")).toBe("HELD 42");
    writeFileSync(file, "");
    expect(await lease(guest, "acquire", "c")).toBe("");
  });
});
