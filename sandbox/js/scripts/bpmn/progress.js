// A run's state, as broker/processes/progress.py reads it. It is written after every step, so it is
// joined from pieces of JSON that are made once.

import { stringify } from "stele:json";

/** Ids in the order in which they were first added. */
export class IdList {
  known = { __proto__: null };
  json = ""; // without its brackets

  add(id) {
    if (this.known[id]) return;
    this.known[id] = true;
    this.json += (this.json && ",") + stringify(id);
  }
}

function survey(scope, counts, kinds) {
  scope.children?.forEach((token) => {
    const { node, waits } = token;
    if (!token.loop) counts[node.idJson] = (counts[node.idJson] ?? 0) + 1;
    if (token.children) survey(token, counts, kinds);
    for (let at = 0; at < waits.length; at++) {
      const { kind, node: owner } = waits[at];
      if (!owner.isListener && kind !== "escalation") kinds[kind] = true;
    }
  });
}

export function progressOf(run) {
  const counts = {};
  const kinds = {};
  survey(run.root, counts, kinds);
  let active = "";
  let waiting = "";
  for (const id in counts) active += (active && ",") + id + ":" + counts[id];
  for (const kind in kinds) waiting += (waiting && ",") + '"' + kind + '"';
  let json = '{"active":{' + active + '},"waiting":[' + waiting;
  json += '],"taken":[' + run.taken.json + '],"completed":[' + run.completed.json + "]";
  if (run.failure) json += ',"failed":' + stringify(run.failure);
  if (run.businessKey !== null) json += ',"business_key":' + stringify(run.businessKey);
  return json + ',"variables":' + run.root.variables.toJson() + "}";
}
