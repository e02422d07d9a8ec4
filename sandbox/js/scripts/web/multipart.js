// Writes and reads multipart/form-data.
"use strict";
({ require }) => {
  const { File, concatenate, contentOf } = require("blob");
  const { FormData } = require("form_data");
  const { decode, encode } = require("text");
  const BLANK_LINE = Uint8Array.of(13, 10, 13, 10);
  const DASH = 45;
  const PARAMETER = /;\s*([\w*-]+)\s*=\s*(?:"((?:\\"(?!\s*(?:;|$))|[^"])*)"|([^;\s]*))/g;

  const withCrlf = (text) => text.replace(/\r\n?|\n/g, "\r\n");
  const escapeName = (name) => name.replace(/["\r\n]/g, encodeURIComponent);
  const unescapeName = (name) => name.replaceAll('\\"', '"').replace(/%(22|0d|0a)/gi, decodeURIComponent);

  /** A form's bytes, and the content type that names their boundary. */
  function writeMultipart(form) {
    const boundary = `----stele${require("crypto").crypto.randomUUID()}`;
    const parts = [];
    let text = "";
    for (const [name, value] of form) {
      text += `--${boundary}\r\nContent-Disposition: form-data; name="${escapeName(withCrlf(name))}"`;
      if (typeof value === "string") {
        text += `\r\n\r\n${withCrlf(value)}\r\n`;
        continue;
      }
      text += `; filename="${escapeName(value.name)}"\r\n`;
      text += `Content-Type: ${value.type || "application/octet-stream"}\r\n\r\n`;
      parts.push(encode(text), contentOf(value));
      text = "\r\n";
    }
    parts.push(encode(`${text}--${boundary}--\r\n`));
    return [concatenate(parts), `multipart/form-data; boundary=${boundary}`];
  }

  function refuse(problem) {
    throw new TypeError(`The body is not valid multipart/form-data: ${problem}.`);
  }

  /** The parameters of a header's value, by their names in lower case. */
  function parametersOf(value) {
    const found = value.matchAll(PARAMETER);
    return new Map(found.map(([, name, quoted, bare]) => [name.toLowerCase(), quoted ?? bare]));
  }

  function indexOf(bytes, wanted, from) {
    for (let at = bytes.indexOf(wanted[0], from); at >= 0; at = bytes.indexOf(wanted[0], at + 1)) {
      let matched = 1;
      while (matched < wanted.length && bytes[at + matched] === wanted[matched]) matched++;
      if (matched === wanted.length) return at;
    }
    return -1;
  }

  function filenameOf(parameters) {
    const extended = /^utf-8'[^']*'(.*)/i.exec(parameters.get("filename*"))?.[1];
    try {
      if (extended !== undefined) return decodeURIComponent(extended);
    } catch {
      refuse("a file's name is badly escaped");
    }
    return parameters.has("filename") ? unescapeName(parameters.get("filename")) : undefined;
  }

  /** The name and value of one part, which starts at the end of its boundary's line. */
  function readPart(part, decodeText) {
    const headEnd = indexOf(part, BLANK_LINE, 0);
    if (headEnd < 0) refuse("a part has no blank line after its headers");
    const head = decode(part.subarray(0, headEnd));
    const header = (name) => new RegExp(`^${name}:(.*)`, "im").exec(head)?.[1].trim();
    const parameters = parametersOf(header("content-disposition") ?? "");
    if (!parameters.has("name")) refuse("a part has no name in its Content-Disposition");
    let bytes = part.subarray(headEnd + BLANK_LINE.length);
    if (/^base64$/i.test(header("content-transfer-encoding"))) bytes = Uint8Array.fromBase64(decode(bytes));
    const filename = filenameOf(parameters);
    const type = header("content-type") ?? "text/plain";
    const value = filename === undefined ? decodeText(bytes, type) : new File([bytes], filename, { type });
    return [unescapeName(parameters.get("name")), value];
  }

  /** `decodeText` is given a field's bytes and its content type. */
  function readMultipart(bytes, type, decodeText) {
    const boundary = parametersOf(type).get("boundary");
    if (!boundary) refuse("its Content-Type names no boundary");
    const delimiter = encode(`\r\n--${boundary}`);
    const form = new FormData();
    // The first boundary needs no line break before it.
    const first = indexOf(bytes, delimiter.subarray(2), 0);
    if (first < 0) refuse("its boundary is not in it");
    let at = first + delimiter.length - 2;
    while (bytes[at] !== DASH || bytes[at + 1] !== DASH) {
      const end = indexOf(bytes, delimiter, at);
      if (end < 0) refuse("it ends before its last boundary");
      form.append(...readPart(bytes.subarray(at, end), decodeText));
      at = end + delimiter.length;
    }
    return form;
  }

  return { readMultipart, writeMultipart };
};
