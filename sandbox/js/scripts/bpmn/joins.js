// Decides when a parallel or inclusive gateway goes on.

const upstreams = new Map(); // by a flow's id; a guest only ever runs one process

/** The ids of the nodes from which a token can reach a flow without crossing its target. */
function upstreamOf(process, flowId) {
  if (upstreams.has(flowId)) return upstreams.get(flowId);
  const { source, target } = process.flows[flowId];
  const found = new Set(source === target ? [] : [source]);
  for (const id of found) {
    const node = process.nodes[id];
    const sources = node.incoming.map((incoming) => process.flows[incoming].source);
    for (const earlier of [...sources, ...node.linkSources, node.attached_to]) {
      if (earlier !== undefined && earlier !== target) found.add(earlier);
    }
  }
  upstreams.set(flowId, found);
  return found;
}

/** The tokens that wait at one gateway in one scope. */
export class Join {
  queues = new Map(); // by incoming flow, only if it has any

  constructor(gateway, scope) {
    this.gateway = gateway;
    this.scope = scope;
  }

  add(token) {
    if (!this.queues.has(token.flow)) this.queues.set(token.flow, []);
    this.queues.get(token.flow).push(token);
  }

  isReady(process) {
    const { gateway, queues } = this;
    if (queues.size === gateway.incoming.length) return true;
    if (gateway.kind === "parallel" || queues.size === 0) return false;
    for (const token of this.scope.children) {
      const reaches = (flow) =>
        token.node === gateway ? token.flow === flow : upstreamOf(process, flow).has(token.node.id);
      const reached = gateway.incoming.filter(reaches);
      if (reached.length > 0 && !reached.some((flow) => queues.has(flow))) return false;
    }
    return true;
  }

  /** Removes one token from each filled flow, and returns them. */
  take() {
    const tokens = [];
    for (const [flow, queue] of this.queues) {
      tokens.push(queue.shift());
      if (queue.length === 0) this.queues.delete(flow);
    }
    return tokens;
  }
}
