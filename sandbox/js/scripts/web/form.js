// Reads a URL-encoded form, for `formData()`.
"use strict";
({ require }) => {
  const { URLSearchParams } = require("url");
  const { FormData } = require("form_data");
  const URL_ENCODED = /^application\/x-www-form-urlencoded\s*(;|$)/i;
  const LEGACY_CHARSET = /;\s*charset\s*=\s*"?(?!"|\s|utf-?8)/i;

  function refuse(what) {
    throw new TypeError(
      `formData() reads only URL-encoded and multipart forms, and the body is ${what}. ` +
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

    const form = new FormData();
    const fields = {};
    for (const [name, value] of params) {
      form.append(name, value);
      const repeated = () => {
        throw new TypeError(`The form has several values for "${name}". Use getAll("${name}").`);
      };
      const field = Object.hasOwn(fields, name) ? { get: repeated } : { value, writable: true };
      Object.defineProperty(fields, name, { ...field, enumerable: true, configurable: true });
    }
    // As in Obelisk, each field is also a property, unless it would hide a method.
    Object.defineProperty(form, "toJSON", { value: () => ({ ...fields, ...form }), configurable: true });
    for (const name of Object.keys(fields)) {
      if (name in form || name === "then") continue;
      Object.defineProperty(form, name, Object.getOwnPropertyDescriptor(fields, name));
    }
    return form;
  }

  return { parseForm, requireFormType };
};
