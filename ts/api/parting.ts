// What an adapter must still do with a runtime before that closes.

/** An adapter is bundled apart from the runtime, so the two meet under a registered symbol. */
const KEY = Symbol.for("@agent-relay/microsandbox.parting");

/** A task must not reject, and must end soon. */
export function partingTasksOf(runtime: object): Set<() => Promise<void>> {
  if (!(KEY in runtime)) Object.defineProperty(runtime, KEY, { value: new Set(), writable: true });
  return Reflect.get(runtime, KEY) as Set<() => Promise<void>>;
}
