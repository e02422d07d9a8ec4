// An activity's globals.

import { defineLazily, internals } from "stele:builtins";
import { callHost, define, overrides, threw, toJson } from "stele:core";
import { abandon, begin, timers } from "stele:operations";
import scripts from "stele:web-scripts";

const A_CENTURY_MS = 36525 * 864e5;

const networkFaults = new WeakSet();

/** Cancels a timer. Requests share the timers' ids, and must not be cancelled by this. */
function clear(id) {
  const operationId = Number(id);
  if (timers.delete(operationId)) abandon(operationId);
}

/** A timer's delay in milliseconds. A negative one is already due, and Infinity never is. */
function delayOf(delay) {
  const ms = typeof delay === "object" && delay !== null ? NaN : Number(delay);
  if (Number.isNaN(ms)) {
    const given = typeof delay === "number" ? delay : JSON.stringify(delay);
    throw new TypeError(`A timer's delay must be a number of milliseconds, and this is ${given}.`);
  }
  return Math.min(Math.max(ms, 0), Number.MAX_VALUE);
}

function timer(repeat) {
  return (callback, delay = 0, ...args) => {
    if (typeof callback !== "function") {
      throw new TypeError("A timer's callback must be a function.");
    }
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

class RetryAfter extends Error {
  name = "RetryAfter";

  constructor(milliseconds, message = `retry after ${milliseconds} ms`) {
    if (!(Number.isFinite(milliseconds) && milliseconds >= 0)) {
      throw new TypeError("RetryAfter takes a number of milliseconds, zero or more.");
    }
    if (milliseconds > A_CENTURY_MS) {
      throw new RangeError(`RetryAfter takes at most 100 years, and got ${milliseconds} ms.`);
    }
    super(message);
    this.milliseconds = milliseconds;
  }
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
      return (env ??= callHost("env"));
    },
  },
  setTimeout: timer(false),
  setInterval: timer(true),
  clearTimeout: clear,
  clearInterval: clear,
  queueMicrotask: (callback) => void Promise.resolve().then(() => callback()).catch(threw),
  RetryAfter,
});

/** The bytes of an ArrayBuffer or a view, without copying them. */
function bytesOf(source, what) {
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  if (!ArrayBuffer.isView(source)) throw new TypeError(`${what} must be an ArrayBuffer or a view.`);
  return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
}

Object.assign(internals, { begin, abandon, bytesOf, networkFaults, threw, toJson });
defineLazily(scripts);
