// What all guests that call other functions share: arguments, times and errors.

import { hooks } from "stele:core";

const UNITS = { milliseconds: 1, seconds: 1e3, minutes: 6e4, hours: 36e5, days: 864e5 };

export class ChildError extends Error {
  name = "ChildError";

  constructor(message, { value, childId, failureKind } = {}) {
    super(message);
    Object.assign(this, { value, childId, failureKind, cancelled: failureKind === "cancelled" });
  }
}

hooks.describers.push((thrown) => thrown instanceof ChildError && { value: thrown.value });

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

export function toWhen(when) {
  if (when === null || when === undefined) return { after: 0 };
  const keys = typeof when === "object" ? Object.keys(when) : [];
  const [key] = keys;
  let result;
  if (when instanceof Date) result = { at: when.getTime() };
  else if (keys.length === 1 && key === "at") {
    const { seconds, nanoseconds = 0 } = when.at ?? {};
    result = { at: Math.trunc(seconds) * 1000 + Math.trunc(nanoseconds / 1e6) };
  } else if (keys.length === 1 && Object.hasOwn(UNITS, key) && typeof when[key] === "number") {
    result = { after: Math.min(Math.max(Math.trunc(when[key]), 0), 2 ** 32 - 1) * UNITS[key] };
  }
  if (Number.isFinite(result?.at ?? result?.after)) return result;
  throw new TypeError(
    "A time must be a Date, { at: { seconds, nanoseconds } }, or have exactly one of " +
      "milliseconds, seconds, minutes, hours and days, as in { seconds: 5 }.",
  );
}

/** A call's arguments. A handler or a topic may be given its input object as it is. */
export function listed(name, params) {
  if (Array.isArray(params)) return params;
  if (!String(name).includes("/") || String(name).startsWith("topic:")) return [params ?? {}];
  throw new TypeError("A function's arguments must be given as an array, even an empty one.");
}
