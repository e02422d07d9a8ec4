// The steps that run a child, or start an independent execution.

import { resultOf } from "stele:errors";
import { stringify } from "stele:json";
import { alone, live, openReceives, refuse, state, warn } from "stele:turns/state";
import { PROMISE_ARGUMENTS, Step, StepPromise, refusalOf } from "stele:turns/step";

const { construct } = Reflect;
const quotedNames = { __proto__: null };

/** A function's name as JSON. They are kept, as `stringify` takes a tenth of a step's time. */
export const nameJson = (name) => (quotedNames[name] ??= stringify(name));

/** The members of a call's operation that follow its params. */
function optionsJson(options) {
  if (options?.label !== undefined) return `,${options.priority ?? null},"${options.label}"`;
  return options?.priority === undefined ? "" : `,${options.priority}`;
}

/** Makes an ordinary step of the call that was alone. */
function endAlone() {
  const step = new Call(alone.name, alone.params, resultOf, optionsJson(alone.options));
  step.adopt(alone.promise);
  alone.promise = undefined;
  step.watchers = alone.watchers;
  step.watchedAt = state.racesEnded;
  step.enqueue();
  step.signal = alone.options?.signal;
  if (step.signal) step.listen();
  return step;
}
alone.end = endAlone;

/** A child. Once the host has it, a cancel takes effect when the host answers. */
export class Call extends Step {
  constructor(name, params, read, last) {
    super();
    this.name = name;
    this.params = params;
    this.read = read;
    this.last = last;
    state.openCalls += 1;
    if (state.cancellation !== undefined) this.followsCancel = state.interrupted === undefined;
  }

  operation() {
    const { params } = this;
    this.params = undefined;
    return '["call",' + this.number + "," + nameJson(this.name) + "," + params + this.last + "]";
  }

  /** Returns whether it has stopped already, as it had not started. */
  stop(reason) {
    if (!live.has(this.number)) return false;
    if (!this.isSent) {
      live.delete(this.number);
      state.openCalls -= 1;
      return true;
    }
    if (!this.stopping) state.unsent.push(`["cancel",${this.number}]`);
    this.stopping = { reason };
    return false;
  }

  abort(reason) {
    if (this.stop(reason)) this.reject(reason);
  }

  interrupt() {
    if (this.stop(state.cancellation)) state.interrupted.push(this);
  }

  settle(answer) {
    state.openCalls -= 1;
    this.release();
    const { stopping } = this;
    // A step that beat its cancel gives its result, so that the code knows what to undo.
    if (stopping && !(answer.outcome && "ok" in answer.outcome)) {
      if (state.interrupted) state.interrupted.push(this);
      else this.reject(stopping.reason);
      return;
    }
    if (answer.refused) return this.reject(refusalOf(answer));
    if (this.wasPassedOver && !("ok" in answer.outcome)) {
      warn(
        `The retry did not run ${answer.id} again, as it may be part of an async function that ` +
          "lost a race. To let a retry tell, race steps and sleeps directly, or use a signal.",
      );
    }
    try {
      this.resolve(this.read(answer));
    } catch (error) {
      this.reject(error);
    }
  }
}

/** The start of an independent execution, which cannot be cancelled once the host has it. */
class Start extends Call {
  operation() {
    return `["start",${this.number},${nameJson(this.name)},${this.params}${this.last}]`;
  }

  stop(reason) {
    return !this.isSent && super.stop(reason);
  }
}

/** Starts a child. `params` is JSON. The promise has what `read(answer)` returns or throws. */
export function call(name, params, read, options) {
  if (!state.hasBegun || state.isUnwinding) refuse(name);
  const isIdle = live.size === 0 && openReceives.size === 0 && state.openLosers === 0;
  const isAlone = isIdle && !alone.promise && state.unsent.length === 0;
  const isPlain = options === undefined || options.label !== undefined;
  if (isAlone && isPlain && read === resultOf && state.cancellation === undefined) {
    alone.options = options;
    alone.name = name;
    alone.params = params;
    alone.watchers = 0;
    return (alone.promise = construct(Promise, PROMISE_ARGUMENTS, StepPromise));
  }
  return new Call(name, params, read, optionsJson(options)).begin(options?.signal);
}

/** Starts an independent execution, as `call` starts a child. */
export function start(name, params, read, options) {
  if (!state.hasBegun || state.isUnwinding) refuse(name);
  return new Start(name, params, read, `,${stringify(options)}`).begin();
}
