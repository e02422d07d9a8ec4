// For guests that are never replayed: real randomness, and slow work that starts under a ticket.

import { ask, hooks } from "stele:core";

const waiting = new Map(); // ticket -> what to call with its result
let lastTicket = 0;

export function begin(op, body, done, ticket = ++lastTicket) {
  ask(op, { ticket, ...body });
  waiting.set(ticket, done);
  return ticket;
}

export function abandon(ticket) {
  if (waiting.delete(ticket)) ask("abandon", ticket);
}

hooks.wait = () => {
  if (waiting.size === 0) return false;
  const [ticket, result] = ask("wait");
  const done = waiting.get(ticket);
  waiting.delete(ticket);
  done?.(result);
  return true;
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
