import { existsSync, readFileSync, readdirSync, statSync, utimesSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { FLAVOURS, GATE, SCRIPTS, failAt, openGate, pidOf, startGuest, until, type Guest } from "./guest";

const PAY = "echo x >>paid; exit 3";
const payments = (guest: Guest) => (existsSync(join(guest.home, "paid")) ? readFileSync(join(guest.home, "paid"), "utf8").length / 2 : 0);

describe.each(FLAVOURS)("admission under $name", (flavour) => {
  test("records a run in the shared format, private to its user", async () => {
    const guest = await startGuest(flavour);
    const command = `echo "$0 $#"; echo err >&2; cat; ${GATE}; exit 7\n\n`;
    const answer = await guest.call(SCRIPTS.admit, [command, guest.dir("a"), guest.stateDir, guest.shell, "/proc"]);
    expect(answer).toEqual({ code: 0, stdout: `ADMITTED ${guest.read("a", "pid")}\n`, stderr: "" });
    expect(await guest.status("a")).toBe("RUNNING");
    expect(guest.read("a", "cmd")).toBe(command);
    expect(guest.read("a", "boot")).toBe(readFileSync("/proc/sys/kernel/random/boot_id", "utf8"));
    expect(guest.read("a", "start")).toBe(await guest.say(`cut -d' ' -f22 /proc/${guest.read("a", "pid")}/stat`));
    openGate(guest);
    await guest.settles("a", "EXIT 7");
    expect(guest.read("a", "exit")).toBe("7");
    expect(guest.read("a", "out")).toBe(`${guest.shell} 0\nerr\n`);
    await until(() => expect(readdirSync(guest.stateDir)).toEqual(["a"]));
    for (const name of [".", ...readdirSync(guest.dir("a"))]) expect(statSync(join(guest.dir("a"), name)).mode & 0o077, name).toBe(0);
    await until(async () => expect(await guest.processes()).toEqual([]));
  });

  test("adopts the same command and refuses any other", async () => {
    const guest = await startGuest(flavour);
    const pid = pidOf(await guest.admit("a", PAY));
    await guest.settles("a", "EXIT 3");
    expect(await guest.admit("a", PAY)).toBe(`CLAIMED ${pid}`);
    for (const other of [`${PAY}\n`, "", "*"]) expect(await guest.admit("a", other)).toBe("CONFLICT");
    expect(payments(guest)).toBe(1);
  });

  test("of many submits at once, one is admitted and its equals adopt it", async () => {
    const guest = await startGuest(flavour);
    const commands = Array.from({ length: 12 }, (_, index) => `${PAY} # ${index % 2}`);
    const verdicts = await Promise.all(commands.map((command) => guest.admit("a", command)));
    const winner = verdicts.findIndex((verdict) => verdict.startsWith("ADMITTED"));
    const pid = pidOf(verdicts[winner]);
    expect(verdicts).toEqual(commands.map((command, index) =>
      index === winner ? `ADMITTED ${pid}` : command === commands[winner] ? `CLAIMED ${pid}` : "CONFLICT"));
    await guest.settles("a", "EXIT 3");
    expect(payments(guest)).toBe(1);
  });

  test("a wrapper killed at any step leaves a run that runs once or is lost", async () => {
    const guest = await startGuest(flavour);
    const die = "kill -9 0";
    const diesAt = (point: string) => failAt(SCRIPTS.admit, point, die);
    const steps = [
      ["unstaged", diesAt("unstaged"), "MISSING", "ADMITTED", "EXIT 3", "x\n"],
      ["staged", diesAt("staged"), "MISSING", "ADMITTED", "EXIT 3", "x\n"],
      ["claimed", diesAt("claimed"), "LOST process-gone", "CLAIMED", "LOST process-gone", ""],
      ["published", diesAt("published"), "LOST process-gone", "CLAIMED", "LOST process-gone", ""],
      ["answered", diesAt("answered"), "LOST process-gone", "CLAIMED", "LOST process-gone", ""],
      ["ran", diesAt("ran"), "LOST process-gone", "CLAIMED", "LOST process-gone", "x\n"],
      ["recorded", diesAt("recorded"), "EXIT 3", "CLAIMED", "EXIT 3", "x\n"],
    ];
    await Promise.all(steps.map(async ([id, script, first, verdict, last, paid]) => {
      const command = `echo x >>${id}; exit 3`;
      writeFileSync(join(guest.home, id), "");
      await guest.admit(id, command, { script });
      await guest.settles(id, first);
      expect(await guest.admit(id, command), id).toMatch(new RegExp(`^${verdict} \\d+$`));
      await guest.settles(id, last);
      expect(readFileSync(join(guest.home, id), "utf8"), id).toBe(paid);
    }));
  });

  if (!flavour.appletsWithout?.includes("setsid")) test("a dropped connection does not interrupt admission", async () => {
    const guest = await startGuest(flavour);
    await guest.admit("a", PAY, { script: failAt(SCRIPTS.admit, "staged", 'kill -9 "-$MSB_RUN_LAUNCHER"') });
    await guest.settles("a", "EXIT 3");
    expect(payments(guest)).toBe(1);
  });

  if (!flavour.appletsWithout?.includes("setsid")) test("a dropped submission that lost the claim does not start once that run is removed", async () => {
    const guest = await startGuest(flavour);
    guest.record("a", {});
    const dropAndRemove = 'kill -9 "-$MSB_RUN_LAUNCHER"; while kill -0 "$MSB_RUN_LAUNCHER"; do sleep .01; done 2>/dev/null; rmdir "$dir"';
    await guest.admit("a", PAY, { script: failAt(SCRIPTS.admit, "outrun", dropAndRemove) });
    await until(async () => expect(await guest.processes()).toEqual([]));
    expect([payments(guest), readdirSync(guest.stateDir)]).toEqual([0, []]);
  });

  test("a claimant that stalls is running meanwhile, and does not start once another has given it up", async () => {
    const guest = await startGuest(flavour);
    const stalled = guest.admit("a", PAY, { script: failAt(SCRIPTS.admit, "claimed", GATE) });
    await guest.settles("a", "RUNNING");
    const adopted = await guest.admit("a", PAY);
    expect(adopted).toMatch(/^CLAIMED \d+$/);
    openGate(guest);
    expect(await stalled).toBe(adopted);
    await guest.settles("a", "LOST process-gone");
    expect(payments(guest)).toBe(0);
  });

  test("a claim that the original abandoned ends as lost", async () => {
    const guest = await startGuest(flavour);
    const claims = { bare: {}, empty: { cmd: "", pid: "" }, same: { cmd: PAY }, other: { cmd: "true" }, old: {} };
    for (const [id, files] of Object.entries(claims)) guest.record(id, files);
    utimesSync(guest.dir("old"), 1, 1);
    expect(await guest.status("old")).toBe("LOST process-gone");
    await Promise.all([
      expect(guest.admit("other", PAY)).resolves.toBe("CONFLICT"),
      ...["bare", "empty", "same"].map(async (id) => {
        expect(await guest.admit(id, PAY), id).toMatch(/^CLAIMED \d+$/);
        await guest.settles(id, "LOST process-gone");
      }),
    ]);
    expect(payments(guest)).toBe(0);
  });

  test("the command sees the environment and umask of a plain exec, whatever they are", async () => {
    const guest = await startGuest(flavour);
    const names = new Set([...Object.values(SCRIPTS).join("\n").matchAll(/\b([a-z_]+)=/g)].map((match) => match[1]));
    const env = {
      ...Object.fromEntries([...names, "cmd", "dir"].map((name) => [name, `my ${name} *\n'`])),
      PATH: "/nowhere", IFS: "1/e", CDPATH: "/", LC_ALL: "C.UTF-8", SHELLOPTS: "errexit:noclobber:noglob:nounset", OLDPWD: "/usr", _: "mine",
    };
    const command = "umask; /usr/bin/env | /usr/bin/sort; exit 4";
    const direct = await guest.call(command, [], { env });
    expect(direct.stdout).toContain("cmd=my cmd");
    expect(await guest.admit("a", command, { env, extra: ["", "", "6000", SCRIPTS.kill] })).toMatch(/^ADMITTED/);
    await until(async () => expect(await guest.say(SCRIPTS.status, [guest.dir("a"), "/proc"], { env })).toBe("EXIT 4"));
    expect((await guest.call(SCRIPTS.log, [join(guest.dir("a"), "out"), "200001"], { env })).stdout).toBe(direct.stdout);
    expect(await guest.admit("a", command, { env })).toMatch(/^CLAIMED/);
  });

  test("a command that signals its own group still gets its exit code recorded", async () => {
    const guest = await startGuest(flavour);
    await guest.admit("a", `${GATE}; kill 0; sleep 60`);
    openGate(guest);
    expect(await guest.outcome("a")).toBe("exited EXIT 143");
  });

  test("an 8 MiB command comes as a file, and is compared to its last byte", async () => {
    const guest = await startGuest(flavour);
    const file = join(guest.home, "staged");
    const submit = (ending: string) => {
      writeFileSync(file, `#${"é".repeat(4 * 1024 * 1024 - 20)}\n${PAY}${ending}`);
      return guest.admit("a", `. '${guest.dir("a")}/cmd'`, { extra: ["", file] });
    };
    const pid = pidOf(await submit(""));
    await guest.settles("a", "EXIT 3");
    expect(await submit("")).toBe(`CLAIMED ${pid}`);
    expect(await submit("\n")).toBe("CONFLICT");
    expect(existsSync(file)).toBe(false);
    expect(payments(guest)).toBe(1);
  });

  test("a folder that cannot hold records is no conflict", async () => {
    const guest = await startGuest(flavour);
    const answer = await guest.call(SCRIPTS.admit, [PAY, "/proc/x/a", "/proc/x", guest.shell, "/proc"]);
    expect(answer).toMatchObject({ stdout: "UNUSABLE\n", stderr: expect.stringContaining("/proc/x") });
    guest.record("", { file: "" });
    expect(await guest.admit("file", PAY)).toBe("UNUSABLE");
    expect(payments(guest)).toBe(0);
  });

  test("a full disk ends in an exit code, refuses new runs, and is mended by removal", async () => {
    const guest = await startGuest(flavour);
    await guest.call('mkdir "$1" && mount -t tmpfs -o size=256k none "$1"', [guest.stateDir], { root: true });
    const flood = "head -c 1000000 /dev/zero; exit 5";
    const pid = pidOf(await guest.admit("a", flood));
    expect(await guest.outcome("a")).toBe("exited EXIT 5");
    expect(await guest.original.status("a")).toBe("EXIT 5");
    expect(await guest.admit("a", flood)).toBe(`CLAIMED ${pid}`);
    expect(await guest.admit("b", PAY)).toBe("UNUSABLE");
    expect(await guest.say(SCRIPTS.remove, [guest.dir("a"), "/proc"])).toBe("REMOVED");
    expect(await guest.admit("b", PAY)).toMatch(/^ADMITTED/);
  });

  test("this package and the original poll and adopt each other's runs", async () => {
    const guest = await startGuest(flavour);
    const command = `echo hi; ${GATE}; ${PAY}`;
    const ours = pidOf(await guest.admit("ours", command));
    const theirs = pidOf(await guest.original.admit("theirs", command));
    expect(await guest.original.admit("ours", command)).toBe(`CLAIMED ${ours}`);
    expect(await guest.admit("theirs", command)).toBe(`CLAIMED ${theirs}`);
    expect([await guest.original.status("ours"), await guest.status("theirs")]).toEqual(["RUNNING", "RUNNING"]);
    openGate(guest);
    expect([await guest.outcome("ours"), await guest.outcome("theirs")]).toEqual(["exited EXIT 3", "exited EXIT 3"]);
    expect([await guest.original.status("ours"), await guest.original.log("ours")]).toEqual(["EXIT 3", "hi\n"]);
    expect(payments(guest)).toBe(2);
  });

  test("racing the original for a session id runs the command once", async () => {
    const guest = await startGuest(flavour);
    // Staggered, so that each side wins some.
    const ids = ["a", "b", "c", "d", "e", "f"];
    await Promise.all(ids.map(async (id, index) => {
      const theirs = new Promise((resolve) => setTimeout(resolve, index * 20)).then(() => guest.original.admit(id, PAY));
      const verdicts = await Promise.all([guest.admit(id, PAY), theirs]);
      expect(verdicts.filter((verdict) => verdict.startsWith("ADMITTED"))).toHaveLength(1);
      expect(verdicts[0]).not.toBe("CONFLICT");
      await guest.settles(id, "EXIT 3");
    }));
    expect(payments(guest)).toBe(ids.length);
  });
});
