// A realm handler's globals, and the `ctx` through which it makes all its calls.

import { unwrap } from "stele:calls";
import { define } from "stele:core";
import { beginCall } from "stele:operations";

const { info } = console;
const defined = [];
const schedules = [];

export const api = {
  defineRealm: (realm) => realm,
  defineHandler(verb, code) {
    defined.push([verb, code]);
    return code;
  },
  defineSchedule: (verb, cron) => void schedules.push([verb, cron]),
};
define({ defineHandler: api.defineHandler, defineSchedule: api.defineSchedule });

async function request(op, name, params) {
  const reply = await new Promise((resolve) => beginCall(op, name, params, resolve));
  if ("refused" in reply) throw new Error(reply.refused);
  return reply;
}

/** A proxy that has every property but `then`, with which awaiting it would hang. */
const anyName = (member) =>
  new Proxy({}, {
    get: (_, name) => (typeof name !== "string" || name === "then" ? undefined : member(name)),
  });

const context = {
  log: (message) => info(message),
  gateway: anyName((namespace) =>
    anyName((verb) => async (params = {}) => {
      const { outcome } = await request("gateway", `${namespace}.${verb}`, params);
      if ("ok" in outcome) return outcome.ok;
      throw new Error(outcome.execution_failed?.reason ?? outcome.err);
    }),
  ),
  call: async (name, params) => unwrap(await request("call", String(name), params)),
};

/** Each piece of code that the module supplies for a verb. There should be one. */
function supplied(module, verb, className) {
  if (className !== null) {
    const Class = module[className];
    if (typeof Class?.prototype?.[verb] !== "function") return [];
    const fill = (self) =>
      Object.defineProperties(new Class(), Object.getOwnPropertyDescriptors(self));
    const { gateway } = context;
    return [({ self, args }) => Object.assign(fill(self), { gateway })[verb](args)];
  }
  const holder = module.default;
  const method = holder?.[verb] !== Object.prototype[verb] && holder?.[verb];
  const found = new Set([module[verb], method, ...defined.map(([name, f]) => name === verb && f)]);
  return [...found]
    .filter((f) => typeof f === "function")
    .map((f) => f.bind(f === method ? holder : undefined));
}

/** The function to run for one handler. */
export function bind(module, verb, className) {
  const [code] = supplied(module, verb, className);
  return code && ((input) => code(input, context));
}

/** The function to run for a build: how often each verb is supplied, and what is scheduled. */
export const survey = (module, handlers) => () => {
  const counts = handlers.map(([verb, className]) => supplied(module, verb, className).length);
  return { counts, schedules };
};

/** The function to run for a build: the definition as plain data, and where it was not that. */
export const plain = (module) => () => {
  const problems = [];
  const refuse = (path, what) => void problems.push(`${path} is ${what}`);

  function copy(value, path, ancestors) {
    if (value === null || ["string", "boolean"].includes(typeof value)) return value;
    if (typeof value === "number") return Number.isFinite(value) ? value : refuse(path, value);
    if (value === undefined) return refuse(path, value);
    if (typeof value !== "object") return refuse(path, `a ${typeof value}`);
    if (ancestors.includes(value)) return refuse(path, "a cycle");
    if (ancestors.length > 100) return refuse(path, "nested too deeply");
    const within = [...ancestors, value];
    if (Array.isArray(value)) {
      return Array.from(value, (item, i) => copy(item, `${path}[${i}]`, within));
    }
    if (![Object.prototype, null].includes(Object.getPrototypeOf(value))) {
      return refuse(path, `a ${value.constructor?.name ?? "class"}`);
    }
    const present = Object.entries(value).filter(([, item]) => item !== undefined);
    return Object.fromEntries(
      present.map(([key, item]) => [key, copy(item, `${path}.${key}`, within)]),
    );
  }

  return { definition: copy(module.default, "realm", []) ?? null, problems };
};
