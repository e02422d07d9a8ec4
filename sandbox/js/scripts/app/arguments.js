// Checks the arguments of the functions of the module `stele`.

import { show } from "stele:show";

const UNITS = [
  [1, /^(ms|milliseconds?)$/],
  [1e3, /^(s|secs?|seconds?)$/],
  [6e4, /^(m|mins?|minutes?)$/],
  [36e5, /^(h|hours?)$/],
  [864e5, /^(d|days?)$/],
  [6048e5, /^(w|weeks?)$/],
];
const MAX_TAGS = 16;

/** A value as an error shows it. */
export const quote = (value) =>
  (typeof value === "string" ? JSON.stringify(value) : show(value)).slice(0, 200);

export const isRecord = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value);

/** The milliseconds in a text such as "1h 30m", or NaN. */
function parseDuration(text) {
  if (!/^( *\d+(\.\d+)? *[a-z]+)+ *$/.test(text)) return NaN;
  let total = 0;
  for (const [, amount, unit] of text.matchAll(/([\d.]+) *([a-z]+)/g)) {
    total += amount * UNITS.find(([, names]) => names.test(unit))?.[0];
  }
  return total;
}

/** A duration in whole milliseconds. It may be negative or infinite. */
export function toMilliseconds(duration, subject) {
  const ms = typeof duration === "string" ? parseDuration(duration) : duration;
  if (typeof ms !== "number" || Number.isNaN(ms)) {
    throw new TypeError(
      `${subject} must be milliseconds, or text such as "500ms", "30s", "5m", "1.5h" or "7d", ` +
        `and is ${quote(duration)}.`,
    );
  }
  // Rounded up, so that no wait is short, after dropping float error such as 1.1 * 1000 > 1100.
  return Number.isInteger(ms) ? ms : Math.ceil(Number(ms.toPrecision(15)));
}

/** As `toMilliseconds`, and a Date gives the time that is left until it. */
export function timeLeft(when, subject) {
  const isDate = when instanceof Date && !Number.isNaN(when.getTime());
  return isDate ? when.getTime() - Date.now() : toMilliseconds(when, subject);
}

/** Returns an options object, once it is known to have only these names. */
export function checkOptions(options, names, subject) {
  if (options === undefined) return {};
  if (!isRecord(options) || options instanceof Date) {
    throw new TypeError(`The options of ${subject} must be an object, and are ${quote(options)}.`);
  }
  for (const name of Object.keys(options)) {
    if (names.includes(name)) continue;
    throw new TypeError(`${subject} has no option ${quote(name)}. It has ${names.join(", ")}.`);
  }
  const { signal } = options;
  if (signal !== undefined && typeof signal?.addEventListener !== "function") {
    throw new TypeError(
      `The signal of ${subject} must be an AbortSignal, as controller.signal is.`,
    );
  }
  return options;
}

export function checkText(value, subject) {
  if (typeof value === "string" && value !== "" && value.isWellFormed()) return value;
  throw new TypeError(`${subject} must be a string that is not empty, and is ${quote(value)}.`);
}

function checkTagText(value, subject, longest) {
  const characters = [...checkText(value, subject)];
  const unprintable = new RegExp("[\\p{C}\\p{Z}]", "u"); // a literal would sit in every image
  if (characters.length > longest || unprintable.test(value.replaceAll(" ", ""))) {
    throw new TypeError(`${subject} must be at most ${longest} printable characters.`);
  }
}

/** Checks tags as stele_core/execution_options.py does, so that the code can catch the error. */
export function checkTags(tags) {
  if (!isRecord(tags) || Symbol.iterator in tags) {
    throw new TypeError(
      `Tags must be an object, as in { customer: "42" }, and are ${quote(tags)}.`,
    );
  }
  const entries = Object.entries(tags);
  if (entries.length > MAX_TAGS) throw new TypeError(`Give at most ${MAX_TAGS} tags.`);
  for (const [name, value] of entries) {
    checkTagText(name, "A tag's name", 64);
    if (/[ =]/.test(name))
      throw new TypeError(`The tag ${quote(name)} may have no space and no =.`);
    checkTagText(value, `The tag ${quote(name)}`, 200);
  }
  return Object.fromEntries(entries);
}
