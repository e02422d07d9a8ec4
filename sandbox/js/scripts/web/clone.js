// structuredClone.
"use strict";
() => {
  const ERRORS = { EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError };

  function refuse(what) {
    throw new DOMException(`${what} could not be cloned.`, "DataCloneError");
  }

  /** An object of the same kind, still without the other objects that it refers to. */
  function emptyCopy(value, copy) {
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
    if (value instanceof DOMException) return new DOMException(value.message, value.name);
    if (value instanceof Error) {
      const Kind = Object.hasOwn(ERRORS, value.name) ? ERRORS[value.name] : Error;
      return Object.assign(new Kind(value.message), { stack: value.stack });
    }
    const boxed = [Boolean, Number, String, BigInt].some((kind) => value instanceof kind);
    if (boxed) return Object(value.valueOf());
    // A built-in such as a Promise or a URL has a tag and hidden state, so its copy would be empty.
    const tag = value[Symbol.toStringTag];
    if (tag === "Blob" && value instanceof Blob) return value.slice(0, value.size, value.type);
    if (tag === "File" && value instanceof File) return new File([value], value.name, value);
    const isBuiltIn = typeof tag === "string" && (tag in globalThis || /Iterator|Generator/.test(tag));
    return isBuiltIn ? refuse(`A ${tag}`) : {};
  }

  function structuredClone(root, options) {
    const transferred = [...(options?.transfer ?? [])];
    if (!transferred.every((item) => item instanceof ArrayBuffer)) {
      throw new TypeError("structuredClone can transfer only ArrayBuffers.");
    }
    const copies = new Map();

    function copy(value) {
      if (typeof value === "function" || typeof value === "symbol") refuse(String(value));
      if (typeof value !== "object" || value === null) return value;
      if (copies.has(value)) return copies.get(value);
      const result = emptyCopy(value, copy);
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

    const clone = copy(root);
    for (const buffer of transferred) buffer.transfer(0); // which detaches it
    return clone;
  }

  return { structuredClone };
};
