// Generated from ts/internal.ts by `npm run build:types`.

/** The guest scripts, exactly as an injected `sdk` gets them after `-c`. */
export declare const MICROSANDBOX_RUN_ADMIT_SCRIPT: string;
export declare const MICROSANDBOX_RUN_STATUS_SCRIPT: string;
export declare const MICROSANDBOX_RUN_LOG_SCRIPT: string;
/** Clears the gate's scope, queue and poison, without waking anyone. */
export declare function __resetBackendGateForTests(): void;
/** How many calls are queued at the gate now. */
export declare function __backendGateWaiterCountForTests(): number;

export {};
