import { MicrosandboxRuntime } from "@agent-relay/microsandbox";
import * as npmSdk from "microsandbox";

export const runtime = new MicrosandboxRuntime({ backend: "local", image: "alpine", homeDir: "/root", sdk: npmSdk });

const twoMembers = { Sandbox: npmSdk.Sandbox, withDefaultBackend: npmSdk.withDefaultBackend };
export const fromTwoMembers = new MicrosandboxRuntime({ backend: "local", image: "alpine", homeDir: "/root", sdk: twoMembers });

// @ts-expect-error the gate needs withDefaultBackend
new MicrosandboxRuntime({ backend: "local", image: "a", homeDir: "/", sdk: { Sandbox: npmSdk.Sandbox } });
// @ts-expect-error a volume is no sandbox
new MicrosandboxRuntime({ backend: "local", image: "a", homeDir: "/", sdk: { ...twoMembers, Sandbox: npmSdk.Volume } });
