// The step that waits for a message.

import { overrides } from "stele:core";
import { CancelledError } from "stele:errors";
import { stringify } from "stele:json";
import { forgotten, live, openReceives, state, unseen } from "stele:turns/state";
import { LONGEST_TIMER_MS, Step, mustBeAwaited, refusalOf, then } from "stele:turns/step";
import { sendBeforeReceives } from "stele:turns/unread";

class Receive extends Step {
  name = "receive";
  resumes = 0;
  isSuspended = false; // it lost a race, and begins again if something awaits it
  isAwaited = false; // by more than a combinator
  isPassedOn = false; // nothing read its message, which went to a later receive
  owners = undefined; // the losers of a race, one of which it may belong to
  holder = undefined; // the loser whose value its message went into

  constructor(names, timeoutMs, read, subscription) {
    super();
    this.subscription = subscription;
    this.names = names;
    this.heard = names; // those that it has not left to a later receive
    this.timeoutMs = timeoutMs > LONGEST_TIMER_MS ? null : timeoutMs;
    this.deadline = this.timeoutMs === null ? null : overrides.now() + timeoutMs;
    this.read = read;
    this.beganAt = state.racesEnded;
    if (subscription) return;
    openReceives.add(this);
    for (const begun of state.argumentLists) begun.push(this);
  }

  enqueue() {
    this.isSent = false;
    super.enqueue();
  }

  operation() {
    const { number, heard, timeoutMs, resumes, subscription } = this;
    return stringify(["receive", number, heard, timeoutMs, resumes, subscription, !subscription]);
  }

  release() {
    super.release();
    openReceives.delete(this);
  }

  abort(reason) {
    this.release();
    super.abort(reason);
  }

  interrupt() {
    openReceives.delete(this);
    super.interrupt();
  }

  watch(isCombinator) {
    super.watch();
    forgotten.delete(this);
    this.owners = undefined;
    this.resume();
    if (isCombinator) return;
    this.isAwaited = true;
    this.noteRead();
  }

  unwatch() {
    super.unwatch();
    if (this.hasLost) this.suspend();
  }

  suspend() {
    if (!openReceives.has(this)) return;
    this.withdraw();
    this.release();
    this.isSuspended = true;
  }

  resume() {
    if (!this.isSuspended) return;
    this.isSuspended = false;
    this.beganAt = state.racesEnded;
    openReceives.add(this);
    this.askAgain(this.names);
    if (this.signal) this.listen();
  }

  askAgain(names) {
    this.heard = names;
    this.resumes = 0;
    if (names.length === 0) return;
    if (this.deadline !== null) this.timeoutMs = this.deadline - overrides.now();
    this.enqueue();
  }

  /** Replaces the host's receive with one for some of the names, or for none of them. */
  listenFor(names) {
    if (names === this.heard || names.join() === this.heard.join()) return;
    if (live.delete(this.number) && this.isSent) sendBeforeReceives(["cancel", this.number]);
    this.askAgain(names);
  }

  get isAbandoned() {
    if (this.holder) return this.holder.isLost;
    if (this.hasLost) return true;
    if (this.owners === undefined) return false;
    const owners = [...this.owners];
    return owners.some((owner) => owner.isLost) && !owners.some((owner) => owner.needs(this));
  }

  get mayBeAbandoned() {
    return state.lostPromises > 0 && this.isDoubted;
  }

  addOwner(loser) {
    (this.owners ??= new Set()).add(loser);
    this.followOwners();
  }

  removeOwner(loser) {
    this.owners?.delete(loser);
    this.followOwners();
  }

  followOwners() {
    if (this.isAbandoned) this.suspend();
    else this.resume();
  }

  /** Notes that code has been given its message, if it has one. */
  noteRead() {
    if (this.isPassedOn) {
      throw new Error(
        `This promise has no value. Nothing was waiting for it, so its message ${this.messageName} ` +
          "went to a later receive. Await it before you receive that message elsewhere.",
      );
    }
    if (unseen.delete(this)) state.justRead.push(this);
  }

  noteHeld(loser) {
    this.holder = loser;
    unseen.add(this);
  }

  settle(answer) {
    const message = answer.outcome?.ok;
    openReceives.delete(this);
    if (message) {
      this.messageName = message.name;
      this.answeredAt = state.racesEnded;
      const reading = new Promise((resolve) => resolve(this.read(message)));
      then.call(
        reading,
        (value) => this.take(value),
        (error) => this.turnDown(error),
      );
    } else if (message === null) this.take(undefined);
    else {
      this.release();
      this.reject(
        answer.refused ? refusalOf(answer) : new CancelledError("A receive was cancelled."),
      );
    }
  }

  take(value) {
    this.value = value;
    if (value !== undefined && !this.subscription) unseen.add(this);
    if (this.isAwaited) this.noteRead();
    this.release();
    this.resolve(value);
    // These refer to the promise, which refers to this. Such a cycle would keep the message alive.
    this.resolve = undefined;
    this.reject = undefined;
  }

  /** Has the message kept with the rejected entries, and waits for the next. */
  turnDown(error) {
    const reason = String(error?.message ?? error).toWellFormed();
    state.unsent.push(stringify(["reject", this.number, reason]));
    this.resumes = this.number;
    if (!this.subscription) openReceives.add(this);
    this.enqueue();
  }
}

/**
 * Takes the oldest message with one of these names. The promise has `read({ name, value })`, or
 * undefined at the timeout. If `read` throws, the message is rejected and the wait goes on.
 */
export const receive = (names, read, { timeoutMs = null, signal, subscription } = {}) =>
  mustBeAwaited(new Receive(names, timeoutMs, read, subscription), signal);
