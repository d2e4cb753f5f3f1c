// One process's part in a conversation that other processes may have begun.
//
// Each prompt and each answer is written under a key, so the guest lets it through once.

import type { Buffer } from "node:buffer";
import { createHash } from "node:crypto";
import type { AttachedRun, DurableRun } from "@agent-relay/microsandbox";
import { codeOf } from "../shared/files";
import { type Frame, type Line, lineOf, linesIn, listOf } from "./frames";
import { History } from "./history";

/** What became of a frame that was written. `"closed"` means that the CLI takes no more input. */
export type Delivery = "new" | "repeat" | "closed";

const UNKNOWN_OUTCOME = "The process that was running this tool was replaced before it answered. The tool may or may not have taken effect.";

const AMBIGUOUS_PROMPT =
  "This prompt has the text of the session's first, whose turn is over, so it may be a new prompt or the conversation sent again. Give each prompt a `uuid` that is the same in every process.";

/** Ends each uuid that the adapter makes. */
const OWN_UUID = "c1a0de";

/** The CLI reports on a prompt only if that has a uuid, so a caller that gave none does not expect this. */
const isAboutOwnUuid = (frame: Frame): boolean => frame.type === "command_lifecycle" && String(frame.command_uuid).endsWith(OWN_UUID);

function uuidFrom(text: string): string {
  const hex = createHash("sha256").update(text).digest("hex");
  return `${hex.slice(0, 8)}-${hex.slice(8, 12)}-4${hex.slice(13, 16)}-8${hex.slice(17, 20)}-${hex.slice(20, 26)}${OWN_UUID}`;
}

function deliveryOf(error: unknown): Delivery {
  if (codeOf(error) === "inputConflict") return "repeat";
  if (codeOf(error) === "inputClosed" || codeOf(error) === "runLost") return "closed";
  throw error;
}

export class Session {
  readonly #child: AttachedRun;
  readonly #history: History;
  /** Keeps this run's uuids apart from those of an earlier run of the same conversation. */
  readonly #salt: string;
  /** The prompts that a new one cannot be a repeat of. */
  readonly #spent = new Set<string>();
  /** The requests that this process has been asked. */
  readonly #asked = new Set<string>();
  /** For a request whose first key a look has used up. */
  readonly #answerKeys = new Map<unknown, string>();
  /** The uuid that the first prompt has, if it was given none and later turns have followed it. */
  #opening: string | undefined;

  private constructor(child: AttachedRun, history: History, salt: string) {
    [this.#child, this.#history, this.#salt] = [child, history, salt];
    // The last turn stays open to a repeat, since its process may have died just as it finished.
    for (const [uuid, result] of history.results) {
      if (history.isHandled(result) && result !== history.finalResult) this.#spent.add(uuid);
    }
    [this.#opening] = this.#spent;
  }

  /** Whether a caller that starts from its first prompt would have finished turns to go through. */
  get hasPastTurns(): boolean {
    return [...this.#history.results.values()].some((result) => this.#history.isHandled(result));
  }

  /** `child` has just attached from `"now"`. */
  static async join(run: DurableRun, child: AttachedRun): Promise<Session> {
    const history = new History(run, child.offset, child.savedOffset ?? 0);
    const [{ commandId, startedAt }] = await Promise.all([run.status(), history.read()]);
    return new Session(child, history, `${commandId} ${startedAt}`);
  }

  /** Gives a prompt a uuid that any process would give it, unless it has one. */
  identify(frame: Frame): Frame {
    if (frame.type !== "user" || frame.uuid !== undefined) return frame;
    const text = this.#salt + JSON.stringify(frame.message);
    let uuid = uuidFrom(text);
    if (uuid === this.#opening) throw Object.assign(new Error(AMBIGUOUS_PROMPT), { code: "inputConflict" });
    this.#opening = undefined;
    while (this.#spent.has(uuid)) uuid = uuidFrom(uuid);
    this.#spent.add(uuid);
    return { ...frame, uuid };
  }

  send(frame: Frame): Promise<Delivery> {
    if (frame.type === "user") return this.#write(lineOf(frame), `prompt ${frame.uuid}`);
    const id = frame.response?.request_id;
    return this.#write(lineOf(frame), frame.type === "control_response" ? (this.#answerKeys.get(id) ?? `answer ${id}`) : undefined);
  }

  /** The calls of hooks that await an answer, and that this `initialize` has a hook for. Sending it would cancel them. */
  async pendingHooks({ request: initialize }: Frame): Promise<Frame[]> {
    const pending: Frame[] = [];
    for (const [id, frame] of this.#history.openHooks) {
      const { callback_id: callback = "", input } = frame.request ?? {};
      const hasHook = listOf(initialize?.hooks?.[input?.hook_event_name ?? ""]).some((matcher) => matcher.hookCallbackIds?.includes(callback));
      if (hasHook && (await this.#isUnanswered(id))) pending.push(frame);
    }
    return pending;
  }

  /** The only way to look at a key is to write nothing under it. That uses the key up, so the answer takes the next. */
  async #isUnanswered(id: string): Promise<boolean> {
    for (let key = `answer ${id}`; ; key += "+") {
      const look = await this.#child.write("", { key }).catch((error: unknown) => void deliveryOf(error));
      if (!look) return false;
      if (look.duplicate) continue;
      this.#answerKeys.set(id, `${key}+`);
      return true;
    }
  }

  /** The result that a prompt has had so far. */
  resultOf({ uuid = "" }: Frame): (Line & { isHandled: boolean }) | undefined {
    const result = this.#history.results.get(uuid);
    return result && { ...result, isHandled: this.#history.isHandled(result) };
  }

  /** Whether no turn had begun after this result when this process joined. */
  isLast({ end }: Line): boolean {
    return end === this.#history.finalResult?.end;
  }

  /** Answers an `initialize` that the CLI can no longer read, as it answered the first. */
  greetingFor({ request_id }: Frame): Frame | undefined {
    const { greeting } = this.#history;
    return greeting && { ...greeting, response: { ...greeting.response, request_id, pending_permission_requests: [] } };
  }

  /** What earlier processes left unhandled, and then what the CLI writes from now on. */
  async *lines(): AsyncGenerator<Line, void, undefined> {
    const { lastState, openRequests, end } = this.#history;
    const state = lastState && { ...lastState, sdk_host_only: true };
    // The SDK ends the input at a result unless the CLI is busy, and an earlier turn's result must not cause that.
    if (state) yield { frame: { ...state, state: "running" }, end };
    for await (const line of this.#history.unhandled()) if (!isAboutOwnUuid(line.frame)) yield line;
    if (state) yield { frame: state, end };
    for (const frame of openRequests.values()) yield* this.#unlessBegun({ frame, end });

    for await (const line of linesIn(this.#chunksFrom(end), end)) {
      if (line.frame.type === "result") this.#history.noteResult(line);
      if (line.frame.type === "control_request") yield* this.#unlessBegun(line);
      else if (line.frame.type === "control_response") yield* this.#withPending(line);
      else if (!isAboutOwnUuid(line.frame)) yield line;
    }
  }

  /** The history may end within a line. */
  async *#chunksFrom(start: number): AsyncGenerator<Buffer, void, undefined> {
    yield* this.#history.chunksFrom(start);
    yield* this.#child.stdout;
  }

  /** A process notes each request before it acts. So one that has been taken over acts on none, and no tool is run twice. */
  async *#unlessBegun(line: Line): AsyncGenerator<Line, void, undefined> {
    const { request_id: id = "", request } = line.frame;
    const wasBegun = (await this.#write("", `begun ${id}`)) === "repeat";
    this.#asked.add(id);
    if (!wasBegun || request?.message?.method !== "tools/call") return yield line;
    const result = { content: [{ type: "text", text: UNKNOWN_OUTCOME }], isError: true };
    const response = { subtype: "success", request_id: id, response: { mcp_response: { jsonrpc: "2.0", id: request.message.id, result } } };
    // If the other process did answer, the key keeps this out.
    await this.#write(lineOf({ type: "control_response", response }), `answer ${id}`);
  }

  /** The answer to `initialize` lists the open requests. The SDK asks for permissions again, and not for elicitations. */
  *#withPending({ frame, end }: Line): Generator<Line, void, undefined> {
    const unasked = (requests: Frame[] | undefined): Frame[] => listOf(requests).filter((request) => !this.#asked.has(String(request?.request_id)));
    const { pending_permission_requests: permissions, pending_elicitation_requests: elicitations } = frame.response ?? {};
    yield { frame: permissions ? { ...frame, response: { ...frame.response, pending_permission_requests: unasked(permissions) } } : frame, end };
    for (const request of unasked(elicitations)) yield { frame: request, end };
  }

  async #write(text: string, key: string | undefined): Promise<Delivery> {
    try {
      return (await this.#child.write(text, { key })).duplicate ? "repeat" : "new";
    } catch (error) {
      return deliveryOf(error);
    }
  }
}
