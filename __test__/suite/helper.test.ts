// The helper in the guest: how it gets there, what it survives, and what it needs of an image.

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { buffer, text } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { eventually, hangNoting, MIB, outputOf, processesNotedIn, sha256 } from "../support/observe";
import { collected, sandbox, TTY } from "../support/processes";
import { BUSYBOX, isLocal, isNative, newRuntime, NONROOT, ON_MICROVM, ONE_PROGRAM, ownSandbox, rejectionOf, sharedSandbox, unique } from "../support/sandboxes";

const UNKNOWN_OUTCOME = { code: "runtime", message: expect.stringMatching(/helper.*killed.*outcome is unknown/) };

describe.skipIf(!isNative)("the helper", () => {
  test.for([
    ["the process that serves", "kill -9 $PPID"],
    ["the process that the agent started", "kill -9 $(cut -d' ' -f4 /proc/$PPID/stat)"],
  ])("is started again after a kill of %s, whose calls fail and whose commands die", async ([, kill]) => {
    const place = { runtime: newRuntime(), handle: (await sharedSandbox(BUSYBOX)).handle };
    const { runtime, handle } = place;
    const path = `/tmp/${unique()}`;
    const daemon = (await outputOf(place, "sleep 600 >/dev/null 2>&1 & echo $!")).trim();
    const calls = [runtime.exec(handle, hangNoting(path)), runtime.spawn(handle, "sleep", ["600"]).wait()].map(rejectionOf);
    const countAlive = await processesNotedIn(place, path);
    calls.push(rejectionOf(runtime.exec(handle, `${kill}; sleep 600`)));
    expect(await Promise.all(calls)).toMatchObject(calls.map(() => UNKNOWN_OUTCOME));
    expect(await outputOf(place, `kill ${daemon} && echo outlived`)).toBe("outlived\n");
    await eventually(countAlive).toBe(0);
  });

  test("leaves a daemon running when its connection closes", ON_MICROVM, async () => {
    const [shared, runtime] = [await sharedSandbox(NONROOT), newRuntime()];
    const [helper, daemon] = (await outputOf({ runtime, handle: shared.handle }, "sleep 600 >/dev/null 2>&1 & echo $PPID $!")).trim().split(" ");
    await runtime.close();
    await eventually(() => outputOf(shared, `[ -d /proc/${helper} ] || echo gone`)).toBe("gone\n");
    expect(await outputOf(shared, `kill ${daemon} && echo outlived`)).toBe("outlived\n");
  });

  test("is installed again if it is removed or damaged, and says so if it cannot run", async () => {
    const { runtime, handle } = await ownSandbox({}, { image: BUSYBOX });
    const afresh = () => outputOf({ runtime: newRuntime(), handle }, "echo ran");
    for (const harm of ["rm $helper", "rm $helper; echo junk >$helper; chmod +x $helper"]) {
      await outputOf({ runtime, handle }, `helper=$(echo /dev/.msb-helper-*); ${harm}`);
      expect(await afresh()).toBe("ran\n");
    }
    await outputOf({ runtime, handle }, "mount -o remount,bind,noexec /dev");
    expect(await rejectionOf(afresh())).toMatchObject({ code: "guestHelperFailed", message: expect.stringContaining("noexec") });
    await outputOf({ runtime, handle }, "mount -o remount,bind,exec /dev; rm /dev/.msb-helper-*; mount -o remount,bind,ro /dev");
    expect(await rejectionOf(afresh())).toMatchObject({ code: "guestHelperFailed", message: expect.stringContaining("Read-only") });
  });

  test("gives a guest user nothing of root's", ON_MICROVM, async () => {
    const place = await sharedSandbox(NONROOT);
    const attempts = ["echo >>$helper", "rm -f $helper", "touch /dev/.msb-helper-mine", "$helper serve", "kill -0 $PPID", "cat /proc/$PPID/environ", "ls /proc/$PPID/fd/"];
    const script = attempts.map((attempt) => `! (${attempt}) >/dev/null 2>&1 || echo '${attempt}'`).join("\n");
    expect(await outputOf(place, `helper=$(echo /dev/.msb-helper-*); [ -x $helper ] || exit; ${script}`)).toBe("");
    // A file call is a thread of the helper's, and the kernel would let it through to the helper's descriptors.
    const secret = `/var/tmp/${unique()}`;
    await outputOf(place, `mkdir -m 700 ${secret}; truncate -s 1G ${secret}/file`, { user: 0 });
    const held = place.runtime.fs(place.handle, { user: 0 }).createReadStream(`${secret}/file`);
    await once(held, "readable");
    const descriptor = await outputOf(place, `for link in /proc/$PPID/fd/*; do [ ! $link -ef ${secret}/file ] || printf \${link##*/}; done`, { user: 0 });
    const read = place.runtime.fs(place.handle).createReadStream(`/proc/self/fd/${descriptor}`, { end: 9 });
    expect(await rejectionOf(buffer(read))).toMatchObject({ code: "EACCES" });
    held.destroy();
  });

  test("passes on the limits and the signals that the agent gives a command", ON_MICROVM, async () => {
    const { sh } = await sandbox(NONROOT);
    expect(await sh("ulimit -Sn; ulimit -Hn; umask; cat /proc/self/oom_score_adj; id -G; ls /proc/self/fd/ | wc -l")).toMatch(/^1024\n4096\n0022\n-?\d+\n1000\n4\n$/);
  });

  test("gives a command /dev/null unless it has a stdin, and needs no process beside it", async () => {
    const { sh } = await sandbox(NONROOT);
    const kind = "[ -p /dev/stdin ] && echo pipe; [ /dev/stdin -ef /dev/null ] && echo null; :";
    expect([await sh(kind), await sh(kind, { stdin: "" })]).toEqual(["null\n", "pipe\n"]);
    expect(await sh("killall -9 cat dd 2>/dev/null; echo lived >/dev/stderr")).toBe("lived\n");
  });

  test("runs 500 processes at once, and other calls answer meanwhile", async () => {
    const { runtime, handle } = await ownSandbox({}, { image: BUSYBOX, memoryMiB: 1024 });
    const children = Array.from({ length: 500 }, () => runtime.spawn(handle, "cat"));
    await Promise.all(children.map((child) => once(child, "spawn")));
    expect(await outputOf({ runtime, handle }, "cat /proc/[0-9]*/comm | grep -cx cat")).toMatch(/^50[01]\n/);
    expect((await runtime.fs(handle).stat("/")).isDirectory()).toBe(true);
    const echoes = await Promise.all(children.map((child, index) => (child.stdin.end(`${index}`), text(child.stdout))));
    expect(echoes).toEqual(children.map((_, index) => `${index}`));
  });

  test("needs nothing of an image: no /bin/sh, libc or passwd", ON_MICROVM, async () => {
    const { runtime, handle } = await ownSandbox({}, { image: ONE_PROGRAM, shell: undefined });
    const [fs, content] = [runtime.fs(handle, { user: "1234:1234" }), randomBytes(3 * MIB)];
    const script = (command, options?) => runtime.spawn(handle, "/sh", ["-c", command], options);
    expect(await rejectionOf(runtime.exec(handle, "true"))).toMatchObject({ message: expect.stringMatching(/"\/bin\/sh".*`spawn`/) });
    expect((await collected(script("ls -d /bin /lib 2>/dev/null; id -u; tty -s", { ...TTY, user: 1234 })))).toMatchObject({ stdout: "1234\r\n", exitCode: 0 });

    await runtime.uploadFile(handle, content, "/site/uploaded", { owner: "1234:1234" });
    await fs.writeFile("/site/written", await fs.readFile("/site/uploaded"));
    await fs.rename("/site/written", "/site/page");
    expect([sha256(await runtime.downloadFile(handle, "/site/page")), await fs.readdir("/site")]).toEqual([sha256(content), ["page", "uploaded"]]);

    await using _web = script("exec httpd -f -p 127.0.0.1:80 -h /site");
    await runtime.waitForPort(handle, 80);
    await using forward = await runtime.forwardPort(handle, 80);
    expect(sha256(await buffer((await fetch(`${forward.url}/page`)).body))).toBe(sha256(content));
    await using _echo = script("exec nc -ll -p 7 -e /sh -c cat");
    await runtime.waitForPort(handle, 7);
    const sent = content.subarray(0, (isLocal ? 1 : 3) * MIB);
    expect(sha256(await buffer((await runtime.connect(handle, 7)).end(sent)))).toBe(sha256(sent));
  });
});
