// The module `stele` in an app's activity.

import "stele:activity";
import {
  caller,
  common,
  describeErrors,
  load,
  publishers,
  unavailable,
  validated,
} from "stele:app/functions";
import { Run, current, sleep } from "stele:app/runs";
import { sendRequest, unwrapReply } from "stele:core";

caller.call = (declaration) => {
  const name = declaration.deployedName().split(".")[1];
  throw new TypeError(
    `An activity cannot wait for ${name}. Call it from a workflow, start it with ` +
      `${name}.start(…), or run its code here with ${name}.fn(…).`,
  );
};
Run.prototype.result = unavailable("A run's result", "a webhook");
caller.stream = unavailable("A run's stream", "a webhook");

export const api = {
  ...common,
  ...publishers((operation, json) => unwrapReply(sendRequest(`${operation} ${json}`))),
  call: unavailable("call", "a workflow or a webhook"),
  sleep,
  receive: unavailable("receive", "a workflow"),
  continueAsNew: unavailable("continueAsNew", "a workflow"),
  current,
};

/** Loads the app, and returns the function to run. */
export async function bind(importEntry, settings) {
  const own = await load(importEntry, settings);
  describeErrors(own);
  return validated(own);
}
