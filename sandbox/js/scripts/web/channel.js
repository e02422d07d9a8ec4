// MessageChannel and MessagePort, between two parts of one function.
"use strict";
({ begin, require }) => {
  const { structuredClone } = require("clone");
  const { EventTarget, MessageEvent, defineHandler, trusted } = require("events");
  const INTERNAL = Symbol("internal");
  let connect;

  class MessagePort extends EventTarget {
    #peer;
    #unread = []; // until the port is started

    static {
      connect = (first, second) => {
        first.#peer = second;
        second.#peer = first;
      };
    }

    constructor(key) {
      if (key !== INTERNAL) throw new TypeError("Illegal constructor: use new MessageChannel().");
      super();
    }

    get [Symbol.toStringTag]() {
      return "MessagePort";
    }

    postMessage(message, options) {
      const data = structuredClone(message, Array.isArray(options) ? { transfer: options } : options);
      this.#peer?.#receive(data);
    }

    start() {
      const unread = this.#unread ?? [];
      this.#unread = undefined;
      for (const data of unread) this.#receive(data);
    }

    close() {
      if (this.#peer) this.#peer.#peer = undefined;
      this.#peer = undefined;
    }

    /** As in Node, listening for messages starts the port. */
    addEventListener(type, callback, options) {
      super.addEventListener(type, callback, options);
      if (type === "message") this.start();
    }

    #receive(data) {
      if (this.#unread) this.#unread.push(data);
      else begin("timer", { ms: 0 }, () => this.dispatchEvent(trusted(new MessageEvent("message", { data }))));
    }
  }
  defineHandler(MessagePort, "message");
  defineHandler(MessagePort, "messageerror");

  class MessageChannel {
    port1 = new MessagePort(INTERNAL);
    port2 = new MessagePort(INTERNAL);

    constructor() {
      connect(this.port1, this.port2);
    }
  }

  return { MessageChannel, MessagePort };
};
