// What every runtime shares: host calls, the console, and running the entry function.

import { overrides, replayingFormat2 } from "stele:overrides";
import { fromJson, stringify, toJson } from "stele:json";
import { messageOf, show, stackOf } from "stele:show";

export { overrides, replayingFormat2, stringify, toJson };

const host = globalThis.host;
const { apply } = Reflect;
delete globalThis.host;
delete globalThis.performance;

/** Send one request, as text, and stay parked until the host replies. */
export const sendRequest = (request) => fromJson(host(request));

/** Returns a reply's value, or throws its error. */
export function unwrapReply(reply) {
  if (!("error" in reply)) return reply.ok;
  const { name, message } = reply.error;
  throw name === "TypeError" ? new TypeError(message) : new Error(message);
}

/** Makes a host call with a JSON body, and returns its value. */
export const callHost = (op, body = null) => unwrapReply(sendRequest(op + " " + stringify(body)));

/** As `callHost`, with an array whose members are JSON already. */
export const callHostJson = (op, ...members) =>
  unwrapReply(sendRequest(`${op} [${members.join()}]`));

/** Define globals as the language does: writable, and not enumerable. */
export function define(globals) {
  for (const [name, value] of Object.entries(globals)) {
    Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  }
}

/** Whether the entry module is loading for an image, from which every run will start. */
export let isMakingImage = false;

const MAX_IMAGE_LOGS = 100;
const imageLogs = []; // what the module logged as it loaded, which each run logs again

export function log(level, message) {
  if (isMakingImage && imageLogs.length < MAX_IMAGE_LOGS) imageLogs.push([level, message]);
  else callHost("log", [level, message]);
}

function logger(level) {
  return (...values) => log(level, values.map(show).join(" "));
}

define({
  console: {
    trace: logger("trace"),
    debug: logger("debug"),
    log: logger("info"),
    info: logger("info"),
    warn: logger("warn"),
    error: logger("error"),
  },
  // QuickJS's own discards whatever the callback throws.
  queueMicrotask(callback) {
    if (typeof callback !== "function") throw new TypeError("not a function");
    Promise.resolve().then(() => void callback());
  },
});

// How the run ends, as text for the host. A failure wins, even one that comes after the result.
let result = "";
let failure = "";
let entry; // the name of the entry module
let spareHeap; // in bytes
let main; // its default export, once it is loaded

const isOutOfMemory = (thrown) =>
  thrown instanceof InternalError && thrown.message === "out of memory";

function faultJson(reason, thrown) {
  const text = thrown === undefined ? reason : `${reason}: ${show(thrown)}`;
  return stringify({ reason: text, stack: stackOf(thrown) });
}

/** Ends the run with a failure that a retry cannot fix. */
function fault(reason, thrown) {
  failure ||= isOutOfMemory(thrown) ? "exhausted" : `faulted ${faultJson(reason, thrown)}`;
}

/** Like `fault`, but also gives the host the error by itself, for a deploy to report. */
function failedToLoad(thrown) {
  if (failure || isOutOfMemory(thrown)) return fault("", thrown);
  const error = show(thrown);
  const reason = `Its module failed to load: ${error}`;
  failure ||= `faulted ${stringify({ reason, stack: stackOf(thrown), load_error: error })}`;
}

function returned(value) {
  try {
    result = "returned " + toJson(value, "result");
  } catch (error) {
    if (isOutOfMemory(error)) return fault("", error);
    // Only the host knows whether the function's type has a use for the value.
    result = `unsendable ${faultJson("What it returned cannot be turned into JSON", error)}`;
  }
}

/** End the run as if the entry function had thrown this. `note` goes at the top of the stack. */
export function threw(thrown, note = "") {
  try {
    if (isOutOfMemory(thrown)) return fault("", thrown);
    const known = overrides.errorDescribers.map((describe) => describe(thrown)).find(Boolean) ?? {};
    const { value: _, ...fields } = known;
    const plain = thrown instanceof Error ? messageOf(thrown) : thrown;
    const value = "value" in known ? known.value : plain;
    // An error's text is better recorded with a broken character than not at all.
    const json = typeof value === "string" ? stringify(value) : toJson(value, "error");
    const stack = [note, stackOf(thrown)].filter(Boolean).join("\n");
    failure ||= `threw {"value":${json},${stringify({ ...fields, stack }).slice(1)}`;
  } catch (error) {
    fault("What it threw cannot be turned into JSON", error);
  }
}

const rejections = new Map(); // a rejected promise that has no handler -> its reason
const tolerated = new Set(); // those that were rejected under format 2, which let the run go on

/** QuickJS calls this when a promise is rejected with no handler, and if it then gets one. */
export function onReject(promise, reason, isHandled) {
  if (isHandled) {
    rejections.delete(promise);
    tolerated.delete(promise);
    return;
  }
  if (overrides.isExpected(reason)) return;
  rejections.set(promise, reason);
  if (main !== undefined && replayingFormat2()) tolerated.add(promise);
}

/** Logs each unhandled rejection, and fails the run with the first. Returns whether it has failed. */
export function reportRejections() {
  if (rejections.size === 0) return false;
  const unhandled = [...rejections];
  rejections.clear();
  if (main === undefined && failure) return true; // the module's own failure to load is among them
  for (const [promise, reason] of unhandled) {
    if (!tolerated.has(promise)) threw(reason, "A promise was rejected, and nothing handled it.");
    log("error", `Unhandled rejection: ${show(reason)}`);
  }
  return failure !== "";
}

function invoke(message) {
  if (typeof main !== "function") {
    return fault("Its module has no default export to call. Add `export default function`.");
  }
  try {
    while (imageLogs.length > 0) callHost("log", imageLogs.shift());
    const value = apply(main, undefined, fromJson(message));
    if (typeof value?.then === "function") Promise.resolve(value).then(returned, threw);
    else returned(value);
  } catch (thrown) {
    threw(thrown);
  }
}

function load(next) {
  import(entry).then(
    (module) => {
      main = module.default ?? null;
      next();
    },
    (thrown) => failedToLoad(thrown ?? null),
  );
}

/** End a call after which an image may be taken. */
function ready() {
  isMakingImage = false;
  // Leave free heap, and the collector's next pass some way off, so that a small run needs neither.
  void [new ArrayBuffer(spareHeap), {}];
  returned();
}

/** Name the entry module, compile some web scripts, and perhaps load it. */
function prepare(command) {
  ({ entry } = command);
  isMakingImage = command.for_image;
  spareHeap = command.spare_heap;
  for (const name of command.scripts ?? []) overrides.loadScript(name);
  if (command.load) load(ready);
  else ready();
}

/** With no job left: wait for something that may make one. Returns false once the run is over. */
function advance() {
  if (result || failure ? overrides.finish(!failure) : overrides.wait()) return true;
  reportRejections();
  if (!result && !failure) fault("It waits for a promise that nothing will ever settle.");
  return false;
}

/**
 * The bridge calls this with params or a command, then with nothing whenever no job is left.
 * It returns the run's result, or "" to be called again. A result counts only if no job is left.
 */
export function turn(message) {
  try {
    if (message === undefined) {
      if (advance()) return "";
    } else {
      result = "";
      failure = "";
      if (message[0] === "{") prepare(fromJson(message));
      else if (main === undefined) load(() => invoke(message));
      else invoke(message);
      if (rejections.size > 0 || !overrides.isIdle()) return "";
    }
  } catch (thrown) {
    threw(thrown);
  }
  return failure || result;
}
