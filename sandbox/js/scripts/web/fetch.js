// fetch, Headers, Request and Response. A body is whole: null, a string or a Uint8Array.
"use strict";
({ callHost, begin, abandon, bytesOf, networkFaults, toJson, require }) => {
  const { URL, URLSearchParams, iterable, requirePair } = require("url");
  const TOKEN = /^[!#$%&'*+.^_`|~0-9a-z-]+$/i;
  const REDIRECTS = [301, 302, 303, 307, 308];
  const STATUSES_WITHOUT_BODY = [204, 205, 304];
  // For each of fetch's `cache` modes, the headers that tell caches on the way about it.
  const CACHE_HEADERS = {
    default: {},
    "force-cache": {},
    "no-cache": { "cache-control": "max-age=0" },
    "no-store": { "cache-control": "no-cache", pragma: "no-cache" },
    reload: { "cache-control": "no-cache", pragma: "no-cache" },
  };

  function headerName(name) {
    if (!TOKEN.test(name)) throw new TypeError(`"${name}" is not a valid header name.`);
    return String(name).toLowerCase();
  }

  function headerValue(name, value) {
    const text = String(value).replace(/^[ \t\r\n]+|[ \t\r\n]+$/g, "");
    if (/[^\0-\xff]/.test(text)) {
      throw new TypeError(
        `The header ${name} has a character past U+00FF, and a header holds only bytes. ` +
          "Encode it, for example with encodeURIComponent.",
      );
    }
    if (/[\0\r\n]/.test(text)) throw new TypeError(`The header ${name} has a line break or a NUL.`);
    return text;
  }

  class Headers {
    #values = new Map();

    constructor(init) {
      if (init === undefined || init === null) return;
      if (typeof init !== "object") throw new TypeError("Headers must be an object or pairs.");
      for (const pair of Symbol.iterator in init ? init : Object.entries(init)) {
        const items = typeof pair === "string" ? [] : [...pair];
        if (items.length !== 2) throw new TypeError("Each header must be a name and a value.");
        this.append(...items);
      }
    }

    get [Symbol.toStringTag]() {
      return "Headers";
    }

    get(name) {
      const key = headerName(name);
      return this.#values.get(key)?.join(key === "cookie" ? "; " : ", ") ?? null;
    }

    getSetCookie() {
      return [...(this.#values.get("set-cookie") ?? [])];
    }

    has(name) {
      return this.#values.has(headerName(name));
    }

    set(name, value) {
      requirePair(arguments);
      this.#values.set(headerName(name), [headerValue(name, value)]);
    }

    append(name, value) {
      requirePair(arguments);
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

  const bodies = new WeakMap(); // a Request, a Response or a BodyHandle -> its body
  const handles = new WeakMap(); // a Request or a Response -> its BodyHandle

  function refuseStreaming() {
    throw new TypeError(
      "A body is not a ReadableStream here: `.body` can only be passed on as another body. " +
        "Read it whole with text(), json() or bytes().",
    );
  }

  /** What `.body` gives in place of a stream. */
  class BodyHandle {
    static {
      const methods = ["getReader", "pipeTo", "pipeThrough", "tee", "values", "toString", "toJSON"];
      for (const name of [...methods, Symbol.asyncIterator]) {
        Object.defineProperty(this.prototype, name, { value: refuseStreaming });
      }
    }

    constructor(body) {
      bodies.set(this, body);
    }

    async cancel() {}
  }

  /** A body, and the content type that it implies. */
  function extract(source) {
    if (source === undefined || source === null) return [null];
    if (source instanceof BodyHandle) return [bodies.get(source)];
    if (source instanceof ArrayBuffer || ArrayBuffer.isView(source)) {
      return [bytesOf(source, "A body").slice()];
    }
    const text = String(source);
    if (typeof source === "object" && /^\[object [\w ]+\]/.test(text)) {
      throw new TypeError(
        `This body would be sent as "${text.slice(0, 40)}". It must be a string, bytes or ` +
          "URLSearchParams, so await a promise, and pass data through JSON.stringify.",
      );
    }
    const form = source instanceof URLSearchParams;
    const type = form ? "application/x-www-form-urlencoded" : "text/plain";
    return [text.toWellFormed(), `${type};charset=UTF-8`];
  }

  /** Decode bytes as UTF-8, or, if they are not that, by the charset that the headers declare. */
  function decodeText(bytes, headers) {
    const encoding = headers.get("content-encoding");
    const charset = /;\s*charset\s*=\s*"?([^\s";]+)/i.exec(headers.get("content-type"))?.[1];
    const isCompressed = /gzip|deflate|compress|br|zstd/i.test(encoding ?? "");
    const isLegacy = charset !== undefined && !/^utf-?8$/i.test(charset);
    if (!isCompressed && !isLegacy) return require("text").decode(bytes);
    const data = bytes.toBase64();
    const utf8 = callHost("decode", { data, encoding: "utf-8", fatal: true, stream: false });
    if (utf8) return utf8[0].replace(/^\ufeff/, "");
    const text = isCompressed ? null : callHost("decode_legacy", { data, charset });
    if (text !== null) return text;
    const label = isCompressed ? `Content-Encoding: ${encoding}` : `the charset ${charset}`;
    throw new TypeError(`The body, which has ${label}, cannot be read as text. Use bytes().`);
  }

  class Body {
    bodyUsed = false;

    constructor(source, headers) {
      const [body, type] = extract(source);
      bodies.set(this, body);
      this.headers = new Headers(headers);
      if (type && !this.headers.has("content-type")) this.headers.set("content-type", type);
    }

    get body() {
      if (bodies.get(this) === null) return null;
      if (!handles.has(this)) handles.set(this, new BodyHandle(bodies.get(this)));
      return handles.get(this);
    }

    async text() {
      const body = this.#use() ?? "";
      if (typeof body !== "string") return decodeText(body, this.headers);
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

    async blob() {
      throw new TypeError("There is no Blob here. Read the body with bytes() or text().");
    }

    /** A plain object, from a URL-encoded body. */
    async formData() {
      const { parseForm, requireFormType } = require("form");
      const type = this.headers.get("content-type");
      requireFormType(type);
      return parseForm(await this.text(), type, (bytes) => decodeText(bytes, this.headers));
    }

    #use() {
      this.bodyUsed = true;
      return bodies.get(this);
    }
  }

  /** Throw for an option that would change the request in Node, and cannot here. */
  function checkOptions({ cache, redirect, signal, referrer, integrity, dispatcher }) {
    const refuse = (option, advice) => {
      throw new TypeError(`fetch does not support ${option}. ${advice}`);
    };
    if (cache !== undefined && !Object.hasOwn(CACHE_HEADERS, cache)) {
      refuse(`cache: "${cache}"`, `Use one of ${Object.keys(CACHE_HEADERS).join(", ")}.`);
    }
    if (![undefined, "follow", "error", "manual"].includes(redirect)) {
      refuse(`redirect: "${redirect}"`, 'Use "manual" or "error".');
    }
    if (referrer && referrer !== "about:client") refuse("referrer", "Set the Referer header.");
    if (integrity) refuse("integrity", "Check the body with crypto.subtle.digest.");
    if (dispatcher) refuse("dispatcher", "For a proxy, set HTTPS_PROXY on the worker.");
    if (signal !== undefined && signal !== null && typeof signal.throwIfAborted !== "function") {
      throw new TypeError("The signal must be an AbortSignal, such as controller.signal.");
    }
  }

  let signalOf; // a Request's signal, if it was given one

  class Request extends Body {
    #signal;

    static {
      signalOf = (request) => request.#signal;
    }

    constructor(input, init) {
      if (typeof (init ?? {}) !== "object") {
        throw new TypeError('A request\'s options must be an object, as in { method: "POST" }.');
      }
      checkOptions(init ?? {});
      const isCopy = input instanceof Request;
      const from = isCopy ? input : { url: new URL(input).href, method: "GET" };
      const {
        method = from.method,
        headers = from.headers,
        signal = isCopy ? input.#signal : null,
        redirect = from.redirect,
        cache = from.cache ?? "default",
        body = null,
      } = init ?? {};
      super(body, headers);
      if (body === null && isCopy) bodies.set(this, bodies.get(input));
      if (!TOKEN.test(method)) throw new TypeError(`"${method}" is not a valid HTTP method.`);
      this.#signal = signal;
      Object.assign(this, { url: from.url, method: String(method).toUpperCase(), redirect, cache });
      if (bodies.get(this)?.length && ["GET", "HEAD"].includes(this.method)) {
        throw new TypeError(`A ${this.method} request cannot have a body.`);
      }
    }

    get [Symbol.toStringTag]() {
      return "Request";
    }

    get signal() {
      return (this.#signal ??= new (require("abort").AbortController)().signal);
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
      if (value === undefined) throw new TypeError("Response.json was given undefined.");
      return new Response(toJson(value, "Response.json's value"), { ...init, headers });
    }

    static redirect(url, status = 302) {
      if (!REDIRECTS.includes(status)) {
        throw new RangeError(`${status} is not a redirect's status.`);
      }
      const location = URL.parse(url)?.href ?? String(url).replace(/[^\0-~]+/g, encodeURI);
      return new Response(null, { status, headers: { location } });
    }

    static error() {
      return respond(null, undefined, { type: "error", status: 0 });
    }

    constructor(body, init) {
      if (typeof (init ?? {}) !== "object") {
        throw new TypeError("A response's options must be an object, as in { status: 404 }.");
      }
      const { status = 200, statusText = "", headers } = init ?? {};
      if (!(status >= 200 && status <= 599)) throw new RangeError("A status must be 200 to 599.");
      super(body, headers);
      Object.assign(this, { status: Math.trunc(status), statusText: String(statusText) });
      if (bodies.get(this)?.length && STATUSES_WITHOUT_BODY.includes(this.status)) {
        throw new TypeError(`A response with the status ${this.status} cannot have a body.`);
      }
    }

    get [Symbol.toStringTag]() {
      return "Response";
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

  function unwantedRedirect(status, mode) {
    const cause = mode === "follow" ? "is not supported" : "forbids it";
    return new TypeError(
      `fetch got a redirect (${status}), and redirect: "${mode}" ${cause}. ` +
        'Pass redirect: "manual", and fetch the response\'s Location header.',
    );
  }

  function fetch(input, init) {
    return new Promise((resolve, reject) => {
      const request = new Request(input, init);
      const { method, url, redirect } = request;
      const signal = signalOf(request);
      signal?.throwIfAborted();
      for (const [name, value] of Object.entries(CACHE_HEADERS[request.cache])) {
        if (!request.headers.has(name)) request.headers.set(name, value);
      }

      const fail = (error, network) => {
        if (network) networkFaults.add(error);
        reject(error);
      };
      const abort = () => {
        abandon(operationId);
        fail(signal.reason, signal.reason?.name === "TimeoutError");
      };
      const done = ({ failed, network, status, status_text: statusText, headers, ...body }) => {
        signal?.removeEventListener("abort", abort);
        if (failed) return fail(new TypeError(failed), network);
        if (REDIRECTS.includes(status) && (redirect === "follow" || redirect === "error")) {
          return fail(unwantedRedirect(status, redirect));
        }
        const hasBody = method !== "HEAD" && !STATUSES_WITHOUT_BODY.includes(status);
        const fields = { type: "basic", url: url.replace(/#.*/, ""), status, statusText };
        resolve(respond(hasBody ? fromHost(body) : null, headers, fields));
      };
      const operationId = begin("fetch", { method, url, redirect, ...toHost(request) }, done);
      signal?.addEventListener("abort", abort);
    });
  }

  /** A request that came from outside, with no header added to it. */
  function receive({ url, method, headers, ...body }) {
    const request = new Request(url, { method, headers });
    if (method !== "GET" && method !== "HEAD") bodies.set(request, fromHost(body));
    return request;
  }

  return { fetch, Headers, Request, Response, receive, toHost };
};
