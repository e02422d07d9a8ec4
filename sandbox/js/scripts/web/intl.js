// Intl.DateTimeFormat, NumberFormat and PluralRules. This reads the options, and the host formats.
"use strict";
({ callHost }) => {
  const TEXT = ["narrow", "short", "long"];
  const DIGITS = ["numeric", "2-digit"];
  const STYLES = ["full", "long", "medium", "short"];
  const CACHED_ANSWERS = 1000;

  // Readers of options. Each returns the value for the host, or throws.

  function refuse(what, advice = "") {
    throw new RangeError(`Intl does not support ${what}. ${advice}`.trim());
  }

  const oneOf = (...allowed) => (value, name) => {
    if (allowed.includes(`${value}`)) return `${value}`;
    const choices = allowed.map((choice) => JSON.stringify(choice)).join(", ");
    return refuse(`${name}: ${JSON.stringify(`${value}`)}`, `It takes ${choices}.`);
  };

  const between = (least, most) => (value, name) => {
    if (value >= least && value <= most) return Math.floor(value);
    throw new RangeError(`${name} must be from ${least} to ${most}, and is ${value}.`);
  };

  function readCurrency(value) {
    if (/^[a-z]{3}$/i.test(value)) return `${value}`;
    throw new RangeError(`Invalid currency code: ${value}`);
  }

  function readGrouping(value, name) {
    if (value === true) return "always";
    return value ? oneOf("always", "auto", "min2")(value, name) : false;
  }

  const DATE_FIELDS = {
    weekday: oneOf(...TEXT),
    year: oneOf(...DIGITS),
    month: oneOf(...DIGITS, ...TEXT),
    day: oneOf(...DIGITS),
  };
  const TIME_FIELDS = {
    hour: oneOf(...DIGITS),
    minute: oneOf(...DIGITS),
    second: oneOf(...DIGITS),
    fractionalSecondDigits: between(1, 3),
  };
  const FIELDS = {
    ...DATE_FIELDS,
    ...TIME_FIELDS,
    era: oneOf(...TEXT),
    timeZoneName: oneOf("short", "long", "shortOffset", "longOffset"),
  };
  const DATE_OPTIONS = {
    ...FIELDS,
    calendar: oneOf("gregory"),
    numberingSystem: oneOf("latn"),
    dayPeriod: () => refuse("the option dayPeriod", "Use hour12 for AM and PM."),
    hour12: Boolean,
    hourCycle: oneOf("h11", "h12", "h23", "h24"),
    timeZone: String,
    dateStyle: oneOf(...STYLES),
    timeStyle: oneOf(...STYLES),
  };
  const DIGIT_OPTIONS = {
    minimumIntegerDigits: between(1, 21),
    minimumFractionDigits: between(0, 100),
    maximumFractionDigits: between(0, 100),
    minimumSignificantDigits: between(1, 21),
    maximumSignificantDigits: between(1, 21),
    roundingIncrement: oneOf("1"),
    roundingPriority: oneOf("auto"),
    roundingMode: oneOf(
      "ceil", "floor", "expand", "trunc",
      "halfCeil", "halfFloor", "halfExpand", "halfTrunc", "halfEven",
    ),
    trailingZeroDisplay: oneOf("auto", "stripIfInteger"),
  };
  const NUMBER_OPTIONS = {
    ...DIGIT_OPTIONS,
    numberingSystem: oneOf("latn"),
    style: oneOf("decimal", "percent", "currency"),
    currency: readCurrency,
    currencyDisplay: oneOf("symbol", "code", "name"),
    currencySign: oneOf("standard", "accounting"),
    notation: oneOf("standard", "compact"),
    compactDisplay: oneOf("short", "long"),
    useGrouping: readGrouping,
    signDisplay: oneOf("auto", "never", "always", "exceptZero", "negative"),
  };
  const PLURAL_OPTIONS = { ...DIGIT_OPTIONS, type: oneOf("cardinal", "ordinal") };

  function readOptions(readers, given = {}) {
    if (given === null) throw new TypeError("The options of Intl cannot be null.");
    const options = {};
    for (const name in readers) {
      const value = given[name];
      if (value !== undefined) options[name] = readers[name](value, name);
    }
    return options;
  }

  function readLocales(locales = []) {
    return typeof locales === "string" ? [locales] : Array.from(locales, String);
  }

  /** `needs` is the kind of field without which the `defaults` are added: date, time or any. */
  function readDateOptions(given, needs, defaults) {
    const options = readOptions(DATE_OPTIONS, given);
    const firstOf = (fields) => Object.keys(fields).find((name) => name in options);
    if (options.dateStyle || options.timeStyle) {
      const clash = firstOf(FIELDS);
      if (clash) throw new TypeError(`${clash} cannot be used with dateStyle or timeStyle.`);
      const other = { date: "timeStyle", time: "dateStyle" }[needs];
      if (options[other]) throw new TypeError(`${other} cannot be used for a ${needs} alone.`);
      return options;
    }
    if (needs !== "time" && firstOf(DATE_FIELDS)) return options;
    if (needs !== "date" && firstOf(TIME_FIELDS)) return options;
    const numeric = "numeric";
    if (defaults !== "time") Object.assign(options, { year: numeric, month: numeric, day: numeric });
    if (defaults === "date") return options;
    return Object.assign(options, { hour: numeric, minute: numeric, second: numeric });
  }

  function readNumberOptions(given) {
    const options = readOptions(NUMBER_OPTIONS, given);
    if (options.style === "currency" && !options.currency) {
      throw new TypeError("Currency code is required with currency style.");
    }
    return options;
  }

  // A workflow records each answer, so asking only once also keeps its history short.
  const answers = new Map();

  function ask(...request) {
    const key = JSON.stringify(request);
    if (!answers.has(key)) {
      if (answers.size >= CACHED_ANSWERS) answers.clear();
      answers.set(key, callHost("intl", request));
    }
    const { value, refused } = answers.get(key);
    if (refused) throw new RangeError(refused);
    return value;
  }

  function timeText(date = Date.now()) {
    const time = new Date(Number(date)).getTime();
    if (Number.isNaN(time)) throw new RangeError("Invalid time value");
    return `${time}`;
  }

  /** A number's exact digits. A BigInt or a decimal string may have more than a Number can. */
  function numberText(value) {
    if (typeof value === "bigint") return `${value}`;
    if (typeof value === "string" && /^-?\d+(\.\d+)?$/.test(value)) return value;
    const number = Number(value);
    return Object.is(number, -0) ? "-0" : `${number}`;
  }

  const toObjects = (parts) => parts.map(([type, value]) => ({ type, value }));
  const toText = (parts) => parts.map((part) => part[1]).join("");
  // As V8 does, since much code parses a time that has a plain space before AM or PM.
  const toDateText = (parts) => toText(parts).replaceAll("\u202f", " ");

  const requests = new WeakMap(); // a formatter -> its kind, locales and options
  const askFor = (formatter, value) => ask(...requests.get(formatter), value);

  /** Defines a class of Intl. These are functions, since two may be called without `new`. */
  function defineClass(kind, read, members) {
    const constructor = function (locales, options) {
      const formatter = new.target ? this : Object.create(constructor.prototype);
      requests.set(formatter, [kind, readLocales(locales), read(options)]);
      askFor(formatter, null); // which throws for a locale or a zone that is not known
      return formatter;
    };
    Object.defineProperty(constructor, "name", { value: kind });
    constructor.supportedLocalesOf = (locales) => [
      ...new Set(ask("supportedLocalesOf", readLocales(locales), {})),
    ];
    const shared = {
      [Symbol.toStringTag]: `Intl.${kind}`,
      resolvedOptions() {
        return JSON.parse(JSON.stringify(askFor(this, null)));
      },
    };
    Object.defineProperties(constructor.prototype, Object.getOwnPropertyDescriptors(members));
    Object.assign(constructor.prototype, shared);
    return constructor;
  }

  const ranges = {
    formatRange: () => refuse("formatRange", "Format each end."),
    formatRangeToParts: () => refuse("formatRangeToParts", "Format each end."),
  };

  const DateTimeFormat = defineClass("DateTimeFormat", (given) => readDateOptions(given, "any", "date"), {
    ...ranges,
    get format() {
      return (date) => toDateText(askFor(this, timeText(date)));
    },
    formatToParts(date) {
      return toObjects(askFor(this, timeText(date)));
    },
  });

  const NumberFormat = defineClass("NumberFormat", readNumberOptions, {
    ...ranges,
    get format() {
      return (value) => toText(askFor(this, numberText(value)));
    },
    formatToParts(value) {
      return toObjects(askFor(this, numberText(value)));
    },
  });

  const PluralRules = defineClass("PluralRules", (given) => readOptions(PLURAL_OPTIONS, given), {
    select(value) {
      return askFor(this, numberText(Number(value)));
    },
    selectRange: () => refuse("selectRange"),
  });

  const Intl = { DateTimeFormat, NumberFormat, PluralRules, [Symbol.toStringTag]: "Intl" };
  const LEFT_OUT = [
    "Collator", "DisplayNames", "DurationFormat", "ListFormat", "Locale", "RelativeTimeFormat",
    "Segmenter", "getCanonicalLocales", "supportedValuesOf",
  ];
  for (const name of LEFT_OUT) {
    Intl[name] = function () {
      refuse(`Intl.${name}`, "It has DateTimeFormat, NumberFormat and PluralRules.");
    };
  }

  function dateMethod(needs, defaults) {
    return function (locales, given) {
      if (Number.isNaN(this.getTime())) return "Invalid Date";
      const options = readDateOptions(given, needs, defaults);
      return toDateText(ask("DateTimeFormat", readLocales(locales), options, timeText(this)));
    };
  }

  const dates = {
    toLocaleDateString: dateMethod("date", "date"),
    toLocaleTimeString: dateMethod("time", "time"),
    toLocaleString: dateMethod("any", "all"),
  };

  const numbers = {
    toLocaleString(locales, given) {
      const options = readNumberOptions(given);
      return toText(ask("NumberFormat", readLocales(locales), options, numberText(this.valueOf())));
    },
  };

  return { Intl, dates, numbers };
};
