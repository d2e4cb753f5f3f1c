// Compares our declarations with the original's. check.mjs says where "released/*" is.
import type * as Ours from "@agent-relay/microsandbox";
import type * as Internal from "@agent-relay/microsandbox/internal";
import type * as Original from "released/original/microsandbox/runtime";
import type { SandboxRuntime } from "released/original/port";
import type { WorkflowRuntime } from "released/original/types";
import type { Accepts, None, Strictly } from "./assertions.js";

type OurRuntime = Strictly<Ours.MicrosandboxRuntime>;
type OriginalRuntime = Strictly<Original.MicrosandboxRuntime>;
type ErrorName = Extract<keyof typeof Original, `${string}Error`>;
type InternalName = Exclude<keyof typeof Original, ErrorName | "MicrosandboxRuntime" | "default">;

export type Interfaces = [
  Accepts<SandboxRuntime & WorkflowRuntime, Ours.MicrosandboxRuntime>,
  Accepts<Strictly<Required<SandboxRuntime>>, OurRuntime>,
  Accepts<Strictly<Required<WorkflowRuntime>>, OurRuntime>,
  Accepts<SandboxRuntime, Ours.SandboxRuntime>,
  Accepts<Ours.SandboxRuntime, SandboxRuntime>,
  Accepts<WorkflowRuntime, Ours.WorkflowRuntime>,
  Accepts<Ours.WorkflowRuntime, WorkflowRuntime>,
];

export type Exports = [
  Accepts<OriginalRuntime, OurRuntime>,
  Accepts<Pick<typeof Original, ErrorName>, typeof Ours>,
  Accepts<Pick<typeof Original, InternalName>, typeof Internal>,
  Accepts<ConstructorParameters<typeof Ours.MicrosandboxRuntime>, [Original.MicrosandboxRuntimeOptions]>,
  Accepts<Ours.MicrosandboxRuntimeOptions, Original.MicrosandboxRuntimeOptions>,
  Accepts<Ours.MicrosandboxSdk, Original.MicrosandboxSdk>,
  Accepts<Ours.MicrosandboxBackend, Original.MicrosandboxBackend>,
  Accepts<Original.MicrosandboxBackend, Ours.MicrosandboxBackend>,
  Accepts<Ours.MicrosandboxStatus, Original.MicrosandboxStatus>,
  Accepts<Original.MicrosandboxStatus, Ours.MicrosandboxStatus>,
];

// Assignability overlooks an optional field that one side lacks, though code that names the field would not compile.
type MissingKeys<Wanted, Given> = NonNullable<Wanted> extends object ? Exclude<keyof NonNullable<Wanted>, keyof NonNullable<Given>> : never;
type Item<T> = T extends (infer Each)[] ? Each : Exclude<T, void>;
type MissingFromMethod<Wanted, Given> = [Wanted, Given] extends [(...args: infer A) => infer R, (...args: infer B) => infer S]
  ? { [Index in keyof A]-?: MissingKeys<A[Index], B[Index & keyof B]> }[number] | MissingKeys<Item<Awaited<R>>, Item<Awaited<S>>>
  : MissingKeys<Wanted, Given>;
type MissingFields<Runtime> = {
  [Name in keyof OriginalRuntime]: `${Name}: ${string & MissingFromMethod<OriginalRuntime[Name], Runtime[Name & keyof Runtime]>}`;
}[keyof OriginalRuntime];

export type Fields = [
  None<MissingKeys<Original.MicrosandboxRuntimeOptions, Ours.MicrosandboxRuntimeOptions>>,
  None<MissingFields<OurRuntime>>,
];

// The comparisons above can fail.
type With<Changes> = Strictly<Omit<OurRuntime, keyof Changes> & Changes>;
type Handle = { id: string };
export type Controls = [
  // @ts-expect-error a method is missing
  Accepts<OriginalRuntime, Omit<OurRuntime, "getExecLogs">>,
  // @ts-expect-error a parameter is narrower
  Accepts<OriginalRuntime, With<{ uploadFile(handle: Handle, source: string, destination: string): Promise<void> }>>,
  // @ts-expect-error a result is wider
  Accepts<OriginalRuntime, With<{ countByLabels(): Promise<number | null> }>>,
  // @ts-expect-error options of a method are missing
  None<MissingFields<With<{ launch(options?: { name?: string }): ReturnType<OurRuntime["launch"]> }>>>,
  // @ts-expect-error optional fields of a result are missing
  None<MissingFields<With<{ findAllByLabels(...args: Parameters<OurRuntime["findAllByLabels"]>): Promise<Handle[]> }>>>,
  // @ts-expect-error an option of the constructor is missing
  None<MissingKeys<Original.MicrosandboxRuntimeOptions, Omit<Ours.MicrosandboxRuntimeOptions, "shell">>>,
  // @ts-expect-error an error class is missing
  Accepts<Pick<typeof Original, ErrorName>, Omit<typeof Ours, "MicrosandboxLogReadError">>,
];
