// URL, which the host parses, and URLSearchParams.
"use strict";
({ callHost, require }) => {
  const wellFormed = (value) => String(value).toWellFormed();

  function escape(text) {
    const percent = (character) => `%${character.charCodeAt(0).toString(16).toUpperCase()}`;
    return encodeURIComponent(text).replace(/[!'()~]/g, percent).replaceAll("%20", "+");
  }

  function unescape(text) {
    return text.replaceAll("+", " ").replace(/(%[0-9a-f]{2})+/gi, (run) => {
      try {
        return decodeURIComponent(run);
      } catch {
        return require("text").decode(Uint8Array.fromHex(run.replaceAll("%", "")), true);
      }
    });
  }

  function parseQuery(query) {
    const fields = query.replace(/^\?/, "").split("&").filter(Boolean);
    return fields.map((field) => {
      const [name, ...value] = field.split("=");
      return [unescape(name), unescape(value.join("="))];
    });
  }

  function requirePair({ length }) {
    if (length < 2) throw new TypeError("Both a name and a value must be given.");
  }

  let bind; // ties a URLSearchParams to its URL

  class URLSearchParams {
    #pairs;
    #changed = () => {};

    static {
      bind = (params, query, changed) => {
        params.#pairs = parseQuery(query);
        params.#changed = changed;
      };
    }

    constructor(init = "") {
      if (typeof init !== "object" || init === null) {
        this.#pairs = parseQuery(wellFormed(init ?? ""));
        return;
      }
      this.#pairs = Array.from(Symbol.iterator in init ? init : Object.entries(init), (pair) => {
        const items = typeof pair === "string" ? [] : Array.from(pair, wellFormed);
        if (items.length !== 2) throw new TypeError("Each query pair must be a name and a value.");
        return items;
      });
    }

    get [Symbol.toStringTag]() {
      return "URLSearchParams";
    }

    get size() {
      return this.#pairs.length;
    }

    get(name) {
      return this.getAll(name)[0] ?? null;
    }

    getAll(name) {
      return this.#pairs.filter(matcher(name)).map(([, value]) => value);
    }

    has(name, value) {
      return this.#pairs.some(matcher(name, value));
    }

    append(name, value) {
      requirePair(arguments);
      this.#pairs.push([wellFormed(name), wellFormed(value)]);
      this.#changed();
    }

    set(name, value) {
      requirePair(arguments);
      const named = matcher(name);
      const first = this.#pairs.find(named);
      if (!first) return this.append(name, value);
      first[1] = wellFormed(value);
      this.#keep((pair) => pair === first || !named(pair));
    }

    delete(name, value) {
      const unwanted = matcher(name, value);
      this.#keep((pair) => !unwanted(pair));
    }

    sort() {
      this.#pairs.sort(([a], [b]) => (a < b ? -1 : a > b ? 1 : 0));
      this.#changed();
    }

    *entries() {
      for (let i = 0; i < this.#pairs.length; i++) yield [...this.#pairs[i]];
    }

    toString() {
      return this.#pairs.map((pair) => pair.map(escape).join("=")).join("&");
    }

    #keep(wanted) {
      this.#pairs = this.#pairs.filter(wanted);
      this.#changed();
    }
  }

  function matcher(name, value) {
    const wanted = wellFormed(name);
    return (pair) => pair[0] === wanted && (value === undefined || pair[1] === wellFormed(value));
  }

  /** Give a class that has `entries` the rest of a collection's ways to iterate. */
  function iterable({ prototype }) {
    const methods = {
      keys() {
        return this.entries().map(([name]) => name);
      },
      values() {
        return this.entries().map(([, value]) => value);
      },
      forEach(callback, self) {
        for (const [name, value] of this.entries()) callback.call(self, value, name, this);
      },
      [Symbol.iterator]: prototype.entries,
    };
    for (const key of Reflect.ownKeys(methods)) {
      const value = methods[key];
      Object.defineProperty(prototype, key, { value, writable: true, configurable: true });
    }
  }
  iterable(URLSearchParams);

  const parse = (href, base) =>
    callHost("url", { href: wellFormed(href), base: base === undefined ? null : wellFormed(base) });

  class URL {
    #parts;
    #params;

    static {
      const settable = "href protocol username password host hostname port pathname search hash";
      for (const field of [...settable.split(" "), "origin"]) {
        Object.defineProperty(this.prototype, field, {
          configurable: true,
          get() {
            return this.#parts[field];
          },
          set(value) {
            if (field === "origin") throw new TypeError("A URL's origin cannot be set.");
            this.#parts = field === "href" ? new URL(value).#parts : this.#with(field, value);
            if (this.#params) this.#bind();
          },
        });
      }
    }

    static canParse(href, base) {
      return parse(href, base) !== null;
    }

    static parse(href, base) {
      return URL.canParse(href, base) ? new URL(href, base) : null;
    }

    constructor(href, base) {
      this.#parts = parse(href, base);
      if (!this.#parts) throw new TypeError(`Invalid URL: ${href}`);
    }

    get [Symbol.toStringTag]() {
      return "URL";
    }

    get searchParams() {
      if (!this.#params) {
        this.#params = new URLSearchParams();
        this.#bind();
      }
      return this.#params;
    }

    toString() {
      return this.#parts.href;
    }

    toJSON() {
      return this.#parts.href;
    }

    #with(field, value) {
      return callHost("url", { href: this.#parts.href, change: [field, wellFormed(value)] });
    }

    #bind() {
      const update = () => (this.#parts = this.#with("search", this.#params));
      bind(this.#params, this.#parts.search, update);
    }
  }

  return { URL, URLSearchParams, iterable, requirePair };
};
