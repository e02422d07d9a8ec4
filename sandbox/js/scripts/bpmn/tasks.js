// What passes between a process and the functions and processes that it calls.

import { describe, evaluate, textOf } from "stele:bpmn/expressions";
import { isObject, Variables } from "stele:bpmn/variables";
import { toJson } from "stele:json";

// These travel among a run's first variables. broker/processes/instances.py sets the first two.
export const START = "__start__";
export const BUSINESS_KEY = "__business_key__";
export const CALLER = "__caller__"; // how the calling process catches escalations

/** An element's id as a step's label. `element_of` in broker/processes/labels.py undoes this. */
export const labelOf = (id) =>
  id.replace(/[^\w-]/gu, (character) => `/${character.codePointAt(0).toString(16)}/`).slice(0, 200);

export const keyOf = (value) => (value === null ? null : textOf(value));

const camel = (name) => name.replace(/_([a-z0-9])/g, (_, letter) => letter.toUpperCase());

/** For each parameter of a function, its key in JSON and the names that its variable may have. */
export const spellingsOf = (params) =>
  params?.map((name) => ({ key: `,${toJson(name, "name")}:`, name, other: camel(name) }));

/** The params of a task's function, as JSON: all the variables, or those that it names. */
export function paramsOf({ spellings }, variables) {
  let members = "";
  for (let at = 0; at < spellings?.length; at++) {
    const { key, name, other } = spellings[at];
    let value = variables.get(name);
    if (value === undefined) value = variables.get(other);
    if (value !== undefined) members += key + toJson(value, name);
  }
  // A function of a TypeScript app takes one input.
  const takesAll = !spellings || (!members && spellings.length === 1 && spellings[0].name === "input");
  return takesAll ? "[" + variables.toJson() + "]" : "{" + members.slice(1) + "}";
}

/** The variables that a task's value sets. */
export function resultFor(node, value) {
  if (!node.isTopic) return { [node.result_variable ?? "result"]: value };
  if (value === null || value === undefined) return {};
  if (!isObject(value)) throw new Error(`Its result is ${describe(value)}. Give an object of variables.`);
  return value;
}

function mapped(assignments = [], source, base) {
  const target = new Variables(undefined, base);
  for (const { source: from, target: path } of assignments) target.assign(path, evaluate(from, source));
  return target.toObject();
}

/** The function of a call activity, and its first variables. */
export function childOf({ call }, variables, businessKey) {
  const id = evaluate(call.process, variables);
  if (typeof id !== "string") {
    throw new Error(`The process to call, ${call.process.text}, is ${describe(id)}. Give its id.`);
  }
  const input = mapped(call.inputs, variables, call.all_in ? variables.toObject() : {});
  if (call.inherits_business_key) input[BUSINESS_KEY] = businessKey;
  if (call.business_key) input[BUSINESS_KEY] = keyOf(evaluate(call.business_key, variables));
  return { name: `process:${id}`, input };
}

/** The variables that a call activity takes from its child's last ones. */
export const resultOfChild = ({ call }, last) =>
  mapped(call.outputs, new Variables(undefined, last), call.all_out ? last : {});
