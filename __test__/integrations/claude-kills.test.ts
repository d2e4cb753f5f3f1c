// No step runs this on a microVM, where it takes 15 minutes under emulation. docs/testbed.md has the command.

import { expect, onTestFinished, test } from "vitest";
import { script, STEPS } from "../../examples/claude-session/conversation.mjs";
import { drive } from "../../examples/claude-session/drive.mjs";
import { Random } from "../../soak/random.mjs";
import { claudeSandbox } from "../support/claude";
import { isLocal, runtimeOptions, unique } from "../support/sandboxes";

test("a driver that is killed at any of 20 moments is followed by one that finishes its turn", async () => {
  const scripted = await claudeSandbox(script);
  onTestFinished(scripted.close);
  const { url, apiKey } = isLocal ? {} : runtimeOptions().backend;
  const env = { ...process.env, SANDBOX_API_URL: url, SANDBOX_API_KEY: apiKey };
  const [random, began] = [new Random(process.env.TESTBED_SEED ?? "deploys"), performance.now()];
  let startMs;
  const whole = await drive([scripted.handle.id, scripted.url, unique()], { env, killAfterMs: (event) => void (event && (startMs ??= performance.now() - began)) });
  expect(whole.events.filter(({ type }) => type !== "system")).toHaveLength(STEPS.length * 3 + 2);

  let kills = 0;
  for (let round = 0; kills < 20; round++) {
    const [sessionId, at] = [unique(), round % (whole.events.length + 1)];
    const delayMs = at === 0 ? startMs * (0.5 + random.below(50) / 100) : random.below(25);
    const args = [scripted.handle.id, scripted.url, sessionId];
    const first = await drive(args, { env, killAfterMs: (_, count) => (count === at ? delayMs : undefined) });
    kills += Number(first.signal === "SIGKILL");
    // A platform that has saved the result, and finds no session, has nothing left to do.
    const isDone = first.events.some(({ type }) => type === "result") && !(await scripted.runtime.listRuns(scripted.handle)).length;
    const second = isDone ? { events: [], code: 0 } : await drive(args, { env });

    const moment = `killed ${delayMs} ms after event ${at}`;
    const messages = [...first.events, ...second.events].filter(({ type }) => type !== "permission" && type !== "system");
    const distinct = [...new Map(messages.map((message) => [message.uuid, message])).values()];
    expect([second.code, await scripted.sh(`cat /tmp/${sessionId}`)], moment).toEqual([0, `${STEPS.join("\n")}\n`]);
    expect(distinct.map(({ type }) => type), moment).toEqual([...STEPS.flatMap(() => ["assistant", "user"]), "assistant", "result"]);
    expect(messages.length - distinct.length, moment).toBeLessThanOrEqual(1);
    expect(await scripted.runtime.listRuns(scripted.handle), moment).toEqual([]);
  }
}, isLocal ? 3_600_000 : undefined);
