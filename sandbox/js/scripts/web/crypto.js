// crypto: digests and randomness, computed by the host. What needs a key is in subtle.js.
"use strict";
({ callHost, bytesOf, require }) => {
  const HASHES = ["SHA-1", "SHA-256", "SHA-384", "SHA-512"];
  const KEY_METHODS = [
    "generateKey", "importKey", "exportKey", "sign", "verify", "encrypt", "decrypt",
    "deriveBits", "deriveKey", "wrapKey", "unwrapKey",
  ];

  function hashOf(algorithm) {
    const name = String(algorithm?.name ?? algorithm).toUpperCase();
    if (HASHES.includes(name)) return name;
    throw new DOMException(`The hash must be one of ${HASHES.join(", ")}.`, "NotSupportedError");
  }

  /** A hash or, given a key in base64, an HMAC. */
  function digest(hash, data, key) {
    const request = { hash, key, data: bytesOf(data, "The data").toBase64() };
    return Uint8Array.fromBase64(callHost("digest", request));
  }

  class SubtleCrypto {
    async digest(algorithm, data) {
      return digest(hashOf(algorithm), data).buffer;
    }
  }
  for (const name of KEY_METHODS) {
    SubtleCrypto.prototype[name] = async (...args) => require("subtle")[name](...args);
  }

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

  class Crypto {
    subtle = new SubtleCrypto();
  }
  Object.assign(Crypto.prototype, { getRandomValues, randomUUID });

  return { crypto: new Crypto(), Crypto, SubtleCrypto, digest, hashOf };
};
