// structuredClone, without transfers.
"use strict";
() => {
  const ERRORS = { EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError };
  const UNCLONEABLE = [Promise, WeakMap, WeakSet, WeakRef, Symbol];

  /** An object of the same kind, still without the other objects that it refers to. */
  function shell(value, copy) {
    if (Array.isArray(value)) return new Array(value.length);
    if (value instanceof Date) return new Date(value.getTime());
    if (value instanceof RegExp) return new RegExp(value.source, value.flags);
    if (value instanceof ArrayBuffer) return value.slice(0);
    if (ArrayBuffer.isView(value)) {
      const View = globalThis[value[Symbol.toStringTag]];
      return new View(copy(value.buffer), value.byteOffset, value.length ?? value.byteLength);
    }
    if (value instanceof Map) return new Map();
    if (value instanceof Set) return new Set();
    if (value instanceof Error) {
      const Kind = Object.hasOwn(ERRORS, value.name) ? ERRORS[value.name] : Error;
      return Object.assign(new Kind(value.message), { stack: value.stack });
    }
    const boxed = [Boolean, Number, String, BigInt].some((kind) => value instanceof kind);
    return boxed ? Object(value.valueOf()) : {};
  }

  function structuredClone(root) {
    const copies = new Map();

    function copy(value) {
      const refused = ["function", "symbol"].includes(typeof value);
      if (refused || UNCLONEABLE.some((kind) => value instanceof kind)) {
        throw new DOMException(`${String(value)} could not be cloned.`, "DataCloneError");
      }
      if (typeof value !== "object" || value === null) return value;
      if (copies.has(value)) return copies.get(value);
      const result = shell(value, copy);
      copies.set(value, result);
      const define = (key, enumerable) =>
        Object.defineProperty(result, key, {
          value: copy(value[key]),
          enumerable,
          writable: true,
          configurable: true,
        });
      if (value instanceof Map) for (const [k, v] of value) result.set(copy(k), copy(v));
      else if (value instanceof Set) for (const item of value) result.add(copy(item));
      else if (value instanceof Error) Object.hasOwn(value, "cause") && define("cause", false);
      else if (Array.isArray(value) || result.constructor === Object) {
        for (const key of Object.keys(value)) define(key, true);
      }
      return result;
    }

    return copy(root);
  }

  return { structuredClone };
};
