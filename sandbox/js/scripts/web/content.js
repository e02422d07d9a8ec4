// The body of a request or a response. It becomes a stream only if `.body` is used.
"use strict";
({ callHost, bytesOf, require }) => {
  const CHECKED_EVERY = 64 << 10; // bytes of a stream between two checks against the host's limit
  const owners = new WeakMap(); // a stream that was made here -> its Content

  // A body crosses to and from the host as `text` or as `binary`.
  const fromHost = ({ text, binary }) => text ?? Uint8Array.fromBase64(binary);
  const toHost = (whole) => (whole instanceof Uint8Array ? { binary: whole.toBase64() } : { text: whole });

  /** A new array with the bytes of a whole body. */
  const copyBytes = (whole) => (typeof whole === "string" ? require("text").encode(whole) : whole.slice());

  const isDisturbed = (stream) => require("readable").readableOf(stream).isDisturbed;

  function requireUnread(stream) {
    if (!stream.locked && !isDisturbed(stream)) return;
    throw new TypeError("The body has already been read as a stream. To read it twice, clone() it first.");
  }

  /** Calls `take` with each chunk of a stream of bytes. If that throws, the stream is cancelled. */
  async function forEachChunk(stream, take) {
    const reader = stream.getReader();
    for (let { value, done } = await reader.read(); !done; { value, done } = await reader.read()) {
      try {
        if (!(value instanceof Uint8Array)) {
          throw new TypeError(
            `A body's stream must give Uint8Arrays, and this gave a chunk of the type ${typeof value}. ` +
              "For text, use stream.pipeThrough(new TextEncoderStream()).",
          );
        }
        take(value);
      } catch (error) {
        reader.cancel(error).catch(() => {});
        throw error;
      }
    }
  }

  async function collect(stream) {
    const chunks = [];
    let size = 0;
    let checked = 0;
    await forEachChunk(stream, (chunk) => {
      size += chunk.length;
      if (size - checked >= CHECKED_EVERY) {
        callHost("check_body_size", size);
        checked = size;
      }
      chunks.push(chunk.slice()); // the source may reuse its buffer
    });
    return require("blob").concatenate(chunks);
  }

  /** A body, which comes from one of three places: memory, a download or a stream. */
  class Content {
    #whole; // a string or bytes
    #download;
    #stream;
    #isTeed = false; // a clone shares the source, so only the stream may be read
    #reading; // the promise of `read`

    constructor({ whole, download, stream }) {
      this.#whole = whole;
      this.#download = download;
      this.#stream = stream;
      download?.belongsTo(this);
    }

    /** The whole body if it is in memory, and otherwise undefined. */
    get whole() {
      if (this.#stream && !this.#reading) requireUnread(this.#stream);
      return this.#whole;
    }

    get isDisturbed() {
      return this.#stream !== undefined && isDisturbed(this.#stream);
    }

    get stream() {
      if (!this.#stream) {
        const cancel = () => void (this.#reading ?? this.#download?.cancel());
        this.#stream = require("byte_stream").streamFrom(() => this.#next(), cancel);
        owners.set(this.#stream, this);
      }
      return this.#stream;
    }

    /** The whole body, or a promise of it. `form` is "text" or "bytes", whichever is handier. */
    read(form) {
      return this.whole ?? (this.#reading ??= this.#readRest(form));
    }

    /** Stops a `read` of a stream that is in progress. */
    cancel(reason) {
      if (!this.#stream || this.#whole !== undefined) return;
      require("readable").readableOf(this.#stream).cancel(reason).catch(() => {});
    }

    clone() {
      const { whole } = this;
      if (whole !== undefined) return new Content({ whole });
      if (this.#reading) return this;
      const [kept, stream] = this.stream.tee();
      this.#stream = kept;
      this.#isTeed = true;
      return new Content({ stream });
    }

    async #readRest(form) {
      const isDirect = this.#download && !this.#isTeed;
      this.#whole = isDirect ? fromHost(await this.#download.read(form)) : await collect(this.#stream);
      return this.#whole;
    }

    async #next() {
      const whole = this.#isTeed ? undefined : (this.#whole ?? this.#reading);
      if (whole !== undefined) return { bytes: copyBytes(await whole), done: true };
      const reply = await this.#download.read("chunk");
      return { bytes: fromHost(reply), done: reply.done };
    }
  }

  function fromStream(stream) {
    requireUnread(stream);
    return owners.get(stream) ?? new Content({ stream });
  }

  /** The Content for a body that the user gave, and the content type that it implies. */
  function extract(source) {
    if (source === undefined || source === null) return [null];
    const inMemory = (whole, type) => [new Content({ whole }), type];
    if (typeof source !== "object") return inMemory(String(source).toWellFormed(), "text/plain;charset=UTF-8");
    if (source instanceof ArrayBuffer || ArrayBuffer.isView(source)) return inMemory(bytesOf(source).slice());
    // The tag is looked at first, so that only the script of the body's own class is loaded.
    const tag = source[Symbol.toStringTag];
    if (tag === "ReadableStream" && source instanceof require("readable").ReadableStream) {
      return [fromStream(source)];
    }
    if ((tag === "Blob" || tag === "File") && source instanceof require("blob").Blob) {
      return inMemory(require("blob").contentOf(source), source.type);
    }
    if (tag === "FormData") return inMemory(...require("multipart").writeMultipart(source));
    if (tag === "URLSearchParams") {
      return inMemory(String(source), "application/x-www-form-urlencoded;charset=UTF-8");
    }
    if (Symbol.asyncIterator in source) return [fromStream(require("readable").ReadableStream.from(source))];
    const text = String(source);
    if (!/^\[object [\w ]+\]/.test(text)) return extract(text);
    throw new TypeError(
      `This body would be sent as "${text.slice(0, 40)}". It must be a string, bytes, a stream, a Blob, ` +
        "FormData or URLSearchParams, so await a promise, and pass data through JSON.stringify.",
    );
  }

  return { Content, copyBytes, extract, forEachChunk, fromHost, toHost };
};
