// For guests that are never replayed: pending timers, requests and calls, and real randomness.

import { callHost, sendRequest, unwrapReply, overrides, log, stringify, toJson } from "stele:core";
import { seededRandom } from "stele:random";

const MAX_GRACE_MS = 10_000;

const waiting = new Map(); // an operation's id -> what to call with its result
const requests = new Set(); // the ids of unfinished requests and calls
/** The ids of the guest's own timers that have not fired or been cleared. */
export const timers = new Set();
let lastOperationId = 0;

/** Starts an operation on the host, and returns its id. `done` is called with its result. */
export function begin(op, body, done, operationId = ++lastOperationId) {
  callHost(op, { operation_id: operationId, ...body });
  waiting.set(operationId, done);
  if (op !== "timer") requests.add(operationId);
  return operationId;
}

/** As `begin`, for a call of a function, whose params must arrive exactly. */
export function beginCall(op, name, params, done) {
  const operationId = ++lastOperationId;
  const given = params === undefined ? "" : `,"params":${toJson(params, "params")}`;
  const body = `{"operation_id":${operationId},"function":${stringify(name)}${given}}`;
  unwrapReply(sendRequest(`${op} ${body}`));
  waiting.set(operationId, done);
  requests.add(operationId);
}

/** Cancels an operation, whose callback is then never called. */
export function abandon(operationId) {
  requests.delete(operationId);
  if (waiting.delete(operationId)) callHost("abandon", operationId);
}

overrides.isIdle = () => waiting.size === 0;

overrides.wait = () => {
  if (waiting.size === 0) return false;
  const [operationId, result] = callHost("wait");
  const done = waiting.get(operationId);
  waiting.delete(operationId);
  requests.delete(operationId);
  done?.(result);
  return true;
};

// Whether requests that outlive the entry function are waited for. The loser of a race is not.
let awaitsRequests = true;
let graceTimer;

for (const name of ["race", "any"]) {
  const native = Promise[name];
  Promise[name] = function (promises) {
    awaitsRequests = false;
    return native.call(this, promises);
  };
}

function reportDropped(ids, noun) {
  const count = ids.size;
  if (count === 0) return;
  ids.clear();
  const [what, it] = count === 1 ? [`1 ${noun} was`, "it"] : [`${count} ${noun}s were`, "them"];
  log("warn", `${what} still pending when the function ended, so Stele dropped ${it}.`);
}

overrides.finish = (succeeded) => {
  if (succeeded && awaitsRequests && requests.size > 0) {
    // Within the time limit, so that a request that hangs does not undo the function's result.
    graceTimer ??= begin("timer", { ms: Math.min(callHost("time_left") / 2, MAX_GRACE_MS) }, () => {
      awaitsRequests = false;
    });
    return overrides.wait();
  }
  reportDropped(requests, "request");
  reportDropped(timers, "timer");
  return false;
};

Math.random = seededRandom;
