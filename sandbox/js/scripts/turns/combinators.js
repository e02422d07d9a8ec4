// Has Promise.race, any, all and allSettled tell their steps when they no longer wait for them.

import { loserOf, noteLoser, observe } from "stele:turns/losers";
import { alone, live, openReceives, state, unseen } from "stele:turns/state";
import { STEP, then } from "stele:turns/step";
import { timerOf } from "stele:turns/timers";

const NO_RECEIVES = { known: [], guessed: [] };
const receivesOf = new WeakMap(); // a combinator's promise -> the receives that it waits for

/** Calls `combine`, and counts that as one watcher of each member that is a step. */
function watchAll(members, needsAll, combine) {
  if (alone.promise) alone.end();
  state.isCombining = true;
  let combined;
  try {
    combined = combine();
  } finally {
    state.isCombining = false;
  }
  for (const member of members) {
    const step = member?.[STEP];
    if (step) step.watch(true);
    else if (state.racesEnded > 0) loserOf(member)?.want(needsAll);
  }
  return combined;
}

/** Notes which members' messages, if they have any, are in a combinator's result. */
function noteUsed(members, isUsed) {
  for (const member of members) {
    const source = member?.[STEP] ?? loserOf(member);
    if (source?.noteRead && isUsed(source.value)) source.noteRead();
  }
}

/** Returns the receives that the members wait for, and the others that began in the arguments. */
function receivesIn(members, begun) {
  const direct = members.map((member) => member?.[STEP]).filter((step) => step?.name === "receive");
  const nested = members.flatMap((member) => receivesOf.get(member) ?? []);
  const known = new Set([...direct, ...nested]);
  return { known, guessed: begun.filter((receive) => !known.has(receive)) };
}

/** Marks promises as lost. The guessed receives go to those that may have begun them. */
function markLost(promises, candidates, guessed) {
  // One that has settled may have left a listener running, unless it only waited for a message.
  const hasSettled = [...candidates].some((promise) => loserOf(promise).isSettled);
  const mayHaveListener = hasSettled && guessed.every((receive) => receive.value === undefined);
  for (const promise of promises) {
    const mayOwn = candidates.has(promise) && !mayHaveListener;
    loserOf(promise).lose(receivesOf.get(promise) ?? [], mayOwn ? guessed : []);
  }
}

/** Notes that a combinator has settled without waiting for all of its members. */
function giveUp(members, guessed) {
  if (alone.promise) alone.end();
  const ended = ++state.racesEnded;
  const promises = [];
  const candidates = new Set(); // those that may come from a call in the arguments
  let unsettled = 0;
  const onSettled = () => {
    unsettled -= 1;
    state.openLosers -= 1;
  };
  for (const member of members) {
    const timer = timerOf.get(member);
    const step = timer && live.has(timer.number) ? timer : member?.[STEP];
    if (step) step.unwatch();
    else if (member instanceof Promise) {
      unsettled += 1;
      state.openLosers += 1;
      observe(member, onSettled, onSettled);
      if (!timer && !loserOf(member)) candidates.add(member);
      promises.push(member);
      noteLoser(member);
    }
  }
  // This job follows those of the members that had settled already.
  then.call(Promise.resolve(), () => {
    if (promises.length > 0) markLost(promises, candidates, guessed);
    if (unsettled > 0) state.doubtedBefore = ended;
  });
}

/** Has a combinator tell the steps that it holds when it no longer waits for them. */
function watchCombinator(name, isEarlyIfFulfilled) {
  const native = Promise[name];
  const value = function (iterable) {
    let members;
    try {
      members = [...iterable];
    } catch (error) {
      return Promise.reject(error);
    }
    const begun = state.argumentLists.pop() ?? [];
    const hasReceives = openReceives.size > 0 || unseen.size > 0;
    const onFulfilled = (result) => {
      if (unseen.size > 0 || state.racesEnded > 0) {
        noteUsed(members, (each) => !isEarlyIfFulfilled || each === result);
      }
      if (isEarlyIfFulfilled) giveUp(members, guessed);
      return result;
    };
    const onRejected = (error) => {
      giveUp(members, guessed);
      throw error;
    };
    const { known, guessed } = hasReceives ? receivesIn(members, begun) : NO_RECEIVES;
    const combined = watchAll(members, !isEarlyIfFulfilled, () => native.call(this, members));
    const promise = combined.then(onFulfilled, onRejected);
    if (hasReceives) receivesOf.set(promise, [...known, ...guessed]);
    return promise;
  };
  Object.defineProperty(value, "name", { value: name });
  // This is read before the arguments are evaluated, so it marks where they begin.
  const get = () => {
    if (state.hasBegun) state.argumentLists.push([]);
    return value;
  };
  const set = (replacement) =>
    Object.defineProperty(Promise, name, { value: replacement, writable: true });
  Object.defineProperty(Promise, name, { get, set });
}

watchCombinator("race", true);
watchCombinator("any", true);
watchCombinator("all", false);
watchCombinator("allSettled", false);
