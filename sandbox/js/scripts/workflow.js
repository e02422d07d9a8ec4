// A workflow's globals. Each engine call is one request, which the host checks against history.

import { ChildError, callJson, scheduleJson, toWhen, unwrap } from "stele:calls";
import { callHost, callHostJson, define, sendRequest, unwrapReply } from "stele:core";
import { argumentsToJson, stringify, toJson } from "stele:json";
import { overrides, replayingFormat2 } from "stele:overrides";
import { show } from "stele:show";

const interruptions = new WeakSet();
const mergers = new Map(); // a child's id -> what to do with its value when it is joined

class JoinSetExhaustedError extends Error {
  name = "JoinSetExhaustedError";
  code = "OBELISK_JOIN_SET_EXHAUSTED";
}

let mayReplayFormat2 = true; // once the host says no, it always will
overrides.replayingFormat2 = () => (mayReplayFormat2 &&= callHost("replaying_format_2"));
overrides.errorDescribers.unshift((thrown) => interruptions.has(thrown) && { cause: "cancelled" });

/** Returns a blocking call's answer, or throws if a cancel interrupted the call. */
function unlessInterrupted(answer) {
  if (!answer?.interrupted) return answer;
  const error = new ChildError("The workflow was cancelled", { failureKind: "cancelled" });
  interruptions.add(error);
  throw error;
}

const wait = (op, body) => unlessInterrupted(callHost(op, body));

/** Calls a child and returns its value. As this is the hot path, the reply has no envelope. */
function valueOf(request) {
  const reply = sendRequest(request);
  return "ok" in reply ? reply.ok : unwrap(unlessInterrupted(reply.failed ?? unwrapReply(reply)));
}

const call = (name, params, label) =>
  valueOf(`value [${callJson(name, params)},${stringify(label)}]`);

/** The time for a timer. Only an omitted one means now, as an unset variable must not. */
function timerWhen(args) {
  const when = args[0];
  if (args.length > 0 && (when ?? null) === null && !replayingFormat2()) {
    throw new TypeError(`The time to wait for is ${when}. For no wait, give { seconds: 0 }.`);
  }
  return toWhen(when);
}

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
    return callHostJson("submit", stringify(this.#id), callJson(name, params));
  }

  submitDelay(when) {
    return callHost("delay", [this.#id, timerWhen(arguments)]);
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
    callHost("close", [this.#id]);
    this.#closed = true;
    this.#lastId = undefined;
  }

  #next(blocking) {
    const response = wait("join", [this.#id, blocking]);
    this.#lastId = response.id ?? this.#lastId;
    mergers.get(response.id)?.(response.outcome.ok);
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

/** A bound of a random draw as JSON, with all of its digits. */
function bound(value) {
  if (Number.isSafeInteger(value)) return `${value}`;
  if (replayingFormat2()) return stringify(Math.trunc(Number(value)));
  if (typeof value === "bigint" || Number.isInteger(value)) return `${BigInt(value)}`;
  throw new TypeError(`A random draw's bounds must be whole numbers, and one is ${show(value)}.`);
}

const draw = (kind, low, high) => callHostJson("random", `"${kind}"`, bound(low), bound(high));

export const api = {
  call: (name, params) => call(name, params, null),
  submit: (set, name, params) => joinSet(set).submit(name, params),
  createJoinSet(options) {
    const name = options?.name ?? null;
    return new JoinSet(callHost("open", [name === null ? null : String(name)]));
  },
  sleep(when, name = null) {
    // Apps for Obelisk write `sleep(null)` to read the time.
    const time = when === null ? toWhen(when) : timerWhen(arguments);
    const request = [time, name === null ? null : String(name)];
    const { due, outcome } = wait("sleep", request);
    if ("ok" in outcome) return new Date(due);
    throw new ChildError("Sleep was cancelled", { failureKind: "cancelled" });
  },
  getResult: (id) => unwrap(callHost("result", String(id))),
  executionIdCurrent: () => callHost("id"),
  executionIdGenerate: () => draw("id", 0, 0),
  schedule(id, name, params, when) {
    callHostJson("schedule", scheduleJson(id, name, params, when));
  },
  stub(id, outcome) {
    callHostJson("stub", stringify(String(id)), toJson(outcome, "outcome"));
  },
  randomU64: (low, high) => draw("integer", low, high),
  randomU64Inclusive: (low, high) => draw("inclusive", low, high),
  randomString: (low, high) => draw("string", low, high),
  ChildError,
  ChildExecutionError: ChildError,
  JoinSetExhaustedError,
};

/** `stele:process`: tasks carry a copy of `variables`, and their results are merged back. */
export const process = (() => {
  const variables = {};
  const merge = (result) => {
    // Defined, not assigned, so that a key named __proto__ is only a key.
    Object.defineProperties(variables, Object.getOwnPropertyDescriptors(result ?? {}));
    return result;
  };
  return {
    variables,
    externalTask: (topic) => merge(call(`topic:${topic}`, [variables], null)),
    externalTaskSubmit(set, topic) {
      const id = api.submit(set, `topic:${topic}`, [variables]);
      mergers.set(id, merge);
      return id;
    },
  };
})();

/** For each call style, a function that makes the import for a target's name. */
export const binders = {
  call(name) {
    const opening = `value [${stringify(name)},`;
    return (...params) => valueOf(opening + argumentsToJson(params) + "]");
  },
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

// Calls block, so by the time these got their promises, every call would have run in turn.
const COMBINATORS = {
  race: "Submit the calls to a join set, with submitDelay for a timeout, and take one joinNext().",
  any: "Submit the calls to a join set, and call joinNext() until one does not throw.",
  allSettled: "Submit the calls to a join set, and call joinNext() in a try for each.",
};
for (const [name, advice] of Object.entries(COMBINATORS)) {
  const native = Promise[name];
  Object.defineProperty(Promise, name, {
    // A getter throws before the arguments are evaluated, so none of the calls is made.
    get() {
      if (replayingFormat2()) return native;
      const cause = `Promise.${name} cannot be used in a workflow, whose calls block.`;
      throw new TypeError(`${cause} ${advice}`);
    },
  });
}

// When the collector runs is not part of the history.
delete globalThis.WeakRef;
delete globalThis.FinalizationRegistry;
define({ obelisk: { ...api } });
