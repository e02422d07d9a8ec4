// The items, counters and results of a multi-instance activity.

import { describe, evaluate, holds } from "stele:bpmn/expressions";
import { Variables } from "stele:bpmn/variables";

const MAX_INSTANCES = 100_000;

function itemsOf({ collection, cardinality }, variables) {
  const value = evaluate(collection ?? cardinality, variables);
  const { text } = collection ?? cardinality;
  if (collection && !Array.isArray(value)) {
    throw new Error(`Its collection ${text} is ${describe(value)}. Give it a list.`);
  }
  if (!collection && !/^\d+$/.test(Array.isArray(value) ? "" : value)) {
    throw new Error(`Its loopCardinality ${text} is ${describe(value)}. Give it a whole number.`);
  }
  const count = collection ? value.length : Number(value);
  if (count > MAX_INSTANCES) {
    throw new Error(`It has ${count} instances, and the limit is ${MAX_INSTANCES}. Split the work.`);
  }
  return collection ? value : new Array(count).fill(null);
}

/** The variable that an expression such as `result` or `result.total` reads. */
const variableOf = ({ op, args, value }) =>
  op === "member" ? variableOf(args[0]) : op === "name" ? value : undefined;

/** One run of a multi-instance activity. */
export class Loop {
  started = 0;
  completed = 0;

  constructor(definition, outer) {
    this.definition = definition;
    this.items = itemsOf(definition, outer);
    this.results = this.items.map(() => null);
    this.variables = new Variables(outer);
    this.count();
  }

  get hasMore() {
    return this.started < this.items.length;
  }

  count() {
    const { own } = this.variables;
    for (const prefix of ["nrOf", "numberOf"]) {
      own[`${prefix}Instances`] = this.items.length;
      own[`${prefix}CompletedInstances`] = this.completed;
      own[`${prefix}ActiveInstances`] = this.started - this.completed;
    }
  }

  /** Counts the next instance as started. Returns its position and its variables. */
  next() {
    const { item_variable: item, output_item: output, first_counter: first = 0 } = this.definition;
    const index = this.started++;
    const counters = { loopCounter: first + index, __loop_index__: index };
    const variables = new Variables(this.variables, counters);
    if (item) variables.own[item] = this.items[index];
    // Each instance holds its own output, or those that run together would overwrite each other's.
    const name = output && variableOf(output.tree);
    if (name) variables.own[name] = variables.get(name) ?? null;
    this.count();
    return { index, variables };
  }

  /** Counts an instance as completed. Returns whether the activity is. */
  complete(index, variables) {
    const { output_item: output, completion } = this.definition;
    if (output) this.results[index] = evaluate(output, variables);
    this.completed += 1;
    this.count();
    return this.completed === this.items.length || (!!completion && holds(completion, variables));
  }
}
