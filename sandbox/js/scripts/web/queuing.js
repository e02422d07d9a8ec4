// What every kind of stream shares: queues, strategies and the handling of callbacks.
"use strict";
() => {
  const ignore = () => {};
  /** Passed to a constructor that only these scripts may call. */
  const INTERNAL = Symbol("internal");

  /** A first-in, first-out queue that also adds up the sizes of its items. */
  class Queue {
    #entries = [];
    #head = 0;
    total = 0;

    get length() {
      return this.#entries.length - this.#head;
    }

    push(item, size = 0) {
      if (!(size >= 0 && size < Infinity)) {
        throw new RangeError(`A chunk's size must be finite and not negative, and this is ${size}.`);
      }
      this.#entries.push({ item, size });
      this.total += size;
    }

    peek() {
      return this.#entries[this.#head]?.item;
    }

    shift() {
      const { item, size } = this.#entries[this.#head];
      this.#entries[this.#head++] = undefined;
      // Array's own shift would move every item each time.
      if (this.#head * 2 >= this.#entries.length) {
        this.#entries = this.#entries.slice(this.#head);
        this.#head = 0;
      }
      this.total = Math.max(this.total - size, 0);
      return item;
    }

    /** Empties the queue, and returns its items. */
    drain() {
      const items = this.#entries.slice(this.#head).map(({ item }) => item);
      this.#entries = [];
      this.#head = 0;
      this.total = 0;
      return items;
    }
  }

  /** The promise of a state, such as `closed`. Nobody has to handle its rejection. */
  class StatePromise {
    isPending = true;
    #parts = Promise.withResolvers();

    get promise() {
      return this.#parts.promise;
    }

    resolve() {
      this.isPending = false;
      this.#parts.resolve();
    }

    /** Rejects the promise, or replaces it with a rejected one if it has settled. */
    reject(error) {
      if (!this.isPending) this.#parts = Promise.withResolvers();
      this.isPending = false;
      this.#parts.promise.catch(ignore);
      this.#parts.reject(error);
    }
  }

  /** An argument that may be left out, or else must be an object. */
  function optionsOf(given, what) {
    if (given === undefined || given === null) return {};
    if (Object(given) !== given) throw new TypeError(`${what} must be an object.`);
    return given;
  }

  /** An optional method, bound to its object. */
  function methodOf(object, name) {
    const method = object[name];
    if (method === undefined) return undefined;
    if (typeof method !== "function") throw new TypeError(`A stream's ${name} must be a function.`);
    return method.bind(object);
  }

  /** Calls an optional callback, and gives its result or its error as a promise. */
  function attempt(callback, ...args) {
    try {
      return Promise.resolve(callback?.(...args));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** A checked queuing strategy. */
  function strategyOf(given, defaultMark) {
    const { highWaterMark = defaultMark, size } = optionsOf(given, "A queuing strategy");
    if (size !== undefined && typeof size !== "function") {
      throw new TypeError("A queuing strategy's size must be a function.");
    }
    if (!(+highWaterMark >= 0)) {
      throw new RangeError(`highWaterMark must be zero or more, and this is ${highWaterMark}.`);
    }
    return { highWaterMark: +highWaterMark, sizeOf: size ? (chunk) => +size(chunk) : () => 1 };
  }

  function requireInternal(key, name) {
    if (key !== INTERNAL) throw new TypeError(`Illegal constructor: only a stream makes a ${name}.`);
  }

  /** Gives each class its name as its `Symbol.toStringTag`, and returns the classes. */
  function tagged(classes) {
    for (const [value, { prototype }] of Object.entries(classes)) {
      Object.defineProperty(prototype, Symbol.toStringTag, { value, configurable: true });
    }
    return classes;
  }

  function markOf(init) {
    if (init?.highWaterMark === undefined) {
      throw new TypeError("A queuing strategy needs a highWaterMark, as in { highWaterMark: 1 }.");
    }
    return +init.highWaterMark;
  }

  const sizeOne = () => 1;
  const sizeInBytes = (chunk) => chunk.byteLength;

  class CountQueuingStrategy {
    #highWaterMark;

    constructor(init) {
      this.#highWaterMark = markOf(init);
    }

    get highWaterMark() {
      return this.#highWaterMark;
    }

    get size() {
      return sizeOne;
    }
  }

  class ByteLengthQueuingStrategy {
    #highWaterMark;

    constructor(init) {
      this.#highWaterMark = markOf(init);
    }

    get highWaterMark() {
      return this.#highWaterMark;
    }

    get size() {
      return sizeInBytes;
    }
  }

  return {
    ...tagged({ CountQueuingStrategy, ByteLengthQueuingStrategy }),
    INTERNAL,
    Queue,
    StatePromise,
    attempt,
    ignore,
    methodOf,
    optionsOf,
    requireInternal,
    strategyOf,
    tagged,
  };
};
