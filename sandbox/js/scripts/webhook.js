// A webhook's globals: an activity's, and calls that start executions and read their results.

import "stele:activity";
import { loadScript } from "stele:builtins";
import { ChildError, callJson, scheduleJson, unwrap } from "stele:calls";
import { callHost, callHostJson, define, log } from "stele:core";
import { show } from "stele:show";

const { Response, contentOf, receive } = loadScript("fetch");
const { forEachChunk, toHost } = loadScript("content");
const MAX_CHUNK = 256 << 10;
const clientErrors = new WeakSet();

export const api = {
  call: (name, params) => unwrap(callHostJson("call", callJson(name, params))),
  schedule(id, name, params, when) {
    callHostJson("schedule", scheduleJson(String(id), name, params, when));
  },
  executionIdCurrent: () => callHost("id"),
  executionIdGenerate: () => callHost("new_id"),
  get: (id) => unwrap(callHost("get", String(id))),
  tryGet(id) {
    const response = callHost("try_get", String(id));
    return response === null ? undefined : unwrap(response);
  },
  getStatus: (id) => callHost("status", String(id)),
  ChildError,
  ChildExecutionError: ChildError,
};

/** For each call style, a function that makes the import for a target's name. */
export const binders = {
  call: (name) => (...params) => api.call(name, params),
  schedule: (name) => (when, ...params) => {
    const id = api.executionIdGenerate();
    api.schedule(id, name, params, when);
    return id;
  },
};

/** The incoming request's `json`. A body that it cannot read is the fault of its sender. */
async function json() {
  try {
    const text = await this.text();
    if (text.length > 256) callHost("check_depth"); // the parser would run out of stack
    return JSON.parse(text);
  } catch (cause) {
    if (cause instanceof InternalError) throw cause;
    const error = new SyntaxError(`The request's body is not usable JSON: ${cause.message}`);
    clientErrors.add(error);
    throw error;
  }
}

function asIncoming(request) {
  const clone = request.clone.bind(request);
  return Object.defineProperties(request, {
    json: { value: json },
    clone: { value: () => asIncoming(clone()) },
  });
}

/** An error whose message names the child. The child's value is in the stack, for the log only. */
function childFailure({ message, value, stack }) {
  const error = new Error(message);
  error.stack = value === undefined ? stack : `The child's error: ${show(value)}\n${stack}`;
  return error;
}

async function respond(main, incoming) {
  const request = asIncoming(receive(incoming));
  let response;
  try {
    response = await main(request);
  } catch (thrown) {
    if (thrown instanceof ChildError) throw childFailure(thrown);
    if (!clientErrors.has(thrown)) throw thrown;
    log("warn", thrown.message);
    response = new Response(`${thrown.message}\n`, { status: 400 });
  }
  if (!(response instanceof Response)) {
    throw new TypeError(`A webhook must return a Response, and this returned ${typeof response}.`);
  }
  return send(response, incoming.method);
}

/** Returns a whole response for the host to send, or sends a streamed one as it is made. */
function send(response, method) {
  const head = { status: response.status, reason: response.statusText, headers: [...response.headers] };
  const content = contentOf(response);
  const whole = content ? content.whole : null;
  if (whole !== undefined) return { ...head, ...toHost(whole) };
  if (method === "HEAD") return content.stream.cancel().then(() => head);
  callHost("send_head", head);
  return forEachChunk(content.stream, (chunk) => {
    for (let at = 0; at < chunk.length; at += MAX_CHUNK) {
      callHost("send_chunk", chunk.subarray(at, at + MAX_CHUNK).toBase64());
    }
  });
}

/** The function to run for a webhook. */
export function serve({ default: main }) {
  return typeof main === "function" && ((incoming) => respond(main, incoming));
}

define({ obelisk: { ...api } });
