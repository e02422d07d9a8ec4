// Reads a timer's ISO 8601 or cron text as the waits before each time that it fires.

import { describe } from "stele:bpmn/expressions";
import { callHost, overrides } from "stele:core";

const AMOUNT = String.raw`(\d+(?:[.,]\d+)?)`;
const DURATION = new RegExp(
  `^P(?!$)(?:(\\d+)Y)?(?:(\\d+)M)?(?:${AMOUNT}W)?(?:${AMOUNT}D)?` +
    `(?:T(?!$)(?:${AMOUNT}H)?(?:${AMOUNT}M)?(?:${AMOUNT}S)?)?$`,
  "i",
);
const UNITS_MS = [6048e5, 864e5, 36e5, 6e4, 1e3];
const DATE = /^(\d{4}-\d\d-\d\d)(?:T(\d\d:\d\d(?::\d\d(?:\.\d+)?)?)(?:(Z|[+-]\d\d(?::?\d\d)?)(?:\[.+\])?)?)?$/;

function refuse(text, kind, example) {
  throw new Error(`Its timer is ${describe(text)}. Give an ISO 8601 ${kind}, such as ${example}.`);
}

function parseDuration(text) {
  const match = DURATION.exec(text) ?? refuse(text, "duration", "PT15M");
  const [years, months, ...rest] = match.slice(1).map((part = "0") => Number(part.replace(",", ".")));
  const ms = rest.reduce((sum, amount, position) => sum + amount * UNITS_MS[position], 0);
  return { months: 12 * years + months, ms: Math.round(ms) };
}

/** A time with no offset is in UTC. */
function parseDate(text) {
  const [, day, time = "00:00", zone = "Z"] = DATE.exec(text) ?? [];
  const offset = zone === "Z" ? zone : `${zone.slice(0, 3)}:${zone.slice(3).slice(-2) || "00"}`;
  const midnight = Date.parse(`${day}T00:00Z`);
  const isDay = !Number.isNaN(midnight) && new Date(midnight).toISOString().startsWith(day);
  const at = isDay ? Date.parse(`${day}T${time}${offset}`) : NaN;
  return Number.isNaN(at) ? refuse(text, "date", "2030-01-31T09:00:00Z") : at;
}

/** The time some durations after `start`. A day that the month lacks becomes its last. */
function after(start, { months, ms }, times) {
  const date = new Date(start);
  const day = date.getUTCDate();
  date.setUTCMonth(date.getUTCMonth() + months * times + 1, 0);
  date.setUTCDate(Math.min(day, date.getUTCDate()));
  const time = date.getTime() + ms * times;
  return Number.isNaN(time) ? Infinity : time;
}

const until = (time) => Math.max(time - overrides.now(), 0);

function* cronWaits(text) {
  let due = 0;
  while ((due = callHost("cron", [text, Math.max(due, overrides.now())])) !== null) yield until(due);
}

/** Reads R3/PT1H, in which a start may come before the duration, or an end after it. */
function* cycleWaits(text) {
  const [repeats, ...parts] = text.split(/\/(?![^[]*\])/);
  if (!/^R\d*$/.test(repeats) || parts.length > 2) refuse(text, "cycle", "R3/PT1H");
  const count = repeats === "R" ? Infinity : Number(repeats.slice(1));
  const hasStart = parts.length === 2 && !/^P/i.test(parts[0]);
  const period = parseDuration(parts[hasStart ? 1 : 0]);
  if (count === Infinity && period.months + period.ms === 0) refuse(text, "cycle", "R/PT1H");
  const start = hasStart ? parseDate(parts[0]) : overrides.now();
  const end = parts.length === 2 && !hasStart ? parseDate(parts[1]) : Infinity;
  let round = hasStart ? 0 : 1;
  // Of the times that had passed when the wait began, only the last counts.
  while (hasStart && round + 1 < count && until(after(start, period, round + 1)) === 0) {
    const behind = period.months ? 0 : Math.floor((overrides.now() - start) / period.ms);
    round = Math.min(Math.max(round + 1, behind), count - 1);
  }
  for (; round < count + (hasStart ? 0 : 1); round++) {
    const due = after(start, period, round);
    if (due > end) return;
    yield until(due);
  }
}

/** Yields each wait in milliseconds, counted from when it is asked for. */
export function* waitsOf(kind, value) {
  const text = typeof value === "string" ? value.trim() : refuse(value, kind, "the text PT15M");
  if (kind === "date") yield until(parseDate(text));
  else if (kind === "cycle") yield* /^R\d*\//.test(text) ? cycleWaits(text) : cronWaits(text);
  else {
    const duration = parseDuration(text);
    yield duration.months ? until(after(overrides.now(), duration, 1)) : duration.ms;
  }
}
