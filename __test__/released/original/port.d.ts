import type { Buffer } from "node:buffer";
import type { RuntimeHandle } from "./types.js";
type Strings = Record<string, string>;
type States = readonly string[] | null;
type Launch = {
    name?: string;
    env?: Strings;
    labels?: Strings;
    createTimeoutSeconds?: number;
};
type Script = {
    command: string;
    sessionId?: string;
    timeoutMs?: number;
    env?: Strings;
};
export type RunScriptResult = {
    output: string;
    stdout?: string;
    stderr?: string;
    exitCode: number | null;
    cmdId?: string;
    truncated?: boolean;
};
export type AsyncRunStartResult = {
    sessionId: string;
    commandId: string;
    reconciled?: true;
};
export type AsyncRunStatus = {
    exitCode: number | null;
};
export type SandboxLookupOptions = {
    states?: States;
    limit?: number;
    pageSize?: number;
    owned?: boolean;
    excludeIds?: readonly string[];
    timeoutMs?: number;
};
export type SandboxCountOptions = {
    states?: States;
    limit?: number;
    pageSize?: number;
    maxCount?: number;
    timeoutMs?: number;
};
export type SandboxRuntime = {
    readonly id: string;
    readonly declaredCapabilities?: {
        readonly warmLease?: boolean;
        readonly lifecycle?: boolean;
    };
    findByLabels(labels: Strings, options?: SandboxLookupOptions): Promise<RuntimeHandle | null>;
    findAllByLabels(labels: Strings, options?: SandboxLookupOptions): Promise<RuntimeHandle[]>;
    countByLabels(labels: Strings, options?: SandboxCountOptions): Promise<number>;
    launch(options?: Launch): Promise<RuntimeHandle>;
    launchDetached?(options?: Launch): Promise<RuntimeHandle>;
    getById?(id: string, options?: {
        states?: States;
        owned?: boolean;
    }): Promise<RuntimeHandle | null>;
    uploadBundle(handle: RuntimeHandle, options: {
        files: Array<{
            source: string | Buffer;
            destination: string;
        }>;
    }): Promise<void>;
    runScript(handle: RuntimeHandle, options: Script): Promise<RunScriptResult>;
    startScript?(handle: RuntimeHandle, options: Script & {
        suppressInputEcho?: boolean;
    }): Promise<AsyncRunStartResult>;
    getScriptStatus?(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<AsyncRunStatus>;
    getScriptLogs?(handle: RuntimeHandle, sessionId: string, commandId: string): Promise<RunScriptResult>;
    start?(handle: RuntimeHandle): Promise<RuntimeHandle>;
    stop?(handle: RuntimeHandle): Promise<void>;
    destroy(handle: RuntimeHandle): Promise<void>;
};
export {};
