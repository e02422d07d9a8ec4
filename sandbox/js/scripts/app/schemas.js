// Validates values with any library that implements Standard Schema (https://standardschema.dev).

import { ValidationError } from "stele:errors";

const MAX_ISSUES = 10;

export const isSchema = (value) => typeof value?.["~standard"]?.validate === "function";

function describeIssue({ message, path = [] }) {
  const keys = Array.from(path, (part) => (typeof part === "object" ? part.key : part));
  return {
    message: String(message),
    path: keys.map((key) => (typeof key === "number" ? key : String(key))),
  };
}

/** Returns what a schema makes of a value, or throws a `ValidationError` that names `subject`. */
export async function validate(schema, value, subject) {
  const standard = schema["~standard"];
  const result = await standard.validate(value);
  if (!result.issues) return result.value;
  if (value === null) {
    // JSON has no undefined, so null may stand for it.
    const second = await standard.validate(undefined);
    if (!second.issues) return second.value;
  }
  const issues = Array.from(result.issues).slice(0, MAX_ISSUES).map(describeIssue);
  const lines = issues.map(({ message, path }) =>
    path.length > 0 ? `${path.join(".")}: ${message}` : message,
  );
  throw new ValidationError(`${subject} is not valid: ${lines.join("; ")}`, issues);
}

/** The JSON Schema of a schema's "input" or "output" side, or {} if its library gives none. */
export function jsonSchemaOf(schema, side) {
  try {
    return JSON.parse(
      JSON.stringify(schema["~standard"].jsonSchema[side]({ target: "draft-2020-12" })),
    );
  } catch {
    return {};
  }
}
