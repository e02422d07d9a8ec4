// The errors of apps, and how an error passes from a function to its caller.

import { fromJson, toJson } from "stele:json";
import { show } from "stele:show";

const MAX_TEXT_LENGTH = 4000;
const MAX_FIELDS = 32;
const MAX_CAUSES = 8;
const KNOWN_KEYS = ["name", "message", "code", "cause", "stack", "executionId", "failureKind"];

function setName(error, name) {
  Object.defineProperty(error, "name", { value: name, writable: true, configurable: true });
}

/** An error that is not retried. It is named after its class. */
export class PermanentError extends Error {
  constructor(message, options) {
    super(message, options);
    setName(this, new.target.name);
    if (options?.code !== undefined) this.code = options.code;
  }
}

/** A value does not fit its schema. `issues` has the `message` and `path` of each problem. */
export class ValidationError extends PermanentError {
  constructor(message, issues = []) {
    super(message);
    this.issues = issues;
  }
}

/** What a workflow's waits are rejected with when it is cancelled. */
export class CancelledError extends Error {
  constructor(message = "It was cancelled.", options = undefined) {
    super(message, options);
    setName(this, "CancelledError");
  }
}

/** The engine refused a request, such as a call of a function that is not deployed. */
export class Rejected extends Error {
  constructor(code, message) {
    super(message);
    setName(this, "Rejected");
    this.code = code;
  }
}

/**
 * Another execution failed. It has the `name`, `message`, `code` and `cause` of what was thrown
 * there, its `executionId`, and a `failureKind` if the engine ended it.
 */
export class Failed extends Error {}
setName(Failed.prototype, "Failed");

const remoteClasses = new WeakMap(); // a `Failed` -> the names of the classes of what was thrown
const isInstance = Function.prototype[Symbol.hasInstance];

// So that `error instanceof Declined` holds in the caller. Every class of errors inherits this.
Object.defineProperty(Error, Symbol.hasInstance, {
  value(error) {
    return isInstance.call(this, error) || (remoteClasses.get(error)?.includes(this.name) ?? false);
  },
  writable: true,
  configurable: true,
});

const cut = (text) => String(text).slice(0, MAX_TEXT_LENGTH).toWellFormed();

function classesOf(error) {
  if (remoteClasses.has(error)) return remoteClasses.get(error);
  const names = [];
  let parent = Object.getPrototypeOf(error);
  for (; parent instanceof Error; parent = Object.getPrototypeOf(parent)) {
    names.push(cut(parent.constructor.name));
  }
  return names;
}

/** A copy of a small value that JSON can hold, or else undefined. */
function plainCopy(value) {
  try {
    const json = value === undefined ? "" : toJson(value, "value");
    return json && json.length <= MAX_TEXT_LENGTH ? fromJson(json) : undefined;
  } catch {
    return undefined;
  }
}

function fieldsOf(error) {
  const names = Object.keys(error).filter((name) => !KNOWN_KEYS.includes(name));
  const copies = names.slice(0, MAX_FIELDS).map((name) => [cut(name), plainCopy(error[name])]);
  const kept = copies.filter(([, value]) => value !== undefined);
  return kept.length > 0 ? Object.fromEntries(kept) : undefined;
}

function describeCause(cause, depth) {
  if (cause === undefined || depth >= MAX_CAUSES) return undefined;
  if (cause instanceof Error) return describeError(cause, depth + 1);
  return { value: plainCopy(cause) ?? cut(show(cause)) };
}

/** What was thrown, as an outcome's `err`. `type` repeats the name, as a Python app writes it. */
export function describeError(thrown, depth = 0) {
  if (typeof thrown !== "object" || thrown === null) {
    return { type: "Error", name: "Error", message: cut(show(thrown)) };
  }
  const name = cut(thrown.name || "Error");
  const classes = classesOf(thrown);
  const members =
    thrown instanceof AggregateError ? thrown.errors?.slice(0, MAX_CAUSES) : undefined;
  return {
    type: name,
    name,
    message: cut(typeof thrown.message === "string" ? thrown.message : show(thrown)),
    code: plainCopy(thrown.code),
    cause: describeCause(thrown.cause, depth),
    errors:
      depth === 0 ? members?.map((member) => describeCause(member, depth) ?? null) : undefined,
    classes: classes.length > 0 ? classes : undefined,
    fields: fieldsOf(thrown),
  };
}

function setField(error, name, value) {
  const field = { value, writable: true, configurable: true, enumerable: true };
  Object.defineProperty(error, name, field);
}

const isDescription = (err) =>
  typeof err?.message === "string" && typeof (err.name ?? err.type) === "string";

const reviveCause = (cause) => (isDescription(cause) ? revive(cause) : cause?.value);

function revive(err) {
  const options = err.cause === undefined ? undefined : { cause: reviveCause(err.cause) };
  const error = new Failed(err.message, options);
  setName(error, err.name ?? err.type);
  for (const [name, value] of Object.entries(err.fields ?? {})) setField(error, name, value);
  if (err.code !== undefined) error.code = err.code;
  if (Array.isArray(err.errors)) error.errors = err.errors.map(reviveCause);
  const ownClass = error.name === "Error" ? [] : [error.name];
  remoteClasses.set(error, Array.isArray(err.classes) ? err.classes : ownClass);
  error.stack = "";
  return error;
}

/** Returns the value of an execution's outcome, or throws its error as a `Failed`. */
export function resultOf({ id, outcome, traceback = "" }) {
  if ("ok" in outcome) return outcome.ok;
  const { err, execution_failed: failure } = outcome;
  let error;
  if (failure) {
    error = new Failed(failure.reason);
    error.failureKind = failure.kind;
  } else if (isDescription(err)) error = revive(err);
  else {
    // A function of a manifest, whose error has a type of its own.
    error = new Failed(err === null ? `${id} failed.` : show(err));
    error.value = err;
  }
  error.executionId = id;
  // The tab tells sandbox/js/source_maps.py that a frame has been translated already.
  error.stack = traceback.replace(/^ +at /gm, "\tat ");
  throw error;
}
