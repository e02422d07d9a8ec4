// ReadableStream's `tee`.
"use strict";
({ require }) => {
  const { strategyOf } = require("queuing");
  const { DefaultReadable, Reader } = require("readable");

  /** Two streams that each get every chunk. The source is cancelled once both are. */
  function tee(source) {
    const reader = new Reader(source);
    const isBytes = !(source instanceof DefaultReadable);
    const branches = [0, 1].map(() => new source.constructor(strategyOf(undefined, isBytes ? 0 : 1)));
    const reasons = new Map(); // a cancelled branch -> its reason
    const cancelled = Promise.withResolvers();
    let isReading = false;
    let readsAgain = false;

    function forward(chunk) {
      readsAgain = false;
      // A byte stream takes over the buffer that it is given.
      const copy = isBytes ? chunk.slice() : chunk;
      branches[0].enqueue(chunk);
      branches[1].enqueue(copy);
      isReading = false;
      if (readsAgain) pull();
    }

    function close() {
      isReading = false;
      for (const branch of branches) isBytes ? branch.end() : branch.close();
      if (reasons.size < 2) cancelled.resolve();
    }

    function pull() {
      if (isReading) {
        readsAgain = true;
        return;
      }
      isReading = true;
      // The chunk waits a turn, so that an error of the source reaches the branches first.
      const chunk = (value) => void Promise.resolve({ value }).then(({ value }) => forward(value));
      reader.request({ chunk, close, error() {} });
    }

    for (const branch of branches) {
      const cancel = (reason) => {
        reasons.set(branch, reason);
        if (reasons.size === 2) cancelled.resolve(source.cancel(branches.map((b) => reasons.get(b))));
        return cancelled.promise;
      };
      branch.start({ pull, cancel });
    }
    reader.closed.promise.catch((error) => {
      for (const branch of branches) branch.fail(error);
      if (reasons.size < 2) cancelled.resolve();
    });
    return branches;
  }

  return { tee };
};
