// An activity's globals.

import { defineLazily, internals } from "stele:builtins";
import { callHost, define, isMakingImage, overrides, threw, toJson } from "stele:core";
import { delayOf, requireCallback } from "stele:delays";
import { abandon, begin, timers } from "stele:operations";
import { RetryAfter } from "stele:retry_after";
import scripts from "stele:web-scripts";

const networkFaults = new WeakSet();

/** Cancels a timer. Requests share the timers' ids, and must not be cancelled by this. */
function clear(id) {
  const operationId = Number(id);
  if (timers.delete(operationId)) abandon(operationId);
}

function timer(repeat) {
  return (callback, delay = 0, ...args) => {
    requireCallback(callback);
    const ms = delayOf(delay);
    const fire = () => {
      if (repeat) begin("timer", { ms: Math.max(ms, 1) }, fire, operationId);
      else timers.delete(operationId);
      callback(...args);
    };
    const operationId = begin("timer", { ms }, fire);
    timers.add(operationId);
    return operationId;
  };
}

overrides.errorDescribers.push((thrown) => {
  if (networkFaults.has(thrown)) return { cause: "network" };
  if (thrown instanceof RetryAfter) {
    return { cause: "retry_after", wait_ms: Math.ceil(thrown.milliseconds) };
  }
});

let env;
define({
  process: {
    get env() {
      return (env ??= isMakingImage ? overrides.loadScript("env")() : callHost("env"));
    },
  },
  setTimeout: timer(false),
  setInterval: timer(true),
  clearTimeout: clear,
  clearInterval: clear,
  queueMicrotask: (callback) => void Promise.resolve().then(() => callback()).catch(threw),
  RetryAfter,
});

/** The milliseconds since the run began, by a clock that never goes back. */
const elapsed = () => callHost("elapsed");

Object.assign(internals, { begin, abandon, elapsed, networkFaults, threw, toJson });
defineLazily(scripts);

// The console's rarer methods are inherited, from an object that loads them.
const loadConsole = (_, name) => internals.require("console")[name];
Object.setPrototypeOf(console, new Proxy({}, { get: loadConsole }));

function refuseHandler(handler) {
  if (typeof handler === "function") internals.require("scope").refuseHandler();
}

for (const name of ["onerror", "onunhandledrejection", "onrejectionhandled"]) {
  Object.defineProperty(globalThis, name, { configurable: true, set: refuseHandler });
}
