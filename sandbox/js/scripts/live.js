// For guests that are never replayed: real randomness, and slow work that starts under a ticket.

import { ask, exchange, heed, hooks, log, stringify, toJson } from "stele:core";

const MAX_GRACE_MS = 10_000;

const waiting = new Map(); // ticket -> what to call with its result
const requests = new Set(); // the tickets of unfinished requests and calls
/** The tickets of the guest's own timers that have not fired or been cleared. */
export const timers = new Set();
let lastTicket = 0;

export function begin(op, body, done, ticket = ++lastTicket) {
  ask(op, { ticket, ...body });
  waiting.set(ticket, done);
  if (op !== "timer") requests.add(ticket);
  return ticket;
}

/** As `begin`, for a call of a function, whose params must arrive exactly. */
export function beginCall(op, name, params, done) {
  const ticket = ++lastTicket;
  const given = params === undefined ? "" : `,"params":${toJson(params, "params")}`;
  heed(exchange(`${op} {"ticket":${ticket},"function":${stringify(name)}${given}}`));
  waiting.set(ticket, done);
  requests.add(ticket);
}

export function abandon(ticket) {
  requests.delete(ticket);
  if (waiting.delete(ticket)) ask("abandon", ticket);
}

hooks.isIdle = () => waiting.size === 0;

hooks.wait = () => {
  if (waiting.size === 0) return false;
  const [ticket, result] = ask("wait");
  const done = waiting.get(ticket);
  waiting.delete(ticket);
  requests.delete(ticket);
  done?.(result);
  return true;
};

// Whether requests that outlive the entry function are waited for. The loser of a race is not.
let isPatient = true;
let graceTimer;

for (const name of ["race", "any"]) {
  const native = Promise[name];
  Promise[name] = function (promises) {
    isPatient = false;
    return native.call(this, promises);
  };
}

function reportDropped(tickets, noun) {
  const count = tickets.size;
  if (count === 0) return;
  tickets.clear();
  const [what, it] = count === 1 ? [`1 ${noun} was`, "it"] : [`${count} ${noun}s were`, "them"];
  log("warn", `${what} still pending when the function ended, so Stele dropped ${it}.`);
}

hooks.finish = (succeeded) => {
  if (succeeded && isPatient && requests.size > 0) {
    // Within the time limit, so that a request that hangs does not undo the function's result.
    graceTimer ??= begin("timer", { ms: Math.min(ask("time_left") / 2, MAX_GRACE_MS) }, () => {
      isPatient = false;
    });
    return hooks.wait();
  }
  reportDropped(requests, "request");
  reportDropped(timers, "timer");
  return false;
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
