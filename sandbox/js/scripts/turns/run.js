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
import { CancelledError } from "stele:errors";
import { stringify } from "stele:json";
import { Call, nameJson } from "stele:turns/calls";
import { alone, forgotten, live, openReceives, refuse, state, unseen, warn } from "stele:turns/state";
import { then } from "stele:turns/step";
import { giveUpUnseen, reviewReceives } from "stele:turns/unread";

let answers = []; // what is left of the latest reply, last first
let begun; // the reply to `begin`
let endRun;
let continuation; // what `continueAsNew` threw

/** Publishes what `read` returns, which is JSON, as the state after each turn. */
export function publishEachTurn(read) {
  state.stateOf = read;
}

/** Queues an operation that has no answer, such as "emit". `json` is its argument. */
export function send(operation, json) {
  if (alone.promise) alone.end();
  state.unsent.push(`["${operation}",${json}]`);
}

/** Unwinds the code, and has the next run begin with these params, which are JSON. */
export function continueAsNew(params) {
  if (continuation === undefined) {
    continuation = new Error("The workflow continues as new. Do not catch this.");
    continuation.name = "ContinuedAsNew";
    send("continue", params);
  } else if (state.isUnwinding) refuse("continueAsNew");
  state.isUnwinding = true;
  throw continuation;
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
  state.hasBegun = true;
  endRun = resolve;
  try {
    then.call(Promise.resolve(main(thisRun)), onValue, onError);
  } catch (error) {
    onError(error);
  }
  return promise;
}

/** What `run` gave the workflow's function, or undefined while the module loads. */
export const currentRun = () => (state.hasBegun ? thisRun : undefined);

// Taking turns.

function takeOperations() {
  if (state.stateOf) send("state", state.stateOf());
  const operations = [];
  for (const item of state.unsent) {
    if (typeof item === "string") operations.push(item);
    else if (live.has(item)) {
      const step = live.get(item);
      const operation = step.operation();
      step.isSent = operation !== "";
      if (step.isSent) operations.push(operation);
    }
  }
  state.unsent = [];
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
  if (alone.options) {
    if (alone.options.signal.aborted) {
      alone.end();
      return true;
    }
    last = ',null,"' + alone.options.label + '",' + state.stateOf() + "]";
  }
  const number = state.lastNumber + 1;
  const reply = sendRequest(
    'step ["call",' + number + "," + nameJson(alone.name) + "," + alone.params + last,
  );
  if ("ok" in reply) {
    state.lastNumber = number;
    alone.promise = undefined;
    state.followsDoubtedStep = false;
    state.latestResolve(reply.ok);
    return true;
  }
  alone.end().isSent = true;
  state.unsent = [];
  takeReply(reply.turn ?? unwrapReply(reply));
  return true;
}

function takeReply(first) {
  let reply = first;
  while (reply.ask_awaited) reply = callHostJson("turn", describeAwaited(reply.ask_awaited));
  answers = reply.settled?.reverse() ?? [];
  if (reply.cancelled) {
    state.cancellation = new CancelledError("The workflow was cancelled.");
    state.interrupted = [];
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
    state.followsDoubtedStep = step.isDoubted;
    state.justRead.length = 0;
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
  if (state.openCalls > 0 || state.interrupted.length === 0) return false;
  const steps = state.interrupted.sort((first, second) => first.number - second.number);
  state.interrupted = undefined;
  state.followsDoubtedStep = false;
  for (const step of steps) {
    step.release();
    step.reject(state.cancellation);
  }
  return true;
}

/** Gives the code something to act on. Returns false if nothing can ever come. */
function advance() {
  if ((answers.length > 0 && settleNext()) || (state.interrupted && interruptAll())) return true;
  state.argumentLists.length = 0;
  if (openReceives.size > 0) reviewReceives();
  if (live.size === 0) return false;
  takeReply(callHostJson("turn", takeOperations()));
  return true;
}

overrides.isIdle = () => !state.hasBegun;
overrides.isExpected = (reason) =>
  reason !== undefined && (reason === state.cancellation || reason === continuation);
overrides.errorDescribers.unshift(
  (thrown) => thrown !== undefined && thrown === state.cancellation && { cause: "cancelled" },
);

overrides.wait = () => {
  if (alone.promise) return takeAlone();
  if (!state.hasBegun) return false;
  state.isUnwinding = false;
  if (continuation) {
    // It was thrown in a function that the workflow does not await, or it was caught.
    for (const step of live.values()) step.hasLost ||= step.watchers > 0;
    endRun(null);
    return true;
  }
  // While a call is open, the code may be about to await the promise that has been rejected.
  if (state.openCalls === 0 && answers.length === 0 && reportRejections()) return true;
  if (advance()) return true;
  if (state.cancellation === undefined) return flush();
  log(
    "warn",
    "The cancelled workflow was waiting for a promise of its own, such as one from setTimeout, " +
      "so its catch and finally blocks did not run. Wait with sleep, which a cancel rejects.",
  );
  threw(state.cancellation);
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
    if (step.name && !step.hasLost && state.openLosers === 0 && !forgotten.has(step)) {
      warn(`A ${step.name} was still pending when the workflow ended, so Stele dropped it.`);
    }
  }
}

function flush() {
  const operations = state.unsent.length === 0 ? "" : takeOperations();
  if (operations !== "") callHostJson("flush", operations);
  return false;
}

overrides.finish = (succeeded) => {
  if (!state.hasBegun) return false;
  state.isUnwinding = false;
  if (alone.promise) alone.end();
  if (state.openCalls > 0) {
    for (const step of live.values()) {
      if (mustFinish(step, succeeded)) return advance();
    }
  }
  if (succeeded && (live.size > 0 || forgotten.size > 0)) reportLeftovers();
  // A failed run keeps its messages, as its retry replays their receives.
  if (unseen.size > 0 && (succeeded || state.cancellation !== undefined)) giveUpUnseen();
  return flush();
};
