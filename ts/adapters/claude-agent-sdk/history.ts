// What a CLI wrote before this process joined it.

import type { Buffer } from "node:buffer";
import type { DurableRun } from "@agent-relay/microsandbox";
import { type Frame, type Line, linesIn, listOf } from "./frames";

export const isState = (frame: Frame): boolean => frame.type === "system" && frame.subtype === "session_state_changed";

export class History {
  /** By the uuid of each prompt that a result answers. */
  readonly results = new Map<string, Line>();
  /** The requests to this process's MCP servers that may still be waiting. The CLI lists other kinds itself. */
  readonly openRequests = new Map<string, Frame>();
  /** The calls of hooks that may still be waiting. */
  readonly openHooks = new Map<string, Frame>();
  /** The CLI's first answer to an `initialize`. */
  greeting: Frame | undefined;
  lastState: Frame | undefined;
  /** The last result, unless another turn has begun since. */
  finalResult: Line | undefined;
  readonly #run: DurableRun;
  readonly #bytes: number;
  readonly #handledBytes: number;
  /** The SDK has a turn's transcript in its store before it gives the turn's result. */
  #storedBytes = 0;
  /** The end of the last whole line. */
  end = 0;

  constructor(run: DurableRun, bytes: number, handledBytes: number) {
    [this.#run, this.#bytes, this.#handledBytes] = [run, bytes, handledBytes];
  }

  isHandled({ end }: Line): boolean {
    return end <= this.#handledBytes;
  }

  async read(): Promise<void> {
    for await (const line of linesIn(this.chunksFrom(0), 0)) this.#note(line);
  }

  /** The messages that no process has handled, and the transcript that the store may lack. */
  async *unhandled(): AsyncGenerator<Line, void, undefined> {
    for await (const line of linesIn(this.chunksFrom(this.#storedBytes), this.#storedBytes)) {
      const { type, sdk_host_only: isForSdk } = line.frame;
      const isStale = String(type).startsWith("control_") || (isState(line.frame) && isForSdk);
      if (type === "transcript_mirror" || !(isStale || this.isHandled(line))) yield line;
    }
  }

  async *chunksFrom(from: number): AsyncGenerator<Buffer, void, undefined> {
    if (from >= this.#bytes) return;
    for await (const { data, nextOffset } of this.#run.output({ from })) {
      yield data.subarray(0, data.length - Math.max(0, nextOffset - this.#bytes));
      if (nextOffset >= this.#bytes) return;
    }
  }

  noteResult(line: Line): void {
    for (const uuid of listOf(line.frame.user_message_uuids)) this.results.set(uuid, line);
  }

  #note(line: Line): void {
    const { frame } = line;
    this.end = line.end;
    if (isState(frame)) this.lastState = frame;
    if (frame.type === "assistant" || (isState(frame) && frame.state !== "idle")) this.finalResult = undefined;
    if (frame.type === "control_response" && frame.response?.response?.commands) this.greeting ??= frame;
    if (frame.type === "control_request" && frame.request?.subtype === "mcp_message") this.openRequests.set(String(frame.request_id), frame);
    if (frame.type === "control_request" && frame.request?.subtype === "hook_callback") this.openHooks.set(String(frame.request_id), frame);
    if (frame.type === "control_cancel_request") for (const open of [this.openRequests, this.openHooks]) open.delete(String(frame.request_id));
    if (frame.type === "user") this.#closeToolCalls(frame);
    if (frame.type === "result") {
      this.finalResult = line;
      this.openHooks.clear();
      this.noteResult(line);
      if (this.isHandled(line)) this.#storedBytes = line.end;
    }
  }

  #closeToolCalls({ message }: Frame): void {
    const answered = listOf(message?.content as Array<{ tool_use_id?: unknown } | null>).map((block) => block?.tool_use_id);
    for (const open of [this.openRequests, this.openHooks]) {
      for (const [id, { request }] of open) {
        const toolUseId = request?.tool_use_id ?? request?.message?.params?._meta?.["claudecode/toolUseId"];
        if (toolUseId !== undefined && answered.includes(toolUseId)) open.delete(id);
      }
    }
  }
}
