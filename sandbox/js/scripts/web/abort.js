// AbortController and AbortSignal.
"use strict";
({ begin, threw }) => {
  let abort;

  class AbortSignal {
    #aborted = false;
    #reason;
    #listeners = new Set();
    onabort = null;

    static {
      abort = (signal, reason = new DOMException("This operation was aborted", "AbortError")) => {
        if (signal.#aborted) return signal;
        signal.#aborted = true;
        signal.#reason = reason;
        const event = { type: "abort", target: signal, currentTarget: signal };
        const { onabort } = signal;
        for (const listener of [onabort, ...signal.#listeners]) {
          if (listener !== onabort && !signal.#listeners.has(listener)) continue; // removed
          try {
            if (typeof listener === "function") listener.call(signal, event);
            else listener?.handleEvent(event);
          } catch (thrown) {
            threw(thrown);
          }
        }
        signal.#listeners.clear();
        return signal;
      };
    }

    static abort(reason) {
      return abort(new AbortSignal(), reason);
    }

    static timeout(ms) {
      if (!(Number.isFinite(ms) && ms >= 0)) {
        throw new TypeError("AbortSignal.timeout takes a number of milliseconds, zero or more.");
      }
      const signal = new AbortSignal();
      const reason = new DOMException(`The operation timed out after ${ms} ms`, "TimeoutError");
      begin("timer", { ms }, () => abort(signal, reason));
      return signal;
    }

    static any(signals) {
      const combined = new AbortSignal();
      for (const signal of signals) {
        if (!(signal instanceof AbortSignal)) {
          throw new TypeError("AbortSignal.any takes AbortSignals, such as controller.signal.");
        }
        if (signal.aborted) return abort(combined, signal.reason);
        signal.addEventListener("abort", () => abort(combined, signal.reason));
      }
      return combined;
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

    addEventListener(type, listener, options) {
      if (!["function", "object", "undefined"].includes(typeof listener)) {
        throw new TypeError("A listener must be a function, or an object with handleEvent.");
      }
      if (type !== "abort" || options?.signal?.aborted) return;
      this.#listeners.add(listener);
      options?.signal?.addEventListener("abort", () => this.#listeners.delete(listener));
    }

    removeEventListener(type, listener) {
      if (type === "abort") this.#listeners.delete(listener);
    }
  }

  class AbortController {
    signal = new AbortSignal();

    abort(reason) {
      abort(this.signal, reason);
    }
  }

  return { AbortController, AbortSignal };
};
