// Runs the JavaScript of a script task, so that nothing but its last value comes of it.

import { fromJson, toJson } from "stele:json";

// Only code outside a module may use `with`.
const evaluateIn = new Function("with (this.scope) return eval(this.code);");

const BUILT_INS = [
  "Array", "BigInt", "Boolean", "Function", "JSON", "Map", "Math", "Number", "Object", "Promise",
  "Reflect", "RegExp", "Set", "String",
];
// Locale methods are replaced when they are first used. Objects must be able to override the rest.
const STAYS_WRITABLE = /locale|^(constructor|toString|valueOf|name)$/i;

const copy = (value) => fromJson(toJson(value, "result"));

function protect(object, names = Object.getOwnPropertyNames(object)) {
  for (const name of names) {
    const isData = "value" in Object.getOwnPropertyDescriptor(object, name);
    if (isData && !STAYS_WRITABLE.test(name)) {
      Object.defineProperty(object, name, { writable: false, configurable: false });
    }
  }
}

/** Keeps scripts from changing the built-ins, which they share with the interpreter. */
export function protectBuiltIns() {
  protect(globalThis, BUILT_INS);
  for (const name of BUILT_INS) {
    for (const object of [globalThis[name], globalThis[name].prototype].filter(Boolean)) {
      protect(object);
      Object.preventExtensions(object);
    }
  }
  for (const name of ["setTimeout", "setInterval", "queueMicrotask"]) delete globalThis[name];
}

/** An object with a copy of each variable, made when the script first reads it. */
function scopeOf(values) {
  const scope = Object.create(null);
  for (const name of Object.keys(values)) {
    if (name === "eval") continue;
    const set = (value) => Object.defineProperty(scope, name, { value, writable: true })[name];
    Object.defineProperty(scope, name, { get: () => set(copy(values[name])), set, configurable: true });
  }
  return scope;
}

/** Returns a script's last value, or null if that is not wanted. */
export function runScript(code, variables, isWanted) {
  const globals = new Set(Object.keys(globalThis));
  try {
    const value = evaluateIn.call({ scope: scopeOf(variables.toObject()), code });
    return isWanted ? copy(value) : null;
  } catch (error) {
    if (error instanceof InternalError) throw error;
    throw new Error(`Its script failed: ${error}`);
  } finally {
    // Assigning to a name that was never declared makes a global.
    for (const name of Object.keys(globalThis)) if (!globals.has(name)) delete globalThis[name];
  }
}
