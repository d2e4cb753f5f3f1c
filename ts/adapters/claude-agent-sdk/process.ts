// What the SDK takes for the CLI's process.

import { EventEmitter, once } from "node:events";
import { PassThrough } from "node:stream";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";
import type { AttachedRun, DurableRun, ProcessExit } from "@agent-relay/microsandbox";
import type { SpawnedProcess } from "@anthropic-ai/claude-agent-sdk";
import { partingTasksOf } from "../../api/parting";
import { codeOf } from "../shared/files";
import { discard } from "../shared/runs";
import { type Frame, type Line, lineOf, linesIn } from "./frames";
import { type Input, Inputs } from "./inputs";
import { type Launch, launch } from "./launch";
import { Session } from "./session";
import { Transcripts } from "./store";

/** As much as the SDK quotes of a process of its own. */
const STDERR_TAIL_LENGTH = 2048;
/** How long a joined CLI's output is held back, to see which prompt the caller is at. */
const PROMPT_WAIT_MS = 1000;
/** How long the end of a CLI may hold up `runtime.close()`. */
const PARTING_MS = 5000;

const ignore = (): void => {};

const closedError = (): Error => Object.assign(new Error("The MicrosandboxRuntime was closed while Claude Code was running"), { code: "runtimeClosed" });

export class CliProcess extends EventEmitter implements SpawnedProcess {
  readonly stdin = new PassThrough({ writableObjectMode: true, readableObjectMode: true });
  readonly stdout = new PassThrough();
  killed = false;
  exitCode: number | null = null;
  signalCode: NodeJS.Signals | null = null;
  readonly #launch: Launch;
  readonly #transcripts: Transcripts;
  readonly #isTracked: () => boolean;
  readonly #inputs = new Inputs(this.stdin, () => this.#results.length);
  /** Where each message ends in the log, until it has been handled. */
  readonly #ends = new Map<string, number>();
  /** Where each result ends that the SDK has been given. */
  readonly #results: number[] = [];
  readonly #failed = new AbortController();
  readonly #ended: Promise<void>;
  #attached: { run: DurableRun; child: AttachedRun } | undefined;
  #killSignal: NodeJS.Signals | undefined;
  #stderrTail = "";
  #savedOffset = 0;
  #saving: Promise<void> | undefined;
  /** What waits while the caller goes through prompts whose turns are over. */
  #held: Line[] | undefined;

  constructor(how: Launch, isTracked: () => boolean) {
    super();
    [this.#launch, this.#transcripts, this.#isTracked] = [how, new Transcripts(how.request), isTracked];
    this.stdout.on("error", ignore);
    this.#ended = this.#run();
  }

  /** The SDK also calls this as Node exits. Nothing more is sent then, so a session outlives a deploy. */
  kill(signal: NodeJS.Signals): boolean {
    this.killed = true;
    setImmediate(() => {
      this.#killSignal = signal;
      this.#attached?.child.kill(signal);
    });
    return true;
  }

  /** The loop does not wait after a piece of a streamed message, since there may be hundreds in a second. */
  async noteHandled({ uuid = "", type }: Frame): Promise<void> {
    const end = this.#ends.get(uuid) ?? 0;
    this.#ends.delete(uuid);
    if (type !== "stream_event") await this.#saving;
    if (end > this.#savedOffset && !this.#saving) {
      this.#savedOffset = end;
      const saving = this.#attached?.child.saveOffset(end);
      this.#saving = saving?.catch((error: unknown) => this.#fail(error)).finally(() => (this.#saving = undefined));
    }
    if (type !== "stream_event") await this.#saving;
    if (codeOf(this.#failed.signal.reason) === "runTakenOver") throw this.#failed.signal.reason;
  }

  /** For a caller that has had all that it wants. */
  async release(): Promise<void> {
    await this.#ended;
    await this.#removeRecord();
  }

  /** A closing runtime leaves only a session that is meant for the next process. */
  readonly #part = async (): Promise<void> => {
    const { run, child } = this.#attached ?? {};
    if (!run || !child || (this.#launch.options.sessionId !== undefined && !this.killed)) return;
    this.#failed.abort(closedError());
    // The write is refused if the run has been taken over.
    const isOurs = (): Promise<boolean> => child.write("").then(() => true, (error: unknown) => codeOf(error) === "inputClosed");
    await Promise.race([discard(run, { kill: true, graceMs: 0 }, isOurs), sleep(PARTING_MS, undefined, { ref: false })]);
  };

  async #run(): Promise<void> {
    let exit: ProcessExit = { exitCode: 1, signal: null };
    const partingTasks = partingTasksOf(this.#launch.runtime).add(this.#part);
    try {
      await (this.#launch.options.sessionId === undefined ? this.#converseAlone() : this.#converseInSession());
      exit = await this.#exit();
    } catch (error) {
      this.#fail(error);
    }
    if (!this.#isTracked()) await this.#removeRecord();
    partingTasks.delete(this.#part);

    // The SDK calls any `error` event a failure to spawn, and throws an error of stdout as it is.
    const failure: unknown = this.#failed.signal.reason ?? this.#failureOf(exit);
    if (failure) {
      do await nextTurn();
      while (this.stdout.readableFlowing && this.stdout.readableLength + this.stdout.writableLength > 0);
      this.stdout.destroy(failure as Error);
    } else {
      this.stdout.end();
    }
    await nextTurn();
    [this.exitCode, this.signalCode] = [exit.exitCode, exit.signal];
    this.emit("exit", exit.exitCode, exit.signal);
  }

  /** With no session id, no other process can find the CLI. */
  async #converseAlone(): Promise<void> {
    const { child } = await this.#attach(0);
    void this.#forwardInput(child, ({ frame }) => void child.stdin.write(lineOf(frame)));
    for await (const line of linesIn(child.stdout, 0)) this.#pass(line);
  }

  async #converseInSession(): Promise<void> {
    const [session, child] = await this.#join();
    this.#held = session.hasPastTurns ? [] : undefined;
    const impatience = setTimeout(() => this.#passHeld(), PROMPT_WAIT_MS).unref();
    const forwarded = this.#forwardInput(child, async ({ frame, resultsBefore }) => {
      if (frame.type !== "user") return void (await session.send(frame));
      clearTimeout(impatience);
      const identified = session.identify(frame);
      const result = (await session.send(identified)) === "repeat" ? session.resultOf(identified) : undefined;
      if (!result?.isHandled || session.isLast(result)) this.#passHeld();
      // The SDK waits for a result after each prompt, also where that came before it.
      if (result && (result.isHandled || this.#results.slice(0, resultsBefore).includes(result.end))) this.#pass(result);
    });
    void forwarded.then(() => this.#passHeld());
    for await (const line of session.lines()) {
      if (this.#held && line.frame.type !== "control_response") this.#held.push(line);
      else this.#pass(line);
    }
    // The CLI has ended, but a caller that is still behind is owed its results in order.
    if (this.#held && !this.#failed.signal.aborted) await once(this, "released");
  }

  #passHeld(): void {
    const held = this.#held ?? [];
    this.#held = undefined;
    for (const line of held) this.#pass(line);
    this.emit("released");
  }

  /** The SDK answers each call, and may write its prompt meanwhile. */
  async #askAgain(session: Session, hooks: Frame[]): Promise<void> {
    for (const frame of hooks) this.#pass({ frame, end: 0 });
    for (const { request_id: id } of hooks) {
      const isAnswer = ({ frame }: Input): boolean => frame.response?.request_id === id;
      const answer = await this.#inputs.take(isAnswer);
      if (answer) await session.send(answer.frame);
    }
  }

  /** A CLI whose input has ended is replayed for a prompt that it had, and is replaced for a new one. */
  async #join(): Promise<[Session, AttachedRun]> {
    for (;;) {
      const { run, child } = await this.#attach("now");
      const [session, initialize] = await Promise.all([Session.join(run, child), this.#inputs.take()]);
      if (!initialize) return [session, child];
      const hooks = await session.pendingHooks(initialize.frame);
      await Promise.race([this.#askAgain(session, hooks), child.wait()]);
      if ((await session.send(initialize.frame)) !== "closed") return [session, child];

      const greeting = session.greetingFor(initialize.frame);
      // A CLI that never greeted has failed at its start, and would do so again.
      if (!greeting) return [session, child];
      this.#pass({ frame: greeting, end: 0 });
      const prompt = await Promise.race([this.#inputs.peek(), sleep(PROMPT_WAIT_MS, undefined, { ref: false })]);
      if (prompt?.frame.type !== "user") return [session, child];
      const identified = session.identify(prompt.frame);
      if ((await session.send(identified)) !== "closed") {
        prompt.frame = identified;
        return [session, child];
      }
      await child.wait().catch(ignore);
      await this.#removeRecord();
      this.#inputs.putBack(initialize);
    }
  }

  async #attach(from: 0 | "now"): Promise<{ run: DurableRun; child: AttachedRun }> {
    const run = await launch(this.#launch, this.#transcripts);
    const child = run.attach({ from, stderrFrom: 0, takeOver: true });
    [this.#attached, this.#stderrTail, this.#savedOffset] = [{ run, child }, "", 0];
    child.wait().catch(ignore);
    child.stdin.on("error", (error) => codeOf(error) === "inputClosed" || this.#fail(error));
    child.stderr.setEncoding("utf8").on("data", (text: string) => {
      this.#stderrTail = (this.#stderrTail + text).slice(-STDERR_TAIL_LENGTH);
      this.#launch.options.onStderr?.(text);
    });
    await once(child, "spawn");
    this.#savedOffset = child.savedOffset ?? 0;
    if (this.#killSignal) child.kill(this.#killSignal);
    return { run, child };
  }

  async #forwardInput(child: AttachedRun, send: (input: Input) => Promise<void> | void): Promise<void> {
    try {
      for (let input = await this.#inputs.take(); input; input = await this.#inputs.take()) await send(input);
      child.stdin.end();
    } catch (error) {
      this.#fail(error);
    }
  }

  #pass({ frame, end }: Line): void {
    if (this.#failed.signal.aborted || this.stdout.writableEnded) return;
    if (frame.type === "result") this.#results.push(end);
    if (this.#isTracked() && frame.uuid && !frame.sdk_host_only) this.#ends.set(frame.uuid, end);
    this.stdout.write(lineOf(frame.type === "transcript_mirror" ? { ...frame, filePath: this.#transcripts.hostPathOf(frame.filePath) } : frame));
  }

  async #exit(): Promise<ProcessExit> {
    const exit = await this.#attached?.child.wait();
    if (exit?.exitCode === null && exit.signal === null) throw closedError();
    return exit as ProcessExit;
  }

  #failureOf({ exitCode, signal }: ProcessExit): Error | undefined {
    if (exitCode === 0 || this.killed) return undefined;
    const stderr = this.#stderrTail.replace(/^cli_exit_cause=.*$/gm, "").trim();
    const ending = signal ? `terminated by signal ${signal}` : `exited with code ${exitCode}`;
    return Object.assign(new Error(`Claude Code process ${ending}${stderr && `. stderr: ${stderr}`}`), { exitCode, signal });
  }

  /** Leaves the CLI as it is, for another process to join. A lost one has only its record left. */
  #fail(error: unknown): void {
    this.#failed.abort(error);
    if (codeOf(error) !== "runLost") void this.#attached?.child.detach().catch(ignore);
  }

  /** If this fails, the guest removes the record once it has been abandoned. */
  async #removeRecord(): Promise<void> {
    const attached = this.#attached;
    this.#attached = undefined;
    if (!attached) return;
    // This is refused if the run has been taken over, or this client has detached.
    const isOurs = (): Promise<boolean> => attached.child.saveOffset(this.#savedOffset).then(() => true, () => false);
    await discard(attached.run, undefined, isOurs);
    await attached.child.detach().catch(ignore);
  }
}
