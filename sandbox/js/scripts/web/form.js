// What `formData()` gives: a plain object of a URL-encoded form's fields.
"use strict";
({ require }) => {
  const { URLSearchParams } = require("url");
  const URL_ENCODED = /^application\/x-www-form-urlencoded\s*(;|$)/i;
  const LEGACY_CHARSET = /;\s*charset\s*=\s*"?(?!"|\s|utf-?8)/i;

  function refuse(what) {
    throw new TypeError(
      `formData() reads only application/x-www-form-urlencoded, and the body is ${what}. ` +
        "Read it with text(), json() or bytes().",
    );
  }

  /** Throw unless the type may be a form's. A form that is sent as a string has text/plain. */
  function requireFormType(type) {
    if (type === null || URL_ENCODED.test(type) || /^text\/plain/i.test(type)) return;
    refuse(type.split(";")[0]);
  }

  /** The pairs of a form whose escapes are bytes of a charset other than UTF-8. */
  function legacyPairs(text, decode) {
    const unescapeField = (field) =>
      field.replaceAll("+", " ").replace(/[\0-\x7f]+/g, (run) => {
        if (!run.includes("%")) return run;
        const bytes = run.replace(/%([0-9a-f]{2})/gi, (_, hex) =>
          String.fromCharCode(parseInt(hex, 16)),
        );
        return decode(Uint8Array.from(bytes, (byte) => byte.charCodeAt(0)));
      });
    return text.split("&").filter(Boolean).map((field) => {
      const [name, ...value] = field.split("=");
      return [unescapeField(name), unescapeField(value.join("="))];
    });
  }

  function parseForm(text, type, decode) {
    // Many tools label any body as a form, JSON included.
    if (/^\s*(\{\s*["}]|\[\s*["{[\]])/.test(text)) refuse("JSON");
    if (!URL_ENCODED.test(type) && /^[^=]+$|\n./.test(text)) refuse("plain text");
    const params = new URLSearchParams(LEGACY_CHARSET.test(type) ? legacyPairs(text, decode) : text);

    const form = {};
    for (const [name, value] of params) {
      const repeated = () => {
        throw new TypeError(`The form has several values for "${name}". Use getAll("${name}").`);
      };
      const field = Object.hasOwn(form, name) ? { get: repeated } : { value, writable: true };
      Object.defineProperty(form, name, { ...field, enumerable: true, configurable: true });
    }
    // FormData's ways to read, hidden so that the object stays plain.
    for (const method of ["get", "getAll", "has", "entries", Symbol.iterator]) {
      if (Object.hasOwn(form, method)) continue;
      const value = params[method].bind(params);
      Object.defineProperty(form, method, { value, writable: true, configurable: true });
    }
    return form;
  }

  return { parseForm, requireFormType };
};
