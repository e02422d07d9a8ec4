// Values and errors as text, for logs and outcomes. Plain data is shown as JSON.

const { stringify } = JSON;
const MAX_DEPTH = 64;
const MAX_CAUSES = 20;

/** The errors that led to this one: its cause, or the members of an AggregateError. */
function causesOf(error) {
  const causes = [];
  if (error instanceof AggregateError && Array.isArray(error.errors)) causes.push(error.errors);
  if (error instanceof SuppressedError) causes.push([error.error, error.suppressed]);
  if (error.cause !== undefined) causes.push([error.cause]);
  return causes.flat();
}

/** Formats an error's causes. broker/executions/outcomes.py looks for " (caused by ". */
function showCauses(error, ancestors) {
  const causes = causesOf(error);
  if (causes.length === 0) return "";
  const shown = causes.slice(0, MAX_CAUSES).map((cause) => showWithin(cause, ancestors));
  if (causes.length > MAX_CAUSES) shown.push(`${causes.length - MAX_CAUSES} more`);
  return ` (caused by ${shown.join("; ")})`;
}

function showFields(object, names, ancestors) {
  const fields = names.map((name) => `${stringify(name)}:${inspect(object[name], ancestors)}`);
  return `{${fields.join(",")}}`;
}

function showError(error, ancestors) {
  const isExtra = (name) =>
    !["name", "message", "stack", "cause"].includes(name) && error[name] !== undefined;
  const extra = Object.keys(error).filter(isExtra);
  const fields = extra.length === 0 ? "" : ` ${showFields(error, extra, ancestors)}`;
  return String(error) + fields + showCauses(error, ancestors);
}

function showObject(value, ancestors) {
  const list = (items) => `[${Array.from(items, (item) => inspect(item, ancestors)).join(",")}]`;
  if (value instanceof Error) return showError(value, ancestors);
  if (value instanceof RegExp || (value instanceof Date && isNaN(value))) return String(value);
  if (typeof value.toJSON === "function") return inspect(value.toJSON(), ancestors);
  if (Array.isArray(value)) return list(value);
  const tag = Object.prototype.toString.call(value).slice(8, -1);
  if (["Number", "String", "Boolean"].includes(tag)) return inspect(value.valueOf(), ancestors);
  if (value instanceof ArrayBuffer) return `${tag} ${list(new Uint8Array(value))}`;
  // Showing an iterator would use it up.
  const isCollection = Symbol.iterator in value && typeof value.next !== "function";
  if (tag !== "Object" && isCollection) return `${tag} ${list(value)}`;
  const fields = showFields(value, Object.keys(value), ancestors);
  return tag === "Object" ? fields : `${tag} ${fields}`;
}

function inspect(value, ancestors) {
  if (typeof value === "string") return stringify(value);
  if (typeof value === "function") return `[Function ${value.name || "(anonymous)"}]`;
  if (typeof value !== "object" || value === null) return String(value);
  if (ancestors.includes(value)) return "[Circular]";
  if (ancestors.length >= MAX_DEPTH) return "[…]";
  return showObject(value, [...ancestors, value]);
}

const showWithin = (value, ancestors) =>
  typeof value === "string" ? value : inspect(value, ancestors);

/** Any value as text. It never throws, even if the value's getters do. */
export function show(value) {
  try {
    return showWithin(value, []);
  } catch {
    return `[${typeof value}]`;
  }
}

/** What a thrown Error stands for: its message, or its name if it has none, and its causes. */
export const messageOf = (error) => String(error.message || error.name) + showCauses(error, [error]);

function framesOf(error) {
  const frames = String(error.stack ?? "").split("\n");
  return frames.filter((frame) => frame && !/\(stele:|\(<input>|\(native\)/.test(frame));
}

/** The frames of the guest's own code, followed by those of each cause. */
export function stackOf(thrown) {
  if (!(thrown instanceof Error)) return "";
  const lines = framesOf(thrown);
  const errors = new Set([thrown]);
  for (const error of errors) {
    for (const cause of causesOf(error)) {
      if (errors.has(cause) || errors.size > MAX_CAUSES) continue;
      if (cause instanceof Error) {
        errors.add(cause);
        lines.push(`Caused by ${String(cause)}`, ...framesOf(cause));
      } else if (lines.length < 200) lines.push(`Caused by ${show(cause)}`);
    }
  }
  return lines.join("\n");
}
