// Evaluates the trees of broker/deploy/bpmn/expressions.py, by FEEL's rules or by JUEL's.

import { calculate, isNumber, parseNumber } from "stele:bpmn/arithmetic";
import { isObject } from "stele:bpmn/variables";
import { toJson } from "stele:json";

export const textOf = (value) => (typeof value === "string" ? value : toJson(value, "value"));

/** A value for an error's message. */
export const describe = (value) => toJson(value, "value").slice(0, 80).toWellFormed();

const isTrue = (value, feel) => (feel ? value === true : Boolean(value));

const memberOf = (holder, key) =>
  isObject(holder) && Object.hasOwn(holder, key) ? holder[key] : null;

function itemOf(holder, index, feel) {
  if (typeof index === "string") return memberOf(holder, index);
  if (!Array.isArray(holder) || !Number.isInteger(index)) return null;
  if (!feel) return holder[index] ?? null;
  return index === 0 ? null : (holder.at(index > 0 ? index - 1 : index) ?? null);
}

/** Outside FEEL, a string beside a number counts as the number that it spells. */
const beside = (value, other, feel) =>
  !feel && typeof value === "string" && isNumber(other) ? (parseNumber(value) ?? value) : value;

function areEqual(left, right) {
  if (isNumber(left) && isNumber(right)) return left == right; // one may be a BigInt
  if (left === null || right === null || typeof left !== "object" || typeof right !== "object") {
    return left === right;
  }
  const keys = Object.keys(left);
  return (
    Array.isArray(left) === Array.isArray(right) &&
    keys.length === Object.keys(right).length &&
    keys.every((key) => Object.hasOwn(right, key) && areEqual(left[key], right[key]))
  );
}

const ordered = (compare) => (left, right) =>
  (isNumber(left) ? isNumber(right) : typeof left === "string" && typeof right === "string") &&
  compare(left, right);

const COMPARISONS = {
  "==": areEqual,
  "!=": (left, right) => !areEqual(left, right),
  "<": ordered((left, right) => left < right),
  "<=": ordered((left, right) => left <= right),
  ">": ordered((left, right) => left > right),
  ">=": ordered((left, right) => left >= right),
};

function arithmetic(operator, left, right, feel) {
  if (left === null || right === null) return null;
  if (operator === "+" && (typeof left === "string" || typeof right === "string")) {
    if (!feel || typeof left === typeof right) return textOf(left) + textOf(right);
  }
  const first = beside(left, 0, feel);
  const second = beside(right, 0, feel);
  if (!isNumber(first) || !isNumber(second)) {
    throw new TypeError(`${operator} needs numbers, and got ${describe(left)} and ${describe(right)}.`);
  }
  if (second === 0 && (operator === "/" || operator === "%")) {
    if (feel) return null;
    throw new RangeError("It divides by zero.");
  }
  return calculate(operator, first, second);
}

function valueOf({ op, args = [], value = null }, variables, feel) {
  const inner = (term) => valueOf(term, variables, feel);
  switch (op) {
    case "literal":
      return value;
    case "name":
      return variables.get(value) ?? null;
    case "if":
      return inner(args[isTrue(inner(args[0]), feel) ? 1 : 2]);
    case "and":
      return args.every((term) => isTrue(inner(term), feel));
    case "or":
      return args.some((term) => isTrue(inner(term), feel));
  }
  const values = args.map(inner);
  const [left, right] = values;
  switch (op) {
    case "member":
      if (feel && Array.isArray(left)) return left.map((item) => memberOf(item, value));
      return memberOf(left, value);
    case "index":
      return itemOf(left, right, feel);
    case "list":
      return values;
    case "object":
      return Object.fromEntries(values.map((item, position) => [value[position], item]));
    case "template":
      return values.map((item) => textOf(item ?? "")).join("");
    case "not":
      return !isTrue(left, feel);
    case "negate":
      return arithmetic("-", 0, left, feel);
    case "empty":
      return left === null || left === "" || (typeof left === "object" && !Object.keys(left).length);
    case "count":
      return Array.isArray(left) ? left.length : null;
    case "contains":
      if (Array.isArray(left)) return left.some((item) => areEqual(item, right));
      return typeof left === "string" && typeof right === "string" ? left.includes(right) : null;
    case "string":
      return left === null ? null : textOf(left);
    case "defined":
      return left !== null;
  }
  if (op in COMPARISONS) return COMPARISONS[op](beside(left, right, feel), beside(right, left, feel));
  return arithmetic(op, left, right, feel);
}

export function evaluate({ text, tree, feel = false }, variables) {
  if (tree.op === "name") return variables.get(tree.value) ?? null;
  try {
    return valueOf(tree, variables, feel);
  } catch (error) {
    if (error instanceof InternalError) throw error;
    throw new Error(`The expression ${describe(text)} cannot be evaluated. ${error.message}`);
  }
}

/** Whether a condition is true. */
export const holds = (condition, variables) => isTrue(evaluate(condition, variables), condition.feel);
