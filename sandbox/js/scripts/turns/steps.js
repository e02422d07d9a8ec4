// A workflow's calls, timers and receives as promises, which settle in the journal's order.
// The code runs until it has no job left. Its operations then go to the host as one turn
// (stele_core/apps/turns.py), and it gets the answers one at a time.

import {
  callHost,
  callHostJson,
  log,
  overrides,
  reportRejections,
  sendRequest,
  threw,
  unwrapReply,
} from "stele:core";
import { CancelledError, Rejected, resultOf } from "stele:errors";
import { stringify } from "stele:json";

const LONGEST_TIMER_MS = 1000 * 365 * 864e5;
const MAX_WARNINGS = 20;
const { then } = Promise.prototype;
const { construct } = Reflect;

const live = new Map(); // by number, the steps that wait for an answer
let lastNumber = 0;
let openCalls = 0;
let unsent = []; // operations as JSON, and the numbers of steps to start
let answers = []; // what is left of the latest reply, last first
let hasBegun = false; // whether the workflow's function has been called
let begun; // the reply to `begin`
let endRun;

let cancellation; // the error for the code, once the workflow has been cancelled
let interrupted; // the steps that get that error, until they have been given it
let continuation; // what `continueAsNew` threw
let isUnwinding = false; // from that throw until the code has no job left

// A race cannot see which steps a losing async function waits for. So while such a loser is
// unsettled, each step that was awaited before the race ended may be unwanted, as may its sequels.
let racesEnded = 0;
let doubtedBefore = 0;
let openLosers = 0;
let followsDoubtedStep = false;
let isCombining = false;
const timerOf = new WeakMap(); // the promise of `sleep(…).then(…)` -> its timer

const forgotten = new Set(); // the sleeps and receives that nothing has awaited
let warnings = 0;

function warn(message) {
  warnings += 1;
  if (warnings <= MAX_WARNINGS) log("warn", message);
}

const STEP = Symbol("step");

// The commonest call has nothing beside it. It gets a `Call` only if that changes, or if it fails.
let alone; // its promise
let aloneName;
let aloneParams;
let aloneWatchers;
let aloneOptions; // only a process's call, which has a label and a signal, is alone with any

// Those of the step's promise that was made last.
let latestResolve;
let latestReject;

function keepResolvers(resolve, reject) {
  latestResolve = resolve;
  latestReject = reject;
}

/** The class of a step's promise. It has no constructor of its own, which would be slow. */
function StepPromise() {}
StepPromise.prototype = {
  __proto__: Promise.prototype,

  // `await` and `then` both read this, which is the only sign that code wants the result.
  get constructor() {
    if (this === alone) aloneWatchers += 1;
    else if (!isCombining) this[STEP]?.watch();
    return Promise;
  },

  then(onFulfilled, onRejected) {
    const derived = then.call(this, onFulfilled, onRejected);
    if (!isCombining && this[STEP] instanceof Timer) timerOf.set(derived, this[STEP]);
    return derived;
  },
};
const PROMISE_ARGUMENTS = [keepResolvers];

/** The members of a call's operation that follow its params. */
function optionsJson(options) {
  if (options?.label !== undefined) return `,${options.priority ?? null},"${options.label}"`;
  return options?.priority === undefined ? "" : `,${options.priority}`;
}

/** Makes an ordinary step of the call that was alone. */
function endAlone() {
  const step = new Call(aloneName, aloneParams, resultOf, optionsJson(aloneOptions));
  step.adopt(alone);
  alone = undefined;
  step.watchers = aloneWatchers;
  step.watchedAt = racesEnded;
  step.enqueue();
  step.signal = aloneOptions?.signal;
  if (step.signal) step.listen();
  return step;
}

/** An operation that the host answers. A subclass has `operation()` and `settle(answer)`. */
class Step {
  // Defaults are on the prototype, as fields would cost every step several microseconds.
  static {
    Object.assign(this.prototype, {
      isSent: false,
      watchers: 0,
      watchedAt: 0,
      hasLost: false, // a combinator that held it has settled, and nothing else awaits it
      followsCancel: false,
      wasPassedOver: false, // by a retry
      stopping: undefined, // why a call was cancelled, if it was
    });
  }

  /** Queues the operation, and returns the step's promise. */
  begin(signal) {
    if (alone) endAlone();
    const promise = construct(Promise, PROMISE_ARGUMENTS, StepPromise);
    this.adopt(promise);
    this.enqueue();
    if (signal) {
      this.signal = signal;
      this.listen();
    }
    return promise;
  }

  /** Takes the promise that was made last. */
  adopt(promise) {
    promise[STEP] = this;
    this.resolve = latestResolve;
    this.reject = latestReject;
  }

  listen() {
    const { signal } = this;
    if (signal.aborted) return this.abort(signal.reason);
    this.onAbort = () => this.abort(signal.reason);
    signal.addEventListener("abort", this.onAbort);
  }

  /** Stops listening to its signal, which may outlive it. */
  release() {
    if (this.onAbort) this.signal.removeEventListener("abort", this.onAbort);
  }

  enqueue() {
    if (alone) endAlone();
    this.number = ++lastNumber;
    live.set(lastNumber, this);
    unsent.push(lastNumber);
  }

  /** Stops waiting for the answer, and has the host cancel the operation. */
  withdraw() {
    if (live.delete(this.number) && this.isSent) unsent.push(`["cancel",${this.number}]`);
  }

  abort(reason) {
    this.withdraw();
    this.reject(reason);
  }

  /** Acts on the workflow's own cancellation. */
  interrupt() {
    this.withdraw();
    interrupted.push(this);
  }

  watch() {
    this.watchers += 1;
    if (racesEnded === 0) return;
    this.watchedAt = followsDoubtedStep ? -1 : racesEnded;
    this.hasLost = false;
  }

  unwatch() {
    this.watchers -= 1;
    this.hasLost = this.watchers === 0;
  }

  get isDoubted() {
    return openLosers > 0 && this.watchers > 0 && this.watchedAt < doubtedBefore;
  }
}

const refusalOf = ({ refused }) => new Rejected(refused.code, refused.message);

/** A child. Once the host has it, a cancel takes effect when the host answers. */
class Call extends Step {
  constructor(name, params, read, last) {
    super();
    this.name = name;
    this.params = params;
    this.read = read;
    this.last = last;
    openCalls += 1;
    if (cancellation !== undefined) this.followsCancel = interrupted === undefined;
  }

  operation() {
    const { params } = this;
    this.params = undefined;
    return '["call",' + this.number + "," + stringify(this.name) + "," + params + this.last + "]";
  }

  /** Returns whether it has stopped already, as it had not started. */
  stop(reason) {
    if (!live.has(this.number)) return false;
    if (!this.isSent) {
      live.delete(this.number);
      openCalls -= 1;
      return true;
    }
    if (!this.stopping) unsent.push(`["cancel",${this.number}]`);
    this.stopping = { reason };
    return false;
  }

  abort(reason) {
    if (this.stop(reason)) this.reject(reason);
  }

  interrupt() {
    if (this.stop(cancellation)) interrupted.push(this);
  }

  settle(answer) {
    openCalls -= 1;
    this.release();
    const { stopping } = this;
    // A step that beat its cancel gives its result, so that the code knows what to undo.
    if (stopping && !(answer.outcome && "ok" in answer.outcome)) {
      if (interrupted) interrupted.push(this);
      else this.reject(stopping.reason);
      return;
    }
    if (answer.refused) return this.reject(refusalOf(answer));
    if (this.wasPassedOver && !("ok" in answer.outcome)) {
      warn(
        `The retry did not run ${answer.id} again, as it may be part of an async function that ` +
          "lost a race. To let a retry tell, race steps and sleeps directly, or use a signal.",
      );
    }
    try {
      this.resolve(this.read(answer));
    } catch (error) {
      this.reject(error);
    }
  }
}

/** The start of an independent execution, which cannot be cancelled once the host has it. */
class Start extends Call {
  operation() {
    return `["start",${this.number},${stringify(this.name)},${this.params}${this.last}]`;
  }

  stop(reason) {
    return !this.isSent && super.stop(reason);
  }
}

class Timer extends Step {
  constructor(name, ms) {
    super();
    this.name = name;
    this.ms = ms;
  }

  operation() {
    return this.ms > LONGEST_TIMER_MS ? "" : `["timer",${this.number},${this.ms}]`;
  }

  watch() {
    super.watch();
    forgotten.delete(this);
  }

  settle() {
    this.release();
    this.resolve();
  }
}

/** A timer with a callback in place of a promise. The workflow's cancellation clears it. */
class CallbackTimer extends Timer {
  constructor(name, ms, callback) {
    super(name, ms);
    this.callback = callback;
  }

  settle() {
    const { callback } = this;
    try {
      callback();
    } catch (error) {
      fail(error);
    }
  }

  reject() {}
}

/** Sends a process's event to other runs. It is answered as a timer that is due at once. */
class Throw extends Timer {
  constructor(details) {
    super("throw", 0);
    this.details = details;
  }

  operation() {
    return `["throw",${this.number},0,${this.details}]`;
  }
}

class Receive extends Step {
  name = "receive";
  resumes = 0;
  isSuspended = false; // it lost a race, and begins again if something awaits it

  constructor(names, timeoutMs, read, subscription) {
    super();
    this.subscription = subscription;
    this.names = names;
    this.timeoutMs = timeoutMs > LONGEST_TIMER_MS ? null : timeoutMs;
    this.deadline = this.timeoutMs === null ? null : overrides.now() + timeoutMs;
    this.read = read;
  }

  enqueue() {
    this.isSent = false;
    super.enqueue();
  }

  operation() {
    const { number, names, timeoutMs, resumes, subscription } = this;
    return stringify(["receive", number, names, timeoutMs, resumes, subscription]);
  }

  watch() {
    super.watch();
    forgotten.delete(this);
    if (!this.isSuspended) return;
    this.isSuspended = false;
    this.resumes = 0;
    if (this.deadline !== null) this.timeoutMs = this.deadline - overrides.now();
    this.enqueue();
    if (this.signal) this.listen();
  }

  unwatch() {
    super.unwatch();
    if (!this.hasLost || !live.has(this.number)) return;
    this.withdraw();
    this.release();
    this.isSuspended = true;
  }

  settle(answer) {
    const message = answer.outcome?.ok;
    if (message) {
      const reading = new Promise((resolve) => resolve(this.read(message)));
      then.call(
        reading,
        (value) => this.take(value),
        (error) => this.turnDown(error),
      );
    } else if (message === null) this.take(undefined);
    else {
      this.release();
      this.reject(
        answer.refused ? refusalOf(answer) : new CancelledError("A receive was cancelled."),
      );
    }
  }

  take(value) {
    this.release();
    this.resolve(value);
  }

  /** Has the message kept with the rejected entries, and waits for the next. */
  turnDown(error) {
    const reason = String(error?.message ?? error).toWellFormed();
    unsent.push(stringify(["reject", this.number, reason]));
    this.resumes = this.number;
    this.enqueue();
  }
}

// What the code asks for.

/** Starts a child. `params` is JSON. The promise has what `read(answer)` returns or throws. */
export function call(name, params, read, options) {
  if (!hasBegun || isUnwinding) refuse(name);
  const isAlone = !alone && live.size === 0 && unsent.length === 0 && openLosers === 0;
  const isPlain = options === undefined || options.label !== undefined;
  if (isAlone && isPlain && read === resultOf && cancellation === undefined) {
    aloneOptions = options;
    aloneName = name;
    aloneParams = params;
    aloneWatchers = 0;
    return (alone = construct(Promise, PROMISE_ARGUMENTS, StepPromise));
  }
  return new Call(name, params, read, optionsJson(options)).begin(options?.signal);
}

/** Starts an independent execution, as `call` starts a child. */
export function start(name, params, read, options) {
  if (!hasBegun || isUnwinding) refuse(name);
  return new Start(name, params, read, `,${stringify(options)}`).begin();
}

function mustBeAwaited(step, signal) {
  if (!hasBegun || isUnwinding) refuse(step.name);
  const promise = step.begin(signal);
  forgotten.add(step);
  return promise;
}

/** Waits for a whole number of milliseconds, or for ever if that is `Infinity`. */
export const sleep = (ms, { signal } = {}) => mustBeAwaited(new Timer("sleep", ms), signal);

/**
 * Takes the oldest message with one of these names. The promise has `read({ name, value })`, or
 * undefined at the timeout. If `read` throws, the message is rejected and the wait goes on.
 */
export const receive = (names, read, { timeoutMs = null, signal, subscription } = {}) =>
  mustBeAwaited(new Receive(names, timeoutMs, read, subscription), signal);

/** Sends a message, a signal or an escalation, whose value is `json`. */
export const throwEvent = (kind, name, json, label) =>
  new Throw(`"${kind}",${stringify(name)},${json},"${label}"`).begin();

let stateOf;

/** Publishes what `read` returns, which is JSON, as the state after each turn. */
export function publishEachTurn(read) {
  stateOf = read;
}

/**
 * Calls `callback` after a wait, and returns a function that clears the timer. A timer with a
 * `name` is reported if the workflow ends first. One set as the module loads never fires.
 */
export function setTimer(ms, callback, name = "") {
  if (!hasBegun) return () => {};
  const timer = new CallbackTimer(name, ms, callback);
  timer.enqueue();
  return () => timer.withdraw();
}

/** Queues an operation that has no answer, such as "emit". `json` is its argument. */
export function send(operation, json) {
  if (alone) endAlone();
  unsent.push(`["${operation}",${json}]`);
}

/** Unwinds the code, and has the next run begin with these params, which are JSON. */
export function continueAsNew(params) {
  if (continuation === undefined) {
    continuation = new Error("The workflow continues as new. Do not catch this.");
    continuation.name = "ContinuedAsNew";
    send("continue", params);
  } else if (isUnwinding) refuse("continueAsNew");
  isUnwinding = true;
  throw continuation;
}

/** Throws for a step that is begun before the run has, or as it unwinds to continue. */
function refuse(name) {
  if (!hasBegun) {
    throw new TypeError(`${name} cannot be used as the module loads. Move it into a function.`);
  }
  // A `catch` cannot tell continuing from failing, and must not undo the workflow's steps.
  const error = new TypeError(
    `${name} was called after continueAsNew, which throws to end the run. ` +
      "Call continueAsNew outside any try block.",
  );
  threw(error);
  throw error;
}

/** Ends the run with an error that was thrown outside the workflow's function. */
export function fail(error) {
  if (!overrides.isExpected(error)) threw(error);
}

/** What the host says of the run. It is asked only if the code wants to know. */
const thisRun = {
  get id() {
    return callHost("id");
  },
  get now() {
    return (begun ??= callHost("begin")).now;
  },
  get seed() {
    return (begun ??= callHost("begin")).seed;
  },
};

/** Runs a workflow's function, which is given `{ id, now, seed }`. Return this from the entry. */
export function run(main) {
  const { promise, resolve, reject } = Promise.withResolvers();
  const onValue = (value) => resolve(continuation ? null : value);
  const onError = (error) =>
    continuation && error === continuation ? resolve(null) : reject(error);
  hasBegun = true;
  endRun = resolve;
  try {
    then.call(Promise.resolve(main(thisRun)), onValue, onError);
  } catch (error) {
    onError(error);
  }
  return promise;
}

/** What `run` gave the workflow's function, or undefined while the module loads. */
export const currentRun = () => (hasBegun ? thisRun : undefined);

// What the combinators report.

/** Calls `combine`, and counts that as one watcher of each member that is a step. */
export function watchAll(members, combine) {
  if (alone) endAlone();
  isCombining = true;
  let combined;
  try {
    combined = combine();
  } finally {
    isCombining = false;
  }
  for (const member of members) member?.[STEP]?.watch();
  return combined;
}

/** Notes that a combinator has settled without waiting for all of its members. */
export function giveUp(members) {
  if (alone) endAlone();
  const ended = ++racesEnded;
  let unsettled = 0;
  const onSettled = () => {
    unsettled -= 1;
    openLosers -= 1;
  };
  for (const member of members) {
    const timer = timerOf.get(member);
    const step = timer && live.has(timer.number) ? timer : member?.[STEP];
    if (step) step.unwatch();
    else if (member instanceof Promise) {
      unsettled += 1;
      openLosers += 1;
      then.call(member, onSettled, onSettled);
    }
  }
  // This job follows those of the members that had settled already.
  then.call(Promise.resolve(), () => {
    if (unsettled > 0) doubtedBefore = ended;
  });
}

// Taking turns.

function takeOperations() {
  if (stateOf) send("state", stateOf());
  const operations = [];
  for (const item of unsent) {
    if (typeof item === "string") operations.push(item);
    else if (live.has(item)) {
      const step = live.get(item);
      const operation = step.operation();
      step.isSent = operation !== "";
      if (step.isSent) operations.push(operation);
    }
  }
  unsent = [];
  return operations.join();
}

/** After a retry, says which calls may run again. One that may have lost a race does not. */
function describeAwaited(numbers) {
  const awaited = [];
  const lost = [];
  for (const number of numbers) {
    const step = live.get(number);
    const isLost = step === undefined || step.hasLost || step.stopping;
    if (!isLost) step.wasPassedOver = step.isDoubted;
    (isLost || step.isDoubted ? lost : awaited).push(number);
  }
  return stringify(["awaited", awaited, lost]);
}

/** Takes the turn of the call that is alone. As this is the hot path, a value has no envelope. */
function takeAlone() {
  let last = "]";
  if (aloneOptions) {
    if (aloneOptions.signal.aborted) {
      endAlone();
      return true;
    }
    last = ',null,"' + aloneOptions.label + '",' + stateOf() + "]";
  }
  const number = lastNumber + 1;
  const reply = sendRequest(
    'step ["call",' + number + "," + stringify(aloneName) + "," + aloneParams + last,
  );
  if ("ok" in reply) {
    lastNumber = number;
    alone = undefined;
    followsDoubtedStep = false;
    latestResolve(reply.ok);
    return true;
  }
  endAlone().isSent = true;
  unsent = [];
  takeReply(reply.turn ?? unwrapReply(reply));
  return true;
}

function takeReply(first) {
  let reply = first;
  while (reply.ask_awaited) reply = callHostJson("turn", describeAwaited(reply.ask_awaited));
  answers = reply.settled?.reverse() ?? [];
  if (reply.cancelled) {
    cancellation = new CancelledError("The workflow was cancelled.");
    interrupted = [];
  }
  settleNext();
}

/** Settles the next step that has an answer. Returns whether there was one. */
function settleNext() {
  while (answers.length > 0) {
    const [number, answer] = answers.pop();
    const step = live.get(number);
    if (step === undefined) continue;
    live.delete(number);
    followsDoubtedStep = step.isDoubted;
    step.settle(answer);
    return true;
  }
  return false;
}

/**
 * Cancels every wait, and rejects them all once each child has stopped, so that no clean-up runs
 * beside one. Returns whether it has rejected them.
 */
function interruptAll() {
  for (const step of live.values()) step.interrupt();
  if (openCalls > 0 || interrupted.length === 0) return false;
  const steps = interrupted.sort((first, second) => first.number - second.number);
  interrupted = undefined;
  followsDoubtedStep = false;
  for (const step of steps) {
    step.release();
    step.reject(cancellation);
  }
  return true;
}

/** Gives the code something to act on. Returns false if nothing can ever come. */
function advance() {
  if ((answers.length > 0 && settleNext()) || (interrupted && interruptAll())) return true;
  if (live.size === 0) return false;
  takeReply(callHostJson("turn", takeOperations()));
  return true;
}

overrides.isIdle = () => !hasBegun;
overrides.isExpected = (reason) =>
  reason !== undefined && (reason === cancellation || reason === continuation);
overrides.errorDescribers.unshift(
  (thrown) => thrown !== undefined && thrown === cancellation && { cause: "cancelled" },
);

overrides.wait = () => {
  if (alone) return takeAlone();
  if (!hasBegun) return false;
  isUnwinding = false;
  if (continuation) {
    // It was thrown in a function that the workflow does not await, or it was caught.
    for (const step of live.values()) step.hasLost ||= step.watchers > 0;
    endRun(null);
    return true;
  }
  // While a call is open, the code may be about to await the promise that has been rejected.
  if (openCalls === 0 && answers.length === 0 && reportRejections()) return true;
  if (advance()) return true;
  if (cancellation === undefined) return flush();
  log(
    "warn",
    "The cancelled workflow was waiting for a promise of its own, such as one from setTimeout, " +
      "so its catch and finally blocks did not run. Wait with sleep, which a cancel rejects.",
  );
  threw(cancellation);
  return true;
};

/** Whether the run's ending waits for a step. */
function mustFinish(step, succeeded) {
  if (!(step instanceof Call) || step.hasLost) return false;
  if (succeeded) return !step.isDoubted;
  return step.followsCancel && !step.stopping; // it may be another branch's clean-up
}

function reportLeftovers() {
  for (const { name } of forgotten)
    warn(`A ${name} was never awaited. Write \`await ${name}(…)\`.`);
  for (const step of live.values()) {
    if (step instanceof Call) continue; // the host reports those as it cancels them
    if (step.name && !step.hasLost && openLosers === 0 && !forgotten.has(step)) {
      warn(`A ${step.name} was still pending when the workflow ended, so Stele dropped it.`);
    }
  }
}

function flush() {
  const operations = unsent.length === 0 ? "" : takeOperations();
  if (operations !== "") callHostJson("flush", operations);
  return false;
}

overrides.finish = (succeeded) => {
  if (!hasBegun) return false;
  isUnwinding = false;
  if (alone) endAlone();
  if (openCalls > 0) {
    for (const step of live.values()) {
      if (mustFinish(step, succeeded)) return advance();
    }
  }
  if (succeeded && (live.size > 0 || forgotten.size > 0)) reportLeftovers();
  return flush();
};
