import { ERROR_CLASSES } from "./errors";
import { keptValue } from "./kept";

/** An error as `src/binding/error.rs` describes it. */
export type ErrorData =
  | { kind: "class"; name: keyof typeof ERROR_CLASSES; args: unknown[] }
  | { kind: "builtIn"; name: keyof typeof BUILT_IN; message: string; fields: object }
  | { kind: "thrown"; value: number }
  | { kind: "aborted" };

const BUILT_IN = { Error, TypeError, RangeError };

/** `site` holds the stack of the call, since the error is built long after its caller's frame has gone. */
export function errorFrom(data: ErrorData, site: { stack?: string }): unknown {
  if (data.kind === "thrown") return keptValue(data.value);
  const error = construct(data, site);
  const frames = typeof site.stack === "string" ? site.stack.replace(/^.*/, "") : "";
  error.stack = `${error.name}: ${error.message}${frames}`;
  return error;
}

function construct(data: Exclude<ErrorData, { kind: "thrown" }>, site: { stack?: string }): Error {
  switch (data.kind) {
    case "class": {
      // The only objects among the arguments are causes.
      const args = data.args.map((arg) => (typeof arg === "object" ? errorFrom(arg as ErrorData, site) : arg));
      return Reflect.construct(ERROR_CLASSES[data.name], args) as Error;
    }
    case "builtIn":
      return Object.assign(new BUILT_IN[data.name](data.message), data.fields);
    case "aborted":
      return Object.assign(new Error("The call ended without a result"), { code: "internal" });
  }
}
