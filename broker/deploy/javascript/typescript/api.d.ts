declare namespace Stele {
  type Name = keyof Functions;
  type Params<N extends Name> = Functions[N]["params"];
  /** What a caller may pass. Bytes may be a `Uint8Array`, and arrive as an array. */
  type Args<N extends Name> = Functions[N]["args"];
  type Ok<N extends Name> = Functions[N]["ok"];
  type Err<N extends Name> = Functions[N]["err"];

  /** The default export of an activity's module. */
  type Activity<N extends Name> = (
    ...params: Params<N>
  ) => Functions[N]["returns"] | Promise<Functions[N]["returns"]>;
  /** The default export of a workflow's module. */
  type Workflow<N extends Name> = Activity<N>;
  /** The default export of a webhook's module. */
  type Webhook = (request: Request) => Response | Promise<Response>;

  type Call<N extends Name> = (...params: Args<N>) => Ok<N>;
  type Invoke<N extends Name> = (label: string, ...params: Args<N>) => Ok<N>;
  type Submit<N extends Name> = (set: JoinSet, ...params: Args<N>) => string;
  type AwaitNext<N extends Name> = (set: JoinSet) => Ok<N>;
  type Get<N extends Name> = (id: string) => Ok<N>;
  type Schedule<N extends Name> = (when: When | null | undefined, ...params: Args<N>) => string;
  type Stub<N extends Name> = (id: string, outcome: Functions[N]["answer"]) => void;

  /** Calls by name are checked if the name is known here. A handler or a topic takes its input. */
  type ParamsOf<N> = N extends `topic:${string}` ? object : N extends Name ? Args<N> : object;
  type OkOf<N> = N extends Name ? Ok<N> : any;

  interface Instant {
    seconds: number;
    nanoseconds?: number;
  }
  interface Times {
    milliseconds: number;
    seconds: number;
    minutes: number;
    hours: number;
    days: number;
    at: Instant;
  }
  type Only<K extends keyof Times> = Pick<Times, K> & { [_ in Exclude<keyof Times, K>]?: never };
  /** A date, or exactly one unit. */
  type When = Date | { [K in keyof Times]: Only<K> }[keyof Times];

  interface ChildError extends Error {
    /** The child's error. */
    readonly value: any;
    readonly childId: string | undefined;
    readonly failureKind:
      | "uncategorized"
      | "timed-out"
      | "cancelled"
      | "value-too-large"
      | "nondeterminism-detected"
      | "not-approved"
      | undefined;
    readonly cancelled: boolean;
  }
  interface JoinSetExhaustedError extends Error {
    readonly code: "OBELISK_JOIN_SET_EXHAUSTED";
  }

  interface JoinSet {
    id(): string;
    /** The id of the last response taken, even if it threw. */
    readonly lastId: string | undefined;
    submit<N extends string>(name: N, params: ParamsOf<N>): string;
    submitDelay(...args: [] | [when: When]): string;
    /** The next response. A timer gives `null`, and a child's error throws. */
    joinNext(): any;
    /** The same, but gives `undefined` instead of waiting. */
    joinNextTry(): any;
    close(): void;
  }

  interface CallerApi {
    call<N extends string>(name: N, params: ParamsOf<N>): OkOf<N>;
    schedule<N extends string>(id: string, name: N, params: ParamsOf<N>, when?: When | null): void;
    executionIdCurrent(): string;
    executionIdGenerate(): string;
    ChildError: new (message?: string) => ChildError;
    ChildExecutionError: new (message?: string) => ChildError;
  }

  interface WorkflowApi extends CallerApi {
    submit<N extends string>(set: JoinSet, name: N, params: ParamsOf<N>): string;
    createJoinSet(options?: { name?: string }): JoinSet;
    /** Waits, and returns the scheduled time. */
    sleep(...args: [] | [when: When, name?: string]): Date;
    getResult(id: string): any;
    stub(id: string, outcome: { ok: unknown } | { err: unknown }): void;
    /** A result past 2^53 is a `bigint`, so give a bound past it as one. */
    randomU64(low: number, below: number): number;
    randomU64(low: number | bigint, below: number | bigint): number | bigint;
    randomU64Inclusive(low: number, high: number): number;
    randomU64Inclusive(low: number | bigint, high: number | bigint): number | bigint;
    randomString(shortest: number, below: number): string;
    JoinSetExhaustedError: new (message?: string) => JoinSetExhaustedError;
  }

  interface WorkflowProcess {
    variables: Record<string, any>;
    externalTask(topic: string): Record<string, any>;
    externalTaskSubmit(set: JoinSet, topic: string): string;
  }

  type Status =
    | { status: "pendingAt"; pendingAt: Required<Instant> }
    | { status: "locked" | "blockedByJoinSet" | "paused" | "cancelling" }
    | { status: "finished"; finishedStatus: "ok" | "err" | "executionFailure" };

  interface WebhookApi extends CallerApi {
    get(id: string): any;
    /** `undefined` if it has not finished. */
    tryGet(id: string): any;
    getStatus(id: string): Status;
  }

  interface HandlerApi {
    defineRealm<Realm extends { name: string; version: string }>(realm: Realm): Realm;
    defineHandler<Code extends (input: any, ctx: any) => unknown>(verb: string, code: Code): Code;
    defineSchedule(verb: string, cron: string): void;
  }
}

declare const console: Record<
  "trace" | "debug" | "log" | "info" | "warn" | "error",
  (...values: unknown[]) => void
> &
  // Only in activities and webhooks.
  Record<
    | "assert" | "count" | "countReset" | "dir" | "table"
    | "group" | "groupCollapsed" | "groupEnd" | "time" | "timeEnd" | "timeLog",
    (...values: unknown[]) => void
  >;

/** Not in workflows. */
declare const process: {
  readonly env: {
    [name: string]: string | undefined;
    /** The same for every attempt, and so an idempotency key. */
    STELE_EXECUTION_ID: string;
    STELE_ATTEMPT: string;
  };
};

/** Throw it from an activity to name the wait before the next attempt. */
declare class RetryAfter extends Error {
  constructor(milliseconds: number, message?: string);
  readonly milliseconds: number;
}
