// Each mistake must be a compile error, which it would not be if a declaration decayed to `any`.
import * as api from "@agent-relay/microsandbox";

const base = { backend: "local", image: "alpine", homeDir: "/root" } as const;
const runtime = new api.MicrosandboxRuntime(base);
const handle = await runtime.launch();

export const runtimes = [
  // @ts-expect-error no homeDir
  new api.MicrosandboxRuntime({ backend: "local", image: "alpine" }),
  // @ts-expect-error no such backend
  new api.MicrosandboxRuntime({ ...base, backend: "remote" }),
  // @ts-expect-error neither a key nor a profile
  new api.MicrosandboxRuntime({ ...base, backend: { kind: "cloud" } }),
  // @ts-expect-error the option is memoryMiB
  new api.MicrosandboxRuntime({ ...base, memory: 512 }),
];

// @ts-expect-error env values are strings
await runtime.launch({ env: { PORT: 80 } });
// @ts-expect-error a name is not a handle
await runtime.exec("box", "true");
// @ts-expect-error no command
await runtime.runScript(handle, {});
// @ts-expect-error a number is neither a path nor content
await runtime.uploadFile(handle, 7, "/f");

// @ts-expect-error a lookup can miss
export const found: { id: string } = await runtime.findByLabels({});
// @ts-expect-error a run that has not finished has no exit code
export const exitCode: number = (await runtime.getScriptStatus(handle, "s", "1")).exitCode;
// @ts-expect-error no such reason
export const probeError = new api.MicrosandboxStatusProbeError("s", "1", "other", "detail");
// @ts-expect-error the gate hooks are internal
export const hook = api.__resetBackendGateForTests;

const run = runtime.getRun(handle, "s");
export const written: { duplicate: boolean } = await run.write("a", { key: "k" });
// @ts-expect-error a key is a string
await run.write("a", { key: 1 });
// @ts-expect-error a run that goes on has no end time
export const endedAt: string = (await run.status()).endedAt;
export const patch: Buffer = (await runtime.exec(handle, "git diff", { encoding: "buffer" })).stdout;
// @ts-expect-error bytes are not joined
export const joined = (await runtime.exec(handle, "git diff", { encoding: "buffer" })).output;
// @ts-expect-error a death by signal has no code
runtime.spawn(handle, "cat", { tty: { cols: 80, rows: 24 } }).on("exit", (code) => code.toFixed());
