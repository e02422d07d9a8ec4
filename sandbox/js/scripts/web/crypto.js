// crypto: digests, HMAC and randomness, all computed by the host.
"use strict";
({ callHost, bytesOf }) => {
  const HASHES = ["SHA-1", "SHA-256", "SHA-384", "SHA-512"];
  const secrets = new WeakMap(); // key -> its bytes, in base64

  const nameOf = (algorithm) => String(algorithm?.name ?? algorithm).toUpperCase();
  const unsupported = (message) => new DOMException(message, "NotSupportedError");

  function hashOf(algorithm) {
    if (HASHES.includes(nameOf(algorithm))) return nameOf(algorithm);
    throw unsupported(`The hash must be one of ${HASHES.join(", ")}.`);
  }

  function requireHmac(algorithm) {
    if (nameOf(algorithm) !== "HMAC") throw unsupported("The only key algorithm is HMAC.");
  }

  function digest(hash, data, key) {
    const request = { hash, key, data: bytesOf(data, "The data").toBase64() };
    return Uint8Array.fromBase64(callHost("digest", request));
  }

  function mac(usage, algorithm, key, data) {
    requireHmac(algorithm);
    if (!secrets.has(key)) throw new TypeError("The key must come from crypto.subtle.importKey.");
    if (!key.usages.includes(usage)) {
      throw new DOMException(`The key was not imported for "${usage}".`, "InvalidAccessError");
    }
    return digest(key.algorithm.hash.name, data, secrets.get(key));
  }

  const subtle = {
    digest: async (algorithm, data) => digest(hashOf(algorithm), data).buffer,

    async importKey(format, data, algorithm, extractable, usages) {
      requireHmac(algorithm);
      if (format !== "raw") throw unsupported('The only key format is "raw".');
      if (!usages?.length || usages.some((usage) => usage !== "sign" && usage !== "verify")) {
        throw new DOMException('An HMAC key\'s usages are "sign" and "verify".', "SyntaxError");
      }
      const bytes = bytesOf(data, "The key");
      if (bytes.length === 0) throw new DOMException("The key is empty.", "DataError");
      if (algorithm.length !== undefined && algorithm.length !== bytes.length * 8) {
        const message = `The key has ${bytes.length * 8} bits, but length is ${algorithm.length}.`;
        throw new DOMException(message, "DataError");
      }
      const key = Object.freeze({
        type: "secret",
        extractable: Boolean(extractable),
        algorithm: {
          name: "HMAC",
          hash: { name: hashOf(algorithm.hash) },
          length: bytes.length * 8,
        },
        usages: Object.freeze([...usages]),
      });
      secrets.set(key, bytes.toBase64());
      return key;
    },

    sign: async (algorithm, key, data) => mac("sign", algorithm, key, data).buffer,

    async verify(algorithm, key, signature, data) {
      const expected = mac("verify", algorithm, key, data);
      const given = bytesOf(signature, "The signature");
      // Every byte is compared, so the time taken does not say where they differ.
      const difference = expected.reduce((sum, byte, i) => sum | (byte ^ given[i]), 0);
      return given.length === expected.length && difference === 0;
    },
  };

  function getRandomValues(array) {
    if (!ArrayBuffer.isView(array) || /Float|DataView/.test(array[Symbol.toStringTag])) {
      throw new DOMException("It must be an array of integers.", "TypeMismatchError");
    }
    if (array.byteLength > 65536) {
      throw new DOMException("It must be at most 65,536 bytes.", "QuotaExceededError");
    }
    bytesOf(array).setFromBase64(callHost("entropy", array.byteLength));
    return array;
  }

  function randomUUID() {
    const bytes = getRandomValues(new Uint8Array(16));
    bytes[6] = (bytes[6] & 0x0f) | 0x40; // version 4
    bytes[8] = (bytes[8] & 0x3f) | 0x80;
    return bytes.toHex().replace(/(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
  }

  return { crypto: { subtle, getRandomValues, randomUUID } };
};
