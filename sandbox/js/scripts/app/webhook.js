// The module `stele` in an app's webhook.

import { serve } from "stele:webhook";
import { checkText } from "stele:app/arguments";
import { caller, common, load, unavailable } from "stele:app/functions";
import { current, request, sleep } from "stele:app/runs";
import { RunStream, handOver, resumeFrom } from "stele:app/streams";
import { callHost, log } from "stele:core";
import { Failed, Rejected, ValidationError, resultOf } from "stele:errors";
import { argumentsToJson } from "stele:json";

const STATUSES = new Map([
  ["invalid_request", 400],
  ["unknown_execution", 404],
  ["conflict", 409],
  ["too_large", 413],
  ["no_room", 503],
]);

caller.call = async (declaration, input, { signal, ...options } = {}) => {
  signal?.throwIfAborted();
  const run = await caller.start(declaration, input, options);
  try {
    return await run.result({ signal });
  } catch (error) {
    if (signal?.aborted && error === signal.reason) await run.cancel().catch(() => {});
    throw error;
  }
};

caller.stream = (run, options) => new RunStream(run, options);

const elsewhere = "a workflow or an activity";

export const api = {
  ...common,
  emit: unavailable("emit", elsewhere),
  setState: unavailable("setState", elsewhere),
  setTags: unavailable("setTags", elsewhere),
  async call(name, ...params) {
    const fields = {
      function: checkText(name, "A function's name"),
      params: argumentsToJson(params),
    };
    return resultOf(await request("result", { id: await request("submit", fields) }));
  },
  sleep,
  receive: unavailable("receive", "a workflow"),
  continueAsNew: unavailable("continueAsNew", "a workflow"),
  current,
};

/** An error for the sender of the request. Another function's message is only for the log. */
function withoutDetails(failed) {
  const error = new Error(`${failed.executionId ?? "An execution"} failed.`);
  error.stack = `Its error: ${failed.name}: ${failed.message}\n${failed.stack}`;
  return error;
}

/** The status for an error that the request itself is the likely cause of, if it is one. */
function statusOf(thrown) {
  if (thrown instanceof ValidationError) return 400;
  return thrown instanceof Rejected ? STATUSES.get(thrown.code) : undefined;
}

/** The route's parameters, with their percent-encoding decoded. */
function routeParams() {
  const decode = ([name, value]) => {
    try {
      return [name, decodeURIComponent(value)];
    } catch {
      throw new Rejected("invalid_request", `The path's ${name} is not percent-encoded UTF-8.`);
    }
  };
  return Object.fromEntries(Object.entries(callHost("route_params")).map(decode));
}

/** Loads the app, and returns the function to run. */
export async function bind(importEntry, settings) {
  const { handler } = await load(importEntry, settings);
  async function main(incoming) {
    resumeFrom(incoming);
    try {
      return await handOver(await handler(incoming, routeParams()));
    } catch (thrown) {
      if (thrown instanceof Failed) throw withoutDetails(thrown);
      const status = statusOf(thrown);
      if (status === undefined) throw thrown;
      log("warn", thrown.message);
      return new Response(`${thrown.message}\n`, { status });
    }
  }
  return serve({ default: main });
}
