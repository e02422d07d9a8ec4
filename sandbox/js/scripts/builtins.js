// Replaces the built-ins that QuickJS gets wrong: the parsing of dates, and the locale methods.
// Every guest loads this file, so the real work is in scripts that are compiled on first use.

import { callHost, define, overrides, replayingFormat2 } from "stele:core";

const evaluate = eval;
const { construct } = Reflect;
const NativeDate = Date;
const nativeParse = Date.parse;
const scripts = new Map();

/** The bytes of an ArrayBuffer or a view, without copying them. */
function bytesOf(source, what) {
  if (source instanceof ArrayBuffer) return new Uint8Array(source);
  if (!ArrayBuffer.isView(source)) throw new TypeError(`${what} must be an ArrayBuffer or a view.`);
  return new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
}

/** What each script of web/ is called with. A runtime adds to it as it boots. */
export const internals = { bytesOf, callHost, require: loadScript };

/** What a script of web/ supplies. Each script is one function, which is called once. */
export function loadScript(name) {
  if (!scripts.has(name)) scripts.set(name, evaluate(callHost("script", name))(internals));
  return scripts.get(name);
}
overrides.loadScript = loadScript;

/** Both the getter and the setter of a lazy global. It replaces itself with a plain value. */
function accessGlobal(script, name, ...assigned) {
  const value = assigned.length > 0 ? assigned[0] : loadScript(script)[name];
  define({ [name]: value });
  return value;
}

/** Define globals, given as `{ script: names }`, that load their script when first read. */
export function defineLazily(globals) {
  for (const [script, names] of Object.entries(globals)) {
    for (const name of names) {
      // One bound function takes less room in the image than two closures do.
      const access = accessGlobal.bind(null, script, name);
      Object.defineProperty(globalThis, name, { configurable: true, get: access, set: access });
    }
  }
}

// The usual ISO forms, which QuickJS parses correctly or not at all.
const PLAIN_ISO =
  /^[1-9]\d{3}-(?!00)\d\d-(?!00)\d\d(T(?!24)\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-][01]\d:[0-5]\d)?)?$/;

function parse(value) {
  const text = `${value}`;
  const native = nativeParse(text);
  if (!Number.isNaN(native) && PLAIN_ISO.test(text)) return native;
  const time = loadScript("dates").parse(text);
  return Object.is(time, native) || !replayingFormat2() ? time : native;
}

/** The one argument of `new Date`, with any text already parsed. */
function timeOf(value) {
  if (typeof value === "string") return parse(value);
  if (typeof value !== "object" || value === null || value instanceof NativeDate) return value;
  const primitive = loadScript("dates").toPrimitive(value);
  return typeof primitive === "string" ? parse(primitive) : primitive;
}

overrides.now = () => callHost("now");
const now = () => overrides.now();

define({
  Date: new Proxy(NativeDate, {
    construct(target, args, kind) {
      if (args.length > 1) return construct(target, args, kind);
      return construct(target, [args.length === 0 ? now() : timeOf(args[0])], kind);
    },
    apply: () => new NativeDate(now()).toString(),
  }),
});
NativeDate.now = now;
NativeDate.parse = parse;
NativeDate.prototype.constructor = Date;

/** Replace methods with those of the same names in one table of a web script. */
function localize({ prototype }, script, table, ...names) {
  for (const name of names) {
    const native = prototype[name];
    let method;
    const value = function (first, second, third) {
      const chosen = replayingFormat2() ? native : (method ??= loadScript(script)[table][name]);
      return chosen.call(this, first, second, third);
    };
    Object.defineProperty(value, "name", { value: name });
    Object.defineProperty(prototype, name, { value, writable: true, configurable: true });
  }
}

localize(NativeDate, "intl", "dates", "toLocaleString", "toLocaleDateString", "toLocaleTimeString");
localize(Number, "intl", "numbers", "toLocaleString");
localize(BigInt, "intl", "numbers", "toLocaleString");
localize(Array, "locale", "lists", "toLocaleString");
localize(Object.getPrototypeOf(Uint8Array), "locale", "lists", "toLocaleString");
localize(String, "locale", "strings", "localeCompare", "toLocaleLowerCase", "toLocaleUpperCase");

// Code that format 2 recorded found no Intl, and may have taken another path for that.
Object.defineProperty(globalThis, "Intl", {
  configurable: true,
  get: () => (replayingFormat2() ? undefined : accessGlobal("intl", "Intl")),
  set: accessGlobal.bind(null, "intl", "Intl"),
});
