/** Where sandboxes run. There is no default, since `"local"` runs workloads on this machine. */
export type MicrosandboxBackend =
  | "local"
  | { kind: "cloud"; /** Defaults to the hosted service. */ url?: string; apiKey: string }
  | { kind: "cloud"; /** A profile in microsandbox's `config.json`. */ profile: string };

export type MicrosandboxStatus = "running" | "stopped" | "crashed" | "draining";

/** The part of the `microsandbox` module that an injected `sdk` must have. */
export type MicrosandboxSdk = SdkModule<MicrosandboxStatus>;

export type SdkModule<Status extends string> = {
  Sandbox: {
    builder(name: string): SdkSandboxBuilder;
    get(name: string): Promise<SdkHandle<Status> | null>;
    listWith(
      configure: (b: SdkListBuilder) => SdkListBuilder,
    ): Promise<{ sandboxes: SdkHandle<Status>[]; nextCursor?: string }>;
  };
  withDefaultBackend<T>(backend: MicrosandboxBackend, fn: () => Promise<T> | T): Promise<T>;
};

export type SdkSandboxBuilder = {
  image(image: string): SdkSandboxBuilder;
  fromSnapshot(pathOrName: string): SdkSandboxBuilder;
  cpus(n: number): SdkSandboxBuilder;
  memory(mib: number): SdkSandboxBuilder;
  workdir(path: string): SdkSandboxBuilder;
  envs(vars: Record<string, string>): SdkSandboxBuilder;
  labels(labels: Record<string, string>): SdkSandboxBuilder;
  detached(enabled: boolean): SdkSandboxBuilder;
  idleTimeout(secs: number): SdkSandboxBuilder;
  maxDuration(secs: number): SdkSandboxBuilder;
  replace(): SdkSandboxBuilder;
  create(): Promise<SdkSandbox>;
};

export type SdkListBuilder = {
  limit(limit: number): SdkListBuilder;
  cursor(cursor: string): SdkListBuilder;
  labels(labels: Record<string, string>): SdkListBuilder;
};

export type SdkHandle<Status extends string = MicrosandboxStatus> = {
  readonly name: string;
  readonly status: Status;
  readonly createdAt?: Date | null;
  readonly updatedAt?: Date | null;
  connect(): Promise<SdkSandbox>;
  connectWithTimeout(timeoutMs: number): Promise<SdkSandbox>;
  start(): Promise<SdkSandbox>;
  startDetached(): Promise<SdkSandbox>;
  stop(): Promise<void>;
  kill(): Promise<void>;
  remove(): Promise<void>;
};

export type SdkSandbox = {
  readonly name: string;
  exec(cmd: string, args?: Iterable<string>): Promise<SdkExecOutput>;
  execWith(cmd: string, configure: (b: SdkExecBuilder) => SdkExecBuilder): Promise<SdkExecOutput>;
  fs(): SdkFs;
  detach?(): Promise<void>;
};

export type SdkExecBuilder = {
  args(args: string[]): SdkExecBuilder;
  cwd(cwd: string): SdkExecBuilder;
  envs(vars: Record<string, string>): SdkExecBuilder;
  timeout(ms: number): SdkExecBuilder;
  tty(enabled: boolean): SdkExecBuilder;
};

export type SdkExecOutput = {
  readonly code: number;
  readonly success: boolean;
  stdout(): string;
  stderr(): string;
};

export type SdkFs = {
  write(path: string, data: Uint8Array | string): Promise<void>;
  read(path: string): Promise<Uint8Array>;
  readToString(path: string): Promise<string>;
  mkdir(path: string): Promise<void>;
  exists(path: string): Promise<boolean>;
  copyFromHost(hostPath: string, guestPath: string): Promise<void>;
  copyToHost(guestPath: string, hostPath: string): Promise<void>;
};
