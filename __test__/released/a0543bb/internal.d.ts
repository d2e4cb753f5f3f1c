export declare const MICROSANDBOX_RUN_ADMIT_SCRIPT: string;
export declare const MICROSANDBOX_RUN_STATUS_SCRIPT: string;
export declare const MICROSANDBOX_RUN_LOG_SCRIPT: string;
export declare function __resetBackendGateForTests(): void;
export declare function __backendGateWaiterCountForTests(): number;
export {};
