// URLPattern.
"use strict";
({ require }) => {
  const { compile, escapePattern, tokenize } = require("path_pattern");
  const { URL } = require("url");
  const COMPONENTS = ["protocol", "username", "password", "hostname", "port", "pathname", "search", "hash"];
  const INHERITED = ["protocol", "hostname", "port", "pathname", "search", "hash"];
  const SPECIAL_PORTS = { http: "80", https: "443", ws: "80", wss: "443", ftp: "21", file: undefined };

  /** What a URL makes of a value for one of its fields. */
  function viaUrl(field, value) {
    const url = new URL("https://host.invalid");
    url[field] = value;
    return url[field];
  }

  function encodePort(text) {
    if (!/^\d+$/.test(text) || Number(text) > 65535) throw new TypeError(`"${text}" is not a port.`);
    return `${Number(text)}`;
  }

  const ENCODERS = {
    protocol: (text) => new URL(`${text}://host.invalid`).protocol.slice(0, -1),
    username: (text) => viaUrl("username", text),
    password: (text) => viaUrl("password", text),
    hostname: (text) => (/^[\w.:[\]-]+$/.test(text) ? text.toLowerCase() : new URL(`https://${text}`).hostname),
    port: encodePort,
    pathname: (text) => (text[0] === "/" ? viaUrl("pathname", text) : viaUrl("pathname", `/-${text}`).slice(2)),
    search: (text) => viaUrl("search", `?${text}`).slice(1),
    hash: (text) => viaUrl("hash", `#${text}`).slice(1),
  };

  /** The components of a URL or an object, without the punctuation around them. */
  function componentsOf(source) {
    const punctuation = { protocol: /:$/, search: /^\?/, hash: /^#/ };
    const given = COMPONENTS.filter((name) => source[name] !== undefined);
    return Object.fromEntries(given.map((name) => [name, `${source[name]}`.replace(punctuation[name] ?? "", "")]));
  }

  const isSpecial = (protocol) => Object.keys(SPECIAL_PORTS).some((scheme) => protocol.match(scheme));

  /** Cuts a pattern for a whole URL into the patterns of its components. */
  function split(pattern) {
    const tokens = tokenize(pattern);
    // A copy in which only the characters that may separate components are left.
    let depth = 0;
    const marks = tokens.slice(0, -1).map(({ type, value }, n) => {
      depth += (type === "open") - (type === "close");
      const modifies = type === "modifier" && /^(name|regexp|close|asterisk)$/.test(tokens[n - 1]?.type);
      return depth > 0 || modifies || type === "name" || type === "regexp" ? "x" : value;
    });
    const authority = String.raw`(?:(?<username>[^:@/?#]*)(?::(?<password>[^@/?#]*))?@)?`;
    const host = String.raw`(?<hostname>\[[^\]]*\]|[^:/?#]*)(?::(?<port>[^/?#]*))?`;
    const rest = String.raw`(?<pathname>[^?#]+)?(?:\?(?<search>[^#]*))?(?:#(?<hash>.*))?`;
    const shape = new RegExp(`^(?:(?<protocol>[^:/?#]*):(?://${authority}${host})?)?${rest}$`, "ds");
    const spans = Object.entries(shape.exec(marks.join("")).indices.groups).filter(([, span]) => span);
    const init = Object.fromEntries(spans.map(([name, [from, to]]) => [name, pattern.slice(tokens[from].at, tokens[to].at)]));
    if (init.protocol !== undefined) {
      init.hostname ??= "";
      init.port ??= "";
      if (init.search !== undefined || init.hash !== undefined) init.pathname ??= "/";
    }
    if (init.hash !== undefined && init.pathname !== undefined) init.search ??= "";
    return init;
  }

  /** Fills in the components that come before the first one given, from the base URL. */
  function withBase(init, escape) {
    const own = componentsOf(init);
    if (init.baseURL === undefined) return own;
    const base = componentsOf(new URL(init.baseURL));
    if (own.pathname !== undefined && !/^[\\{]?\//.test(own.pathname)) {
      own.pathname = escape(base.pathname.replace(/[^/]*$/, "")) + own.pathname;
    }
    for (const name of INHERITED) {
      if (own[name] !== undefined) break;
      own[name] = escape(base[name]);
    }
    return own;
  }

  /** The components of what is to be matched, or null if it is no URL. */
  function inputOf(input, baseURL) {
    const isText = typeof input === "string" || input instanceof URL;
    if (!isText && baseURL !== undefined) throw new TypeError("Give an object its own baseURL.");
    try {
      if (isText) return componentsOf(new URL(input, baseURL));
      const given = withBase(input, (text) => text);
      return Object.fromEntries(COMPONENTS.map((name) => [name, given[name] ? ENCODERS[name](given[name]) : ""]));
    } catch (error) {
      if (error instanceof TypeError) return null;
      throw error;
    }
  }

  class URLPattern {
    #components = {};

    static {
      for (const name of COMPONENTS) {
        Object.defineProperty(this.prototype, name, {
          configurable: true,
          get() {
            return this.#components[name].text;
          },
        });
      }
    }

    constructor(input = {}, ...rest) {
      const hasBase = typeof rest[0] === "string" || rest[0] instanceof URL;
      const [baseURL, options] = hasBase ? rest : [undefined, rest[0] ?? rest[1]];
      if (typeof input !== "string" && hasBase) throw new TypeError("Give an object its own baseURL.");
      const init = typeof input === "string" ? { ...split(input), baseURL } : input;
      if (typeof input === "string" && init.protocol === undefined && !hasBase) {
        throw new TypeError(`The pattern "${input}" is relative. Give a base URL, or { pathname }.`);
      }
      const patterns = withBase(init, escapePattern);
      if (patterns.port !== undefined && patterns.port === SPECIAL_PORTS[patterns.protocol]) patterns.port = "";
      for (const name of COMPONENTS) {
        const rules = { encode: ENCODERS[name] };
        if (name === "hostname") rules.delimiter = ".";
        if (name === "pathname" && isSpecial(this.#components.protocol)) {
          Object.assign(rules, { delimiter: "/", prefixCharacter: "/" });
        }
        if (["pathname", "search", "hash"].includes(name)) rules.ignoreCase = options?.ignoreCase;
        this.#components[name] = compile(patterns[name] ?? "*", rules);
      }
    }

    get [Symbol.toStringTag]() {
      return "URLPattern";
    }

    get hasRegExpGroups() {
      return Object.values(this.#components).some((component) => component.hasRegExpGroups);
    }

    test(input, baseURL) {
      return this.exec(input, baseURL) !== null;
    }

    exec(input = {}, baseURL = undefined) {
      const values = inputOf(input, baseURL);
      if (values === null) return null;
      const result = { inputs: baseURL === undefined ? [input] : [input, baseURL] };
      for (const name of COMPONENTS) {
        result[name] = this.#components[name].match(values[name]);
        if (result[name] === null) return null;
      }
      return result;
    }
  }

  return { URLPattern };
};
