import { mkdirSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { FLAVOURS, GATE, SCRIPTS, failAt, openGate, pidOf, startGuest, until } from "./guest";

const stat = (ticks: string, name = "sh", mode = "S") => `1 (${name}) ${mode} ${"0 ".repeat(18)}${ticks} 0 0\n`;

describe.each(FLAVOURS)("status under $name", (flavour) => {
  test("reads every state of a record, with identity from the given procfs", async () => {
    const guest = await startGuest(flavour);
    const live = { pid: "1", start: "77" };
    const cases: [Record<string, string>, string | null, string][] = [
      [{ exit: "7\n", boot: "old" }, null, "EXIT 7"],
      [{ exit: "x\\n" }, null, "EXIT x\\n"],
      [{ ...live, boot: "old\n" }, stat("77"), "LOST sandbox-restarted"],
      [{ ...live, boot: "new" }, stat("77"), "RUNNING"],
      [{ ...live, boot: "" }, stat("77", "a) b\n) c"), "RUNNING"],
      [{}, null, "RUNNING"],
      [{ cmd: "", pid: "", exit: "" }, null, "RUNNING"],
      [{ pid: "1" }, null, "RUNNING"],
      [{ ...live, exit: "" }, stat("77"), "RUNNING"],
      [live, null, "UNKNOWN starttime-unreadable"],
      [live, "1 (sh) S 0 0", "UNKNOWN starttime-unreadable"],
      [live, "7 ".repeat(30), "UNKNOWN starttime-unreadable"],
      [live, stat("78"), "LOST pid-reused"],
      [live, stat("77", "sh", "Z"), "LOST process-gone"],
      [{ pid: "30000", exit: "" }, null, "EXIT unreadable"],
      ...["30000", "0", "-1", "x"].map((pid): [Record<string, string>, null, string] => [{ pid }, null, "LOST process-gone"]),
    ];
    const proc = join(guest.home, "proc");
    for (const folder of ["1", "sys/kernel/random"]) mkdirSync(join(proc, folder), { recursive: true });
    writeFileSync(join(proc, "sys/kernel/random/boot_id"), "new\n");
    for (const [index, [files, line, expected]] of cases.entries()) {
      guest.record(`r${index}`, files);
      if (line) writeFileSync(join(proc, "1/stat"), line);
      else rmSync(join(proc, "1/stat"), { force: true });
      expect(await guest.call(SCRIPTS.status, [guest.dir(`r${index}`), proc]), JSON.stringify([files, line]))
        .toEqual({ code: 0, stdout: `${expected}\n`, stderr: "" });
    }
    expect(await guest.status("none")).toBe("MISSING");
  });

  test("a run is admitted and polled with a procfs that knows nothing", async () => {
    const guest = await startGuest(flavour);
    const proc = join(guest.home, "nothing");
    await guest.admit("a", GATE, { proc });
    expect(guest.read("a", "boot")).toBe("");
    expect(() => guest.read("a", "start")).toThrow("ENOENT");
    expect(await guest.status("a", proc)).toBe("RUNNING");
    openGate(guest);
    await guest.settles("a", "EXIT 0");
  });

  test.each([true, false])("a killed wrapper is lost (reaped: %s)", async (reaps) => {
    const guest = await startGuest(flavour, { reaps });
    const pid = pidOf(await guest.admit("a", `echo up; ${GATE}`));
    await until(() => expect(guest.read("a", "out")).toBe("up\n"));
    await guest.say(`kill -9 ${pid}`);
    await guest.settles("a", "LOST process-gone");
    if (!reaps) expect(await guest.original.status("a")).toBe("RUNNING");
    openGate(guest);
    await until(async () => expect(await guest.processes()).toEqual([]));
    expect(await guest.status("a")).toBe("LOST process-gone");
  });

  test.each(["uninspected", "inspected"])("a run that ends while its process is %s gives its exit code", async (point) => {
    const guest = await startGuest(flavour);
    await guest.admit("a", `${GATE}; exit 9`);
    const script = failAt(SCRIPTS.status, point, ': >go; while [ -e "/proc/$pid" ]; do sleep .05; done');
    expect(await guest.say(script, [guest.dir("a"), "/proc"])).toBe("EXIT 9");
  });

  test("a poll starts no process", async () => {
    const guest = await startGuest(flavour);
    guest.record("live", { pid: "1", start: await guest.say("cut -d' ' -f22 /proc/1/stat") });
    guest.record("done", { exit: "0" });
    const script = `${SCRIPTS.status}read -r _ _ _ _ last </proc/loadavg; echo $((last - $$))`;
    expect(await guest.say(script, [guest.dir("live"), "/proc"])).toBe("RUNNING\n0");
    expect(await guest.say(script, [guest.dir("done"), "/proc"])).toBe("EXIT 0\n0");
  });

  test("the log is read from a regular file only", async () => {
    const guest = await startGuest(flavour);
    guest.record("a", { out: "0123456789" });
    const path = (name: string) => join(guest.dir("a"), name);
    symlinkSync("out", path("link"));
    const tail = (name: string) => guest.call(SCRIPTS.log, [path(name), "4"]);
    expect(await tail("out")).toMatchObject({ code: 0, stdout: "6789" });
    expect(await tail("absent")).toMatchObject({ code: 0, stdout: "" });
    for (const name of ["link", "."]) expect(await tail(name)).toMatchObject({ code: 1, stdout: "" });
    expect(await guest.say(SCRIPTS.read, [path("out"), "3", "2"])).toBe("32 33");
    expect(await guest.call(SCRIPTS.read, [path("link"), "3", "2"])).toMatchObject({ code: 1, stdout: "" });
  });

  test("a watch answers when the log grows, the hold passes or the run ends", async () => {
    const guest = await startGuest(flavour);
    const pid = pidOf(await guest.admit("a", `printf abc; ${GATE}; exit 2`));
    const watch = (holdCs: string, bytes: string) => guest.say(SCRIPTS.watch, [guest.dir("a"), "/proc", holdCs, ".05", bytes]);
    const stamp = `${guest.read("a", "start")}\n${guest.read("a", "boot").trim()}`;
    expect(await watch("6000", "0")).toBe(`3 ${pid} exited RUNNING\n${stamp}`);
    expect(await watch("10", "3")).toBe(`3 ${pid} exited RUNNING\n${stamp}`);
    const held = watch("6000", "3");
    await until(async () => expect((await guest.processes()).join()).toContain("INTERVAL_S"));
    openGate(guest);
    expect(await held).toBe(`3 ${pid} exited EXIT 2\n${stamp}`);
  });
});
