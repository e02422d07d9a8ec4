// fetch, Headers, Request and Response. Their bodies are in content.js.
"use strict";
({ callHost, begin, abandon, networkFaults, toJson, require }) => {
  const { URL, iterable, requirePair } = require("url");
  const { Content, copyBytes, extract, fromHost, toHost } = require("content");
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

  function textOf(whole, headers) {
    if (typeof whole !== "string") return decodeText(whole, headers);
    return whole.startsWith("\ufeff") ? whole.slice(1) : whole;
  }

  let contentOf; // the Content of a Request or a Response, or null
  let setContent;

  class Body {
    #content;
    #wasRead = false;

    static {
      contentOf = (message) => message.#content;
      setContent = (message, content) => {
        message.#content = content;
        return message;
      };
    }

    constructor(source, headers) {
      const [content, type] = extract(source);
      this.#content = content;
      this.headers = new Headers(headers);
      if (type && !this.headers.has("content-type")) this.headers.set("content-type", type);
    }

    get body() {
      return this.#content?.stream ?? null;
    }

    get bodyUsed() {
      return this.#content !== null && (this.#wasRead || this.#content.isDisturbed);
    }

    async text() {
      return textOf(await this.#read("text"), this.headers);
    }

    async json() {
      return JSON.parse(await this.text());
    }

    async bytes() {
      return copyBytes(await this.#read("bytes"));
    }

    async arrayBuffer() {
      return (await this.bytes()).buffer;
    }

    async blob() {
      const type = this.headers.get("content-type")?.replace(/\s*;\s*/g, ";") ?? "";
      return new (require("blob").Blob)([await this.#read("bytes")], { type });
    }

    async formData() {
      const type = this.headers.get("content-type");
      if (/^multipart\/form-data\s*(;|$)/i.test(type)) {
        const decodeField = (bytes, fieldType) => decodeText(bytes, new Map([["content-type", fieldType]]));
        return require("multipart").readMultipart(await this.bytes(), type, decodeField);
      }
      const { parseForm, requireFormType } = require("form");
      requireFormType(type);
      return parseForm(await this.text(), type, (bytes) => decodeText(bytes, this.headers));
    }

    #read(form) {
      this.#wasRead = true;
      return this.#content?.read(form) ?? "";
    }
  }

  /** Whether a message has a body that may not be empty. */
  const hasBody = (message) => contentOf(message) !== null && contentOf(message).whole?.length !== 0;

  /** Throw for an option that would change the request in Node, and cannot here. */
  function checkOptions({ cache, redirect, signal, referrer, integrity, dispatcher }) {
    const refuse = (option, advice) => {
      throw new TypeError(`fetch does not support ${option}. ${advice}`);
    };
    if (cache !== undefined && !Object.hasOwn(CACHE_HEADERS, cache)) {
      refuse(`cache: "${cache}"`, `Use one of ${Object.keys(CACHE_HEADERS).join(", ")}.`);
    }
    if (![undefined, "follow", "error", "manual"].includes(redirect)) {
      refuse(`redirect: "${redirect}"`, 'Use "follow", "manual" or "error".');
    }
    if (referrer && referrer !== "about:client") refuse("referrer", "Set the Referer header.");
    if (integrity) refuse("integrity", "Check the body with crypto.subtle.digest.");
    if (dispatcher) refuse("dispatcher", "For a proxy, set HTTPS_PROXY on the worker.");
    if (signal !== undefined && signal !== null && typeof signal.throwIfAborted !== "function") {
      throw new TypeError("The signal must be an AbortSignal, such as controller.signal.");
    }
  }

  function hrefOf(input) {
    const href = callHost("href", String(input).toWellFormed());
    if (href === null) throw new TypeError(`Invalid URL: ${input}`);
    return href;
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
      const from = isCopy ? input : { url: hrefOf(input), method: "GET" };
      const {
        method = from.method,
        headers = from.headers,
        signal = isCopy ? input.#signal : null,
        redirect = from.redirect,
        cache = from.cache ?? "default",
        body = null,
      } = init ?? {};
      super(body, headers);
      if (body === null && isCopy) setContent(this, contentOf(input));
      if (!TOKEN.test(method)) throw new TypeError(`"${method}" is not a valid HTTP method.`);
      this.#signal = signal;
      Object.assign(this, { url: from.url, method: String(method).toUpperCase(), redirect, cache });
      if (["GET", "HEAD"].includes(this.method) && hasBody(this)) {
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
      return setContent(new Request(this), contentOf(this)?.clone() ?? null);
    }
  }

  /** A response with exactly these fields, which the constructor would check or add to. */
  function respond(content, headers, fields) {
    return setContent(Object.assign(new Response(null, { headers }), fields), content);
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
      if (STATUSES_WITHOUT_BODY.includes(this.status) && hasBody(this)) {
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
      const { type, url, redirected, status, statusText } = this;
      const fields = { type, url, redirected, status, statusText };
      return respond(contentOf(this)?.clone() ?? null, this.headers, fields);
    }
  }

  /** The Response for the host's reply, which has no body if that is still arriving. */
  function responseFor(request, operationId, reply) {
    const { status, status_text: statusText, headers, url = request.url } = reply;
    const isArriving = reply.text === undefined && reply.binary === undefined;
    const download = isArriving ? new (require("download").Download)(operationId, signalOf(request)) : undefined;
    if (request.redirect === "error" && REDIRECTS.includes(status)) {
      download?.cancel();
      throw new TypeError(`fetch got a redirect (${status}), and redirect: "error" forbids it.`);
    }
    const fields = { type: "basic", url: url.replace(/#.*/, ""), redirected: "url" in reply, status, statusText };
    if (request.method === "HEAD" || STATUSES_WITHOUT_BODY.includes(status)) {
      download?.cancel();
      return respond(null, headers, fields);
    }
    return respond(new Content(download ? { download } : { whole: fromHost(reply) }), headers, fields);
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
      const content = contentOf(request);
      let operationId;

      let abort = () => {
        if (operationId === undefined) content.cancel(signal.reason);
        else abandon(operationId);
        fail(signal.reason, signal.reason?.name === "TimeoutError");
      };

      function stopListening() {
        signal?.removeEventListener("abort", abort);
        abort = null; // it is in a cycle that would keep a dropped response, and its connection
      }

      function fail(error, network) {
        stopListening();
        if (network) networkFaults.add(error);
        reject(error);
      }

      function done(reply) {
        if (reply.failed) return fail(new TypeError(reply.failed), reply.network);
        stopListening();
        try {
          resolve(responseFor(request, operationId, reply));
        } catch (error) {
          reject(error);
        }
      }

      function send(whole) {
        if (signal?.aborted) return;
        const outgoing = { method, url, redirect, headers: [...request.headers], streams: true };
        operationId = begin("fetch", { ...outgoing, ...toHost(whole) }, done);
      }

      // A stream is read to its end first, since secrets, redirects and resending need it whole.
      const body = content?.read("bytes") ?? null;
      if (body instanceof Promise) body.then(send).catch(fail);
      else send(body);
      signal?.addEventListener("abort", abort);
    });
  }

  /** A request that came from outside, with no header added to it. */
  function receive({ url, method, headers, ...body }) {
    const request = new Request(url, { method, headers });
    if (method === "GET" || method === "HEAD") return request;
    return setContent(request, new Content({ whole: fromHost(body) }));
  }

  return { fetch, Headers, Request, Response, contentOf, receive };
};
