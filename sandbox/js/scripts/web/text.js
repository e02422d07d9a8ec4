// TextEncoder and TextDecoder. Like every script here, this is one function from the activity
// runtime's internals to the globals that it supplies.
"use strict";
({ callHost, bytesOf }) => {
  const ENCODINGS = new Map([
    ["utf-8", "utf-8"],
    ["utf8", "utf-8"],
    ["utf-16", "utf-16le"],
    ["utf-16le", "utf-16le"],
    ["utf-16be", "utf-16be"],
  ]);

  const encode = (text) => Uint8Array.fromBase64(callHost("encode", String(text).toWellFormed()));

  class TextEncoder {
    get encoding() {
      return "utf-8";
    }

    encode(text = "") {
      return encode(text);
    }

    encodeInto(text, destination) {
      if (!(destination instanceof Uint8Array)) {
        throw new TypeError("encodeInto writes only to a Uint8Array.");
      }
      const bytes = encode(text);
      let written = Math.min(bytes.length, destination.length);
      while (written > 0 && (bytes[written] & 0xc0) === 0x80) written--; // whole characters only
      destination.set(bytes.subarray(0, written));
      return { read: decode(bytes.subarray(0, written), true).length, written };
    }
  }

  class TextDecoder {
    #unfinished = new Uint8Array();
    #started = false;

    constructor(label = "utf-8", { fatal = false, ignoreBOM = false } = {}) {
      const encoding = ENCODINGS.get(String(label).trim().toLowerCase());
      if (!encoding) throw new RangeError(`TextDecoder knows UTF-8 and UTF-16, but not ${label}.`);
      Object.assign(this, { encoding, fatal: Boolean(fatal), ignoreBOM: Boolean(ignoreBOM) });
    }

    decode(source = new Uint8Array(), { stream = false } = {}) {
      const bytes = bytesOf(source, "The data to decode");
      const data = new Uint8Array(this.#unfinished.length + bytes.length);
      data.set(this.#unfinished);
      data.set(bytes, this.#unfinished.length);
      const { encoding, fatal } = this;
      const request = { data: data.toBase64(), encoding, fatal, stream: Boolean(stream) };
      const decoded = callHost("decode", request);
      if (!decoded) {
        this.#unfinished = new Uint8Array();
        throw new TypeError(`The data is not valid ${encoding}.`);
      }
      const [text, unfinished] = decoded;
      const hasMark = !this.#started && !this.ignoreBOM && text.startsWith("\ufeff");
      this.#unfinished = Uint8Array.fromBase64(unfinished);
      this.#started = Boolean(stream) && (this.#started || text !== "");
      return hasMark ? text.slice(1) : text;
    }
  }

  const decode = (bytes, ignoreBOM) => new TextDecoder("utf-8", { ignoreBOM }).decode(bytes);

  return { TextEncoder, TextDecoder, encode, decode };
};
