// TransformStream.
"use strict";
({ require }) => {
  const { INTERNAL, attempt, methodOf, requireInternal, strategyOf, tagged } = require("queuing");
  const { DefaultReadable, streamOf } = require("readable");
  const { Writable, WritableStream } = require("writable");

  /** The state of a TransformStream: its two sides, and the backpressure between them. */
  class Transform {
    controller = new TransformStreamDefaultController(INTERNAL, this);
    #transformer;
    #room = Promise.withResolvers(); // set while the readable side wants no chunk
    #ending; // the promise of the one call of `flush` or `cancel`

    constructor(transformer, writableStrategy, readableStrategy) {
      const started = Promise.withResolvers();
      this.#transformer = transformer;
      this.writable = new Writable(writableStrategy).start({
        start: () => started.promise,
        write: (chunk) => this.#write(chunk),
        close: () => (this.#ending ??= this.#flush()),
        abort: (reason) => (this.#ending ??= this.#abort(reason)),
      });
      this.readable = new DefaultReadable(readableStrategy).start({
        start: () => started.promise,
        pull: () => this.#pull(),
        cancel: (reason) => (this.#ending ??= this.#cancel(reason)),
      });
      started.resolve(transformer.start?.(this.controller));
    }

    enqueue(chunk) {
      this.readable.requireOpen("enqueue");
      try {
        this.readable.enqueue(chunk);
      } catch (error) {
        this.failWritable(error);
        throw error;
      }
      if (!this.readable.wantsChunk) this.#room ??= Promise.withResolvers();
    }

    fail(error) {
      this.readable.fail(error);
      this.failWritable(error);
    }

    failWritable(error) {
      this.writable.fail(error);
      this.#pull(); // so that a write that waits for room ends
    }

    #pull() {
      this.#room?.resolve();
      this.#room = undefined;
    }

    async #write(chunk) {
      if (this.#room) {
        await this.#room.promise;
        if (this.writable.state === "erroring") throw this.writable.storedError;
      }
      try {
        const { transform } = this.#transformer;
        await (transform ? transform(chunk, this.controller) : this.enqueue(chunk));
      } catch (error) {
        this.fail(error);
        throw error;
      }
    }

    /** Calls `flush` or `cancel` for the writable side, and passes any error to the readable. */
    async #endReadable(callback, argument) {
      try {
        await attempt(callback, argument);
      } catch (error) {
        this.readable.fail(error);
        throw error;
      }
      if (this.readable.state === "errored") throw this.readable.storedError;
    }

    async #flush() {
      await this.#endReadable(this.#transformer.flush, this.controller);
      this.readable.close();
    }

    async #abort(reason) {
      await this.#endReadable(this.#transformer.cancel, reason);
      this.readable.fail(reason);
    }

    async #cancel(reason) {
      try {
        await attempt(this.#transformer.cancel, reason);
      } catch (error) {
        this.failWritable(error);
        throw error;
      }
      if (this.writable.state === "errored") throw this.writable.storedError;
      this.failWritable(reason);
    }
  }

  class TransformStreamDefaultController {
    #transform;

    constructor(key, transform) {
      requireInternal(key, "controller");
      this.#transform = transform;
    }

    get desiredSize() {
      return this.#transform.readable.desiredSize;
    }

    enqueue(chunk) {
      this.#transform.enqueue(chunk);
    }

    error(error) {
      this.#transform.fail(error);
    }

    terminate() {
      this.#transform.readable.close();
      this.#transform.failWritable(new TypeError("The TransformStream has been terminated."));
    }
  }

  class TransformStream {
    #readable;
    #writable;

    constructor(transformer = {}, writableStrategy = undefined, readableStrategy = undefined) {
      if (Object(transformer) !== transformer) throw new TypeError("A transformer must be an object.");
      if (transformer.readableType !== undefined || transformer.writableType !== undefined) {
        throw new RangeError("A TransformStream takes no readableType or writableType.");
      }
      const names = ["start", "transform", "flush", "cancel"];
      const callbacks = Object.fromEntries(names.map((name) => [name, methodOf(transformer, name)]));
      const sides = new Transform(callbacks, strategyOf(writableStrategy, 1), strategyOf(readableStrategy, 0));
      this.#readable = streamOf(sides.readable);
      this.#writable = new WritableStream(INTERNAL, sides.writable);
    }

    get readable() {
      return this.#readable;
    }

    get writable() {
      return this.#writable;
    }
  }

  /** The base of a built-in transform, which has the two sides and is no TransformStream. */
  class BuiltInTransform {
    #stream;

    constructor(transformer) {
      this.#stream = new TransformStream(transformer);
    }

    get readable() {
      return this.#stream.readable;
    }

    get writable() {
      return this.#stream.writable;
    }
  }

  return { ...tagged({ TransformStream, TransformStreamDefaultController }), BuiltInTransform };
};
