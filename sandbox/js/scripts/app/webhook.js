// The module `stele` in an app's webhook.

import { serve } from "stele:webhook";
import { checkText } from "stele:app/arguments";
import { caller, common, load, unavailable } from "stele:app/functions";
import { current, request, sleep } from "stele:app/runs";
import { callHost } from "stele:core";
import { Failed, resultOf } from "stele:errors";
import { argumentsToJson } from "stele:json";

caller.call = async (declaration, input, { signal, ...options }) => {
  signal?.throwIfAborted();
  const run = await caller.start(declaration, input, options);
  try {
    return await run.result({ signal });
  } catch (error) {
    if (signal?.aborted && error === signal.reason) await run.cancel().catch(() => {});
    throw error;
  }
};

const elsewhere = "a workflow or an activity";

export const api = {
  ...common,
  emit: unavailable("emit", elsewhere),
  setState: unavailable("setState", elsewhere),
  setTags: unavailable("setTags", elsewhere),
  async call(name, ...params) {
    const fields = { function: checkText(name, "A function's name"), params: argumentsToJson(params) };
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

/** Loads the app, and returns the function to run. */
export async function bind(importEntry, settings) {
  const { handler } = await load(importEntry, settings);
  async function main(incoming) {
    try {
      return await handler(incoming, callHost("route_params"));
    } catch (thrown) {
      throw thrown instanceof Failed ? withoutDetails(thrown) : thrown;
    }
  }
  return serve({ default: main });
}
