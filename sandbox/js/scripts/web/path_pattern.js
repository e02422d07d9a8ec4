// Compiles one component of a URLPattern, such as "/books/:id(\d+)?", to a regular expression.
"use strict";
() => {
  const NAME = /:([\p{ID_Start}$_][\p{ID_Continue}$\u200c\u200d]*)/uy;
  const SYMBOLS = { "*": "asterisk", "+": "modifier", "?": "modifier", "{": "open", "}": "close" };

  const escapeRegExp = (text) => text.replace(/[.+*?^${}()[\]|/\\]/g, "\\$&");
  const escapePattern = (text) => text.replace(/[+*?:{}()\\]/g, "\\$&");

  /** The index after the parenthesis that closes the one at `start`, or -1 if it is not valid. */
  function endOfGroup(pattern, start) {
    if (pattern[start + 1] === "?" || pattern[start + 1] === ")") return -1;
    let depth = 1;
    for (let at = start + 1; at < pattern.length; at++) {
      if (pattern[at] === "\\") at++;
      else if (pattern[at] === ")" && --depth === 0) return at + 1;
      else if (pattern[at] === "(" && pattern[at + 1] !== "?") return -1;
      else if (pattern[at] === "(") depth++;
    }
    return -1;
  }

  function tokenAt(pattern, at) {
    const value = pattern[at];
    NAME.lastIndex = at;
    const name = NAME.exec(pattern)?.[1];
    if (name) return { type: "name", value: name, end: NAME.lastIndex };
    if (value === "\\" && at + 1 < pattern.length) return { type: "escaped", value: pattern[at + 1], end: at + 2 };
    const end = value === "(" ? endOfGroup(pattern, at) : -1;
    if (end > 0) return { type: "regexp", value: pattern.slice(at + 1, end - 1), end };
    return { type: SYMBOLS[value] ?? (":\\(".includes(value) ? "invalid" : "char"), value, end: at + 1 };
  }

  function tokenize(pattern) {
    const tokens = [];
    for (let at = 0; at < pattern.length; at = tokens.at(-1).end) tokens.push({ ...tokenAt(pattern, at), at });
    return [...tokens, { type: "end", value: "", at: pattern.length }];
  }

  /** Each part is fixed `text`, or a group with a `name`. Either may have a `modifier`. */
  function parse(pattern, { delimiter, prefixCharacter, encode }) {
    const tokens = tokenize(pattern);
    const parts = [];
    let index = 0;
    let pending = "";
    let unnamed = 0;

    const take = (...types) => (types.includes(tokens[index].type) ? tokens[index++] : undefined);
    const takeExpression = (name) => take("regexp") ?? (name ? undefined : take("asterisk"));

    function takeText() {
      let text = "";
      for (let token; (token = take("char", "escaped")); ) text += token.value;
      return text;
    }

    function expect(type) {
      if (take(type)) return;
      throw new TypeError(`The pattern "${pattern}" is not valid at position ${tokens[index].at}.`);
    }

    function flush() {
      if (pending) parts.push({ text: encode(pending), modifier: "" });
      pending = "";
    }

    function add(prefix, nameToken, expression, suffix) {
      const modifier = take("modifier", "asterisk")?.value ?? "";
      if (!nameToken && !expression && !modifier) return void (pending += prefix);
      flush();
      if (!nameToken && !expression) return void (prefix && parts.push({ text: encode(prefix), modifier }));
      const name = nameToken?.value ?? `${unnamed++}`;
      if (parts.some((part) => part.name === name)) {
        throw new TypeError(`The pattern "${pattern}" names two groups "${name}".`);
      }
      const segment = delimiter ? `[^${escapeRegExp(delimiter)}]+?` : "[^]+?";
      const source = expression?.type === "asterisk" ? ".*" : (expression?.value ?? segment);
      const written = { isNamed: Boolean(nameToken), isSegment: !expression };
      parts.push({ name, source, modifier, prefix: encode(prefix), suffix: encode(suffix), ...written });
    }

    while (index < tokens.length) {
      const character = take("char");
      const name = take("name");
      const expression = takeExpression(name);
      if (name || expression) {
        const isPrefix = character?.value === prefixCharacter;
        if (!isPrefix) pending += character?.value ?? "";
        add(isPrefix ? prefixCharacter : "", name, expression, "");
      } else if (character || tokens[index].type === "escaped") {
        pending += (character ?? take("escaped")).value;
      } else if (take("open")) {
        const prefix = takeText();
        const innerName = take("name");
        const inner = takeExpression(innerName);
        const suffix = takeText();
        expect("close");
        add(prefix, innerName, inner, suffix);
      } else {
        flush();
        expect("end");
      }
    }
    return parts;
  }

  function expressionOf({ text, source, modifier, ...part }) {
    if (text !== undefined) return `(?:${escapeRegExp(text)})${modifier}`;
    const prefix = escapeRegExp(part.prefix);
    const suffix = escapeRegExp(part.suffix);
    if (modifier === "" || modifier === "?") return `(?:${prefix}(${source})${suffix})${modifier}`;
    if (!prefix && !suffix) return `((?:${source})${modifier})`;
    const repeated = `(?:${source})(?:${suffix}${prefix}(?:${source}))*`;
    return `(?:${prefix}(${repeated})${suffix})${modifier === "*" ? "?" : ""}`;
  }

  /** A part as pattern text, with braces wherever it would otherwise run into a neighbour. */
  function textOf(part, before, after, prefixCharacter) {
    const { text, modifier, prefix, suffix } = part;
    if (text !== undefined) return modifier ? `{${escapePattern(text)}}${modifier}` : escapePattern(text);
    const continuesName = (following) => part.isSegment && /^[\p{ID_Continue}$]/u.test(following);
    const runsOn = continuesName(after?.text ?? "") || (part.isSegment && after?.isNamed === false && !after.prefix);
    const takesPrefix = !prefix && before?.text !== undefined && before.text.at(-1) === prefixCharacter;
    const needsBraces = suffix || (prefix && prefix !== prefixCharacter) || (runsOn && !modifier) || takesPrefix;
    const followsGroup = before?.name !== undefined && !before.modifier && !prefix && !needsBraces;
    const isAsterisk = part.source === ".*" && !part.isNamed && !followsGroup;
    const expression = part.isSegment ? "" : isAsterisk ? "*" : `(${part.source})`;
    const name = part.isNamed ? `:${part.name}` : "";
    const ending = (continuesName(suffix) ? "\\" : "") + escapePattern(suffix);
    const whole = escapePattern(prefix) + name + expression + ending;
    return (needsBraces ? `{${whole}}` : whole) + modifier;
  }

  /** The options are `delimiter`, `prefixCharacter`, `ignoreCase`, and `encode` for fixed text. */
  function compile(pattern, options) {
    const encode = (text) => text && options.encode(text);
    const parts = parse(pattern, { prefixCharacter: "", ...options, encode });
    const groups = parts.filter((part) => part.name !== undefined);
    let regExp;
    try {
      regExp = new RegExp(`^${parts.map(expressionOf).join("")}$`, options.ignoreCase ? "ui" : "u");
    } catch (error) {
      throw new TypeError(`The pattern "${pattern}" has a bad regular expression: ${error.message}.`);
    }
    return {
      text: parts.map((part, n) => textOf(part, parts[n - 1], parts[n + 1], options.prefixCharacter)).join(""),
      hasRegExpGroups: groups.some((part) => !part.isSegment && part.source !== ".*"),
      match(input) {
        const found = regExp.exec(input);
        return found && { input, groups: Object.fromEntries(groups.map(({ name }, n) => [name, found[n + 1]])) };
      },
    };
  }

  return { compile, escapePattern, tokenize };
};
