// Reading a run's stream in a webhook, item by item or as server-sent events.

import { checkOptions, checkText } from "stele:app/arguments";
import { request } from "stele:app/runs";
import { callHost } from "stele:core";
import { stringify } from "stele:json";

const HEADERS = {
  "content-type": "text/event-stream",
  "cache-control": "no-store, no-transform",
  "x-accel-buffering": "no",
  "x-content-type-options": "nosniff",
};

const unread = new Map(); // a body from `toResponse` that has not been read -> where it starts
let lastReader = 0;
let lastEventId;

/** Has `toResponse` resume where the sender of this request left off. */
export function resumeFrom(incoming) {
  lastEventId = () => incoming.headers.get("last-event-id") || undefined;
}

async function* pages(start) {
  const reader = `${++lastReader}`;
  for (;;) {
    const page = await request("stream", { ...start, reader });
    yield page;
    if (page.end) return;
  }
}

/** A page in the format of stele/server/api/streams.py. */
function toEvents({ items, cursor, end }) {
  let text = "";
  for (const item of items) {
    if (item.missed) text += `event: missed\ndata: {"count":${item.missed}}\n\n`;
    text += `id: ${item.cursor}\ndata: ${stringify(item)}\n\n`;
  }
  return end ? `${text}event: end\nid: ${cursor}\ndata: {"outcome_kind":"${end}"}\n\n` : text;
}

/** The items that a run and its steps emit. It ends with the run. */
export class RunStream {
  #start;

  constructor(run, options) {
    const { after } = checkOptions(options, ["after"], "stream");
    const isGiven = after !== undefined && after !== null;
    this.#start = { ...run, after: isGiven ? checkText(after, "The option after") : undefined };
  }

  async *[Symbol.asyncIterator]() {
    for await (const { items } of pages(this.#start)) yield* items;
  }

  toResponse(init = {}) {
    // A browser resumes with the same address, so the header is newer than the option.
    const start = { ...this.#start, after: lastEventId() ?? this.#start.after };
    const source = pages(start);
    async function pull(controller) {
      unread.delete(body);
      const { value: page } = await source.next();
      controller.enqueue(new TextEncoder().encode(toEvents(page)));
      if (page.end) controller.close();
    }
    const body = new ReadableStream({ pull }, { highWaterMark: 0 });
    unread.set(body, start);
    const headers = new Headers(init.headers);
    for (const [name, value] of Object.entries(HEADERS)) {
      if (!headers.has(name)) headers.set(name, value);
    }
    return new Response(body, { ...init, headers });
  }
}

/** Has the server send a run's events itself, so that a long stream holds no guest. */
export async function handOver(response) {
  const start = unread.size > 0 && response instanceof Response && unread.get(response.body);
  if (!start || response.body.locked) return response;
  const { id } = await request("status", start);
  callHost("send_run_stream", { id, after: start.after });
  return new Response(null, response);
}
