// The runtime of a BPMN process: an ordinary workflow, whose code interprets a graph.
// broker/deploy/bpmn/graph.py describes the graph, and broker/processes/progress.py its state.

import "stele:turns/globals";
import { Run } from "stele:bpmn/run";
import { protectBuiltIns } from "stele:bpmn/scripts";
import { labelOf } from "stele:bpmn/tasks";
import { fromJson, stringify, toJson } from "stele:json";
import * as steps from "stele:turns/steps";

const LISTS = ["incoming", "outgoing", "boundaries", "inputs", "outputs", "starts", "event_subprocesses"];

/** Reads a graph, and fills in what its JSON leaves out. */
function readProcess(json) {
  const process = { event_subprocesses: [], ...fromJson(json) };
  const nodes = Object.values(process.nodes);
  for (const node of nodes) {
    for (const name of LISTS) node[name] ??= [];
    node.interrupting = node.event?.kind === "error" || (node.interrupting ?? true);
    node.label = labelOf(node.id);
    node.linkSources = [];
  }
  for (const node of nodes) {
    if (node.link_target) process.nodes[node.link_target].linkSources.push(node.id);
  }
  return process;
}

function progressOf(run) {
  const active = new Map();
  const waiting = new Set();
  function visit(scope) {
    for (const token of scope.children) {
      if (!token.loop) active.set(token.node.id, (active.get(token.node.id) ?? 0) + 1);
      if (token.children.size > 0) visit(token);
      for (const { kind, node } of token.waits) {
        if (node.kind !== "boundary" && node.kind !== "start") waiting.add(kind);
      }
    }
  }
  visit(run.root);
  const tokens = stringify({
    active: Object.fromEntries(active),
    waiting: [...waiting],
    taken: [...run.taken],
    completed: [...run.completed],
    failed: run.failure,
    business_key: run.businessKey ?? undefined,
  });
  return `${tokens.slice(0, -1)},"variables":${toJson(run.root.variables.toObject(), "variables")}}`;
}

/** Returns the workflow's function. */
export function bind(json) {
  const process = readProcess(json);
  if (Object.values(process.nodes).some((node) => node.script?.javascript)) protectBuiltIns();
  async function interpret(input) {
    const { promise, resolve, reject } = Promise.withResolvers();
    const run = new Run(process, input, resolve, reject);
    steps.publishEachTurn(() => progressOf(run));
    try {
      return await promise;
    } finally {
      steps.publishEachTurn(undefined);
      steps.send("state", progressOf(run));
    }
  }
  return (input) => steps.run(() => interpret(input));
}
