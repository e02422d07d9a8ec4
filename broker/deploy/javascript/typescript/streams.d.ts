// Streams, blobs, forms and events, for activities and webhooks.

declare namespace Stele {
  type ReadResult<Chunk> = { done: false; value: Chunk } | { done: true; value: Chunk | undefined };
  type CompressionFormat = "gzip" | "deflate" | "deflate-raw";
  type Listener = ((event: any) => unknown) | { handleEvent(event: any): unknown };

  interface Source<Controller> {
    start?(controller: Controller): unknown;
    pull?(controller: Controller): unknown;
    cancel?(reason: any): unknown;
  }

  class Reader {
    readonly closed: Promise<void>;
    cancel(reason?: unknown): Promise<void>;
    releaseLock(): void;
  }

  class Controller<Chunk> {
    protected constructor();
    readonly desiredSize: number | null;
    enqueue(chunk: Chunk): void;
    error(error?: unknown): void;
  }

  class Transform<In, Out> {
    readonly writable: WritableStream<In>;
    readonly readable: ReadableStream<Out>;
  }

  interface PerformanceEntry {
    readonly name: string;
    readonly entryType: "mark" | "measure";
    readonly startTime: number;
    readonly duration: number;
    readonly detail: any;
  }

  type UrlComponent =
    | "protocol" | "username" | "password" | "hostname" | "port" | "pathname" | "search" | "hash";
  type UrlParts = Partial<Record<UrlComponent | "baseURL", string>>;
  type UrlMatch = Record<UrlComponent, { input: string; groups: Record<string, string | undefined> }>;
}

interface QueuingStrategy<Chunk = any> {
  highWaterMark?: number;
  size?(chunk: Chunk): number;
}

interface StreamPipeOptions {
  preventAbort?: boolean;
  preventCancel?: boolean;
  preventClose?: boolean;
  signal?: AbortSignal;
}

declare class CountQueuingStrategy {
  constructor(init: { highWaterMark: number });
  readonly highWaterMark: number;
  size(): number;
}

declare class ByteLengthQueuingStrategy {
  constructor(init: { highWaterMark: number });
  readonly highWaterMark: number;
  size(chunk: ArrayBufferView): number;
}

declare class ReadableStream<Chunk = any> {
  constructor(
    source?: Stele.Source<ReadableStreamDefaultController<Chunk>> & { type?: undefined },
    strategy?: QueuingStrategy<Chunk>,
  );
  constructor(
    source: Stele.Source<ReadableByteStreamController> & { type: "bytes"; autoAllocateChunkSize?: number },
    strategy?: { highWaterMark?: number },
  );
  static from<Chunk>(chunks: AsyncIterable<Chunk> | Iterable<Chunk | Promise<Chunk>>): ReadableStream<Chunk>;
  readonly locked: boolean;
  cancel(reason?: unknown): Promise<void>;
  getReader(options: { mode: "byob" }): ReadableStreamBYOBReader;
  getReader(): ReadableStreamDefaultReader<Chunk>;
  pipeThrough<Out>(transform: Stele.Transform<Chunk, Out>, options?: StreamPipeOptions): ReadableStream<Out>;
  pipeTo(destination: WritableStream<Chunk>, options?: StreamPipeOptions): Promise<void>;
  tee(): [ReadableStream<Chunk>, ReadableStream<Chunk>];
  values(options?: { preventCancel?: boolean }): AsyncIterableIterator<Chunk>;
  [Symbol.asyncIterator](): AsyncIterableIterator<Chunk>;
}

declare class ReadableStreamDefaultReader<Chunk = any> extends Stele.Reader {
  constructor(stream: ReadableStream<Chunk>);
  read(): Promise<Stele.ReadResult<Chunk>>;
}

declare class ReadableStreamBYOBReader extends Stele.Reader {
  constructor(stream: ReadableStream<Uint8Array>);
  read<View extends ArrayBufferView>(view: View, options?: { min?: number }): Promise<Stele.ReadResult<View>>;
}

declare class ReadableStreamDefaultController<Chunk = any> extends Stele.Controller<Chunk> {
  close(): void;
}

declare class ReadableByteStreamController extends Stele.Controller<ArrayBufferView> {
  readonly byobRequest: ReadableStreamBYOBRequest | null;
  close(): void;
}

declare class ReadableStreamBYOBRequest {
  private constructor();
  readonly view: Uint8Array | null;
  respond(bytesWritten: number): void;
  respondWithNewView(view: ArrayBufferView): void;
}

declare class WritableStream<Chunk = any> {
  constructor(
    sink?: {
      start?(controller: WritableStreamDefaultController): unknown;
      write?(chunk: Chunk, controller: WritableStreamDefaultController): unknown;
      close?(): unknown;
      abort?(reason: any): unknown;
    },
    strategy?: QueuingStrategy<Chunk>,
  );
  readonly locked: boolean;
  abort(reason?: unknown): Promise<void>;
  close(): Promise<void>;
  getWriter(): WritableStreamDefaultWriter<Chunk>;
}

declare class WritableStreamDefaultWriter<Chunk = any> {
  constructor(stream: WritableStream<Chunk>);
  readonly closed: Promise<void>;
  readonly ready: Promise<void>;
  readonly desiredSize: number | null;
  write(chunk: Chunk): Promise<void>;
  close(): Promise<void>;
  abort(reason?: unknown): Promise<void>;
  releaseLock(): void;
}

declare class WritableStreamDefaultController {
  private constructor();
  readonly signal: AbortSignal;
  error(error?: unknown): void;
}

declare class TransformStream<In = any, Out = any> extends Stele.Transform<In, Out> {
  constructor(
    transformer?: {
      start?(controller: TransformStreamDefaultController<Out>): unknown;
      transform?(chunk: In, controller: TransformStreamDefaultController<Out>): unknown;
      flush?(controller: TransformStreamDefaultController<Out>): unknown;
      cancel?(reason: any): unknown;
    },
    writableStrategy?: QueuingStrategy<In>,
    readableStrategy?: QueuingStrategy<Out>,
  );
}

declare class TransformStreamDefaultController<Chunk = any> extends Stele.Controller<Chunk> {
  terminate(): void;
}

declare class TextEncoderStream extends Stele.Transform<string, Uint8Array> {
  readonly encoding: string;
}

declare class TextDecoderStream extends Stele.Transform<Stele.Bytes, string> {
  constructor(label?: string, options?: { fatal?: boolean; ignoreBOM?: boolean });
  readonly encoding: string;
  readonly fatal: boolean;
  readonly ignoreBOM: boolean;
}

declare class CompressionStream extends Stele.Transform<Stele.Bytes, Uint8Array> {
  constructor(format: Stele.CompressionFormat);
}

declare class DecompressionStream extends Stele.Transform<Stele.Bytes, Uint8Array> {
  constructor(format: Stele.CompressionFormat);
}

declare class Blob {
  constructor(
    parts?: Array<string | Stele.Bytes | Blob>,
    options?: { type?: string; endings?: "transparent" | "native" },
  );
  readonly size: number;
  readonly type: string;
  slice(start?: number, end?: number, type?: string): Blob;
  text(): Promise<string>;
  bytes(): Promise<Uint8Array>;
  arrayBuffer(): Promise<ArrayBuffer>;
  stream(): ReadableStream<Uint8Array>;
}

declare class File extends Blob {
  constructor(
    parts: Array<string | Stele.Bytes | Blob>,
    name: string,
    options?: { type?: string; lastModified?: number },
  );
  readonly name: string;
  readonly lastModified: number;
}

declare class FormData {
  append(name: string, value: string | Blob, filename?: string): void;
  set(name: string, value: string | Blob, filename?: string): void;
  delete(name: string): void;
  get(name: string): string | File | null;
  getAll(name: string): Array<string | File>;
  has(name: string): boolean;
  forEach(visit: (value: string | File, name: string) => void): void;
  keys(): IterableIterator<string>;
  values(): IterableIterator<string | File>;
  entries(): IterableIterator<[string, string | File]>;
  [Symbol.iterator](): IterableIterator<[string, string | File]>;
}

interface EventInit {
  bubbles?: boolean;
  cancelable?: boolean;
  composed?: boolean;
}

declare class Event {
  constructor(type: string, init?: EventInit);
  readonly type: string;
  readonly target: EventTarget | null;
  readonly currentTarget: EventTarget | null;
  readonly bubbles: boolean;
  readonly cancelable: boolean;
  readonly composed: boolean;
  readonly defaultPrevented: boolean;
  readonly eventPhase: number;
  readonly isTrusted: boolean;
  readonly timeStamp: number;
  composedPath(): EventTarget[];
  preventDefault(): void;
  stopPropagation(): void;
  stopImmediatePropagation(): void;
}

declare class CustomEvent<Detail = any> extends Event {
  constructor(type: string, init?: EventInit & { detail?: Detail });
  readonly detail: Detail;
}

declare class MessageEvent<Data = any> extends Event {
  constructor(type: string, init?: EventInit & { data?: Data; origin?: string; lastEventId?: string });
  readonly data: Data;
  readonly origin: string;
  readonly lastEventId: string;
}

declare class ErrorEvent extends Event {
  constructor(type: string, init?: Partial<Omit<ErrorEvent, keyof Event>> & EventInit);
  readonly message: string;
  readonly filename: string;
  readonly lineno: number;
  readonly colno: number;
  readonly error: any;
}

declare class PromiseRejectionEvent extends Event {
  constructor(type: string, init: EventInit & { promise: Promise<unknown>; reason?: unknown });
  readonly promise: Promise<unknown>;
  readonly reason: any;
}

declare class EventTarget {
  addEventListener(
    type: string,
    listener: Stele.Listener | null,
    options?: boolean | { capture?: boolean; once?: boolean; passive?: boolean; signal?: AbortSignal },
  ): void;
  removeEventListener(type: string, listener: Stele.Listener | null, options?: boolean | { capture?: boolean }): void;
  dispatchEvent(event: Event): boolean;
}

declare class MessagePort extends EventTarget {
  private constructor();
  onmessage: ((event: MessageEvent) => unknown) | null;
  postMessage(message: unknown, transfer?: ArrayBuffer[]): void;
  start(): void;
  close(): void;
}

declare class MessageChannel {
  readonly port1: MessagePort;
  readonly port2: MessagePort;
}

declare class Performance extends EventTarget {
  readonly timeOrigin: number;
  now(): number;
  mark(name: string, options?: { startTime?: number; detail?: unknown }): Stele.PerformanceEntry;
  measure(
    name: string,
    start?: string | { start?: string | number; end?: string | number; duration?: number; detail?: unknown },
    end?: string,
  ): Stele.PerformanceEntry;
  getEntries(): Stele.PerformanceEntry[];
  getEntriesByName(name: string, type?: string): Stele.PerformanceEntry[];
  getEntriesByType(type: string): Stele.PerformanceEntry[];
  clearMarks(name?: string): void;
  clearMeasures(name?: string): void;
}

interface URLPattern extends Readonly<Record<Stele.UrlComponent, string>> {}
declare class URLPattern {
  constructor(pattern?: string | Stele.UrlParts, options?: { ignoreCase?: boolean });
  constructor(pattern: string, baseURL: string, options?: { ignoreCase?: boolean });
  readonly hasRegExpGroups: boolean;
  test(url?: string | URL | Stele.UrlParts, baseURL?: string): boolean;
  exec(url?: string | URL | Stele.UrlParts, baseURL?: string): Stele.UrlMatch | null;
}

declare const performance: Performance;
declare const navigator: { readonly userAgent: string };
declare const self: typeof globalThis;
declare function reportError(error: unknown): void;
