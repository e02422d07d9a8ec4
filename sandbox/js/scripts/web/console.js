// The console's rarer methods, each of which writes ordinary lines.
"use strict";
({ elapsed }) => {
  const counts = new Map();
  const starts = new Map();

  function timeLog(label = "default", ...values) {
    if (!starts.has(label)) return console.warn(`There is no timer named "${label}".`);
    console.log(`${label}: ${(elapsed() - starts.get(label)).toFixed(3)}ms`, ...values);
  }

  function group(...labels) {
    if (labels.length > 0) console.log(...labels);
  }

  return {
    assert(condition, ...values) {
      if (!condition) console.error(values.length > 0 ? "Assertion failed:" : "Assertion failed", ...values);
    },
    count(label = "default") {
      counts.set(label, (counts.get(label) ?? 0) + 1);
      console.log(`${label}: ${counts.get(label)}`);
    },
    countReset: (label = "default") => void counts.delete(label),
    time: (label = "default") => void starts.set(label, elapsed()),
    timeLog,
    timeEnd(label = "default") {
      timeLog(label);
      starts.delete(label);
    },
    dir: (value) => console.log(value),
    dirxml: (...values) => console.log(...values),
    table: (rows) => console.log(rows),
    group,
    groupCollapsed: group,
    // A log has no indentation, and cannot be cleared.
    groupEnd() {},
    clear() {},
  };
};
