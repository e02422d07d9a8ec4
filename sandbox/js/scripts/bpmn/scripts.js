// Runs the JavaScript of a script task, so that nothing but its last value comes of it.

import { fromJson, toJson } from "stele:json";

// Only code outside a module may use `with`.
const evaluateIn = new Function("with (this.scope) return eval(this.code);");

const BUILT_INS = [
  "Array", "BigInt", "Boolean", "Date", "Error", "Function", "JSON", "Map", "Math", "Number",
  "Object", "Promise", "RangeError", "Reflect", "RegExp", "Set", "String", "Symbol", "TypeError",
  "WeakMap", "WeakSet",
];
// Locale methods are replaced when they are first used. Objects must be able to override the rest.
const STAYS_WRITABLE = /locale|^(constructor|toString|valueOf|name|message)$/i;

const restorable = []; // [object, name, descriptor] of each property that a script can change
let globalNames; // a Set of those that exist between scripts

const copy = (value) => fromJson(toJson(value, "result"));

function protect(object, names = Reflect.ownKeys(object)) {
  for (const name of names) {
    const descriptor = Object.getOwnPropertyDescriptor(object, name);
    if (!("value" in descriptor)) continue;
    const staysWritable = STAYS_WRITABLE.test(String(name)) && descriptor.writable;
    Object.defineProperty(object, name, { writable: staysWritable, configurable: false });
    if (staysWritable) restorable.push([object, name, { value: descriptor.value, writable: true }]);
  }
}

function rememberGlobals() {
  globalNames = new Set(Reflect.ownKeys(globalThis));
  for (const name of globalNames) {
    const descriptor = Object.getOwnPropertyDescriptor(globalThis, name);
    if (descriptor.configurable) restorable.push([globalThis, name, descriptor]);
  }
}

/** Undoes what a script did to the globals. Assigning to an undeclared name makes one. */
function restoreGlobals() {
  const refuse = (name) => {
    throw new Error(`Its script changed ${String(name)} for good. Use a local variable.`);
  };
  for (let at = 0; at < restorable.length; at++) {
    const entry = restorable[at];
    if (!Reflect.defineProperty(entry[0], entry[1], entry[2])) refuse(entry[1]);
  }
  const names = Reflect.ownKeys(globalThis);
  if (names.length === globalNames.size) return;
  for (const name of names) {
    if (!globalNames.has(name) && !Reflect.deleteProperty(globalThis, name)) refuse(name);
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
  if (!globalNames) rememberGlobals();
  try {
    const value = evaluateIn.call({ scope: scopeOf(variables.toObject()), code });
    return isWanted ? copy(value) : null;
  } catch (error) {
    if (error instanceof InternalError) throw error;
    throw new Error(`Its script failed: ${error}`);
  } finally {
    restoreGlobals();
  }
}
