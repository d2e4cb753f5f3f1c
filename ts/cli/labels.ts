// Labels as `ls` prints them, and as `--label` takes them back.

import type { MicrosandboxRuntime, RuntimeHandle } from "@agent-relay/microsandbox";
import { type Claim, type Invocation, refusal } from "./command";
import { unescaped, withVisibleEnds } from "./output";

type Labels = Record<string, string>;

/** One way to read the start of a selector. */
interface Reading {
  key: string;
  value: string;
  /** Empty if the label is the whole selector. */
  rest: string;
}

const ANY_STATE = { states: null };

export function printedLabels(labels: Labels): string {
  return Object.entries(labels).map(([key, value]) => withVisibleEnds(`${key}=${value}`)).join(",");
}

/** A comma may end a label or be part of it, as a backslash may begin an escape or be itself. */
function readingsOf(selector: string): Reading[] {
  const keyEnd = selector.indexOf("=", 1);
  const commas = Array.from(selector.matchAll(/,/g), ({ index }) => index).filter((index) => index > keyEnd);
  return [...commas, selector.length].flatMap((end) => {
    const rest = selector.slice(end + 1).trimStart();
    if (rest !== "" && !rest.includes("=", 1)) return [];
    const label = selector.slice(0, end);
    return [...new Set([label, unescaped(label)])].flatMap((text) => splitsOf(text).map(([key, value]) => ({ key, value, rest })));
  });
}

/** A key may hold `=` too. Those after the value's first comma are left out, since each would cost a listing. */
function splitsOf(label: string): Array<[key: string, value: string]> {
  const [head = ""] = /^.[^=]*=[^,]*/s.exec(label) ?? [];
  const signs = Array.from(head.matchAll(/(?<=.)=/gs), ({ index }) => index);
  return signs.map((index) => [label.slice(0, index), label.slice(index + 1)]);
}

/** Only the backend knows which reading is meant, so each is followed for as long as some sandbox fits it. */
async function search(runtime: MicrosandboxRuntime, labels: Labels, [selector, ...others]: string[], claim: Claim): Promise<RuntimeHandle[]> {
  if (selector === undefined) return await runtime.findAllByLabels(labels, { ...ANY_STATE, ...claim });
  const branches = readingsOf(selector).map(async ({ key, value, rest }) => {
    if (Object.hasOwn(labels, key) && labels[key] !== value) return [];
    const narrowed = { ...labels, [key]: value };
    const left = rest === "" ? others : [rest, ...others];
    if (left.length > 0 && !(await runtime.findByLabels(narrowed, ANY_STATE))) return [];
    return await search(runtime, narrowed, left, claim);
  });
  return (await Promise.all(branches)).flat();
}

function refuseTwoValues(selectors: string[]): void {
  const values = new Map<string, string>();
  for (const pair of selectors.flatMap((selector) => selector.split(/,\s*(?=[^,=]+=)/))) {
    const [key = "", value = ""] = splitsOf(pair)[0] ?? [];
    if ((values.get(key) ?? value) !== value) throw refusal("usage", `--label gives "${key}" two values`);
    values.set(key, value);
  }
}

export function selectorsOf({ label = [], pool }: Invocation["options"]): string[] {
  return pool === undefined ? label : [...label, `agent-relay.pool=${pool.trim()}`];
}

/** The sandboxes that fit every selector, under any reading of it. */
export async function findBySelectors(runtime: MicrosandboxRuntime, selectors: string[], claim: Claim = {}): Promise<RuntimeHandle[]> {
  const malformed = selectors.find((selector) => !/^[^=]+=/.test(selector));
  if (malformed !== undefined) throw refusal("usage", `--label takes KEY=VALUE, not "${malformed}"`);
  const found = await search(runtime, {}, selectors, claim);
  // Until nothing is found, `a=1,a=2` may be one label.
  if (found.length === 0) refuseTwoValues(selectors);
  return [...new Map(found.map((handle) => [handle.id, handle])).values()];
}
