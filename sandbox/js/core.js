// What every runtime shares: asking the host, the console, and running the entry function.

const host = globalThis.host;
const { parse } = JSON;
export const { stringify } = JSON;
const { apply } = Reflect;
const NativeDate = Date;
delete globalThis.host;
delete globalThis.performance;

/** What a runtime may replace. */
export const hooks = {
  /** Wait for something outside to happen. False if there is nothing to wait for. */
  wait: () => false,
  /** Each gives the fields of a `Threw` for a thrown value that it knows. */
  describers: [],
  /** Whether the run is replaying events of storage format 2. Only a workflow can be. */
  replayingFormat2: () => false,
};

/**
 * Whether to behave as the release that wrote storage format 2 did, so that its runs replay.
 * It asks the host, so call it only on meeting a case whose behaviour has changed.
 */
export const replayingFormat2 = () => hooks.replayingFormat2();

/** Send one request, as text, and stay parked until the host replies. */
export const exchange = (request) => parse(host(request));

/** What a reply gives, or throws. */
export function heed(reply) {
  if (!("error" in reply)) return reply.ok;
  const { name, message } = reply.error;
  throw name === "TypeError" ? new TypeError(message) : new Error(message);
}

export const ask = (op, body = null) => heed(exchange(op + " " + stringify(body)));

/** Define globals as the language does: writable, and not enumerable. */
export function define(globals) {
  for (const [name, value] of Object.entries(globals)) {
    Object.defineProperty(globalThis, name, { value, writable: true, configurable: true });
  }
}

function show(value) {
  try {
    if (typeof value === "string" || value instanceof Error) return String(value);
    return stringify(value) ?? String(value);
  } catch {
    return typeof value === "object" ? Object.prototype.toString.call(value) : String(value);
  }
}

function logger(level) {
  return (...values) => void ask("log", [level, values.map(show).join(" ")]);
}

const now = () => ask("now");

define({
  console: {
    trace: logger("trace"),
    debug: logger("debug"),
    log: logger("info"),
    info: logger("info"),
    warn: logger("warn"),
    error: logger("error"),
  },
  Date: new Proxy(NativeDate, {
    construct: (target, args, kind) =>
      Reflect.construct(target, args.length ? args : [now()], kind),
    apply: () => new NativeDate(now()).toString(),
  }),
});
NativeDate.now = now;
NativeDate.prototype.constructor = Date;

let ending = "";
let entry, main;

function toJson(value) {
  if (value === undefined) return "null";
  if (typeof value === "number" && value - value === 0) return "" + value; // stringify is slow
  const json = stringify(value);
  if (json === undefined) throw new TypeError(`a ${typeof value} has no JSON form`);
  return json;
}

const isExhausted = (thrown) =>
  thrown instanceof InternalError && thrown.message === "out of memory";

function stackOf(thrown) {
  if (!(thrown instanceof Error)) return "";
  const frames = String(thrown.stack ?? "").split("\n");
  return frames.filter((frame) => frame && !/\(stele:|\(<input>|\(native\)/.test(frame)).join("\n");
}

function broke(reason, thrown) {
  const text = thrown === undefined ? reason : `${reason}: ${show(thrown)}`;
  const body = { reason: text, stack: stackOf(thrown) };
  ending ||= isExhausted(thrown) ? "exhausted" : `broke ${stringify(body)}`;
}

function returned(value) {
  try {
    ending ||= "returned " + toJson(value);
  } catch (error) {
    broke("What it returned cannot be turned into JSON", error);
  }
}

/** End the run as if the entry function had thrown this. */
export function threw(thrown) {
  try {
    if (isExhausted(thrown)) return broke("", thrown);
    const known = hooks.describers.map((describe) => describe(thrown)).find(Boolean) ?? {};
    const plain = thrown instanceof Error ? String(thrown.message) : thrown;
    const value = parse(toJson("value" in known ? known.value : plain));
    ending ||= `threw ${stringify({ ...known, value, stack: stackOf(thrown) })}`;
  } catch (error) {
    broke("What it threw cannot be turned into JSON", error);
  }
}

function invoke(params) {
  if (typeof main !== "function") {
    return broke("Its module has no default export to call. Add `export default function`.");
  }
  try {
    const result = apply(main, undefined, params);
    if (typeof result?.then === "function") Promise.resolve(result).then(returned, threw);
    else returned(result);
  } catch (thrown) {
    threw(thrown);
  }
}

function load(next) {
  import(entry).then(
    (module) => {
      main = module.default ?? null;
      next();
    },
    (thrown) => broke("Its module failed to load", thrown ?? null),
  );
}

/** End a call after which an image may be taken. */
function ready() {
  // Leave free heap, and the collector's next pass some way off, so that a small run needs neither.
  void [new ArrayBuffer(96 << 10), {}];
  returned();
}

/** Name the entry module, touch some lazy globals, and perhaps load it. */
function prepare(command) {
  ({ entry } = command);
  for (const name of command.globals ?? []) void globalThis[name];
  if (command.load) load(ready);
  else ready();
}

/** The bridge calls this with params or a command, then with nothing whenever no job is left. */
export function turn(message) {
  try {
    if (message !== undefined) {
      ending = "";
      const given = parse(message);
      if (message[0] === "{") prepare(given);
      else if (main === undefined) load(() => invoke(given));
      else invoke(given);
    } else if (!ending && !hooks.wait()) {
      broke("It waits for a promise that nothing will ever settle.");
    }
  } catch (thrown) {
    threw(thrown);
  }
  return ending;
}
