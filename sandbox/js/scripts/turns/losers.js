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
  messages = []; // the receives whose messages went into its value
  isLost = false;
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

  lose(receives) {
    if (!this.isSettled) {
      if (!this.isLost) state.lostPromises += 1;
      for (const receive of receives) this.receives.add(receive);
    }
    this.isLost = true;
    for (const receive of this.receives) receive.addOwner(this);
  }

  want() {
    if (!this.isLost) return;
    if (!this.isSettled) state.lostPromises -= 1;
    this.isLost = false;
    for (const receive of this.receives) receive.followOwners();
  }

  noteRead() {
    this.want();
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

/** Notes that a combinator has settled, perhaps without this promise and these receives. */
export function noteLoser(promise, receives) {
  if (!losers.has(promise)) losers.set(promise, new Loser(promise));
  // This job follows that of a promise that had settled already.
  then.call(Promise.resolve(), () => losers.get(promise).lose(receives));
}

/** Returns the record of a promise that has lost a race, if it has. */
export const loserOf = (promise) => losers.get(promise);
