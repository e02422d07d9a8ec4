// AbortController and AbortSignal.
"use strict";
({ begin, require }) => {
  const { Event, EventTarget, defineHandler, trusted } = require("events");
  const INTERNAL = Symbol("internal");
  let abort;

  class AbortSignal extends EventTarget {
    #aborted = false;
    #reason;
    #dependents = []; // the signals that `any` made from this one

    static {
      abort = (signal, reason = new DOMException("This operation was aborted", "AbortError")) => {
        // Every signal is marked before any listener runs.
        const affected = new Set([signal]);
        for (const each of affected) {
          if (each.#aborted) {
            affected.delete(each);
            continue;
          }
          each.#aborted = true;
          each.#reason = reason;
          for (const dependent of each.#dependents.splice(0)) affected.add(dependent);
        }
        for (const each of affected) each.dispatchEvent(trusted(new Event("abort")));
        return signal;
      };
    }

    static abort(reason) {
      return abort(new AbortSignal(INTERNAL), reason);
    }

    static timeout(ms) {
      if (!(Number.isFinite(ms) && ms >= 0)) {
        throw new TypeError("AbortSignal.timeout takes a number of milliseconds, zero or more.");
      }
      const signal = new AbortSignal(INTERNAL);
      const reason = new DOMException(`The operation timed out after ${ms} ms`, "TimeoutError");
      begin("timer", { ms }, () => abort(signal, reason));
      return signal;
    }

    static any(signals) {
      const combined = new AbortSignal(INTERNAL);
      for (const signal of signals) {
        if (!(signal instanceof AbortSignal)) {
          throw new TypeError("AbortSignal.any takes AbortSignals, such as controller.signal.");
        }
        if (signal.aborted) return abort(combined, signal.reason);
        signal.#dependents.push(combined);
      }
      return combined;
    }

    constructor(key) {
      if (key !== INTERNAL) throw new TypeError("Illegal constructor: use new AbortController().signal.");
      super();
    }

    get [Symbol.toStringTag]() {
      return "AbortSignal";
    }

    get aborted() {
      return this.#aborted;
    }

    get reason() {
      return this.#reason;
    }

    throwIfAborted() {
      if (this.#aborted) throw this.#reason;
    }
  }
  defineHandler(AbortSignal, "abort");

  class AbortController {
    signal = new AbortSignal(INTERNAL);

    abort(reason) {
      abort(this.signal, reason);
    }
  }

  return { AbortController, AbortSignal };
};
