// A run's open steps, and the messages and signals that it sends. Each wait belongs to a token.

import { keyOf } from "stele:bpmn/tasks";
import { evaluate } from "stele:bpmn/expressions";
import { waitsOf } from "stele:bpmn/timers";
import { CancelledError } from "stele:errors";
import { toJson } from "stele:json";
import * as steps from "stele:turns/steps";

const same = (value) => value;

/** One open step. It is also the signal that cancels that step. */
class Wait {
  aborted = false;

  constructor(token, node, kind) {
    this.token = token;
    this.node = node;
    this.kind = kind;
  }

  addEventListener(_, listener) {
    this.listener = listener;
  }

  removeEventListener() {
    this.listener = undefined;
  }
}

export class Waits {
  open = new Set();

  /** `run` has `businessKey`, `act(node, action)` and `stop(error)`. */
  constructor(run) {
    this.run = run;
  }

  #add(token, node, kind, begin, onAnswer) {
    const wait = new Wait(token, node, kind);
    const settle = (action) => (value) => {
      if (!this.#remove(wait)) return;
      if (value instanceof CancelledError) this.run.stop(value);
      else this.run.act(node, () => action(value));
    };
    begin(wait).then(settle(onAnswer), settle(rethrow));
    this.open.add(wait);
    token?.waits.add(wait);
    return wait;
  }

  #remove(wait) {
    wait.token?.waits.delete(wait);
    return this.open.delete(wait);
  }

  cancel(wait) {
    if (!this.#remove(wait)) return;
    wait.aborted = true;
    wait.listener?.();
  }

  call(token, name, params, onAnswer) {
    const { node } = token;
    const json = toJson(params, "variables");
    const begin = (signal) => steps.call(name, json, same, { signal, label: node.label });
    this.#add(token, node, node.kind === "call" ? "call" : "task", begin, onAnswer);
  }

  /** Calls `onEvent(variables)` when the node's event happens: once, or each time. */
  listen(token, node, repeats, onEvent) {
    const { kind, name, key, timer, time } = node.event;
    if (kind === "timer") {
      this.#sleep(token, node, waitsOf(timer, evaluate(time, token.variables)), repeats, onEvent);
    } else if (kind === "signal") this.receive(token, node, { kind, name }, repeats, onEvent);
    else if (kind === "message") {
      const { businessKey } = this.run;
      const value = key ? keyOf(evaluate(key, token.variables)) : businessKey;
      // Such a wait would take the messages of every other run.
      if (key && value === null) throw new Error(`Its correlation key ${key.text} is null. Set it first.`);
      this.receive(token, node, { kind, name, key: value, business_key: businessKey }, repeats, onEvent);
    }
  }

  #sleep(token, node, waits, repeats, onEvent) {
    const { done, value: ms } = waits.next();
    if (done) return;
    this.#add(token, node, "timer", (signal) => steps.sleep(ms, { signal }), () => {
      if (repeats) this.#sleep(token, node, waits, repeats, onEvent);
      onEvent({});
    });
  }

  receive(token, node, subscription, repeats, onEvent) {
    const names = [subscription.name.replace(/[^\w-]|^-/g, "_").slice(0, 200) || "_"];
    const begin = (signal) => steps.receive(names, ({ value }) => value, { signal, subscription });
    const onMessage = (variables) => {
      if (repeats) this.receive(token, node, subscription, repeats, onEvent);
      onEvent(variables);
    };
    const wait = this.#add(token, node, subscription.kind, begin, onMessage);
    Object.assign(wait, { name: subscription.name, onMessage });
  }

  /** Sends a message or a signal to this run's waits and to other runs, or an escalation upward. */
  send(node, kind, name, value = {}) {
    const open = kind === "escalation" ? [] : [...this.open];
    const own = open.filter((wait) => wait.kind === kind && wait.name === name);
    const heard = kind === "message" ? own.slice(0, 1) : own;
    for (const wait of heard) {
      if (!this.open.has(wait)) continue;
      this.cancel(wait);
      wait.onMessage(value);
    }
    if (kind === "message" && heard.length > 0) return;
    // The timer lets the run open its next waits first, so that it cannot miss a quick reply.
    this.#add(undefined, node, "throw", (signal) => steps.sleep(0, { signal }), () => {
      const begin = () => steps.throwEvent(kind, name, toJson(value, "value"), node.label);
      this.#add(undefined, node, "throw", begin, same);
    });
  }
}

function rethrow(error) {
  throw error;
}
