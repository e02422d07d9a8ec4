// TextEncoderStream and TextDecoderStream.
"use strict";
({ require }) => {
  const { tagged } = require("queuing");
  const { TextDecoder, encode } = require("text");
  const { BuiltInTransform } = require("transform");

  class TextEncoderStream extends BuiltInTransform {
    constructor() {
      let leadingSurrogate = "";
      super({
        transform(chunk, controller) {
          const text = `${leadingSurrogate}${chunk}`;
          leadingSurrogate = /[\ud800-\udbff]/.test(text.slice(-1)) ? text.slice(-1) : "";
          const whole = leadingSurrogate ? text.slice(0, -1) : text;
          if (whole) controller.enqueue(encode(whole));
        },
        flush(controller) {
          if (leadingSurrogate) controller.enqueue(encode(leadingSurrogate));
        },
      });
    }

    get encoding() {
      return "utf-8";
    }
  }

  class TextDecoderStream extends BuiltInTransform {
    #decoder;

    constructor(label, options) {
      const decoder = new TextDecoder(label, options);
      const pass = (text, controller) => text && controller.enqueue(text);
      super({
        transform: (chunk, controller) => pass(decoder.decode(chunk ?? null, { stream: true }), controller),
        flush: (controller) => pass(decoder.decode(), controller),
      });
      this.#decoder = decoder;
    }

    get encoding() {
      return this.#decoder.encoding;
    }

    get fatal() {
      return this.#decoder.fatal;
    }

    get ignoreBOM() {
      return this.#decoder.ignoreBOM;
    }
  }

  return tagged({ TextEncoderStream, TextDecoderStream });
};
