export type Route = "create" | "get" | "list" | "start" | "stop" | "delete" | "agent" | "volumes";
export type Status = "created" | "starting" | "running" | "stopping" | "stopped" | "failed";
export type Direction = "toGuest" | "toClient";
export type Labels = Record<string, string>;

export interface CloudOptions {
  rttMs?: number;
  /** Random by default. */
  apiKey?: string;
  /** Cuts every list page to at most this many entries. 100 by default. */
  maxPageSize?: number;
}

/** The body of a create. */
export interface Spec {
  name: string;
  image: { type: string; reference: string };
  resources?: { vcpus?: number; memory_mib?: number; disk_size_mib?: number | null };
  runtime?: { workdir?: string | null; user?: string | null };
  env?: { key: string; value: string }[];
  labels?: Labels;
  mounts?: { type: string; name: string; guest: string; options?: { readonly?: boolean } }[];
  lifecycle?: { ephemeral?: boolean; max_duration_secs?: number | null; idle_timeout_secs?: number | null };
  [field: string]: unknown;
}

export type PageFault = "not-json" | "no-data" | "unknown-status" | "repeat-cursor" | "empty" | "overlap" | "ignore-labels";

export type FaultAction =
  | { action: "status"; status: number; code?: string; message?: string; body?: string; headers?: Record<string, string>; afterEffect?: boolean }
  | { action: "drop" | "hang"; afterEffect?: boolean }
  | { action: "delay"; ms: number; afterEffect?: boolean }
  /** Answers `status`, or drops the connection, at once; the request takes effect `ms` later. */
  | { action: "late-effect"; ms: number; status?: number }
  /** The sandbox stays `stopping` (route stop) or `starting` (create, start) for `ms`. */
  | { action: "slow"; ms: number }
  | { action: "page"; kind: PageFault }
  /** Cuts a connection at its `frame`th frame (of `type`, if given) from now; that frame is lost unless `afterEffect`. */
  | { action: "cut"; direction: Direction; frame?: number; type?: string; afterEffect?: boolean }
  /** Answers an exec or fs request with data frames, without end unless `frames` is given. The guest never sees it. */
  | { action: "flood"; frames?: number; frameBytes?: number; type?: string }
  /** Drops a frame of this type, with or without a `core.error` for its sender. */
  | { action: "refuse"; type: string; kind: "silence" | "error" }
  /** Answers an exec or fs request with a broken frame. The guest never sees it. */
  | { action: "garbage"; kind?: "cbor" | "length" | "payload"; type?: string };

export type Fault = FaultAction & {
  route: Route;
  /** Only for the sandbox of this name. */
  name?: string;
  /** Lets this many matches pass first. */
  skip?: number;
  /** 1 by default, or no limit with `probability`. `Infinity` is allowed. */
  times?: number;
  probability?: number;
  seed?: number;
};

export interface SandboxSummary {
  id: string;
  name: string;
  status: Status;
  labels: Labels;
  spec: Spec;
  /** The host's pid of the sandbox's PID 1, while it has one. */
  pid: number | null;
}

export interface LoggedRequest {
  method: string;
  /** With its query. */
  path: string;
  route?: Route;
  name?: string;
  /** Absent until answered. */
  status?: number;
  /** For a create. */
  body?: Spec;
}

export interface RequestLog {
  http: LoggedRequest[];
  /** Counts by frame type. `refused` are clients' frames that were not forwarded. */
  frames: Record<Direction | "refused", Record<string, number>>;
  /** Of the frames that were forwarded. */
  bytes: Record<Direction, number>;
}

export interface Controls {
  setRtt(ms: number): Promise<void>;
  /** For each direction of all agent connections together. 0 is no limit. */
  setBandwidth(mbitPerS: number): Promise<void>;
  /** Oldest first. */
  sandboxes(): Promise<SandboxSummary[]>;
  /** Adds records, `running` by default, that boot when first dialled, or now with `boot`. Gives their names. */
  seed(count: number, labels?: Labels, options?: { prefix?: string; status?: Status; boot?: boolean }): Promise<string[]>;
  requests(): Promise<RequestLog>;
  clearRequests(): Promise<void>;
  /** The open agent connections. */
  connections(): Promise<{ name: string; execs: number; stalled: boolean; queuedBytes: number }[]>;
  /** Gives the number of connections cut. */
  cutConnections(name?: string): Promise<number>;
  /** The connections open now stay open, and carry nothing ever again. Gives their number. */
  stallConnections(name?: string): Promise<number>;
  /** Kills everything in the sandbox, and marks it `failed`. */
  crash(name: string): Promise<void>;
  rename(name: string, newName: string): Promise<void>;
  /** Makes the API show these fields of a record in place of the true ones. `{}` ends that. */
  show(name: string, fields: object): Promise<void>;
  fault(fault: Fault): Promise<void>;
  /** The faults set, in order, with how often each has fired. */
  faults(): Promise<(Fault & { fired: number })[]>;
  clearFaults(): Promise<void>;
}

export interface CloudConnection extends Controls {
  url: string;
  apiKey: string;
  backend: { kind: "cloud"; url: string; apiKey: string };
}

export interface Cloud extends CloudConnection {
  /** The server's process. */
  pid: number;
  close(): Promise<void>;
}
