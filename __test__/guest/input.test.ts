import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { faultBefore, FLAVOURS, GATE, openGate, pidOf, SCRIPTS, startGuest, until } from "./guest";

/** An interactive run with a log for stderr. */
async function startRun(flavour, command = "cat") {
  const guest = await startGuest(flavour);
  const pid = pidOf(await guest.admit("a", command, { extra: [...Array(7).fill(""), SCRIPTS.feeder, "1"] }));
  let calls = 0;
  /** Its text is its digest too. */
  function write(key, text, { script = SCRIPTS.write, bytes = text.length, ageCs = 0 } = {}) {
    const [file, call] = [join(guest.home, `stdin-${++calls}`), `call-${calls}`];
    writeFileSync(file, text);
    return guest.say(`exec <${file}\n${script}`, [guest.dir("a"), "/proc", String(ageCs), `key-${key}`, text, call, String(bytes)]);
  }
  const end = () => guest.say(SCRIPTS.write, [guest.dir("a"), "/proc", "0"]);
  return { guest, pid, write, end };
}

describe.for(FLAVOURS)("a run's input under $name", (flavour) => {
  test("a writer that dies at any step leaves all or nothing, and blocks nobody", async () => {
    const { guest, write, end } = await startRun(flavour);
    const steps = ["cat >$draft", "lock ||", "get in/last", '[ "$size" = "$7" ]', 'echo "$5 $6"', 'mv "$draft"', "finish WRITTEN"];
    const afterCommit = SCRIPTS.write.replace(/^wake$/m, () => "kill -9 $$");
    const dying = [...steps.map((marker) => faultBefore(SCRIPTS.write, marker, "kill -9 $$")), afterCommit];
    let expected = "";
    for (const [step, script] of dying.entries()) {
      const hasCommitted = step >= steps.length - 1;
      for (const isOvertaken of [false, true]) {
        const [key, other] = [`${step}${isOvertaken}`, isOvertaken ? `other${step},` : ""];
        expect(await write(key, `${key},`, { script })).toBe("");
        if (isOvertaken) expect(await write(other, other)).toBe("WRITTEN");
        expect(await write(key, `${key},`), `step ${step}`).toBe(hasCommitted ? "DUPLICATE" : "WRITTEN");
        expected += hasCommitted ? `${key},${other}` : `${other}${key},`;
        await until(() => expect(guest.read("a", "out")).toBe(expected));
      }
    }
    expect([await end(), await guest.outcome("a")]).toEqual(["CLOSED", "exited EXIT 0"]);
    expect(readdirSync(guest.dir("a")).filter((name) => name.startsWith("."))).toEqual([]);
    await until(async () => expect(await guest.processes()).toEqual([]));
  });

  test("of racing writers of one key one wins, and a message that came short or late is not taken", async () => {
    const { guest, write, end } = await startRun(flavour);
    const verdicts = await Promise.all(Array.from({ length: 12 }, (_, index) => write(index % 2, `m${index % 2}`)));
    expect(verdicts.toSorted()).toEqual([...Array(10).fill("DUPLICATE"), "WRITTEN", "WRITTEN"]);
    expect([await write(0, "other"), await write(2, "cut", { bytes: 9 }), await write(2, "late", { ageCs: 360_000 })]).toEqual(["CONFLICT", "UNUSABLE", "MISSING"]);
    await end();
    await guest.outcome("a");
    expect(guest.read("a", "out")).toBeOneOf(["m0m1", "m1m0"]);
  });

  test("the watcher blocks until a log grows or the wrapper dies", async () => {
    const { guest, pid } = await startRun(flavour, `${GATE}; echo warning >&2; exec sleep 600`);
    const known = `${pid} ${guest.read("a", "start")}`;
    const requests = `printf '1 a ${known}\\n2 a ${known} err 0\\n3 a 1 1\\n'; sleep 600`;
    // Polling could not find the log's growth in time.
    const script = SCRIPTS.events.replace("nap .05", '[ $can_block = 0 ] || [ -z "$log" ] || sleep 600');
    await until(() => expect(guest.read("a", "err-relay")).toContain("whole"));
    await guest.say(`exec >answers 2>&1; { ${requests}; } | "$1" -c "$2" events "$3" /proc &`, [guest.shell, script, guest.stateDir]);
    const answers = async () => (await guest.say("cat answers")).split("\n").filter(Boolean).map((line) => line.split("\t")[0]);
    await until(async () => expect(await answers()).toEqual([`3 0 ${pid} exited RUNNING`]));
    openGate(guest);
    await until(async () => expect((await answers())[1]).toBe(`2 8 ${pid} exited RUNNING`));
    await guest.say(`kill -9 ${pid}`);
    await until(async () => expect((await answers())[2]).toBe(`1 0 ${pid} exited LOST process-gone`));
  });
});
