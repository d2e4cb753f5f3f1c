import { MicrosandboxRuntime, type MicrosandboxSdk } from "@agent-relay/microsandbox";
import * as npmSdk from "microsandbox";

export const runtime = new MicrosandboxRuntime({ backend: "local", image: "alpine", homeDir: "/root", sdk: npmSdk });

export const twoMembers: MicrosandboxSdk = { Sandbox: npmSdk.Sandbox, withDefaultBackend: npmSdk.withDefaultBackend };

// @ts-expect-error the gate needs withDefaultBackend
export const noScope: MicrosandboxSdk = { Sandbox: npmSdk.Sandbox };
// @ts-expect-error a volume is no sandbox
export const wrongClass: MicrosandboxSdk = { ...twoMembers, Sandbox: npmSdk.Volume };
