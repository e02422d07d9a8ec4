// Moves the tokens of one run of a process. Each move is made at once, until all of them wait.

import { catchersOf, firstFor, listenersOf } from "stele:bpmn/catchers";
import { describe, evaluate, holds } from "stele:bpmn/expressions";
import { Join } from "stele:bpmn/joins";
import { Loop } from "stele:bpmn/loops";
import { IdList } from "stele:bpmn/progress";
import { runScript } from "stele:bpmn/scripts";
import { BUSINESS_KEY, CALLER, START } from "stele:bpmn/tasks";
import { childOf, keyOf, paramsOf, resultFor, resultOfChild } from "stele:bpmn/tasks";
import { Variables } from "stele:bpmn/variables";
import { NONE, Waits } from "stele:bpmn/waits";
import { toJson } from "stele:json";

const MAX_MOVES = 100_000; // with no wait between them

/** A token at a node. That of a process, a subprocess or a loop has the tokens inside it. */
class Token {
  // Defaults are on the prototype, as fields would cost every move several microseconds.
  static {
    Object.assign(this.prototype, {
      children: undefined, // a Set, once it has had any
      waits: NONE, // replaced, and never changed in place
      isOver: false,
      isInstance: false, // of a multi-instance activity, whose token is its parent
      isInterrupted: false, // by one of its event subprocesses
    });
  }

  constructor(node, parent, variables) {
    this.node = node;
    this.parent = parent;
    this.outer = variables; // where its outputs go
    this.variables = variables;
    if (parent) (parent.children ??= new Set()).add(this);
  }
}

/** An error that nothing in the run catches. Its message is its code, which a caller may catch. */
class Uncaught extends Error {
  constructor(node, code) {
    super(code ?? `The error end ${node.id} was reached.`);
    this.node = node;
  }
}

/** Ends a run as cancelled, once it has sent an escalation that interrupts its call activity. */
export class Interrupted extends Error {}

export class Run {
  waits = new Waits(this);
  taken = new IdList(); // of flows
  completed = new IdList(); // of nodes
  failure; // { element, message }
  #agenda = []; // the tokens that have yet to arrive
  #joins = new Set(); // those at which tokens wait
  #moves = 0;
  #calls = 0;
  #isInterrupted = false;
  #isStopped = false;

  constructor(process, input, resolve, reject) {
    const { [START]: start, [BUSINESS_KEY]: businessKey, [CALLER]: caller, ...variables } = input;
    this.process = process;
    this.businessKey = keyOf(businessKey ?? null);
    this.caller = caller;
    this.resolve = resolve;
    this.reject = reject;
    this.root = new Token(process, undefined, new Variables(undefined, variables));
    this.act(process, () => {
      if (start !== undefined && !process.starts.includes(start)) {
        throw new Error(`It has no start event ${describe(start)}. Leave out ${START}.`);
      }
      this.#openScope(this.root, start ?? process.starts[0]);
    });
  }

  /** Does something for a node, and then makes every move that follows from it. */
  act(node, action, value) {
    if (this.#isStopped) return;
    let current = node;
    this.#moves = 0;
    try {
      action(value);
      do {
        const agenda = this.#agenda;
        this.#agenda = [];
        for (let at = 0; at < agenda.length; at++) {
          const token = agenda[at];
          current = token.node;
          if (!token.isOver) this.#arrive(token);
          if (this.#joins.size > 0) this.#fireJoins();
        }
        if (this.#joins.size > 0) this.#fireJoins();
      } while (this.#agenda.length > 0);
      if (this.waits.count > 0) return;
      if (this.root.isOver) return this.#finish();
      current = [...this.#joins][0]?.gateway ?? current;
      throw new Error("It waits for a token or an event that can never come. Check the diagram.");
    } catch (error) {
      this.#fail(error.node ?? current, error);
    }
  }

  stop(error) {
    this.#isStopped = true;
    this.reject(error);
  }

  #finish() {
    if (this.#isInterrupted) return this.stop(new Interrupted("Its escalation interrupted it."));
    this.#isStopped = true;
    this.resolve(this.root.variables.toObject());
  }

  #fail(node, cause) {
    if (cause instanceof InternalError) return this.stop(cause);
    const place = `${node.element ?? "process"} ${node.id}`;
    const isThrown = cause instanceof Uncaught;
    const error = new Error(isThrown ? cause.message : `The ${place} failed. ${cause.message}`);
    error.stack = `    at ${place}${isThrown ? ", whose error nothing catches" : ""}`;
    this.failure = { element: node.id, message: error.message.toWellFormed() };
    this.stop(error);
  }

  // Tokens and flows.

  /** Puts a token on a node. `result` has the variables of an event that has happened already. */
  #spawn(id, scope, flow, result) {
    if (++this.#moves > MAX_MOVES) {
      throw new Error(`The run made ${MAX_MOVES} moves with no wait. Check its loops' conditions.`);
    }
    const token = new Token(this.process.nodes[id], scope, scope.variables);
    token.flow = flow;
    if (flow !== undefined) this.taken.add(flow);
    if (result) token.result = result;
    this.#agenda.push(token);
    return token;
  }

  #arrive(token) {
    const { node, parent } = token;
    if (token.result) return this.#complete(token, token.result);
    if (token.isInstance) return this.#execute(token);
    if ((node.kind === "parallel" || node.kind === "inclusive") && node.incoming.length > 1) {
      parent.joins ??= new Map();
      if (!parent.joins.has(node)) parent.joins.set(node, new Join(node, parent));
      parent.joins.get(node).add(token);
      this.#joins.add(parent.joins.get(node));
      return;
    }
    if (node.loop) this.#beginLoop(token);
    else this.#execute(token);
    if (token.isOver || node.boundaries.length === 0) return;
    for (const id of node.boundaries) this.#listen(token, this.process.nodes[id]);
  }

  #fireJoins() {
    for (const join of this.#joins) {
      if (!join.isReady(this.process)) continue;
      const [token, ...others] = join.take();
      if (join.queues.size === 0) this.#joins.delete(join);
      for (const other of others) this.#remove(other);
      this.#leave(token);
    }
  }

  #flowsFrom({ node, outer }) {
    const { flows } = this.process;
    if (node.takesEveryFlow) return node.outgoing;
    const chosen = [];
    for (const id of node.outgoing) {
      const { condition } = flows[id];
      if (id === node.default || (condition && !holds(condition, outer))) continue;
      chosen.push(id);
      if (node.kind === "exclusive") break;
    }
    if (chosen.length > 0) return chosen;
    if (node.default) return [node.default];
    if (node.outgoing.length > 0 && (node.kind === "exclusive" || node.kind === "inclusive")) {
      const error = new Error("No condition of its flows is true. Give it a default flow.");
      throw Object.assign(error, { node });
    }
    return chosen;
  }

  #leave(token) {
    const { node, parent } = token;
    const flows = this.#flowsFrom(token);
    this.completed.add(node.id);
    this.#remove(token);
    for (let at = 0; at < flows.length; at++) {
      this.#spawn(this.process.flows[flows[at]].target, parent, flows[at]);
    }
    if (node.link_target) this.#spawn(node.link_target, parent, undefined, {});
    if (parent.children.size === 0) this.#endScope(parent);
  }

  /** Takes a token away, and cancels its waits and everything inside it. */
  #remove(token) {
    token.isOver = true;
    token.parent?.children.delete(token);
    while (token.waits.length > 0) this.waits.cancel(token.waits[0]);
    if (token.children) this.#clear(token);
  }

  #clear(scope) {
    for (const child of scope.children) this.#remove(child);
    for (const join of scope.joins?.values() ?? []) this.#joins.delete(join);
    scope.joins = undefined;
  }

  // Scopes.

  #openScope(scope, start, result) {
    for (const listener of listenersOf(this.process, scope.node)) this.#listen(scope, listener);
    this.#spawn(start, scope, undefined, result ?? {});
  }

  #endScope(scope) {
    if (scope.parent) this.#complete(scope, {});
    else this.#remove(scope);
  }

  // Activities.

  #execute(token) {
    const { node } = token;
    if (node.inputs.length > 0) {
      token.variables = new Variables(token.outer);
      for (const { source, target } of node.inputs) {
        token.variables.assign(target, evaluate(source, token.variables), true);
      }
    }
    if (node.function) return this.#callFunction(token);
    switch (node.kind) {
      case "call":
        return this.#callProcess(token);
      case "script":
        return this.#runScript(token);
      case "subprocess":
        return this.#openScope(token, node.starts[0]);
      case "event_subprocess":
        return this.#openScope(token, token.trigger.start, token.trigger.result);
      case "event_gateway":
        return this.#awaitFirstEvent(token);
      case "catch":
      case "receive":
        return this.waits.listen(token, node, false, (result) => this.#complete(token, result));
      case "throw":
      case "end":
        return this.#throw(token);
      default:
        return this.#complete(token, {});
    }
  }

  /** Stores an activity's or an event's result and outputs, and moves its token on. */
  #complete(token, result) {
    const { node, variables } = token;
    if (!node.drops_result) variables.merge(result);
    const isRead = node.outputs.length > 0 || token.isInstance;
    const seen = isRead ? new Variables(variables, result) : variables;
    for (let at = 0; at < node.outputs.length; at++) {
      const { source, target } = node.outputs[at];
      const value = evaluate(source, seen);
      token.outer.assign(target, value);
      if (token.isInstance) seen.assign(target, value, true);
    }
    if (token.isInstance) this.#endInstance(token, seen);
    else this.#leave(token);
  }

  #runScript(token) {
    const { script, result_variable: name } = token.node;
    const value = script.expression
      ? evaluate(script.expression, token.variables)
      : runScript(script.javascript ?? "", token.variables, name !== undefined);
    this.#complete(token, name === undefined ? {} : { [name]: value });
  }

  #call(token, name, params, onValue) {
    this.waits.call(token, name, params, onValue, (error) => {
      if (!error.executionId) throw error; // the call was refused, so no task has failed
      this.#throwError(token, typeof error.value === "string" ? error.value : error.message);
    });
  }

  #callFunction(token) {
    const { node } = token;
    const onValue = (value) => this.#complete(token, resultFor(node, value));
    this.#call(token, node.function, paramsOf(node, token.variables), onValue);
  }

  #callProcess(token) {
    const { node } = token;
    const { name, input } = childOf(node, token.variables, this.businessKey);
    const catchers = this.#escalationCatchers(token);
    if (catchers.length > 0) {
      const channel = `escalation-${++this.#calls}`;
      input[CALLER] = { channel, catchers: catchers.map(({ code, interrupts }) => ({ code, interrupts })) };
      const subscription = { kind: "escalation", name: channel };
      this.waits.receive(token, node, subscription, true, ({ code }) => this.#escalate(token, code));
    }
    const onValue = (last) => this.#complete(token, resultOfChild(node, last));
    this.#call(token, name, toJson([input], "variables"), onValue);
  }

  // Multi-instance activities.

  #beginLoop(token) {
    const loop = new Loop(token.node.loop, token.variables);
    token.loop = loop;
    if (!loop.hasMore) return this.#endLoop(token);
    do this.#startInstance(token);
    while (loop.hasMore && !token.node.loop.sequential);
  }

  #startInstance(token) {
    const { index, variables } = token.loop.next();
    const instance = new Token(token.node, token, variables);
    instance.isInstance = true;
    instance.index = index;
    this.#agenda.push(instance);
  }

  #endInstance(instance, variables) {
    const { parent } = instance;
    this.#remove(instance);
    if (parent.loop.complete(instance.index, variables)) this.#endLoop(parent);
    else if (parent.loop.hasMore) this.#startInstance(parent);
  }

  #endLoop(token) {
    const { output_collection: name } = token.node.loop;
    if (name) token.outer.assign(name, token.loop.results);
    this.#leave(token);
  }

  // Events.

  #awaitFirstEvent(token) {
    for (const flow of token.node.outgoing) {
      const { target } = this.process.flows[flow];
      this.waits.listen(token, this.process.nodes[target], false, (result) => {
        this.completed.add(token.node.id);
        this.#remove(token);
        this.#spawn(target, token.parent, flow, result);
      });
    }
  }

  /** Has an activity listen for a boundary event, or a scope for an event subprocess's start. */
  #listen(owner, node) {
    try {
      this.waits.listen(owner, node, !node.interrupting, (result) => this.#trigger(owner, node, result));
    } catch (error) {
      throw Object.assign(error, { node });
    }
  }

  #trigger(owner, node, result) {
    if (node.kind === "boundary") {
      if (node.interrupting) this.#remove(owner);
      this.#spawn(node.id, owner.parent, undefined, result);
      return;
    }
    if (node.interrupting) {
      owner.isInterrupted = true;
      this.#clear(owner);
      for (const wait of owner.waits) if (wait.node.kind === "start") this.waits.cancel(wait);
    }
    this.#spawn(node.parent, owner).trigger = { start: node.id, result };
  }

  #throw(token) {
    const { node, parent } = token;
    const { kind, name = null } = node.event ?? {};
    if (kind === "error") return this.#throwError(token, name);
    if (kind === "terminate") {
      this.completed.add(node.id);
      this.#clear(parent);
      return this.#endScope(parent);
    }
    if (kind === "escalation") this.#escalate(token, name);
    if (kind === "message" || kind === "signal") this.waits.send(node, kind, name ?? "");
    if (token.isOver) this.completed.add(node.id);
    else this.#complete(token, {});
  }

  #catch({ node, owner }, code) {
    const names = [node.event.code_variable, node.event.message_variable].filter(Boolean);
    this.#trigger(owner, node, Object.fromEntries(names.map((name) => [name, code])));
  }

  #throwError(token, code) {
    const catcher = firstFor(catchersOf(this.process, token, "error"), code);
    if (!catcher) throw new Uncaught(token.node, code);
    if (token.node.kind === "end") this.completed.add(token.node.id);
    this.#catch(catcher, code);
  }

  /** Those of the calling processes come last, and have no `node`. */
  #escalationCatchers(token) {
    return [...catchersOf(this.process, token, "escalation"), ...(this.caller?.catchers ?? [])];
  }

  #escalate(token, code) {
    const catcher = firstFor(this.#escalationCatchers(token), code);
    if (!catcher) return;
    if (catcher.node) return this.#catch(catcher, code);
    this.waits.send(token.node, "escalation", this.caller.channel, { code });
    if (!catcher.interrupts) return;
    this.#isInterrupted = true;
    this.#remove(this.root);
  }
}
