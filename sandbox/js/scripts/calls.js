// What all guests that call other functions share: arguments, times and errors.

import { overrides, stringify, toJson } from "stele:core";
import { toWhen } from "stele:times";

export { toWhen };

export class ChildError extends Error {
  name = "ChildError";

  constructor(message, { value, childId, failureKind } = {}) {
    super(message);
    Object.assign(this, { value, childId, failureKind, cancelled: failureKind === "cancelled" });
  }
}

overrides.errorDescribers.push((thrown) => thrown instanceof ChildError && { value: thrown.value });

/** The value of a response, or the error that it stands for. */
export function unwrap({ id, delay, outcome }) {
  if ("ok" in outcome) return outcome.ok;
  if (delay) throw new ChildError(`delay ${id} cancelled`, { failureKind: "cancelled" });
  const value = outcome.err ?? undefined;
  const failureKind = outcome.execution_failed?.kind.replaceAll("_", "-");
  const detail = failureKind ?? (typeof value === "string" ? value : undefined);
  const message = `child execution ${id} failed${detail === undefined ? "" : `: ${detail}`}`;
  throw new ChildError(message, { value, childId: id, failureKind });
}

/** A call's arguments. A handler or a topic may be given its input object as it is. */
export function toArguments(name, params) {
  if (Array.isArray(params)) return params;
  if (!String(name).includes("/") || String(name).startsWith("topic:")) return [params ?? {}];
  throw new TypeError("A function's arguments must be given as an array, even an empty one.");
}

/** A call's name and arguments, as two members of a JSON array. */
export const callJson = (name, params) =>
  `${stringify(String(name))},${toJson(toArguments(name, params), "arguments")}`;

/** The members of a request to schedule a call, as JSON. */
export function scheduleJson(id, name, params, when) {
  const start = stringify(toWhen(when));
  return `${stringify(id) ?? null},${callJson(name, params)},${start}`;
}
