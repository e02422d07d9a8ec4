// The web APIs of activities and webhooks. Workflows and handlers do not have them.

declare namespace Stele {
  type Bytes = ArrayBuffer | ArrayBufferView;
  type Pairs = Iterable<readonly [string, string]> | Record<string, string>;
  type BodyInit = string | Bytes | URLSearchParams | Blob | FormData | AsyncIterable<Uint8Array> | null;
  type Hash = "SHA-1" | "SHA-256" | "SHA-384" | "SHA-512";
  type Algorithm = string | { name: string; [parameter: string]: unknown };
  type KeyFormat = "raw" | "spki" | "pkcs8";
  type KeyPairName = "Ed25519" | "X25519";

  class Fields {
    get(name: string): string | null;
    has(name: string): boolean;
    set(name: string, value: string): void;
    append(name: string, value: string): void;
    delete(name: string): void;
    forEach(visit: (value: string, name: string) => void): void;
    keys(): IterableIterator<string>;
    values(): IterableIterator<string>;
    entries(): IterableIterator<[string, string]>;
    [Symbol.iterator](): IterableIterator<[string, string]>;
  }

  /** A URL-encoded form also has each field as a property. */
  type Form = FormData & Record<string, string>;

  class Body {
    readonly body: ReadableStream<Uint8Array> | null;
    readonly headers: Headers;
    readonly url: string;
    readonly bodyUsed: boolean;
    text(): Promise<string>;
    json(): Promise<any>;
    bytes(): Promise<Uint8Array>;
    arrayBuffer(): Promise<ArrayBuffer>;
    blob(): Promise<Blob>;
    formData(): Promise<Form>;
    clone(): this;
  }
}

interface RequestInit {
  method?: string;
  headers?: Stele.Pairs;
  body?: Stele.BodyInit;
  signal?: AbortSignal | null;
  duplex?: "half";
  redirect?: "follow" | "manual" | "error";
  cache?: "default" | "force-cache" | "no-cache" | "no-store" | "reload";
}

interface ResponseInit {
  status?: number;
  statusText?: string;
  headers?: Stele.Pairs;
}

declare function fetch(input: string | URL | Request, init?: RequestInit): Promise<Response>;

declare class Headers extends Stele.Fields {
  constructor(init?: Stele.Pairs);
  getSetCookie(): string[];
}

declare class Request extends Stele.Body {
  constructor(input: string | URL | Request, init?: RequestInit);
  readonly method: string;
  readonly signal: AbortSignal;
}

declare class Response extends Stele.Body {
  constructor(body?: Stele.BodyInit, init?: ResponseInit);
  static json(value: unknown, init?: ResponseInit): Response;
  static redirect(location: string | URL, status?: number): Response;
  static error(): Response;
  readonly ok: boolean;
  readonly redirected: boolean;
  readonly status: number;
  readonly statusText: string;
  readonly type: string;
}

declare class URLSearchParams extends Stele.Fields {
  constructor(init?: string | Stele.Pairs);
  readonly size: number;
  getAll(name: string): string[];
  has(name: string, value?: string): boolean;
  delete(name: string, value?: string): void;
  sort(): void;
}

declare class URL {
  constructor(href: string | URL, base?: string | URL);
  static canParse(href: string | URL, base?: string | URL): boolean;
  static parse(href: string | URL, base?: string | URL): URL | null;
  href: string;
  protocol: string;
  username: string;
  password: string;
  host: string;
  hostname: string;
  port: string;
  pathname: string;
  search: string;
  hash: string;
  readonly origin: string;
  readonly searchParams: URLSearchParams;
  toJSON(): string;
}

declare class AbortSignal extends EventTarget {
  private constructor();
  static abort(reason?: unknown): AbortSignal;
  static timeout(milliseconds: number): AbortSignal;
  static any(signals: Iterable<AbortSignal>): AbortSignal;
  readonly aborted: boolean;
  readonly reason: any;
  throwIfAborted(): void;
  onabort: ((event: Event) => unknown) | null;
}

declare class AbortController {
  readonly signal: AbortSignal;
  abort(reason?: unknown): void;
}

declare class DOMException extends Error {
  constructor(message?: string, name?: string);
}

declare class TextEncoder {
  readonly encoding: string;
  encode(text?: string): Uint8Array;
  encodeInto(text: string, destination: Uint8Array): { read: number; written: number };
}

declare class TextDecoder {
  constructor(label?: string, options?: { fatal?: boolean; ignoreBOM?: boolean });
  readonly encoding: string;
  decode(source?: Stele.Bytes, options?: { stream?: boolean }): string;
}

type KeyUsage =
  | "sign" | "verify" | "encrypt" | "decrypt"
  | "deriveKey" | "deriveBits" | "wrapKey" | "unwrapKey";

interface JsonWebKey {
  kty?: string; alg?: string; use?: string; key_ops?: string[]; ext?: boolean; crv?: string;
  k?: string; x?: string; y?: string; n?: string; e?: string;
  d?: string; p?: string; q?: string; dp?: string; dq?: string; qi?: string;
}

declare class CryptoKey {
  private constructor();
  readonly type: "secret" | "public" | "private";
  readonly extractable: boolean;
  readonly usages: KeyUsage[];
  readonly algorithm: {
    name: string;
    hash?: { name: Stele.Hash };
    length?: number;
    namedCurve?: string;
    modulusLength?: number;
    publicExponent?: Uint8Array;
  };
}

interface CryptoKeyPair {
  publicKey: CryptoKey;
  privateKey: CryptoKey;
}

declare class SubtleCrypto {
  private constructor();
  digest(hash: Stele.Hash | { name: Stele.Hash }, data: Stele.Bytes): Promise<ArrayBuffer>;
  generateKey(
    algorithm:
      | Stele.KeyPairName
      | { name: Stele.KeyPairName }
      | { name: string; namedCurve: string }
      | { name: string; modulusLength: number; publicExponent: Uint8Array; hash: Stele.Algorithm },
    extractable: boolean,
    usages: readonly KeyUsage[],
  ): Promise<CryptoKeyPair>;
  generateKey(algorithm: Stele.Algorithm, extractable: boolean, usages: readonly KeyUsage[]): Promise<CryptoKey>;
  importKey(
    format: Stele.KeyFormat | "jwk",
    key: Stele.Bytes | JsonWebKey,
    algorithm: Stele.Algorithm,
    extractable: boolean,
    usages: readonly KeyUsage[],
  ): Promise<CryptoKey>;
  exportKey(format: "jwk", key: CryptoKey): Promise<JsonWebKey>;
  exportKey(format: Stele.KeyFormat, key: CryptoKey): Promise<ArrayBuffer>;
  sign(algorithm: Stele.Algorithm, key: CryptoKey, data: Stele.Bytes): Promise<ArrayBuffer>;
  verify(algorithm: Stele.Algorithm, key: CryptoKey, signature: Stele.Bytes, data: Stele.Bytes): Promise<boolean>;
  encrypt(algorithm: Stele.Algorithm, key: CryptoKey, data: Stele.Bytes): Promise<ArrayBuffer>;
  decrypt(algorithm: Stele.Algorithm, key: CryptoKey, data: Stele.Bytes): Promise<ArrayBuffer>;
  deriveBits(algorithm: Stele.Algorithm, key: CryptoKey, length?: number | null): Promise<ArrayBuffer>;
  deriveKey(
    algorithm: Stele.Algorithm,
    key: CryptoKey,
    derived: Stele.Algorithm,
    extractable: boolean,
    usages: readonly KeyUsage[],
  ): Promise<CryptoKey>;
  wrapKey(
    format: Stele.KeyFormat | "jwk",
    key: CryptoKey,
    wrappingKey: CryptoKey,
    algorithm: Stele.Algorithm,
  ): Promise<ArrayBuffer>;
  unwrapKey(
    format: Stele.KeyFormat | "jwk",
    wrapped: Stele.Bytes,
    unwrappingKey: CryptoKey,
    algorithm: Stele.Algorithm,
    unwrapped: Stele.Algorithm,
    extractable: boolean,
    usages: readonly KeyUsage[],
  ): Promise<CryptoKey>;
}

declare class Crypto {
  private constructor();
  readonly subtle: SubtleCrypto;
  getRandomValues<View extends ArrayBufferView>(array: View): View;
  randomUUID(): string;
}

declare const crypto: Crypto;

interface Uint8Array {
  toBase64(options?: { alphabet?: "base64" | "base64url"; omitPadding?: boolean }): string;
  toHex(): string;
}

interface Uint8ArrayConstructor {
  fromBase64(text: string, options?: { alphabet?: "base64" | "base64url" }): Uint8Array;
  fromHex(text: string): Uint8Array;
}

declare function setTimeout(run: (...args: any[]) => void, ms?: number, ...args: any[]): number;
declare function setInterval(run: (...args: any[]) => void, ms?: number, ...args: any[]): number;
declare function clearTimeout(timer: number | undefined): void;
declare function clearInterval(timer: number | undefined): void;
declare function queueMicrotask(run: () => void): void;
declare function structuredClone<Value>(value: Value, options?: { transfer?: ArrayBuffer[] }): Value;
declare function atob(base64: string): string;
declare function btoa(binary: string): string;
