// WritableStream. Each public class is a thin wrapper, and other scripts use the classes within.
"use strict";
({ require }) => {
  const { INTERNAL, Queue, StatePromise, attempt, methodOf } = require("queuing");
  const { requireInternal, strategyOf, tagged } = require("queuing");

  const lockedError = () =>
    new TypeError("The WritableStream is locked, as a writer or a pipe is already using it.");
  const releasedError = () => new TypeError("The writer has released its lock on the stream.");
  const closedError = () => new TypeError("The WritableStream is already closed.");

  /** The state of a WritableStream. It is "erroring" until the sink's current call has ended. */
  class Writable {
    state = "writable";
    storedError;
    writer;
    hasBackpressure;
    controller = new WritableStreamDefaultController(INTERNAL, this);
    #sink;
    #writes = new Queue();
    #closing; // the promise of close(), with its resolvers
    #aborting; // the same for abort(), with its reason
    #aborter;
    #isBusy = true; // a call of the sink is in progress, which at first is `start`

    constructor(strategy) {
      Object.assign(this, strategy);
      this.hasBackpressure = this.desiredSize <= 0;
    }

    /** `sink` has the optional callbacks `start`, `write`, `close` and `abort`. */
    start(sink) {
      this.#sink = sink;
      Promise.resolve(sink.start?.(this.controller)).then(
        () => this.#afterCall(),
        (error) => this.#afterFailedCall(error),
      );
      return this;
    }

    get aborter() {
      return (this.#aborter ??= new (require("abort").AbortController)());
    }

    get isClosing() {
      return this.#closing !== undefined;
    }

    get desiredSize() {
      if (this.state === "errored" || this.state === "erroring") return null;
      return this.state === "closed" ? 0 : this.highWaterMark - this.#writes.total;
    }

    write(chunk) {
      let size = 1;
      try {
        if (this.state === "writable" && !this.isClosing) size = this.sizeOf(chunk);
      } catch (error) {
        this.fail(error);
      }
      if (this.state === "errored") return Promise.reject(this.storedError);
      if (this.isClosing) return Promise.reject(closedError());
      if (this.state === "erroring") return Promise.reject(this.storedError);
      const write = { chunk, ...Promise.withResolvers() };
      try {
        this.#writes.push(write, size);
      } catch (error) {
        this.fail(error);
        return Promise.reject(error);
      }
      this.#updateBackpressure();
      this.#advance();
      return write.promise;
    }

    close() {
      if (this.isClosing || this.state === "errored") return Promise.reject(closedError());
      this.#closing = Promise.withResolvers();
      if (this.state === "writable") this.writer?.ready.resolve();
      this.#advance();
      return this.#closing.promise;
    }

    abort(reason) {
      const hasEnded = () => this.state === "closed" || this.state === "errored";
      if (!hasEnded()) this.aborter.abort(reason);
      if (hasEnded()) return Promise.resolve();
      if (!this.#aborting) {
        this.#aborting = { reason, tellsSink: this.state === "writable", ...Promise.withResolvers() };
        this.fail(reason);
      }
      return this.#aborting.promise;
    }

    fail(error) {
      if (this.state !== "writable") return;
      this.state = "erroring";
      this.storedError = error;
      this.writer?.ready.reject(error);
      this.#advance();
    }

    #advance() {
      if (this.#isBusy) return;
      if (this.state === "erroring") this.#finishErroring();
      else if (this.state !== "writable") return;
      else if (this.#writes.length > 0) this.#writeNext();
      else if (this.isClosing) this.#closeSink();
    }

    #afterCall() {
      this.#isBusy = false;
      this.#advance();
    }

    #afterFailedCall(error) {
      this.fail(error);
      this.#afterCall();
    }

    #writeNext() {
      this.#isBusy = true;
      attempt(this.#sink.write, this.#writes.peek().chunk, this.controller).then(
        () => {
          this.#writes.shift().resolve();
          this.#updateBackpressure();
          this.#afterCall();
        },
        (error) => {
          this.#writes.shift().reject(error);
          this.#afterFailedCall(error);
        },
      );
    }

    #closeSink() {
      this.#isBusy = true;
      attempt(this.#sink.close).then(
        () => {
          this.#closing.resolve();
          this.#aborting?.resolve();
          this.state = "closed";
          this.storedError = undefined;
          this.writer?.closed.resolve();
        },
        (error) => {
          this.#closing.reject(error);
          this.#aborting?.reject(error);
          if (this.#aborting) this.#aborting.tellsSink = false;
          this.#afterFailedCall(error);
        },
      );
    }

    #finishErroring() {
      const error = this.storedError;
      const aborting = this.#aborting;
      this.state = "errored";
      for (const write of this.#writes.drain()) write.reject(error);
      const rejectClosed = () => {
        this.#closing?.reject(error);
        this.writer?.closed.reject(error);
      };
      if (!aborting?.tellsSink) {
        aborting?.reject(error);
        return rejectClosed();
      }
      attempt(this.#sink.abort, aborting.reason)
        .then(() => aborting.resolve(), aborting.reject)
        .then(rejectClosed);
    }

    #updateBackpressure() {
      if (this.state !== "writable" || this.isClosing) return;
      const isFull = this.desiredSize <= 0;
      if (this.writer && isFull !== this.hasBackpressure) {
        if (isFull) this.writer.ready = new StatePromise();
        else this.writer.ready.resolve();
      }
      this.hasBackpressure = isFull;
    }
  }

  /** The lock on a stream. */
  class Writer {
    ready = new StatePromise();
    closed = new StatePromise();

    constructor(writable) {
      if (writable.writer) throw lockedError();
      this.writable = writable;
      writable.writer = this;
      const { state, storedError } = writable;
      if (state === "erroring" || state === "errored") this.ready.reject(storedError);
      else if (writable.isClosing || !writable.hasBackpressure) this.ready.resolve();
      if (state === "closed") this.closed.resolve();
      if (state === "errored") this.closed.reject(storedError);
    }

    release() {
      if (!this.writable) return;
      const error = releasedError();
      this.ready.reject(error);
      this.closed.reject(error);
      this.writable.writer = undefined;
      this.writable = undefined;
    }
  }

  class WritableStreamDefaultController {
    #writable;

    constructor(key, writable) {
      requireInternal(key, "controller");
      this.#writable = writable;
    }

    get signal() {
      return this.#writable.aborter.signal;
    }

    error(error) {
      this.#writable.fail(error);
    }
  }

  class WritableStreamDefaultWriter {
    #writer;

    constructor(stream) {
      this.#writer = new Writer(writableOf(stream));
    }

    get closed() {
      return this.#writer.closed.promise;
    }

    get ready() {
      return this.#writer.ready.promise;
    }

    get desiredSize() {
      if (!this.#writer.writable) throw releasedError();
      return this.#writer.writable.desiredSize;
    }

    write(chunk) {
      return this.#writer.writable?.write(chunk) ?? Promise.reject(releasedError());
    }

    close() {
      return this.#writer.writable?.close() ?? Promise.reject(releasedError());
    }

    abort(reason) {
      return this.#writer.writable?.abort(reason) ?? Promise.reject(releasedError());
    }

    releaseLock() {
      this.#writer.release();
    }
  }

  let writableOf; // the state within a WritableStream

  class WritableStream {
    #writable;

    static {
      writableOf = (stream) => {
        if (Object(stream) === stream && #writable in stream) return stream.#writable;
        throw new TypeError("A WritableStream is needed here.");
      };
    }

    constructor(sink = {}, strategy = undefined) {
      if (sink === INTERNAL) {
        this.#writable = strategy;
        return;
      }
      if (Object(sink) !== sink) throw new TypeError("A stream's sink must be an object.");
      if (sink.type !== undefined) throw new RangeError("A WritableStream takes no type.");
      const names = ["start", "write", "close", "abort"];
      const [start, write, close, abort] = names.map((name) => methodOf(sink, name));
      this.#writable = new Writable(strategyOf(strategy, 1));
      this.#writable.start({ start, write, close, abort });
    }

    get locked() {
      return this.#writable.writer !== undefined;
    }

    abort(reason) {
      return this.locked ? Promise.reject(lockedError()) : this.#writable.abort(reason);
    }

    close() {
      return this.locked ? Promise.reject(lockedError()) : this.#writable.close();
    }

    getWriter() {
      return new WritableStreamDefaultWriter(this);
    }
  }

  return {
    ...tagged({ WritableStream, WritableStreamDefaultController, WritableStreamDefaultWriter }),
    Writable,
    Writer,
    lockedError,
    writableOf,
  };
};
