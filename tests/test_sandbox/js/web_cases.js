// Cases that run both in an activity and in Node, which must give the same results.

const bytes = (text) => new TextEncoder().encode(text);
const text = (data) => new TextDecoder().decode(data);
const sleep = () => new Promise((done) => setTimeout(done, 1));
const from = (...chunks) => ReadableStream.from(chunks);

async function all(stream) {
  const chunks = [];
  for await (const chunk of stream) chunks.push(chunk);
  return chunks;
}

/** How a call ends. A message is ours to word, so a built-in error gives only its name. */
async function outcome(call) {
  try {
    return ["ok", (await call()) ?? null];
  } catch (error) {
    return ["threw", error?.name ?? error];
  }
}

const outcomes = (...calls) => Promise.all(calls.map(outcome));

function controlled(source = {}, strategy = undefined) {
  let controller;
  const stream = new ReadableStream({ ...source, start: (given) => void (controller = given) }, strategy);
  return [stream, controller];
}

/** A WritableStream that notes each call of its sink. */
function recorder(seen, sink = {}, strategy = undefined) {
  const noting = {
    write: (chunk) => void seen.push(["write", chunk]),
    close: () => void seen.push("close"),
    abort: (reason) => void seen.push(["abort", reason]),
  };
  return new WritableStream({ ...noting, ...sink }, strategy);
}

const cases = {
  async "a source is pulled up to its high-water mark"(seen) {
    const stream = new ReadableStream({ pull: (c) => c.enqueue(seen.push(c.desiredSize)) }, { highWaterMark: 3 });
    await sleep();
    seen.push(await stream.getReader().read());
    await sleep();
  },
  async "strategies measure chunks"() {
    const [, sized] = controlled({}, new ByteLengthQueuingStrategy({ highWaterMark: 10 }));
    const [, counted] = controlled({}, new CountQueuingStrategy({ highWaterMark: 10 }));
    for (const controller of [sized, counted]) controller.enqueue(new Uint8Array(4));
    return [sized.desiredSize, counted.desiredSize, await outcome(() => sized.enqueue("no size")), sized.desiredSize];
  },
  "bad arguments are refused": () =>
    outcomes(
      () => new ReadableStream(null),
      () => new ReadableStream({ pull: 1 }),
      () => new ReadableStream({ type: "text" }),
      () => new ReadableStream({ type: "bytes", autoAllocateChunkSize: 0 }),
      () => new ReadableStream({}, { highWaterMark: -1 }),
      () => new ReadableStream().getReader({ mode: "byob" }),
      () => new ReadableStream().pipeTo({}),
      () => new ReadableStream().pipeThrough({}),
      () => new ReadableStreamDefaultController(),
      () => ReadableStream.from(1),
      () => new WritableStream({ type: "bytes" }),
      () => new TransformStream({ readableType: "bytes" }),
      () => new CountQueuingStrategy({}),
      () => new CompressionStream("zip"),
      () => new Blob("text"),
      () => new File([]),
      () => new Event(),
      () => new AbortSignal(),
      () => new FormData().append("a", "b", "name"),
    ),
  async "a closed stream gives its queue first"() {
    const [stream, controller] = controlled();
    controller.enqueue(1);
    controller.close();
    return [await outcomes(() => controller.enqueue(2), () => controller.close()), await all(stream), stream.locked];
  },
  async "an error drops the queue"() {
    const [stream, controller] = controlled();
    controller.enqueue(1);
    controller.error("bad");
    const reader = stream.getReader();
    return outcomes(() => reader.read(), () => reader.closed, () => reader.cancel());
  },
  async "releasing a lock rejects its reads"() {
    const [stream, controller] = controlled();
    const reader = stream.getReader();
    const locked = await outcomes(() => stream.getReader(), () => stream.cancel(), () => stream.tee());
    const read = reader.read();
    reader.releaseLock();
    controller.enqueue(1);
    return [locked, await outcomes(() => read, () => reader.closed, () => stream.getReader().read())];
  },
  async "leaving a loop cancels"(seen) {
    const endless = () => new ReadableStream({ pull: (c) => c.enqueue(1), cancel: () => void seen.push("cancel") });
    for await (const chunk of endless()) if (chunk) break;
    const kept = endless();
    for await (const chunk of kept.values({ preventCancel: true })) if (chunk) break;
    const iterator = from(1, 2).values();
    seen.push(kept.locked, await Promise.all([iterator.next(), iterator.return(7), iterator.next()]));
  },
  async "from is lazy, and ends its generator"(seen) {
    async function* numbers() {
      try {
        for (let n = 0; ; n++) yield seen.push(n);
      } finally {
        seen.push("ended");
      }
    }
    const reader = ReadableStream.from(numbers()).getReader();
    await sleep();
    seen.push("unread");
    await reader.read();
    await reader.cancel();
    seen.push(await all(from(Promise.resolve("a"), "b")));
  },
  async "tee copies chunks, errors and both reasons"(seen) {
    seen.push(await Promise.all(from(1, 2, 3).tee().map(all)));
    const [first, second] = new ReadableStream({ cancel: (reason) => void seen.push(reason) }).tee();
    await Promise.all([second.cancel("b"), first.cancel("a")]);
    const [dropped, kept] = from(1, 2).tee();
    seen.push(await Promise.all([dropped.cancel().then(() => "cancelled"), all(kept)]));
    const failing = new ReadableStream({ pull: (c) => c.error("bad") });
    seen.push(await outcomes(...failing.tee().map((branch) => () => all(branch))));
  },
  async "a byte stream fills the reader's buffers"(seen) {
    const [stream, controller] = controlled({ type: "bytes" });
    const chunk = Uint8Array.of(1, 2, 3, 4, 5);
    controller.enqueue(chunk);
    const reader = stream.getReader({ mode: "byob" });
    const buffer = new Uint16Array(4);
    seen.push([...(await reader.read(buffer)).value], chunk.length, buffer.length);
    const read = reader.read(new Uint8Array(8), { min: 3 });
    controller.enqueue(Uint8Array.of(6));
    controller.enqueue(Uint8Array.of(7));
    seen.push([...(await read).value]);
    const last = reader.read(new Uint8Array(2));
    controller.close();
    controller.byobRequest.respond(0);
    seen.push((await last).done, (await last).value.length);
  },
  async "a byte source answers requests"(seen) {
    let count = 0;
    const pull = ({ byobRequest }) => {
      const { view } = byobRequest;
      view.fill(++count);
      if (count === 2) byobRequest.respondWithNewView(view.subarray(0, 1));
      else byobRequest.respond(3);
    };
    const stream = new ReadableStream({ type: "bytes", autoAllocateChunkSize: 4, pull });
    let reader = stream.getReader();
    seen.push([...(await reader.read()).value], [...(await reader.read()).value]);
    reader.releaseLock();
    reader = stream.getReader({ mode: "byob" });
    seen.push([...(await reader.read(new Uint16Array(2))).value], [...(await reader.read(new Uint8Array(1))).value]);
  },
  async "bytes for a released reader go to the next"() {
    const [stream, controller] = controlled({ type: "bytes" });
    const reader = stream.getReader({ mode: "byob" });
    const read = outcome(() => reader.read(new Uint8Array(4)));
    reader.releaseLock();
    const next = stream.getReader({ mode: "byob" }).read(new Uint8Array(2));
    controller.byobRequest.view[0] = 9;
    controller.byobRequest.respond(1);
    return [await read, [...(await next).value]];
  },
  async "each branch of a byte stream has its own bytes"() {
    const [first, second] = new Blob(["abc"]).stream().tee();
    const reader = first.getReader({ mode: "byob" });
    const { value } = await reader.read(new Uint8Array(9));
    value.fill(0);
    return [value.length, (await all(second)).map(text), (await reader.read(value)).done];
  },
  async "a writer waits for a slow sink"(seen) {
    const write = (chunk) => sleep().then(() => seen.push(chunk));
    const writer = recorder(seen, { write }, { highWaterMark: 2 }).getWriter();
    for (const chunk of "abc") seen.push(writer.desiredSize, void writer.write(chunk) ?? null);
    await writer.ready;
    seen.push("ready");
    await writer.close();
    seen.push(await outcomes(() => writer.close(), () => writer.closed));
  },
  async "abort waits for the write in progress"(seen) {
    const write = (_, { signal }) => sleep().then(() => seen.push(signal.reason));
    const writer = recorder(seen, { write }).getWriter();
    await sleep();
    const calls = [() => writer.write(1), () => writer.write(2), () => writer.abort("stop"), () => writer.closed];
    seen.push(await outcomes(...calls), writer.desiredSize);
  },
  async "a sink's failure errors its stream"(seen) {
    for (const name of ["start", "write", "close"]) {
      const writer = recorder(seen, { [name]: () => Promise.reject(name) }).getWriter();
      seen.push(await outcomes(() => writer.write(1), () => writer.close(), () => writer.closed));
    }
  },
  async "a pipe passes on each kind of end"(seen) {
    const cancel = (reason) => void seen.push(["cancel", reason]);
    for (const options of [{}, { preventClose: true, preventAbort: true, preventCancel: true }]) {
      seen.push(await outcome(() => from(1, 2).pipeTo(recorder(seen), options)));
      const failing = new ReadableStream({ pull: (c) => c.error("source") });
      seen.push(await outcome(() => failing.pipeTo(recorder(seen), options)));
      const endless = new ReadableStream({ pull: (c) => c.enqueue(0), cancel });
      seen.push(await outcome(() => endless.pipeTo(recorder(seen, { write: () => Promise.reject("sink") }), options)));
      const controller = new AbortController();
      const piped = new ReadableStream({ cancel }).pipeTo(recorder([]), { ...options, signal: controller.signal });
      controller.abort("signal");
      seen.push(await outcome(() => piped), endless.locked);
    }
  },
  async "a pipe reads no faster than it writes"() {
    let pulls = 0;
    const source = new ReadableStream({ pull: (c) => c.enqueue(++pulls) }, { highWaterMark: 0 });
    source.pipeTo(new WritableStream({ write: () => new Promise(() => {}) }, { highWaterMark: 3 }));
    await sleep();
    return pulls;
  },
  async "a transform starts, maps and flushes"() {
    const transformer = {
      factor: 2,
      start: (c) => c.enqueue("start"),
      transform(chunk, c) {
        if (chunk !== 2) c.enqueue(chunk * this.factor);
      },
      flush: (c) => c.enqueue("end"),
    };
    return all(from(1, 2, 3).pipeThrough(new TransformStream(transformer)).pipeThrough(new TransformStream()));
  },
  async "a transform waits for its reader"(seen) {
    const { readable, writable } = new TransformStream({ transform: (chunk, c) => c.enqueue(seen.push(chunk)) });
    const writer = writable.getWriter();
    for (const chunk of "ab") writer.write(chunk);
    await sleep();
    seen.push("reading");
    await readable.getReader().read();
    await sleep();
  },
  async "a transform's ends reach both sides"(seen) {
    const endless = () => new ReadableStream({ pull: (c) => c.enqueue(1), cancel: (r) => void seen.push(r?.name ?? r) });
    for (const transform of [() => Promise.reject("bad"), (_, c) => c.terminate(), (_, c) => c.error("told")]) {
      const ending = await outcome(() => all(endless().pipeThrough(new TransformStream({ transform }))));
      await sleep();
      seen.push(ending);
    }
    await endless().pipeThrough(new TransformStream({ cancel: (r) => void seen.push(`cancel ${r}`) })).cancel("enough");
    await sleep();
  },
  async "text streams keep characters whole"() {
    const encoded = await all(from("a\ud83d", "\ude00", "", "\ud83d").pipeThrough(new TextEncoderStream()));
    const single = [...bytes("\ufeffé€😀"), 0xe2].map((byte) => Uint8Array.of(byte));
    const strictly = () => all(from(Uint8Array.of(255)).pipeThrough(new TextDecoderStream("utf-8", { fatal: true })));
    return [encoded.map((chunk) => [...chunk]), await all(from(...single).pipeThrough(new TextDecoderStream())), await outcome(strictly)];
  },
  async "compression goes both ways"(seen) {
    const original = Array.from({ length: 30000 }, (_, n) => n * n).join();
    const expand = (data, format) => new Response(from(data).pipeThrough(new DecompressionStream(format))).text();
    for (const format of ["gzip", "deflate", "deflate-raw"]) {
      const packed = await new Response(from(bytes(original)).pipeThrough(new CompressionStream(format))).bytes();
      seen.push(packed.length < original.length / 2, (await expand(packed, format)) === original);
      seen.push((await outcome(() => expand(packed.subarray(0, 99), format)))[0]);
    }
    const hello = [31, 139, 8, 0, 0, 0, 0, 0, 0, 3, 203, 200, 4, 0, 172, 42, 147, 216, 2, 0, 0, 0];
    seen.push(await expand(Uint8Array.of(...hello, ...hello), "gzip"), (await outcome(() => expand(bytes("plain"), "gzip")))[0]);
  },
  async "blobs and files"() {
    const blob = new Blob(["é", Uint8Array.of(0, 97, 0).subarray(1, 2), new Blob(["bc"]), 1], { type: "Text/X" });
    const file = structuredClone(new Blob([blob], { type: "a/b" }));
    const named = new File([blob], "a.txt", { lastModified: 5 });
    const slice = blob.slice(-3, -1, "x/y");
    return [blob.size, blob.type, await slice.text(), slice.type, await file.text(), file.type, `${named}`, named.name,
      named.lastModified, named instanceof Blob, (await all(new Blob([]).stream())).length];
  },
  async "a form goes to multipart and back"(seen) {
    const form = new FormData();
    for (const [name, value] of [["a", 1], ["gone", ""], ['q"é', "x\ny"], ["a", 2], ["b", 3], ["b", 4], ["empty", ""]]) form.append(name, value);
    form.set("a", "first");
    form.delete("gone");
    form.append("blob", new Blob([Uint8Array.of(13, 10, 45, 45, 255)]));
    form.append("file", new File(["x"], "old", { type: "text/x" }), "new é.txt");
    for (const [name, value] of await new Response(form).formData()) {
      seen.push([name, typeof value === "string" ? value : [value.name, value.type, [...(await value.bytes())]]]);
    }
    const parsed = await new Response(new URLSearchParams("get=1&a=2&a=3")).formData();
    seen.push(parsed instanceof FormData, parsed.get("get"), parsed.getAll("a"), [...parsed.keys()]);
  },
  async "a body is a stream, and takes one"(seen) {
    const response = new Response("hé");
    seen.push(response.body === response.body, response.bodyUsed, (await all(response.body)).map(text), response.bodyUsed);
    seen.push(await outcomes(() => response.text(), () => response.clone(), () => new Response(response.body)));
    const streamed = new Response(from(bytes("a"), bytes("b")));
    seen.push(await streamed.clone().text(), await streamed.clone().text(), await streamed.text());
    seen.push(await outcome(() => new Response(from("text")).text()));
    const request = new Request("http://a.test", { method: "POST", body: from(bytes("c")), duplex: "half" });
    seen.push(await request.clone().text(), await new Request(request).text());
    const blob = await new Response(new Blob(["d"], { type: "text/x" })).blob();
    seen.push(blob.type, await blob.text());
  },
  "listeners are called in order, once each"(seen) {
    const target = new (class extends EventTarget {})();
    const removed = () => seen.push("removed");
    const first = (event) => seen.push([event.detail, event.target === target, event.eventPhase]);
    target.addEventListener("a", first);
    target.addEventListener("a", first);
    target.addEventListener("a", () => target.removeEventListener("a", removed));
    target.addEventListener("a", removed);
    target.addEventListener("a", { handleEvent: (event) => event.preventDefault() }, { once: true });
    target.addEventListener("a", (event) => event.stopImmediatePropagation());
    target.addEventListener("a", () => seen.push("stopped"));
    for (const detail of [1, undefined]) {
      const event = new CustomEvent("a", { detail, cancelable: true });
      seen.push(target.dispatchEvent(event), event.defaultPrevented, event.eventPhase, `${event}`, event.timeStamp > 0);
    }
  },
  "a signal is an event target"(seen) {
    const controller = new AbortController();
    const { signal } = controller;
    signal.addEventListener("abort", (event) => seen.push([event instanceof Event, event.isTrusted]));
    signal.onabort = () => seen.push("replaced");
    signal.onabort = () => seen.push("onabort");
    AbortSignal.any([AbortSignal.any([signal])]).onabort = ({ target }) => seen.push(target.reason);
    controller.abort("why");
    seen.push(signal instanceof EventTarget);
  },
  async "a channel carries copies"() {
    const { port1, port2 } = new MessageChannel();
    const sent = { n: 1 };
    port1.postMessage(sent);
    sent.n = 2;
    const event = await new Promise((resolve) => (port2.onmessage = resolve));
    port1.close();
    return [event.data, event.type];
  },
  async "performance has a clock and marks"() {
    const before = performance.now();
    await sleep();
    performance.mark("a", { startTime: 1 });
    performance.mark("b", { startTime: 3 });
    const isWallClock = Math.abs(performance.timeOrigin + performance.now() - Date.now()) < 5000;
    return [performance.now() > before, isWallClock, performance.measure("m", "a", "b").duration];
  },
};

export default async function runCases() {
  const results = {};
  for (const [name, run] of Object.entries(cases)) {
    const seen = [];
    results[name] = await (async () => (await run(seen)) ?? seen)().catch((error) => `FAILED: ${error}`);
  }
  return JSON.stringify(results);
}
