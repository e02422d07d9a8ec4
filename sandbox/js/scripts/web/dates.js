// Parses a date as Node does: the ISO form first, then the looser forms of mail, SQL and prose.
// A guest's local time zone is UTC.
"use strict";
() => {
  const MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split(" ");
  const ZONES = new Map(
    Object.entries({
      z: 0, ut: 0, utc: 0, gmt: 0,
      edt: -4, est: -5, cdt: -5, cst: -6, mdt: -6, mst: -7, pdt: -7, pst: -8,
    }),
  );
  const DAY_MS = 864e5;
  const LATEST_MS = 864e13;
  const DAYS_IN_400_YEARS = 146097;

  const ISO_DATE =
    /^(\d{4}|[+-]\d{6})(?!\d)(?:-(0[1-9]|1[0-2])(?!\d)(?:-(0[1-9]|[12]\d|3[01])(?!\d))?)?/;
  const ISO_TIME = /^T(\d\d):(\d\d)(?::(\d\d)(?:\.(\d+))?)?(?:Z|([+-])([01]\d|2[0-3]):?([0-5]\d))?$/i;
  const NUMBER = /\d+/y;
  const WORD = /(?:[\u2028\u2029]|(?!\s)[A-\uffff])+/y;
  const SPACE = /\s/;

  const isDay = (number) => number >= 1 && number <= 31;
  const toMilliseconds = (digits) => Number(digits.padEnd(3, "0").slice(0, 3));
  const toNumber = (digits) => Number(digits.replace(/^0+/, "").slice(0, 9));

  /** Epoch milliseconds, or NaN if a field is out of range. A day past a month's end rolls over. */
  function compose([year, month, day], [hour = 0, minute = 0, second = 0, ms = 0], offsetMinutes) {
    const isEndOfDay = hour === 24 && minute + second + ms === 0;
    if (!(hour < 24 || isEndOfDay) || minute > 59 || second > 59 || ms > 999) return NaN;
    if (!(month >= 1 && month <= 12 && isDay(day))) return NaN;
    // The calendar repeats every 400 years, and Date.UTC would read the year 50 as 1950.
    const cycles = Math.floor(year / 400) - 5;
    const local = Date.UTC(year - cycles * 400, month - 1, day, hour, minute, second, ms);
    const time = local + cycles * DAYS_IN_400_YEARS * DAY_MS - offsetMinutes * 6e4;
    return Math.abs(time) <= LATEST_MS ? time : NaN;
  }

  function parseIsoTime(date, text) {
    const match = ISO_TIME.exec(text);
    if (!match) return NaN;
    const [, hour, minute, second = 0, fraction = "", sign = "+", hours = 0, minutes = 0] = match;
    if (hour === "24" && Number(fraction) > 0) return NaN;
    const time = [Number(hour), Number(minute), Number(second), toMilliseconds(fraction)];
    return compose(date, time, Number(`${sign}1`) * (hours * 60 + Number(minutes)));
  }

  /** Reads numbers and words from left to right, and gives each to the first field that can take it. */
  class LooseParser {
    #text;
    #at = 0;
    #date;
    #namedMonth;
    #time = [];
    #halfDay; // 0 for AM, 12 for PM
    #zone; // { sign, hours, minutes }, whose minutes are undefined until they are read
    #hasNumber;

    /** `date` has the numbers of the date that came before the text. */
    constructor(text, date) {
      this.#text = text;
      this.#date = date;
      this.#hasNumber = date.length > 0;
    }

    parse() {
      while (this.#at < this.#text.length) {
        if (!this.#readToken()) return NaN;
      }
      if (this.#date.length === 0) return NaN;
      const time = [...this.#time];
      if (this.#halfDay !== undefined) {
        if (time[0] > 12) return NaN;
        time[0] = (time[0] % 12) + this.#halfDay;
      }
      const { sign = 1, hours = 0, minutes = 0 } = this.#zone ?? {};
      return compose(this.#yearMonthDay(), time, sign * (hours * 60 + minutes));
    }

    #yearMonthDay() {
      const [first, second = 1, third = 1] = this.#date;
      let fields = isDay(first) ? [third, first, second] : [first, second, third];
      if (this.#namedMonth) {
        const [year, day] = isDay(first) ? [second, first] : [first, second];
        fields = [year, this.#namedMonth, day];
      }
      if (fields[0] >= 0 && fields[0] < 100) fields[0] += fields[0] < 50 ? 2000 : 1900;
      return fields;
    }

    #match(pattern) {
      pattern.lastIndex = this.#at;
      return pattern.exec(this.#text)?.[0];
    }

    #take(pattern) {
      const token = this.#match(pattern);
      this.#at += token?.length ?? 0;
      return token;
    }

    #skip(character) {
      if (this.#text[this.#at] !== character) return false;
      this.#at++;
      return true;
    }

    /** Each of the `read` methods returns false if the text cannot be a date. */
    #readToken() {
      const digits = this.#take(NUMBER);
      if (digits) return this.#readNumber(toNumber(digits));
      const word = this.#take(WORD);
      if (word) return this.#readWord(word.toLowerCase());
      const character = this.#text[this.#at++];
      const isSign = character === "+" || character === "-";
      const afterUtc = this.#zone?.hours === 0 && this.#zone.minutes === 0;
      if (isSign && (afterUtc || this.#time.length > 0)) return this.#readOffset(character);
      if (character === "(") this.#skipComment();
      return !(this.#hasNumber && (isSign || character === ")"));
    }

    #skipComment() {
      for (let depth = 1; depth > 0 && this.#at < this.#text.length; this.#at++) {
        if (this.#text[this.#at] === "(") depth++;
        if (this.#text[this.#at] === ")") depth--;
      }
    }

    #readNumber(number) {
      const time = this.#time;
      const continuesTime = time.length > 0 && time.length < 4 && number < (time.length < 3 ? 60 : 1000);
      this.#hasNumber = true;
      if (this.#skip(":")) {
        if (this.#skip(":")) return time.push(number, 0) === 2;
        this.#skip(".");
        return time.push(number) <= 4;
      }
      if (this.#skip(".") && continuesTime) {
        const fraction = this.#take(NUMBER);
        if (!fraction) return false;
        this.#endTime(number, toMilliseconds(fraction));
        return true;
      }
      if (this.#zone && this.#zone.minutes === undefined && number < 60) {
        this.#zone.minutes = number;
        return true;
      }
      if (continuesTime) {
        this.#endTime(number);
        const next = this.#match(WORD)?.toLowerCase() ?? this.#text[this.#at] ?? " ";
        return ["z", "+", "-"].includes(next) || (next.length === 1 && SPACE.test(next));
      }
      this.#skip("-");
      return this.#date.push(number) <= 3;
    }

    #endTime(...numbers) {
      this.#time = [...this.#time, ...numbers, 0, 0].slice(0, 4);
    }

    #readWord(word) {
      const month = MONTHS.indexOf(word.slice(0, 3)) + 1;
      if ((word === "am" || word === "pm") && this.#time.length > 0) {
        this.#halfDay = word === "pm" ? 12 : 0;
      } else if (month) {
        this.#namedMonth = month;
        this.#skip("-");
      } else if (ZONES.has(word) && this.#hasNumber) {
        this.#zone = { sign: -1, hours: Math.abs(ZONES.get(word)), minutes: 0 };
      } else {
        // Any other word, such as a weekday, may only stand apart before the first number.
        return !this.#hasNumber && !this.#match(NUMBER);
      }
      return true;
    }

    #readOffset(character) {
      const digits = this.#take(NUMBER) ?? "";
      const number = toNumber(digits);
      const sign = character === "-" ? -1 : 1;
      this.#hasNumber = true;
      if (this.#text[this.#at] === ":") this.#zone = { sign, hours: number };
      else if (digits.length === 0 || digits.length > 4) return false;
      else if (digits.length <= 2) this.#zone = { sign, hours: number, minutes: 0 };
      else this.#zone = { sign, hours: Math.floor(number / 100), minutes: number % 100 };
      return true;
    }
  }

  function parse(whole) {
    const [text] = whole.split("\0", 1);
    const match = ISO_DATE.exec(text);
    if (!match) return new LooseParser(text, []).parse();
    const [prefix, year, month, day] = match;
    if (year === "-000000") return new LooseParser(text.slice(year.length), []).parse();
    const rest = text.slice(prefix.length);
    const date = [Number(year), Number(month ?? 1), Number(day ?? 1)];
    if (rest === "") return compose(date, [], 0);
    if (/^T(?![A-\uffff])/i.test(rest)) return parseIsoTime(date, rest);
    const numbers = [year, month, day].filter(Boolean).map(Number);
    return new LooseParser(day ? rest : rest.replace(/^-/, ""), numbers).parse();
  }

  /** The primitive that `new Date` would make of an object. */
  function toPrimitive(object) {
    if (object[Symbol.toPrimitive]) return object[Symbol.toPrimitive]("default");
    const value = object.valueOf();
    return Object(value) === value ? object.toString() : value;
  }

  return { parse, toPrimitive };
};
