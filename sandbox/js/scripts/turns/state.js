// What the kinds of step share with each other, and with the loop that takes turns.

import { log, threw } from "stele:core";

const MAX_WARNINGS = 20;

export const live = new Map(); // by number, the steps that wait for an answer
export const forgotten = new Set(); // the sleeps and receives that nothing has awaited
export const openReceives = new Set(); // those that wait for a message from the inbox
export const unseen = new Set(); // the receives with a message that no code has read

export const state = {
  hasBegun: false, // whether the workflow's function has been called
  isUnwinding: false, // from the throw of `continueAsNew` until the code has no job left
  lastNumber: 0,
  openCalls: 0,
  unsent: [], // operations as JSON, and the numbers of steps to start
  stateOf: undefined, // returns the JSON to publish after each turn
  cancellation: undefined, // the error for the code, once the workflow has been cancelled
  interrupted: undefined, // the steps that get that error, until they have been given it

  // Those of the step's promise that was made last.
  latestResolve: undefined,
  latestReject: undefined,

  // A race cannot see which steps a losing async function waits for. So while such a loser is
  // unsettled, a step that was awaited before the race ended may be unwanted, as may its sequels.
  racesEnded: 0,
  doubtedBefore: 0,
  openLosers: 0,
  followsDoubtedStep: false,
  isCombining: false,

  lostPromises: 0, // the unsettled losers that nothing has waited for since
  argumentLists: [], // for each combinator that is about to be called, the receives begun for it
  justRead: [], // the receives whose messages the code has been given since the last answer
};

/** The commonest call has nothing beside it. It gets a `Call` only if that changes, or it fails. */
export const alone = {
  promise: undefined, // unset when there is no such call
  name: "",
  params: "",
  watchers: 0,
  options: undefined, // only a process's call, which has a label and a signal, is alone with any
  end: undefined, // makes an ordinary step of it
};

let warnings = 0;

export function warn(message) {
  warnings += 1;
  if (warnings <= MAX_WARNINGS) log("warn", message);
}

/** Throws for a step that is begun before the run has, or as it unwinds to continue. */
export function refuse(name) {
  if (!state.hasBegun) {
    throw new TypeError(`${name} cannot be used as the module loads. Move it into a function.`);
  }
  // A `catch` cannot tell continuing from failing, and must not undo the workflow's steps.
  const error = new TypeError(
    `${name} was called after continueAsNew, which throws to end the run. ` +
      "Call continueAsNew outside any try block.",
  );
  threw(error);
  throw error;
}
