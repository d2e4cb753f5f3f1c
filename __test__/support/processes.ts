import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { eventually } from "./observe";
import { runsIn } from "./runs";
import { sharedSandbox } from "./sandboxes";

export const TTY = { tty: { cols: 100, rows: 30 } };

/** A shared sandbox, whose processes end with the test. */
export async function sandbox(image?) {
  const shared = await sharedSandbox(image);
  function spawn(...args) {
    const child = shared.runtime.spawn(shared.handle, ...args);
    onTestFinished(() => child[Symbol.asyncDispose]());
    return child;
  }
  return { ...runsIn(shared), spawn, script: (command, options?) => spawn("sh", ["-c", command], options) };
}

export async function collected(child) {
  const [stdout, stderr, exit] = await Promise.all([text(child.stdout), text(child.stderr), child.wait()]);
  return { stdout, stderr, ...exit };
}

/** The events of a process up to `close`, with their arguments. */
export function eventsOf(child) {
  const events = [];
  for (const name of ["spawn", "error", "exit", "close"]) child.on(name, (...args) => events.push([name, ...args]));
  return new Promise((resolve) => child.on("close", () => resolve(events)));
}

/** Gives a function that waits until the last of the output matches. */
export function screenOf(child) {
  let screen = "";
  child.stdout.setEncoding("utf8").on("data", (data) => (screen = (screen + data).slice(-20_000)));
  return (pattern) => eventually(() => screen).toMatch(pattern);
}
