// A workflow's globals. Each engine call is one request, which the host checks against history.

import { ask, define, hooks } from "stele:core";

const UNITS = { milliseconds: 1, seconds: 1e3, minutes: 6e4, hours: 36e5, days: 864e5 };
const interruptions = new WeakSet();

class ChildError extends Error {
  name = "ChildError";

  constructor(message, { value, childId, failureKind } = {}) {
    super(message);
    Object.assign(this, { value, childId, failureKind, cancelled: failureKind === "cancelled" });
  }
}

class JoinSetExhaustedError extends Error {
  name = "JoinSetExhaustedError";
  code = "OBELISK_JOIN_SET_EXHAUSTED";
}

hooks.describe = (thrown) => {
  if (interruptions.has(thrown)) return { cause: "cancelled" };
  if (thrown instanceof ChildError) return { value: thrown.value };
};

/** An engine call that may wait, and so may be where the workflow learns that it is cancelled. */
function wait(op, body) {
  const reply = ask(op, body);
  if (!reply?.interrupted) return reply;
  const error = new ChildError("The workflow was cancelled", { failureKind: "cancelled" });
  interruptions.add(error);
  throw error;
}

/** The value of a response, or the error that it stands for. */
function unwrap({ id, delay, outcome }) {
  if ("ok" in outcome) return outcome.ok;
  if (delay) throw new ChildError(`delay ${id} cancelled`, { failureKind: "cancelled" });
  const value = outcome.err ?? undefined;
  const failureKind = outcome.execution_failed?.kind.replaceAll("_", "-");
  const detail = failureKind ?? (typeof value === "string" ? value : undefined);
  const message = `child execution ${id} failed${detail === undefined ? "" : `: ${detail}`}`;
  throw new ChildError(message, { value, childId: id, failureKind });
}

function toWhen(when) {
  if (when === null || when === undefined) return { after: 0 };
  const keys = typeof when === "object" ? Object.keys(when) : [];
  const [key] = keys;
  let result;
  if (when instanceof Date) result = { at: when.getTime() };
  else if (keys.length === 1 && key === "at") {
    const { seconds, nanoseconds = 0 } = when.at ?? {};
    result = { at: Math.trunc(seconds) * 1000 + Math.trunc(nanoseconds / 1e6) };
  } else if (keys.length === 1 && Object.hasOwn(UNITS, key) && typeof when[key] === "number") {
    result = { after: Math.min(Math.max(Math.trunc(when[key]), 0), 2 ** 32 - 1) * UNITS[key] };
  }
  if (Number.isFinite(result?.at ?? result?.after)) return result;
  throw new TypeError(
    "A time must be a Date, { at: { seconds, nanoseconds } }, or have exactly one of " +
      "milliseconds, seconds, minutes, hours and days, as in { seconds: 5 }.",
  );
}

function listed(params) {
  if (Array.isArray(params)) return params;
  throw new TypeError("A function's arguments must be given as an array, even an empty one.");
}

const call = (name, params, label) => unwrap(wait("call", [String(name), listed(params), label]));

let next; // JoinSet's #next, for the …AwaitNext imports

class JoinSet {
  #id;
  #lastId;
  #closed = false;

  static {
    next = (set) => set.#next(true);
  }

  constructor(id) {
    this.#id = id;
  }

  id() {
    return this.#id;
  }

  get lastId() {
    return this.#lastId;
  }

  submit(name, params) {
    return ask("submit", [this.#id, String(name), listed(params)]);
  }

  submitDelay(when) {
    return ask("delay", [this.#id, toWhen(when)]);
  }

  joinNext() {
    return unwrap(this.#unlessExhausted(this.#next(true)));
  }

  joinNextTry() {
    const response = this.#unlessExhausted(this.#next(false));
    return response.pending ? undefined : unwrap(response);
  }

  close() {
    if (this.#closed) return;
    ask("close", [this.#id]);
    this.#closed = true;
    this.#lastId = undefined;
  }

  #next(blocking) {
    const response = wait("join", [this.#id, blocking]);
    this.#lastId = response.id ?? this.#lastId;
    return response;
  }

  #unlessExhausted(response) {
    if (!response.exhausted) return response;
    throw new JoinSetExhaustedError(`Join set ${this.#id} has nothing outstanding.`);
  }
}

function joinSet(set) {
  if (set instanceof JoinSet) return set;
  throw new TypeError("The first argument must be a join set, from createJoinSet().");
}

function draw(kind, low, high) {
  return ask("random", [kind, Math.trunc(Number(low)), Math.trunc(Number(high))]);
}

export const api = {
  call: (name, params) => call(name, params, null),
  submit: (set, name, params) => joinSet(set).submit(name, params),
  createJoinSet(options) {
    const name = options?.name ?? null;
    return new JoinSet(ask("open", [name === null ? null : String(name)]));
  },
  sleep(when, name = null) {
    const { due, outcome } = wait("sleep", [toWhen(when), name === null ? null : String(name)]);
    if ("ok" in outcome) return new Date(due);
    throw new ChildError("Sleep was cancelled", { failureKind: "cancelled" });
  },
  getResult: (id) => unwrap(ask("result", String(id))),
  executionIdCurrent: () => ask("id"),
  executionIdGenerate: () => draw("id", 0, 0),
  schedule(id, name, params, when) {
    ask("schedule", [String(id), String(name), listed(params), toWhen(when)]);
  },
  stub(id, outcome) {
    ask("stub", [String(id), outcome]);
  },
  randomU64: (low, high) => draw("integer", low, high),
  randomU64Inclusive: (low, high) => draw("inclusive", low, high),
  randomString: (low, high) => draw("string", low, high),
  ChildError,
  ChildExecutionError: ChildError,
  JoinSetExhaustedError,
};

/** For each way to import a function: from its name to what the import is. */
export const binders = {
  call: (name) => (...params) => call(name, params, null),
  submit: (name) => (set, ...params) => api.submit(set, name, params),
  await_next: () => (set) => {
    const response = next(joinSet(set));
    if (response.exhausted) throw new Error(`Join set ${set.id()} has nothing outstanding.`);
    if (response.delay) throw new Error(`The next response was the timer ${response.id}.`);
    return unwrap(response);
  },
  get: () => (id) => api.getResult(id),
  invoke: (name) => (label, ...params) => call(name, params, String(label)),
  schedule: (name) => (when, ...params) => {
    const id = api.executionIdGenerate();
    api.schedule(id, name, params, when);
    return id;
  },
  stub: () => (id, outcome) => api.stub(id, outcome),
};

Math.random = () => draw("fraction", 0, 1);

// When the collector runs is not part of the history.
delete globalThis.WeakRef;
delete globalThis.FinalizationRegistry;
define({ obelisk: { ...api } });
