// The body of a response that is still arriving. The host holds it until it is read.
"use strict";
({ callHost, begin, abandon, networkFaults }) => {
  // A response that is dropped unread would otherwise hold its connection until the run ends.
  const unreachable = new FinalizationRegistry((download) => download.cancelIfIdle());

  class Download {
    #id;
    #signal;
    #hasEnded = false;
    #failure;
    #pending; // the read in progress: its operation, and its promise's `reject`

    /** `id` is that of the request's operation. */
    constructor(id, signal) {
      this.#id = id;
      this.#signal = signal;
      signal?.addEventListener("abort", this);
    }

    /** Cancels the download once nothing refers to `owner`. */
    belongsTo(owner) {
      unreachable.register(owner, this);
    }

    /** Promises the next "chunk", or all the rest as "text" or "bytes", in `{ text, binary, done }`. */
    read(form) {
      return new Promise((resolve, reject) => {
        if (this.#failure) throw this.#failure.error;
        const operationId = begin("read", { request_id: this.#id, form }, (reply) => {
          if (reply.failed) return this.#fail(new TypeError(reply.failed), reply.network);
          this.#pending = undefined;
          if (reply.done) this.#end();
          resolve(reply);
        });
        this.#pending = { operationId, reject };
      });
    }

    cancel() {
      this.#fail(new TypeError("The response's body was cancelled."), false);
    }

    cancelIfIdle() {
      if (!this.#pending && !this.#hasEnded) this.cancel();
    }

    /** The request's signal was aborted. */
    handleEvent() {
      const { reason } = this.#signal;
      this.#fail(reason, reason?.name === "TimeoutError");
    }

    #fail(error, isNetwork) {
      if (this.#hasEnded) return;
      this.#end();
      this.#failure = { error };
      if (isNetwork) networkFaults.add(error);
      callHost("abandon", this.#id);
      if (!this.#pending) return;
      abandon(this.#pending.operationId);
      this.#pending.reject(error);
    }

    #end() {
      this.#hasEnded = true;
      this.#signal?.removeEventListener("abort", this);
    }
  }

  return { Download };
};
