import { existsSync, readFileSync, readdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { FLAVOURS, GATE, SCRIPTS, failAt, openGate, pidOf, startGuest, until, type Guest } from "./guest";

/** An orphan, a child in a session of its own, and one that ignores TERM. */
const TREE = `(sleep 301 >/dev/null 2>&1 &); busybox setsid sleep 302 >/dev/null 2>&1 &
(busybox setsid sleep 303 &); (trap '' TERM; echo up; sleep 304) & wait`;

const isUp = (guest: Guest, id: string) => until(() => expect(guest.read(id, "out")).toContain("up\n"));
const isIdle = (guest: Guest) => until(async () => expect(await guest.processes()).toEqual([]));
const sleepers = async (guest: Guest) => (await guest.processes()).filter((line) => /^sleep 30\d$/.test(line));
const remove = (guest: Guest, id: string, script = SCRIPTS.remove) => guest.say(script, [guest.dir(id), "/proc"]);
const killAfter = (cs: number) => ({ extra: ["", "", String(cs), SCRIPTS.kill] });

describe.each(FLAVOURS)("ending runs under $name", (flavour) => {
  test("kill ends the whole tree and no other run, and can be repeated", async () => {
    const guest = await startGuest(flavour);
    await Promise.all([guest.admit("a", TREE), guest.admit("other", GATE)]);
    await isUp(guest, "a");
    expect(await Promise.all([guest.kill("a"), guest.kill("a")])).toEqual(["GONE", "GONE"]);
    expect(await sleepers(guest)).toEqual([]);
    expect(await guest.outcome("a")).toBe("killed EXIT 143");
    expect(await guest.kill("a")).toBe("GONE");
    expect(await guest.original.status("a")).toBe("EXIT 143");
    expect(await guest.status("other")).toBe("RUNNING");
    expect(await guest.kill("none")).toBe("MISSING");
  });

  test("the grace lets a command clean up, and its exit 0 is not a success", async () => {
    const guest = await startGuest(flavour);
    await guest.admit("a", "trap 'sleep .3; echo tidy; exit 0' TERM; echo up; while :; do sleep .1; done");
    await isUp(guest, "a");
    await guest.kill("a", 6000);
    expect(await guest.outcome("a")).toBe("killed EXIT 143");
    expect(guest.read("a", "out")).toContain("tidy");
  });

  test("a kill during admission keeps the command from starting", async () => {
    const guest = await startGuest(flavour);
    const admitted = guest.admit("a", ": >started", { script: failAt(SCRIPTS.admit, "published", GATE) });
    await until(() => guest.read("a", "pid"));
    expect(await guest.kill("a", 0)).toBe("GONE");
    openGate(guest);
    await admitted;
    expect(await guest.outcome("a")).toBe("killed EXIT 143");
    expect(existsSync(join(guest.home, "started"))).toBe(false);
  });

  test("kill clears what a finished or lost run left, and keeps its result", async () => {
    const guest = await startGuest(flavour);
    await guest.admit("done", "sleep 305 &");
    const pid = pidOf(await guest.admit("lost", "(sleep 306 >/dev/null 2>&1 &); echo up; sleep 307"));
    await Promise.all([guest.settles("done", "EXIT 0"), isUp(guest, "lost")]);
    await guest.say(`kill -9 ${pid}`);
    await guest.settles("lost", "LOST process-gone");
    for (const id of ["done", "lost"]) expect(await guest.kill(id)).toBe("GONE");
    expect(await sleepers(guest)).toEqual([]);
    expect([await guest.outcome("done"), await guest.outcome("lost")]).toEqual(["exited EXIT 0", "exited LOST process-gone"]);
  });

  test("kill spares a process that has the run's pid and group now", async () => {
    const guest = await startGuest(flavour);
    const pid = await guest.say("busybox setsid sh -c 'sleep 308; :' >/dev/null 2>&1 & echo $!");
    await until(async () => expect(await sleepers(guest)).toHaveLength(1));
    guest.record("reused", { pid, group: pid, start: "1", out: "" });
    guest.record("done", { pid, group: pid, start: "1", out: "", exit: "0" });
    for (const id of ["reused", "done"]) expect(await guest.kill(id, 0)).toBe("GONE");
    expect(await sleepers(guest)).toHaveLength(1);
  });

  test("kill ends a run that the original started", async () => {
    const guest = await startGuest(flavour);
    await guest.original.admit("a", "sleep 301 & echo up; wait");
    await isUp(guest, "a");
    expect(await guest.kill("a")).toBe("GONE");
    expect(await guest.outcome("a")).toBe("killed EXIT 143");
    await isIdle(guest);
  });

  test("a deadline ends the tree with no client, before the exit code shows", async () => {
    const guest = await startGuest(flavour);
    await guest.admit("a", TREE, killAfter(150));
    expect(await guest.outcome("a")).toBe("timed-out EXIT 143");
    expect(await sleepers(guest)).toEqual([]);
    await isIdle(guest);
  });

  test("a deadline is not brought on by the end of its sleep, and goes when the run does", async () => {
    const guest = await startGuest(flavour);
    await guest.admit("a", `${GATE}; exit 6`, killAfter(9e14));
    await until(async () => expect(await guest.processes()).toContain("sleep 3600"));
    await guest.say(`for p in /proc/[0-9]*; do [ "$(tr '\\0' ' ' <$p/cmdline)" = 'sleep 3600 ' ] && kill -9 \${p##*/}; done`);
    await until(async () => expect(await guest.processes()).toContain("sleep 3600"));
    openGate(guest);
    expect(await guest.outcome("a")).toBe("exited EXIT 6");
    await isIdle(guest);
  });

  test("neither a deadline nor a slow kill reaches a run that took the id since", async () => {
    const guest = await startGuest(flavour);
    const held = (point: string) => failAt(SCRIPTS.kill, point, `echo >>"${guest.home}/held"; until [ -e "${guest.home}/go" ]; do sleep .05; done`);
    const pid = pidOf(await guest.admit("a", "echo up", { extra: ["", "", "1", held("overdue")], script: failAt(SCRIPTS.admit, "ended", "sleep 999") }));
    await isUp(guest, "a");
    await guest.say(`kill -9 ${pid}`);
    await guest.settles("a", "LOST process-gone");
    const slow = guest.say(held("noted"), [guest.dir("a"), "/proc", "killed", "0"]);
    await until(() => expect(readFileSync(join(guest.home, "held"), "utf8")).toBe("\n\n"));
    expect(await remove(guest, "a")).toBe("REMOVED");
    await guest.admit("a", "echo up; sleep 301");
    await isUp(guest, "a");
    openGate(guest);
    await slow;
    await until(async () => expect((await guest.processes()).join()).not.toContain("timed-out 200 1"));
    expect(await sleepers(guest)).toHaveLength(1);
  });

  test("no staging folder is left by a run that deletes its record, or by a lost one whose pid is in use again", async () => {
    const guest = await startGuest(flavour);
    await guest.admit("a", `rm -r '${guest.dir("a")}'`);
    guest.record("lost", { pid: "1", start: "1" });
    guest.record("lost.1", {});
    expect(await remove(guest, "lost")).toBe("REMOVED");
    await until(() => expect(readdirSync(guest.stateDir)).toEqual([]));
  });

  test("a run's cgroup is open to its processes while its record is not, and none is left by a dead admission", async () => {
    const guest = await startGuest(flavour);
    await guest.say(": >/sys/fs/cgroup/cgroup.procs");
    await guest.admit("a", "", { script: failAt(SCRIPTS.admit, "staged", "kill -9 0") });
    const pid = pidOf(await guest.admit("a", GATE));
    expect(await guest.say(`stat -c %a "$1" /sys/fs/cgroup/msb-run-${pid}-*`, [guest.dir("a")])).toBe("700\n755");
    // The stand-in for the kernel's file would keep the folder from going.
    await until(async () => expect((await guest.call(`rm /sys/fs/cgroup/msb-run-${pid}-*/cgroup.procs`, [])).code).toBe(0));
    openGate(guest);
    await guest.settles("a", "EXIT 0");
    await until(async () => expect(await guest.processes()).toEqual([]));
    expect(await remove(guest, "a")).toBe("REMOVED");
    expect(await guest.say("ls /sys/fs/cgroup")).toBe("cgroup.procs");
  });

  test("remove refuses a live run, and frees the id of a finished one", async () => {
    const guest = await startGuest(flavour);
    await guest.admit("a", GATE);
    expect(await remove(guest, "a")).toBe("RUNNING");
    openGate(guest);
    await guest.settles("a", "EXIT 0");
    expect((await Promise.all([remove(guest, "a"), remove(guest, "a")])).toSorted()).toEqual(["MISSING", "REMOVED"]);
    expect(readdirSync(guest.stateDir)).toEqual([]);
    expect(await guest.admit("a", "true")).toMatch(/^ADMITTED/);
  });

  test("a remover whose lock kept another from deleting the record deletes it", async () => {
    const guest = await startGuest(flavour);
    guest.record("a", { exit: "0" });
    expect(await remove(guest, "a", failAt(SCRIPTS.remove, "unlocked", 'mv "$1" "$1.gone1"'))).toBe("MISSING");
    expect(readdirSync(guest.stateDir)).toEqual([]);
  });

  test("remove deletes a record that is a symbolic link, and its folder", async () => {
    const guest = await startGuest(flavour);
    guest.record("b", { exit: "0" });
    symlinkSync("b", join(guest.stateDir, "a"));
    expect(await remove(guest, "a")).toBe("REMOVED");
    expect(readdirSync(guest.stateDir)).toEqual([]);
  });

  test("a slow remover leaves alone the run that took the id since", async () => {
    const guest = await startGuest(flavour);
    guest.record("a", { exit: "0" });
    const pause = `: >"${guest.home}/paused"; until [ -e "${guest.home}/go" ]; do sleep .05; done`;
    const slow = remove(guest, "a", failAt(SCRIPTS.remove, "unlocked", pause));
    await until(() => expect(existsSync(join(guest.home, "paused"))).toBe(true));
    expect(await remove(guest, "a")).toBe("REMOVED");
    await guest.admit("a", "exit 8");
    await guest.settles("a", "EXIT 8");
    openGate(guest);
    expect(await slow).toBe("MISSING");
    expect(await guest.status("a")).toBe("EXIT 8");
  });

  test("a process that leaves its cgroup's list as 0 does not make the killer signal itself", async () => {
    const guest = await startGuest(flavour);
    const pid = pidOf(await guest.admit("a", "exit 0"));
    await guest.settles("a", "EXIT 0");
    const cgroup = `/sys/fs/cgroup/msb-run-${pid}-${guest.read("a", "start")}`;
    await guest.say(`mkdir ${cgroup}; cd ${cgroup}; echo 0 >cgroup.procs; echo populated 1 >cgroup.events; (sleep 1; echo populated 0 >cgroup.events) >/dev/null 2>&1 &`);
    expect(await guest.kill("a")).toBe("GONE");
  });

  test("the list has each record, and nothing else in the folder", async () => {
    const guest = await startGuest(flavour);
    const list = () => guest.say(SCRIPTS.list, [guest.stateDir, "/proc"]);
    expect(await list()).toBe("END");
    const hashed = `.${"a".repeat(64)}`;
    const done = pidOf(await guest.admit(hashed, "exit 1", { extra: ["long%20id"] }));
    const live = pidOf(await guest.original.admit("é", GATE));
    for (const stray of ["a.12", "a b"]) guest.record(stray, { cmd: "" });
    guest.record("notes", {});
    await guest.settles(hashed, "EXIT 1");
    const lines = (await list()).replaceAll(/\d{10} .*/g, "TIME").split("\n");
    const times = ["%C3%A9/pid", `${hashed}/pid`, `${hashed}/exit`].map((file) => `./${file} TIME`);
    expect(lines).toEqual([`%C3%A9 - ${live} exited RUNNING`, `${hashed} long%20id ${done} exited EXIT 1`, ...times, "END"]);
  });
});
