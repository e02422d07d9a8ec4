// An activity's globals.

import { ask, define, hooks, threw } from "stele:core";
import { abandon, begin } from "stele:live";
import scripts from "stele:web-scripts";

const networkFaults = new WeakSet();

const timers = new Set(); // a request has a ticket too, which clearTimeout must not end
const clear = (ticket) => void (timers.delete(ticket) && abandon(ticket));

function timer(repeat) {
  return (callback, delay = 0, ...args) => {
    if (typeof callback !== "function") {
      throw new TypeError("A timer's callback must be a function.");
    }
    const ms = Math.min(Math.max(Number(delay) || 0, 0), 2 ** 31 - 1);
    const fire = () => {
      if (repeat) begin("timer", { ms: Math.max(ms, 1) }, fire, ticket);
      else timers.delete(ticket);
      callback(...args);
    };
    const ticket = begin("timer", { ms }, fire);
    timers.add(ticket);
    return ticket;
  };
}

class RetryAfter extends Error {
  name = "RetryAfter";

  constructor(milliseconds, message = `retry after ${milliseconds} ms`) {
    if (!(Number.isFinite(milliseconds) && milliseconds >= 0)) {
      throw new TypeError("RetryAfter takes a number of milliseconds, zero or more.");
    }
    super(message);
    this.milliseconds = milliseconds;
  }
}

hooks.describers.push((thrown) => {
  if (networkFaults.has(thrown)) return { cause: "network" };
  if (thrown instanceof RetryAfter) {
    return { cause: "retry_after", wait_ms: Math.min(Math.ceil(thrown.milliseconds), 2 ** 40) };
  }
});

let env;
define({
  process: {
    get env() {
      return (env ??= ask("env"));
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

// Each script of web/ is compiled when one of its globals is first touched.
const evaluate = eval;
const loaded = new Map();
const internals = { ask, begin, abandon, bytesOf, networkFaults, threw, require };

export function require(script) {
  if (!loaded.has(script)) loaded.set(script, evaluate(ask("script", script))(internals));
  return loaded.get(script);
}

for (const [script, names] of Object.entries(scripts)) {
  for (const name of names) {
    Object.defineProperty(globalThis, name, {
      configurable: true,
      get: () => (globalThis[name] = require(script)[name]),
      set: (value) => define({ [name]: value }),
    });
  }
}
