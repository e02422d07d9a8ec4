// Converts a duration or time to milliseconds: `{ after }` from now, or `{ at }` since 1970.

import { replayingFormat2 } from "stele:overrides";
import { show } from "stele:show";

const UNITS = { milliseconds: 1, seconds: 1e3, minutes: 6e4, hours: 36e5, days: 864e5 };
const LATEST = 253402300799999; // the end of the year 9999
// An earlier time is a mistake that would be due at once: a duration, epoch seconds or 20300131.
const EARLIEST = 1e11;

const FORMS =
  "A time must be a Date, { at: { seconds, nanoseconds } }, or have exactly one of " +
  "milliseconds, seconds, minutes, hours and days, as in { seconds: 5 }.";

const isAmount = (value) => typeof value === "bigint" || Number.isFinite(value);

/** Rounds up, so that no wait is short, after dropping float error such as 1.1 * 1000 > 1100. */
const wholeMilliseconds = (ms) => Math.ceil(Number(ms.toPrecision(15)));

function after(when, unit) {
  const ms = wholeMilliseconds(Number(when[unit]) * UNITS[unit]);
  if (when[unit] < 0) {
    throw new RangeError(
      `The duration ${show(when)} is negative. ` +
        "For a deadline that may have passed, give the Date itself, or use Math.max(0, …).",
    );
  }
  if (ms > LATEST) throw new RangeError(`The duration ${show(when)} ends past the year 9999.`);
  return { after: ms };
}

function at(when, ms) {
  const refuse = (problem) => new RangeError(`The time ${show(when)} is ${problem}`);
  const unit = when instanceof Date ? "A Date takes milliseconds" : "`seconds` counts seconds";
  const suggest = (meant) =>
    meant >= EARLIEST && meant <= 1e13 ? ` Did you mean ${new Date(meant).toJSON()}?` : "";
  if (ms < 0) throw refuse("before 1970.");
  if (ms > LATEST) throw refuse(`past the year 9999. ${unit} since 1970.${suggest(ms / 1000)}`);
  if (ms > 0 && ms < EARLIEST) {
    const advice = suggest(ms * 1000) || " Give a duration with its unit, as in { minutes: 30 }.";
    throw refuse(`in the early 1970s. ${unit} since 1970.${advice}`);
  }
  return { at: ms };
}

function parseTime(when) {
  if (when instanceof Date && !isNaN(when)) return at(when, when.getTime());
  const [key, ...others] = typeof when === "object" ? Object.keys(when) : [];
  if (others.length === 0 && Object.hasOwn(UNITS, key) && isAmount(when[key])) {
    return after(when, key);
  }
  if (others.length === 0 && key === "at") {
    const { seconds, nanoseconds = 0, ...unknown } = when.at ?? {};
    if (isAmount(seconds) && isAmount(nanoseconds) && Object.keys(unknown).length === 0) {
      const fraction = wholeMilliseconds(Number(nanoseconds) / 1e6);
      return at(when, wholeMilliseconds(Number(seconds) * 1000) + fraction);
    }
  }
  throw new TypeError(`${FORMS} This one is ${show(when)}.`);
}

/** The time as format 2 recorded it, with fractions cut and amounts clamped. */
function asFormat2(when) {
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
  throw new TypeError(FORMS);
}

export function toWhen(when) {
  if (when === null || when === undefined) return { after: 0 };
  const [unit, other] = Object.keys(when);
  const amount = other === undefined && Object.hasOwn(UNITS, unit) ? when[unit] : undefined;
  // A small whole amount has always meant the same, so there is no need to ask the host.
  const isUsual = Number.isInteger(amount) && amount >= 0 && amount <= 1e6;
  if (isUsual) return { after: amount * UNITS[unit] };
  return replayingFormat2() ? asFormat2(when) : parseTime(when);
}
