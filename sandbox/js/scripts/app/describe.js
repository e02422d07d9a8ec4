// Describes an app's declarations as JSON, for broker/deploy/app/ to check at a deploy.

import { isRecord, quote, toMilliseconds } from "stele:app/arguments";
import { declarations, importWithStandIns } from "stele:app/functions";
import { isSchema, jsonSchemaOf, validate } from "stele:app/schemas";
import { toJson } from "stele:json";

const DURATIONS = ["timeout", "backoff", "maxBackoff", "retention"];

function describeSchema(schema, side) {
  if (isSchema(schema)) return jsonSchemaOf(schema, side);
  throw new TypeError(
    "It must be a Standard Schema, such as z.string() of zod, v.string() of valibot or " +
      'type("string") of arktype.',
  );
}

function describeMessages(messages) {
  if (Array.isArray(messages) && messages.every((name) => typeof name === "string")) {
    return Object.fromEntries(messages.map((name) => [name, {}]));
  }
  const entries = isRecord(messages) && !isSchema(messages) && Object.entries(messages);
  if (!entries || !entries.every(([, schema]) => isSchema(schema))) {
    throw new TypeError(
      'It must give each name a Standard Schema, as in { say: z.string() }, or be ["say"].',
    );
  }
  return Object.fromEntries(entries.map(([name, schema]) => [name, jsonSchemaOf(schema, "input")]));
}

function describeRaises(classes) {
  const isErrorClass = (kind) => kind === Error || kind?.prototype instanceof Error;
  if (Array.isArray(classes) && classes.every(isErrorClass)) return classes.length;
  throw new TypeError("It must be an array of classes that extend Error, as in [Declined].");
}

function describeRate(rate) {
  if (Array.isArray(rate) && rate.length === 2) {
    return { count: rate[0], per: toMilliseconds(rate[1], "Its period") };
  }
  throw new TypeError(`It is ${quote(rate)}. For 10 starts a minute, write [10, "1m"].`);
}

function describeOption(name, value) {
  if (name === "input" || name === "output") return describeSchema(value, name);
  if (name === "messages") return describeMessages(value);
  if (name === "raises") return describeRaises(value);
  if (name === "rate") return describeRate(value);
  return DURATIONS.includes(name) ? toMilliseconds(value, "It") : value;
}

async function describeFunction(declaration, exports) {
  const { kind, options, stack } = declaration;
  const described = { kind, exports, stack, options: {}, problems: [], needs_input: false };
  for (const [name, value] of Object.entries(options)) {
    try {
      if (value === undefined) {
        throw new TypeError(
          "It is undefined. Give a value, or leave it out. A deploy has no variables.",
        );
      }
      const option = describeOption(name, value);
      toJson(option, "It");
      described.options[name] = option;
    } catch (error) {
      described.problems.push([name, error.message]);
    }
  }
  if (options.cron !== undefined && isSchema(options.input)) {
    await validate(options.input, undefined, "").catch(() => (described.needs_input = true));
  }
  return described;
}

/** Returns an entry function, which loads the app and describes it. */
export const describe = (importEntry, standIns) => async () => {
  const entry = await importWithStandIns(importEntry, standIns);
  const described = [];
  for (const [declared, declaration] of declarations) {
    const exports = Object.keys(entry).filter((key) => entry[key] === declared);
    described.push(await describeFunction(declaration, exports));
  }
  return described;
};
