// A name that Rust and TypeScript do not share fails the build, even if its field is optional.
import type { Checked } from "../../ts/bridge/checked.js";

declare const native: Checked<{ tally(args: { options?: { atMost?: number } }): { count: number; cutAt?: number } }>;
declare const options: { atMost?: number };

export const agreed: Promise<{ count: number; cutAt?: number }> = native.tally({ options });
// @ts-expect-error A field of the result has another name.
export const renamed: Promise<{ count: number; cutOff?: number }> = native.tally({ options });
// @ts-expect-error Rust reads an option that TypeScript lacks.
export const missingOption: typeof agreed = native.tally({ options: {} });
// @ts-expect-error TypeScript has an option that Rust does not read.
export const extraOption: typeof agreed = native.tally({ options: { atMost: 1, atLeast: 1 } });
// @ts-expect-error TypeScript passes an argument that Rust does not read.
export const extraArgument: typeof agreed = native.tally({ options, more: 1 });
