import { ERROR_CLASSES } from "../api/errors";
import type { ErrorData } from "./generated";
import { keptValue } from "./kept";

const BUILT_IN = { plain: Error, type: TypeError, range: RangeError };

type ClassName<Type extends string> = `Microsandbox${Capitalize<Type>}Error`;
type Constructors = { [Data in Extract<ErrorData, { values: unknown }> as ClassName<Data["type"]>]: new (...values: Data["values"]) => Error };

/** `site` holds the stack of the call, since the error is built long after its caller's frame has gone. */
export function errorFrom(data: ErrorData, site: { stack?: string }): unknown {
  if (data.type === "thrown") return keptValue(data.kept);
  const error = construct(data, site);
  const frames = typeof site.stack === "string" ? site.stack.replace(/^.*/, "") : "";
  error.stack = `${error.name}: ${error.message}${frames}`;
  return error;
}

function construct(data: Exclude<ErrorData, { type: "thrown" }>, site: { stack?: string }): Error {
  if (data.type === "builtIn") return Object.assign(new BUILT_IN[data.class](data.message), data.fields);
  const name = `Microsandbox${data.type.replace(/^./, (first) => first.toUpperCase())}Error` as ClassName<typeof data.type>;
  // The only objects among the values are causes.
  const values = data.values.map((value) => (typeof value === "object" ? errorFrom(value, site) : value));
  return Reflect.construct((ERROR_CLASSES satisfies Constructors)[name], values) as Error;
}
