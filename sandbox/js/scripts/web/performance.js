// performance. Its clock starts when the attempt or the request does.
"use strict";
({ callHost, elapsed, require }) => {
  const { EventTarget } = require("events");
  let entries = [];
  let timeOrigin;

  function record(entryType, name, startTime, duration, detail = null) {
    const entry = Object.freeze({ name: `${name}`, entryType, startTime, duration, detail });
    entries.push(entry);
    return entry;
  }

  /** The time that a number or the name of a mark stands for. */
  function timeOf(mark) {
    if (typeof mark === "number") return mark;
    const found = entries.findLast((entry) => entry.entryType === "mark" && entry.name === mark);
    if (!found) throw new DOMException(`There is no mark named "${mark}".`, "SyntaxError");
    return found.startTime;
  }

  function clear(entryType, name) {
    const matches = (entry) => entry.entryType === entryType && (name === undefined || entry.name === name);
    entries = entries.filter((entry) => !matches(entry));
  }

  class Performance extends EventTarget {
    get [Symbol.toStringTag]() {
      return "Performance";
    }

    get timeOrigin() {
      return (timeOrigin ??= callHost("now") - elapsed());
    }

    now() {
      return elapsed();
    }

    mark(name, options) {
      return record("mark", name, options?.startTime ?? elapsed(), 0, options?.detail);
    }

    measure(name, from, endMark) {
      const { start, end = endMark, duration, detail } = typeof from === "object" ? (from ?? {}) : { start: from };
      let startTime = start === undefined ? undefined : timeOf(start);
      let endTime = end === undefined ? undefined : timeOf(end);
      endTime ??= startTime !== undefined && duration !== undefined ? startTime + duration : elapsed();
      startTime ??= duration === undefined ? 0 : endTime - duration;
      return record("measure", name, startTime, endTime - startTime, detail);
    }

    getEntries() {
      return entries.toSorted((first, second) => first.startTime - second.startTime);
    }

    getEntriesByType(type) {
      return this.getEntries().filter((entry) => entry.entryType === type);
    }

    getEntriesByName(name, type) {
      const candidates = type === undefined ? this.getEntries() : this.getEntriesByType(type);
      return candidates.filter((entry) => entry.name === name);
    }

    clearMarks(name) {
      clear("mark", name);
    }

    clearMeasures(name) {
      clear("measure", name);
    }

    toJSON() {
      return { timeOrigin: this.timeOrigin };
    }
  }

  return { Performance, performance: new Performance() };
};
