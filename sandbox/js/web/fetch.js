// fetch, Headers, Request and Response. A body is whole: null, a string or a Uint8Array.
"use strict";
({ begin, abandon, bytesOf, networkFaults, require }) => {
  const { URL, URLSearchParams, iterable } = require("url");
  const TOKEN = /^[!#$%&'*+.^_`|~0-9a-z-]+$/i;

  function headerName(name) {
    if (!TOKEN.test(name)) throw new TypeError(`"${name}" is not a valid header name.`);
    return String(name).toLowerCase();
  }

  function headerValue(name, value) {
    const text = String(value).replace(/^[ \t\r\n]+|[ \t\r\n]+$/g, "").toWellFormed();
    if (/[\0\r\n]/.test(text)) throw new TypeError(`The header ${name} has a line break or a NUL.`);
    return text;
  }

  class Headers {
    #values = new Map();

    constructor(init) {
      if (init === undefined || init === null) return;
      for (const [name, value] of Symbol.iterator in init ? init : Object.entries(init)) {
        this.append(name, value);
      }
    }

    get(name) {
      return this.#values.get(headerName(name))?.join(", ") ?? null;
    }

    getSetCookie() {
      return [...(this.#values.get("set-cookie") ?? [])];
    }

    has(name) {
      return this.#values.has(headerName(name));
    }

    set(name, value) {
      this.#values.set(headerName(name), [headerValue(name, value)]);
    }

    append(name, value) {
      if (this.has(name)) this.#values.get(headerName(name)).push(headerValue(name, value));
      else this.set(name, value);
    }

    delete(name) {
      this.#values.delete(headerName(name));
    }

    *entries() {
      for (const name of [...this.#values.keys()].sort()) {
        if (name !== "set-cookie") yield [name, this.get(name)];
        else for (const cookie of this.getSetCookie()) yield [name, cookie];
      }
    }
  }
  iterable(Headers);

  /** A body, and the content type that it implies. */
  function extract(source) {
    if (source === undefined || source === null) return [null];
    if (source instanceof ArrayBuffer || ArrayBuffer.isView(source)) {
      return [bytesOf(source, "A body").slice()];
    }
    const form = source instanceof URLSearchParams;
    const type = form ? "application/x-www-form-urlencoded" : "text/plain";
    return [String(source).toWellFormed(), `${type};charset=UTF-8`];
  }

  const bodies = new WeakMap();

  class Body {
    bodyUsed = false;

    constructor(source, headers) {
      const [body, type] = extract(source);
      bodies.set(this, body);
      this.headers = new Headers(headers);
      if (type && !this.headers.has("content-type")) this.headers.set("content-type", type);
    }

    async text() {
      const body = this.#use() ?? "";
      if (typeof body !== "string") return require("text").decode(body);
      return body.startsWith("\ufeff") ? body.slice(1) : body;
    }

    async json() {
      return JSON.parse(await this.text());
    }

    async bytes() {
      const body = this.#use() ?? "";
      return typeof body === "string" ? require("text").encode(body) : body.slice();
    }

    async arrayBuffer() {
      return (await this.bytes()).buffer;
    }

    /** A plain object, from a URL-encoded body. */
    async formData() {
      return Object.fromEntries(new URLSearchParams(await this.text()));
    }

    #use() {
      this.bodyUsed = true;
      return bodies.get(this);
    }
  }

  class Request extends Body {
    constructor(input, init) {
      const from = input instanceof Request ? input : { url: new URL(input).href, method: "GET" };
      const { method = from.method, headers = from.headers, signal = from.signal, body } =
        init ?? {};
      super(body, headers);
      if (body === undefined) bodies.set(this, bodies.get(from) ?? null);
      if (!TOKEN.test(method)) throw new TypeError(`"${method}" is not a valid HTTP method.`);
      Object.assign(this, { url: from.url, method: String(method).toUpperCase(), signal });
      if (bodies.get(this)?.length && ["GET", "HEAD"].includes(this.method)) {
        throw new TypeError(`A ${this.method} request cannot have a body.`);
      }
    }

    clone() {
      return new Request(this);
    }
  }

  /** A response with exactly these fields, which the constructor would check or add to. */
  function respond(body, headers, fields) {
    const response = Object.assign(new Response(null, { headers }), fields);
    bodies.set(response, body);
    return response;
  }

  class Response extends Body {
    type = "default";
    url = "";
    redirected = false;

    static json(value, init) {
      const headers = new Headers(init?.headers);
      if (!headers.has("content-type")) headers.set("content-type", "application/json");
      return new Response(JSON.stringify(value), { ...init, headers });
    }

    static redirect(location, status = 302) {
      if (![301, 302, 303, 307, 308].includes(status)) {
        throw new RangeError(`${status} is not a redirect's status.`);
      }
      return new Response(null, { status, headers: { location } });
    }

    static error() {
      return respond(null, undefined, { type: "error", status: 0 });
    }

    constructor(body, init) {
      const { status = 200, statusText = "", headers } = init ?? {};
      if (!(status >= 200 && status <= 599)) throw new RangeError("A status must be 200 to 599.");
      super(body, headers);
      Object.assign(this, { status: Math.trunc(status), statusText: String(statusText) });
    }

    get ok() {
      return this.status >= 200 && this.status <= 299;
    }

    clone() {
      const { type, url, status, statusText } = this;
      return respond(bodies.get(this), this.headers, { type, url, status, statusText });
    }
  }

  // A body crosses to and from the host as `text` or as `binary`.
  const fromHost = ({ text, binary }) => text ?? Uint8Array.fromBase64(binary);

  function toHost(message) {
    const body = bodies.get(message);
    const content = body instanceof Uint8Array ? { binary: body.toBase64() } : { text: body };
    return { headers: [...message.headers], ...content };
  }

  function fetch(input, init) {
    return new Promise((resolve, reject) => {
      const request = new Request(input, init);
      const { method, url, signal } = request;
      signal?.throwIfAborted();

      const fail = (error, network) => {
        if (network) networkFaults.add(error);
        reject(error);
      };
      const abort = () => {
        abandon(ticket);
        fail(signal.reason, signal.reason?.name === "TimeoutError");
      };
      const done = ({ failed, network, status, status_text: statusText, headers, ...body }) => {
        signal?.removeEventListener("abort", abort);
        if (failed) return fail(new TypeError(failed), network);
        const fields = { type: "basic", url: url.replace(/#.*/, ""), status, statusText };
        resolve(respond(fromHost(body), headers, fields));
      };
      const ticket = begin("fetch", { method, url, ...toHost(request) }, done);
      signal?.addEventListener("abort", abort);
    });
  }

  /** A request that came from outside, with no header added to it. */
  function receive({ url, method, headers, ...body }) {
    const request = new Request(url, { method, headers });
    bodies.set(request, fromHost(body));
    return request;
  }

  return { fetch, Headers, Request, Response, receive, toHost };
};
