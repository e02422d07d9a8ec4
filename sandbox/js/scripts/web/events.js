// Event, its kinds, and EventTarget.
"use strict";
({ elapsed, threw }) => {
  let dispatchTo; // calls a target's listeners with an event
  let trusted; // marks an event as the platform's own

  class Event {
    #type;
    #options;
    #timeStamp = elapsed?.() ?? 0; // a workflow has no such clock
    #target = null;
    #isDispatching = false;
    #isCanceled = false;
    #isStopped = false;
    #skipsOtherListeners = false;
    #isInPassiveListener = false;
    #isTrusted = false;

    static {
      const phases = { NONE: 0, CAPTURING_PHASE: 1, AT_TARGET: 2, BUBBLING_PHASE: 3 };
      for (const [name, value] of Object.entries(phases)) {
        for (const holder of [this, this.prototype]) Object.defineProperty(holder, name, { value });
      }
      trusted = (event) => {
        event.#isTrusted = true;
        return event;
      };
      dispatchTo = (target, event, listeners) => event.#dispatch(target, listeners);
    }

    constructor(type, init) {
      if (arguments.length === 0) throw new TypeError("An event needs a type.");
      if (typeof (init ?? {}) !== "object") throw new TypeError("An event's options must be an object.");
      this.#type = `${type}`;
      this.#options = { bubbles: !!init?.bubbles, cancelable: !!init?.cancelable, composed: !!init?.composed };
    }

    get [Symbol.toStringTag]() {
      return "Event";
    }

    get type() {
      return this.#type;
    }

    get bubbles() {
      return this.#options.bubbles;
    }

    get cancelable() {
      return this.#options.cancelable;
    }

    get composed() {
      return this.#options.composed;
    }

    get timeStamp() {
      return this.#timeStamp;
    }

    get isTrusted() {
      return this.#isTrusted;
    }

    get target() {
      return this.#target;
    }

    get srcElement() {
      return this.#target;
    }

    get currentTarget() {
      return this.#isDispatching ? this.#target : null;
    }

    get eventPhase() {
      return this.#isDispatching ? Event.AT_TARGET : Event.NONE;
    }

    get defaultPrevented() {
      return this.#isCanceled;
    }

    get returnValue() {
      return !this.#isCanceled;
    }

    get cancelBubble() {
      return this.#isStopped;
    }

    set cancelBubble(value) {
      if (value) this.stopPropagation();
    }

    composedPath() {
      return this.#isDispatching ? [this.#target] : [];
    }

    preventDefault() {
      if (this.cancelable && !this.#isInPassiveListener) this.#isCanceled = true;
    }

    stopPropagation() {
      this.#isStopped = true;
    }

    stopImmediatePropagation() {
      this.#isStopped = true;
      this.#skipsOtherListeners = true;
    }

    #dispatch(target, listeners) {
      if (this.#isDispatching) {
        throw new DOMException("The event is already being dispatched.", "InvalidStateError");
      }
      this.#target = target;
      this.#isDispatching = true;
      for (const listener of [...listeners]) {
        if (this.#skipsOtherListeners) break;
        if (!listeners.has(listener)) continue;
        if (listener.once) listeners.delete(listener);
        this.#isInPassiveListener = listener.passive;
        const { callback } = listener;
        try {
          if (typeof callback === "function") callback.call(target, this);
          else callback.handleEvent(this);
        } catch (thrown) {
          threw(thrown);
        }
      }
      this.#isDispatching = false;
      this.#isInPassiveListener = false;
      this.#isStopped = false;
      this.#skipsOtherListeners = false;
      return !this.#isCanceled;
    }
  }

  const capturesOf = (options) => Boolean(typeof options === "object" ? options?.capture : options);

  class EventTarget {
    #listeners = new Map(); // a type -> its listeners, in order

    get [Symbol.toStringTag]() {
      return "EventTarget";
    }

    addEventListener(type, callback, options) {
      if (callback === undefined || callback === null) return;
      if (Object(callback) !== callback) {
        throw new TypeError("A listener must be a function, or an object with handleEvent.");
      }
      const { once, passive, signal } = Object(options);
      if (signal !== undefined && typeof signal?.throwIfAborted !== "function") {
        throw new TypeError("The signal must be an AbortSignal, such as controller.signal.");
      }
      if (signal?.aborted || this.#find(type, callback, options)) return;
      const listeners = this.#listeners.get(`${type}`) ?? new Set();
      const listener = { callback, captures: capturesOf(options), once, passive };
      this.#listeners.set(`${type}`, listeners.add(listener));
      signal?.addEventListener("abort", () => listeners.delete(listener));
    }

    removeEventListener(type, callback, options) {
      this.#listeners.get(`${type}`)?.delete(this.#find(type, callback, options));
    }

    dispatchEvent(event) {
      if (!(event instanceof Event)) throw new TypeError("dispatchEvent takes an Event.");
      return dispatchTo(this, event, this.#listeners.get(event.type) ?? new Set());
    }

    #find(type, callback, options) {
      const captures = capturesOf(options);
      for (const listener of this.#listeners.get(`${type}`) ?? []) {
        if (listener.callback === callback && listener.captures === captures) return listener;
      }
    }
  }

  /** Gives a kind of target a property such as `onabort`. */
  function defineHandler({ prototype }, type) {
    const handlers = new WeakMap();
    function listener(event) {
      handlers.get(this)?.call(this, event);
    }
    Object.defineProperty(prototype, `on${type}`, {
      configurable: true,
      get() {
        return handlers.get(this) ?? null;
      },
      set(handler) {
        handlers.set(this, typeof handler === "function" ? handler : null);
        this.addEventListener(type, listener);
      },
    });
  }

  /** A subclass of Event with read-only fields, which are given with their defaults. */
  function eventKind(name, defaults) {
    const inits = new WeakMap();
    class Kind extends Event {
      constructor(...args) {
        super(...args);
        inits.set(this, { ...args[1] });
      }
    }
    for (const [field, fallback] of Object.entries(defaults)) {
      Object.defineProperty(Kind.prototype, field, {
        configurable: true,
        get() {
          return inits.get(this)[field] ?? fallback;
        },
      });
    }
    Object.defineProperty(Kind.prototype, Symbol.toStringTag, { value: name, configurable: true });
    return Object.defineProperty(Kind, "name", { value: name });
  }

  const messageFields = { data: null, origin: "", lastEventId: "", source: null, ports: Object.freeze([]) };
  const errorFields = { message: "", filename: "", lineno: 0, colno: 0, error: undefined };

  return {
    Event,
    EventTarget,
    CustomEvent: eventKind("CustomEvent", { detail: null }),
    ErrorEvent: eventKind("ErrorEvent", errorFields),
    MessageEvent: eventKind("MessageEvent", messageFields),
    PromiseRejectionEvent: eventKind("PromiseRejectionEvent", { promise: undefined, reason: undefined }),
    defineHandler,
    trusted,
  };
};
