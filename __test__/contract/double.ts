// A recording stand-in for the microsandbox SDK, to pass as `options.sdk`. It imports nothing from the package.

export type Call = [name: string, ...args: any[]];

export interface ExecRequest {
  sandbox: string;
  program: string;
  args: string[];
  cwd?: string;
  envs?: Record<string, string>;
  timeout?: number;
}

export interface ListRequest {
  limit?: number;
  labels?: Record<string, string>;
  cursor?: string;
}

export function deferred<T = any>() {
  let resolve!: (value?: T) => void;
  let reject!: (reason?: unknown) => void;
  const promise = new Promise<any>((onValue, onError) => {
    resolve = onValue;
    reject = onError;
  });
  return { promise, resolve, reject };
}

/** What `execWith` resolves with. */
export function execOutput(stdout = "", stderr = "", code: unknown = 0) {
  return { code, success: code === 0, stdout: () => stdout, stderr: () => stderr };
}

/** An SDK failure, with a `code` or a `name` if given. */
export function sdkError(message: string, fields: object = {}) {
  return Object.assign(new Error(message), fields);
}

/** A handler that fails with exactly this value. */
export const failWith = (value: unknown) => () => Promise.reject(value);

const nothing = (..._args: any[]): any => undefined;

export class SdkDouble {
  /** Every call but `withDefaultBackend`, builder steps included, in order. */
  calls: Call[] = [];
  /** The names in `calls`, with "open" and "close" where a backend scope began and ended. */
  timeline: string[] = [];
  /** The backend given to each `withDefaultBackend`. */
  scopes: unknown[] = [];
  /** The backend of the scope that is open now. */
  activeBackend: unknown;
  execs: ExecRequest[] = [];
  lists: ListRequest[] = [];
  /** Runs inside every call, under its name. */
  observe: (name: string) => void = nothing;

  /** What each operation does. Replace an entry to change it; a handler may return a value or a promise. */
  on = {
    /** Replaces all of `withDefaultBackend`. */
    scope: async (backend: unknown, callback: () => unknown): Promise<any> => {
      await this.on.enter();
      this.activeBackend = backend;
      const result = await callback();
      await this.on.restore();
      this.activeBackend = undefined;
      this.timeline.push("close");
      return result;
    },
    enter: nothing,
    restore: nothing,
    create: (name: string): any => this.sandbox(name),
    get: (name: string): any => this.handle(name),
    list: (_request: ListRequest): any => ({ sandboxes: [] }),
    connect: (name: string): any => this.sandbox(name),
    start: (name: string): any => this.sandbox(name),
    stop: nothing,
    kill: nothing,
    remove: nothing,
    exec: (_request: ExecRequest): any => execOutput(),
    mkdir: nothing,
    write: nothing,
    read: (_path: string): any => new Uint8Array(),
    copyFromHost: nothing,
    copyToHost: nothing,
  };

  /** The value for `options.sdk`. */
  readonly sdk: any = this.#object({
    withDefaultBackend: (backend: unknown, callback: () => unknown) => {
      this.scopes.push(backend);
      this.timeline.push("open");
      this.observe("withDefaultBackend");
      return this.on.scope(backend, callback);
    },
    Sandbox: this.#object({
      builder: (name: string) => {
        this.#record("builder", name);
        return this.#builder({}, async () => this.on.create(name));
      },
      get: this.#operation("get", [], (name) => this.on.get(name)),
      listWith: async (configure: (builder: any) => unknown) => {
        this.#record("listWith");
        const request = this.#configure({}, configure);
        this.lists.push(request);
        return this.on.list(request);
      },
    }),
  });

  /** What `get` resolves with, and what a page lists. */
  handle(name: string, fields: object = {}) {
    return this.#object({
      name,
      status: "running",
      connect: this.#operation("connect", [name], () => this.on.connect(name)),
      connectWithTimeout: this.#operation("connectWithTimeout", [name], () => this.on.connect(name)),
      start: this.#operation("start", [name], () => this.on.start(name)),
      startDetached: this.#operation("startDetached", [name], () => this.on.start(name)),
      stop: this.#operation("stop", [name], () => this.on.stop(name)),
      kill: this.#operation("kill", [name], () => this.on.kill(name)),
      remove: this.#operation("remove", [name], () => this.on.remove(name)),
      ...fields,
    });
  }

  /** A live sandbox. Its name shows in the `sandbox` of each request that it serves. */
  sandbox(name: string) {
    const files = (["mkdir", "write", "read", "copyFromHost", "copyToHost"] as const).map((operation) => [
      operation,
      this.#operation(operation, [], (...args) => (this.on[operation] as typeof nothing)(...args)),
    ]);
    return this.#object({
      name,
      exec: this.#operation("exec", [], () => execOutput()),
      detach: this.#operation("detach", [name], nothing),
      execWith: async (program: string, configure: (builder: any) => unknown) => {
        this.#record("execWith", program);
        const request = this.#configure({ sandbox: name, program }, configure);
        this.execs.push(request);
        return this.on.exec(request);
      },
      fs: () => {
        this.#record("fs");
        return this.#object(Object.fromEntries(files));
      },
    });
  }

  /** Serves these pages in turn, joined by the cursors "c1", "c2" and so on. A string is a running sandbox. */
  servePages(...pages: unknown[][]) {
    this.on.list = ({ cursor }) => {
      const index = cursor === undefined ? 0 : Number(cursor.slice(1));
      const sandboxes = pages[index].map((entry) => (typeof entry === "string" ? this.handle(entry) : entry));
      return index + 1 < pages.length ? { sandboxes, nextCursor: `c${index + 1}` } : { sandboxes };
    };
  }

  /** Suspends the next call of an operation until `release` lets it go on or `fail` rejects it. */
  hold(operation: Exclude<keyof SdkDouble["on"], "scope">) {
    const handlers: Record<string, typeof nothing> = this.on;
    const usual = handlers[operation];
    const reached = deferred<void>();
    const outcome = deferred<void>();
    handlers[operation] = async (...args) => {
      handlers[operation] = usual;
      reached.resolve();
      await outcome.promise;
      return usual(...args);
    };
    return { reached: reached.promise, release: () => outcome.resolve(), fail: outcome.reject };
  }

  get names() {
    return this.calls.map(([name]) => name);
  }

  /** The arguments of each call with this name. */
  argsOf(wanted: string) {
    return this.calls.filter(([name]) => name === wanted).map(([, ...args]) => args);
  }

  /** Forgets what was recorded, and keeps the handlers. */
  clear() {
    this.calls = [];
    this.timeline = [];
    this.scopes = [];
    this.execs = [];
    this.lists = [];
  }

  #record(name: string, ...args: unknown[]) {
    this.calls.push([name, ...args]);
    this.timeline.push(name);
    this.observe(name);
  }

  #operation(name: string, subject: unknown[], handler: typeof nothing) {
    return async (...args: unknown[]) => {
      this.#record(name, ...subject, ...args);
      return handler(...args);
    };
  }

  /** A plain object whose functions, like the methods of the real classes, need their receiver. */
  #object(members: Record<string, any>): any {
    const object = { ...members };
    for (const [key, member] of Object.entries(members)) {
      if (typeof member !== "function") continue;
      object[key] = function (this: unknown, ...args: unknown[]) {
        if (this !== object) throw new Error(`double: ${key} was called without its receiver`);
        return member(...args);
      };
    }
    return object;
  }

  /** Every property is a function, `then` included, and each step uses up the builder that it was called on. */
  #builder(settings: any, create?: () => unknown, newest = { builder: undefined as unknown }): any {
    const builder = new Proxy(Object.create(null), {
      get:
        (_target, key) =>
        (...args: unknown[]) => {
          const step = String(key);
          this.#record(step, ...args);
          if (step === "then") throw new Error("double: a builder was awaited");
          if (newest.builder !== builder) throw new Error(`double: ${step} was called on a used builder`);
          if (step === "create") return create?.();
          settings[step] = args[0];
          return this.#builder(settings, create, newest);
        },
    });
    newest.builder = builder;
    return builder;
  }

  #configure(settings: any, configure: (builder: any) => unknown) {
    const newest = { builder: undefined as unknown };
    const returned = configure(this.#builder(settings, undefined, newest));
    if (returned !== newest.builder) throw new Error("double: the callback did not return the newest builder");
    return settings;
  }
}
