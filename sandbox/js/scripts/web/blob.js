// Blob and File.
"use strict";
({ bytesOf, require }) => {
  const CHUNK_SIZE = 64 << 10;
  let contentOf; // a Blob's bytes, which must not be changed

  /** One array with the bytes of them all. */
  function concatenate(parts) {
    const whole = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
    let at = 0;
    for (const part of parts) {
      whole.set(part, at);
      at += part.length;
    }
    return whole;
  }

  function partBytes(part, endings) {
    if (part instanceof Blob) return contentOf(part);
    if (part instanceof ArrayBuffer || ArrayBuffer.isView(part)) return bytesOf(part);
    return require("text").encode(endings === "native" ? `${part}`.replace(/\r\n?/g, "\n") : `${part}`);
  }

  class Blob {
    #bytes;
    #type;

    static {
      contentOf = (blob) => blob.#bytes;
    }

    constructor(parts = [], options = undefined) {
      if (typeof parts !== "object" || typeof parts?.[Symbol.iterator] !== "function") {
        throw new TypeError("A Blob's parts must be a list, as in new Blob([text]).");
      }
      if (typeof (options ?? {}) !== "object") {
        throw new TypeError('A Blob\'s options must be an object, as in { type: "text/plain" }.');
      }
      const { type = "", endings = "transparent" } = options ?? {};
      if (endings !== "transparent" && endings !== "native") {
        throw new TypeError('A Blob\'s endings must be "transparent" or "native".');
      }
      this.#bytes = concatenate(Array.from(parts, (part) => partBytes(part, endings)));
      this.#type = /[^ -~]/.test(type) ? "" : `${type}`.toLowerCase();
    }

    get [Symbol.toStringTag]() {
      return "Blob";
    }

    get size() {
      return this.#bytes.length;
    }

    get type() {
      return this.#type;
    }

    slice(start, end, type) {
      const slice = new Blob([], { type });
      slice.#bytes = this.#bytes.subarray(start, end);
      return slice;
    }

    async text() {
      return require("text").decode(this.#bytes);
    }

    async bytes() {
      return this.#bytes.slice();
    }

    async arrayBuffer() {
      return this.#bytes.slice().buffer;
    }

    stream() {
      let at = 0;
      return require("byte_stream").streamFrom(() => {
        const bytes = this.#bytes.slice(at, at + CHUNK_SIZE);
        at += CHUNK_SIZE;
        return { bytes, done: at >= this.#bytes.length };
      });
    }
  }

  class File extends Blob {
    #name;
    #lastModified;

    constructor(parts, name, options = undefined) {
      if (arguments.length < 2) throw new TypeError("A File needs its parts and a name.");
      super(parts, options);
      this.#name = `${name}`.toWellFormed();
      this.#lastModified = Math.trunc(options?.lastModified ?? Date.now()) || 0;
    }

    get [Symbol.toStringTag]() {
      return "File";
    }

    get name() {
      return this.#name;
    }

    get lastModified() {
      return this.#lastModified;
    }
  }

  return { Blob, File, concatenate, contentOf };
};
