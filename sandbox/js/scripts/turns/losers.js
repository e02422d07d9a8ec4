// Keeps a message from vanishing in a promise that has lost a race, and that nothing reads.
//
// Nothing tells which async function awaits a receive. A race knows of those that begin among its
// arguments. Of any other, it learns only when a message makes a loser settle.

import { alone, state } from "stele:turns/state";
import { then } from "stele:turns/step";

const losers = new WeakMap(); // by promise

/** Calls `then` without it counting as a wait for the promise. */
export function observe(promise, onFulfilled, onRejected) {
  state.isCombining = true;
  try {
    then.call(promise, onFulfilled, onRejected);
  } finally {
    state.isCombining = false;
  }
}

/** A promise that is not a step's, and that a combinator has settled without. */
class Loser {
  receives = new Set(); // those that may be its own
  known = []; // those that are its own for certain, as it is a combinator's promise
  messages = []; // the receives whose messages went into its value
  isLost = false;
  isAwaited = false; // since it last lost, by more than another race
  isSettled = false;

  constructor(promise) {
    const onFulfilled = (value) => {
      this.value = value;
      if (this.isLost) this.holdMessages();
      this.settle();
    };
    observe(promise, onFulfilled, () => this.settle());
    // `await` and `then` both read this.
    const { constructor } = Object.getPrototypeOf(promise);
    const get = () => {
      if (!state.isCombining) this.noteRead();
      return constructor;
    };
    Reflect.defineProperty(promise, "constructor", { get, configurable: true });
  }

  lose(known, guessed) {
    if (!this.isSettled) {
      if (!this.isLost) state.lostPromises += 1;
      this.known = known;
      for (const receive of [...known, ...guessed]) this.receives.add(receive);
    }
    this.isLost = true;
    this.isAwaited = false;
    for (const receive of this.receives) receive.addOwner(this);
  }

  want(isAwaited) {
    if (this.isLost && !this.isSettled) state.lostPromises -= 1;
    this.isLost = false;
    this.isAwaited ||= isAwaited;
    for (const receive of this.receives) receive.followOwners();
  }

  /** Whether a receive must go on for its sake, even if that may belong to another loser. */
  needs(receive) {
    return !this.isLost && (this.isAwaited || this.known.includes(receive));
  }

  noteRead() {
    this.want(true);
    for (const receive of this.messages) receive.noteRead();
    this.messages = [];
  }

  /** Takes the messages that have just made it settle, unless they have led to any operation. */
  holdMessages() {
    if (!state.followsDoubtedStep || alone.promise || state.unsent.length > 0) return;
    this.messages = state.justRead.splice(0);
    for (const receive of this.messages) receive.noteHeld(this);
  }

  settle() {
    if (this.isLost) state.lostPromises -= 1;
    this.isSettled = true;
    for (const receive of this.receives) receive.removeOwner(this);
    this.receives.clear();
  }
}

/** Begins to follow a promise that a combinator may have settled without. */
export function noteLoser(promise) {
  if (!losers.has(promise)) losers.set(promise, new Loser(promise));
}

/** Returns the record of a promise that has lost a race, if it has. */
export const loserOf = (promise) => losers.get(promise);
