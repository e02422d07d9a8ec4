// JSON that loses nothing. An integer past 2^53 is a BigInt, and a value that JSON.stringify
// would drop or blank is refused with its path.

import { replayingFormat2 } from "stele:overrides";

export const { stringify } = JSON;
const { parse, rawJSON, isRawJSON } = JSON;
const { getOwnPropertyDescriptors, getOwnPropertySymbols, getPrototypeOf, keys } = Object;
const { isArray } = Array;
const { apply } = Reflect;
const PLAIN = Object.prototype;
const SAFE = Number.MAX_SAFE_INTEGER;

// Reading.

// The rounded integers that a workflow was handed while it replayed format 2. It may pass them on.
const rounded = new Set();

/** Whether the text has 16 digits in a row that do not follow a point or a quote. */
function mayHaveBigInteger(text) {
  // Any 16 in a row include a 16th character. This is several times faster than a RegExp.
  for (let at = 15; at < text.length; at += 16) {
    let code = text.charCodeAt(at);
    if (code > 57 || code < 48) continue;
    let start = at;
    do code = text.charCodeAt(--start);
    while (code >= 48 && code <= 57);
    if (code === 46 || code === 34) continue;
    let end = at;
    do code = text.charCodeAt(++end);
    while (code >= 48 && code <= 57);
    if (end - start > 16) return true;
  }
  return false;
}

function reviveBigInteger(key, value, { source }) {
  if (typeof value !== "number" || Number.isSafeInteger(value)) return value;
  if (!/^-?\d+$/.test(source)) return value;
  if (!replayingFormat2()) return BigInt(source);
  rounded.add(value);
  return value;
}

export const fromJson = (text) =>
  text.length > 15 && mayHaveBigInteger(text) ? parse(text, reviveBigInteger) : parse(text);

// Writing.

/** Thrown through `stringify`. `toJson` adds the path. */
class Refusal {
  constructor(problem) {
    this.problem = problem;
  }
}

const article = (name) => `${/^[AEIO]/.test(name) ? "an" : "a"} ${name}`;

const ADVICE = {
  Map: "Convert it with Object.fromEntries(map) or [...map].",
  Set: "Convert it with [...set].",
  Promise: "Await it.",
  Error: "Use its message.",
  ArrayBuffer: "Wrap it in a Uint8Array.",
};

function refuseKind(value, tag) {
  const advice = ADVICE[tag] ?? (value[Symbol.iterator] ? "Convert it with [...value]." : "");
  return `is ${article(tag)}, which JSON cannot hold. ${advice || "Convert it to plain data."}`;
}

/** What JSON would lose of an instance of a class, if anything. */
function problemOfInstance(value) {
  const tag = value instanceof Error ? "Error" : PLAIN.toString.call(value).slice(8, -1);
  if (tag !== "Object") return refuseKind(value, tag);
  const what = `is an instance of ${value.constructor?.name || "a class"}`;
  const advice = "Give it a toJSON method, or copy it to a plain object.";
  let parent = getPrototypeOf(value);
  for (; parent !== null && parent !== PLAIN; parent = getPrototypeOf(parent)) {
    for (const [name, member] of Object.entries(getOwnPropertyDescriptors(parent))) {
      const isData = member.get || (member.enumerable && typeof member.value !== "function");
      if (isData && !Object.hasOwn(value, name)) {
        return `${what}, whose inherited property ${name} JSON would drop. ${advice}`;
      }
    }
  }
  if (keys(value).length === 0) return `${what} with no public fields. ${advice}`;
}

function problemOfArray(array) {
  // A match of a RegExp has `index` and `input`, which only say where it was found.
  const isLost = (key) => !/^(\d+|index|input)$/.test(key) && array[key] !== undefined;
  const lost = keys(array).find(isLost);
  if (lost) return `is an array with the property ${lost}, which JSON would drop. Use an object.`;
}

/** What JSON would lose of this one value, leaving its members aside. */
function problemOf(key, value) {
  if (!key.isWellFormed()) return "has half of a surrogate pair in its key.";
  switch (typeof value) {
    case "string":
      return "has half of a surrogate pair, as cutting an emoji leaves. Call toWellFormed() on it.";
    case "number":
      return Number.isFinite(value) ? undefined : `is ${value}, which JSON cannot hold.`;
    case "function":
    case "symbol":
      return `is a ${typeof value}, which JSON cannot hold.`;
    case "undefined":
      return "is a hole in its array. Fill it, with null if need be.";
    case "object":
      break;
    default:
      return undefined;
  }
  if (value === null) return "is an invalid Date.";
  if (isArray(value)) return problemOfArray(value);
  if (value instanceof Uint8Array) return undefined;
  const parent = getPrototypeOf(value);
  const problem = parent === PLAIN || parent === null ? undefined : problemOfInstance(value);
  const symbol = getOwnPropertySymbols(value).find(PLAIN.propertyIsEnumerable, value);
  return problem ?? (symbol && `has the key ${String(symbol)}, which JSON would drop.`);
}

/** What to write for a value that is not plain data. */
function convert(holder, key, value) {
  if (value instanceof Number || value instanceof String || value instanceof Boolean) {
    return apply(replace, holder, [key, value.valueOf()]);
  }
  const problem = problemOf(key, value);
  if (!problem && typeof value === "object" && !(value instanceof Uint8Array)) return value;
  if (replayingFormat2()) return value;
  if (problem) throw new Refusal(problem);
  if (typeof value === "bigint") return rawJSON(`${value}`);
  if (typeof value === "object") return Array.from(value);
  if (value === 0) return rawJSON("-0.0");
  // With an exponent, so that nobody takes a Number that may be rounded for an exact integer.
  return rounded.has(value) ? value : rawJSON(value.toExponential());
}

/** The replacer of every value that leaves. Plain data must get through it in few steps. */
function replace(key, value) {
  if (!key.isWellFormed()) return convert(this, key, value);
  if (typeof value === "string") {
    if (value.isWellFormed()) return value;
  } else if (typeof value === "number") {
    if (value === 0 ? 1 / value > 0 : value <= SAFE && value >= -SAFE) return value;
  } else if (value === null) {
    if (!(this[key] instanceof Date)) return value;
  } else if (typeof value === "object") {
    if (isArray(value)) {
      if (keys(value).length === value.length) return value;
    } else if (getPrototypeOf(value) === PLAIN && getOwnPropertySymbols(value).length === 0) {
      return value;
    }
  } else if (typeof value === "boolean" || (value === undefined && key in this)) return value;
  return convert(this, key, value);
}

/** The path of the member at which writing the value fails. It goes through the value again. */
function failingPath(root) {
  const paths = new Map();
  let path = "";
  function trace(key, value) {
    const name = /^[\w$-]+$/.test(key) ? `.${key}` : `[${stringify(key)}]`;
    path = paths.has(this) ? paths.get(this) + (isArray(this) ? `[${key}]` : name) : "";
    const written = apply(replace, this, [key, value]);
    if (typeof written === "object") paths.set(written, path);
    return written;
  }
  try {
    stringify(root, trace);
  } catch {
    // It fails as it did the first time.
  }
  return path;
}

/** A scalar as JSON, or "" if it needs a closer look. This is much faster than a replacer. */
function scalarToJson(value) {
  if (typeof value === "string") return value.isWellFormed() ? stringify(value) : "";
  if (typeof value !== "number") return value === undefined ? "null" : "";
  return (value === 0 ? 1 / value > 0 : value <= SAFE && value >= -SAFE) ? "" + value : "";
}

/** As `toJson`, for the array of a rest parameter. */
export function argumentsToJson(list) {
  let json = "";
  for (let at = 0; at < list.length; at++) {
    let member = scalarToJson(list[at]);
    if (member === "") {
      // A last argument is written alone, which spares the replacer the array around it.
      // That would show in the key that `toJSON` is given.
      if (at < list.length - 1 || list[at]?.toJSON) return toJson(list, "arguments");
      member = toJson(list[at], "arguments[" + at + "]");
    }
    json = at === 0 ? member : json + "," + member;
  }
  return "[" + json + "]";
}

/** A value as JSON. A `TypeError` calls it `subject`, and names the member that cannot be sent. */
export function toJson(value, subject) {
  try {
    return scalarToJson(value) || (stringify(value, replace) ?? "null");
  } catch (thrown) {
    const isCycle = thrown instanceof TypeError && thrown.message === "circular reference";
    if (!(thrown instanceof Refusal || (isCycle && !replayingFormat2()))) throw thrown;
    const problem = isCycle ? "refers back to a value that contains it." : thrown.problem;
    throw new TypeError(`${subject}${failingPath(value)} ${problem}`);
  }
}

// The guest's own JSON object reads and writes big integers too.

const bigIntegers = new WeakMap(); // what `toJSON` returned -> its BigInt

const methods = {
  toJSON() {
    if (replayingFormat2()) return this;
    const json = rawJSON(`${this}`);
    bigIntegers.set(json, this);
    return json;
  },

  parse(source, reviver) {
    const text = `${source}`;
    if (!mayHaveBigInteger(text)) return parse(text, reviver);
    if (typeof reviver !== "function") return parse(text, reviveBigInteger);
    return parse(text, function (key, value, context) {
      return apply(reviver, this, [key, reviveBigInteger(key, value, context), context]);
    });
  },

  stringify(root, replacer, space) {
    if (typeof replacer !== "function") return stringify(root, replacer, space);
    // A replacer is shown the BigInt itself, as it is where BigInt has no `toJSON`.
    function replaceBigInteger(key, value) {
      const given = isRawJSON(value) ? (bigIntegers.get(value) ?? value) : value;
      const written = apply(replacer, this, [key, given]);
      return typeof written === "bigint" ? apply(methods.toJSON, written, []) : written;
    }
    return stringify(root, replaceBigInteger, space);
  },
};

JSON.parse = methods.parse;
JSON.stringify = methods.stringify;
Object.defineProperty(BigInt.prototype, "toJSON", {
  value: methods.toJSON,
  writable: true,
  configurable: true,
});
