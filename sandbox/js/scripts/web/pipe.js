// ReadableStream's `pipeTo` and `pipeThrough`.
"use strict";
({ require }) => {
  const { ignore, optionsOf } = require("queuing");
  const { Reader } = require("readable");
  const { Writer, lockedError, writableOf } = require("writable");

  /** Moves chunks as the destination has room. Throws at once if the pipe cannot be set up. */
  function pipe(source, destination, options) {
    const target = writableOf(destination);
    const { preventAbort, preventCancel, preventClose, signal } = optionsOf(options, "A pipe's options");
    if (signal !== undefined && !(signal instanceof require("abort").AbortSignal)) {
      throw new TypeError("The signal must be an AbortSignal, such as controller.signal.");
    }
    if (target.writer) throw lockedError();
    const reader = new Reader(source);
    const writer = new Writer(target);
    const ended = Promise.withResolvers();
    let lastWrite;
    let isEnding = false;
    source.isDisturbed = true;

    /** Lets the chunks that were read be written, runs `action`, and settles the pipe. */
    async function end(action, failure) {
      if (isEnding) return;
      isEnding = true;
      if (target.state === "writable" && !target.isClosing) {
        let awaited;
        do await (awaited = lastWrite);
        while (awaited !== lastWrite);
      }
      try {
        await action();
      } catch (error) {
        failure = { error };
      }
      writer.release();
      reader.release();
      signal?.removeEventListener("abort", onAbort);
      if (failure) ended.reject(failure.error);
      else ended.resolve();
    }

    function onAbort() {
      const error = signal.reason;
      const abortBoth = () =>
        Promise.all([
          !preventAbort && target.state === "writable" && target.abort(error),
          !preventCancel && source.state === "readable" && source.cancel(error),
        ]);
      end(abortBoth, { error });
    }

    function closeTarget() {
      if (preventClose || target.isClosing) return undefined;
      if (target.state === "errored") throw target.storedError;
      return target.close();
    }

    const onSourceClosed = () => end(closeTarget);
    const onSourceError = (error) => end(() => preventAbort || target.abort(error), { error });
    const onTargetError = (error) => end(() => preventCancel || source.cancel(error), { error });

    const request = {
      chunk(chunk) {
        // A turn later, so that the source's `enqueue` never calls the sink.
        lastWrite = Promise.resolve().then(() => {
          const written = writer.writable?.write(chunk).catch(ignore);
          readWhenReady();
          return written;
        });
      },
      close: ignore,
      error: ignore,
    };

    function readWhenReady() {
      writer.ready.promise.then(() => isEnding || reader.request(request), ignore);
    }

    if (signal?.aborted) onAbort();
    else if (source.state === "errored") onSourceError(source.storedError);
    else if (target.state === "errored") onTargetError(target.storedError);
    else if (source.state === "closed") onSourceClosed();
    else if (target.isClosing) onTargetError(new TypeError("The pipe's destination is closed."));
    if (!isEnding) {
      signal?.addEventListener("abort", onAbort);
      reader.closed.promise.then(onSourceClosed, onSourceError);
      writer.closed.promise.catch(onTargetError);
      readWhenReady();
    }
    return ended.promise;
  }

  return { pipe };
};
