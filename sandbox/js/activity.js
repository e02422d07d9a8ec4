// An activity's globals. Slow work starts under a ticket, and `wait` returns the next to end.

import { ask, define, hooks, threw } from "stele:core";
import scripts from "stele:web-scripts";

const waiting = new Map(); // ticket -> what to call with its result
const networkFaults = new WeakSet();
let lastTicket = 0;

function begin(op, body, done, ticket = ++lastTicket) {
  ask(op, { ticket, ...body });
  waiting.set(ticket, done);
  return ticket;
}

function abandon(ticket) {
  if (waiting.delete(ticket)) ask("abandon", ticket);
}

function timer(repeat) {
  return (callback, delay = 0, ...args) => {
    if (typeof callback !== "function") throw new TypeError("A timer's callback must be a function.");
    const ms = Math.min(Math.max(Number(delay) || 0, 0), 2 ** 31 - 1);
    const fire = () => {
      if (repeat) begin("timer", { ms: Math.max(ms, 1) }, fire, ticket);
      callback(...args);
    };
    const ticket = begin("timer", { ms }, fire);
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

hooks.wait = () => {
  if (waiting.size === 0) return false;
  const [ticket, result] = ask("wait");
  const done = waiting.get(ticket);
  waiting.delete(ticket);
  done?.(result);
  return true;
};

hooks.describe = (thrown) => {
  if (networkFaults.has(thrown)) return { cause: "network" };
  if (thrown instanceof RetryAfter) {
    return { cause: "retry_after", wait_ms: Math.min(Math.ceil(thrown.milliseconds), 2 ** 40) };
  }
};

// Seeded at the first draw, so no two runs that start from one image draw alike.
let state;
function draw() {
  state ??= new Uint32Array(Uint8Array.fromBase64(ask("entropy", 16)).buffer);
  // sfc32: three words of chaos and a counter.
  const next = (state[0] + state[1] + state[3]++) >>> 0;
  state[0] = state[1] ^ (state[1] >>> 9);
  state[1] = state[2] * 9;
  state[2] = ((state[2] << 21) | (state[2] >>> 11)) + next;
  return next;
}
Math.random = () => ((draw() >>> 5) * 2 ** 26 + (draw() >>> 6)) / 2 ** 53;

let env;
define({
  process: {
    get env() {
      return (env ??= ask("env"));
    },
  },
  setTimeout: timer(false),
  setInterval: timer(true),
  clearTimeout: abandon,
  clearInterval: abandon,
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

function require(script) {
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
