// FormData.
"use strict";
({ require }) => {
  const { iterable, requirePair } = require("url");
  const wellFormed = (value) => `${value}`.toWellFormed();

  /** An entry, whose value is a string or a File. */
  function entryOf(name, value, filename) {
    const blobs = typeof value === "object" && require("blob");
    if (!(blobs && value instanceof blobs.Blob)) {
      if (filename !== undefined) throw new TypeError("Only a Blob can be given a file name.");
      return [wellFormed(name), wellFormed(value)];
    }
    if (value instanceof blobs.File && filename === undefined) return [wellFormed(name), value];
    const { type, lastModified } = value;
    return [wellFormed(name), new blobs.File([value], filename ?? "blob", { type, lastModified })];
  }

  class FormData {
    #entries = [];

    constructor(form) {
      if (form !== undefined) throw new TypeError("FormData takes no argument. Use append.");
    }

    get [Symbol.toStringTag]() {
      return "FormData";
    }

    append(name, value, filename) {
      requirePair(arguments);
      this.#entries.push(entryOf(name, value, filename));
    }

    set(name, value, filename) {
      requirePair(arguments);
      const entry = entryOf(name, value, filename);
      const first = this.#entries.findIndex(([other]) => other === entry[0]);
      this.#remove(entry[0]);
      this.#entries.splice(first < 0 ? this.#entries.length : first, 0, entry);
    }

    delete(name) {
      this.#remove(wellFormed(name));
    }

    get(name) {
      return this.getAll(name)[0] ?? null;
    }

    getAll(name) {
      const wanted = wellFormed(name);
      return this.#entries.filter(([other]) => other === wanted).map(([, value]) => value);
    }

    has(name) {
      return this.getAll(name).length > 0;
    }

    *entries() {
      for (let at = 0; at < this.#entries.length; at++) yield [...this.#entries[at]];
    }

    #remove(name) {
      this.#entries = this.#entries.filter(([other]) => other !== name);
    }
  }
  iterable(FormData);

  return { FormData };
};
