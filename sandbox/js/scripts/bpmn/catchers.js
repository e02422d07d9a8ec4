// Finds what catches an error or an escalation.

/** The start events of the event subprocesses that are directly inside a scope. */
export const listenersOf = (process, scope) =>
  scope.event_subprocesses.flatMap((id) => process.nodes[id].starts.map((start) => process.nodes[start]));

/**
 * Returns each `{ node, owner, code, interrupts }` that could catch what a token throws, in the
 * order to try them. `owner` is the token of the activity or scope that listens.
 */
export function catchersOf(process, thrower, kind) {
  const found = [];
  function add(nodes, owner) {
    const catchers = nodes
      .filter((node) => node.event?.kind === kind)
      .map((node) => ({ node, owner, code: node.event.name ?? null, interrupts: node.interrupting }));
    found.push(...catchers.filter(({ code }) => code !== null));
    found.push(...catchers.filter(({ code }) => code === null));
  }
  for (let token = thrower; token.parent; token = token.parent) {
    const { parent, node } = token;
    if (token.isInstance) continue; // the loop as a whole has the boundary events
    add(node.boundaries.map((id) => process.nodes[id]), token);
    if (parent.isInterrupted) continue;
    add(listenersOf(process, parent.node).filter((start) => start.parent !== node.id), parent);
  }
  return found;
}

export const firstFor = (catchers, code) =>
  catchers.find((catcher) => catcher.code === null || catcher.code === code);
