// The methods of crypto.subtle that use keys. This checks the arguments, and the host computes.
"use strict";
({ callHost, bytesOf, require }) => {
  const SIGNS = { public: ["verify"], private: ["sign"] };
  const DERIVES = ["deriveKey", "deriveBits"];
  const AGREES = { public: [], private: DERIVES };
  const CIPHERS = ["encrypt", "decrypt", "wrapKey", "unwrapKey"];
  // Each algorithm's JWK key type, and the usages of each type of key that it has.
  const ALGORITHMS = {
    "RSASSA-PKCS1-v1_5": { kty: "RSA", ...SIGNS },
    "RSA-PSS": { kty: "RSA", ...SIGNS },
    "RSA-OAEP": { kty: "RSA", public: ["encrypt", "wrapKey"], private: ["decrypt", "unwrapKey"] },
    ECDSA: { kty: "EC", ...SIGNS },
    ECDH: { kty: "EC", ...AGREES },
    Ed25519: { kty: "OKP", ...SIGNS },
    X25519: { kty: "OKP", ...AGREES },
    HMAC: { kty: "oct", secret: ["sign", "verify"] },
    "AES-GCM": { kty: "oct", secret: CIPHERS },
    "AES-CBC": { kty: "oct", secret: CIPHERS },
    "AES-KW": { kty: "oct", secret: ["wrapKey", "unwrapKey"] },
    PBKDF2: { secret: DERIVES },
    HKDF: { secret: DERIVES },
  };
  const NAMES = Object.keys(ALGORITHMS);
  const USAGES = [...CIPHERS, ...DERIVES, "sign", "verify"];
  const FORMATS = ["raw", "spki", "pkcs8", "jwk"];
  const CURVES = ["P-256", "P-384", "P-521"];
  const TAG_LENGTHS = [32, 64, 96, 104, 112, 120, 128];
  const JWK_MEMBERS = ["n", "e", "d", "p", "q", "dp", "dq", "qi", "x", "y"];
  const BASE64URL = { alphabet: "base64url", omitPadding: true };

  // What each key really is, out of reach of logs and of changes to its properties.
  const states = new WeakMap();

  class CryptoKey {
    constructor() {
      throw new TypeError("A CryptoKey comes from a method of crypto.subtle, such as importKey.");
    }

    get [Symbol.toStringTag]() {
      return "CryptoKey";
    }
  }

  function fail(name, message) {
    throw new DOMException(message, name);
  }

  // Arguments.

  function oneOf(allowed, value, what, errorName = "NotSupportedError") {
    if (allowed.includes(value)) return value;
    const message = `${what} must be one of ${allowed.join(", ")}.`;
    if (errorName === "TypeError") throw new TypeError(message);
    return fail(errorName, message);
  }

  function nameOf(algorithm) {
    const given = typeof algorithm === "string" ? algorithm : required(algorithm, "name");
    const name = NAMES.find((known) => known.toUpperCase() === `${given}`.toUpperCase());
    if (name) return name;
    return fail("NotSupportedError", `${given} is not supported. These are: ${NAMES.join(", ")}.`);
  }

  function required(algorithm, member) {
    if (algorithm?.[member] === undefined) throw new TypeError(`The algorithm needs "${member}".`);
    return algorithm[member];
  }

  function integer(value, what) {
    const number = Math.trunc(Number(value));
    if (number >= 0 && number < 2 ** 32) return number;
    throw new TypeError(`${what} must be an integer from 0 to 4294967295.`);
  }

  const base64 = (source, what) => bytesOf(source, what).toBase64();
  const bytesMember = (algorithm, member) => base64(required(algorithm, member), member);
  const integerMember = (algorithm, member) => integer(required(algorithm, member), member);
  const hashMember = (algorithm) => require("crypto").hashOf(required(algorithm, "hash"));
  const toBuffer = (text) => Uint8Array.fromBase64(text).buffer;

  function usagesOf(usages, allowed, name) {
    if (typeof usages !== "object" || usages === null) {
      throw new TypeError("The usages must be an array.");
    }
    const unique = [...new Set(usages)];
    for (const usage of unique) oneOf(USAGES, usage, "A usage", "TypeError");
    const wrong = unique.find((usage) => !allowed.includes(usage));
    if (wrong) fail("SyntaxError", `This ${name} key cannot have the usage "${wrong}".`);
    return unique;
  }

  function stateOf(key) {
    if (!states.has(key)) throw new TypeError("The key must be a CryptoKey.");
    return states.get(key);
  }

  /** Returns a key's state, if the key may be used in this way. */
  function usable(key, algorithm, usage) {
    const name = nameOf(algorithm);
    const state = stateOf(key);
    if (state.name !== name) fail("InvalidAccessError", `The key is for ${state.name}, not ${name}.`);
    if (!state.usages.includes(usage)) {
      fail("InvalidAccessError", `The key's usages do not include "${usage}".`);
    }
    return state;
  }

  function compute(action, { name, hash, namedCurve, type, key }, members) {
    const request = { action, name, hash, namedCurve, key, private: type === "private" };
    const reply = callHost(action === "import" ? "import_key" : "subtle", { ...request, ...members });
    return "value" in reply ? reply.value : fail(reply.name, reply.message);
  }

  // Keys.

  /** The part of a key's state that its algorithm fixes. */
  function kindOf(algorithm) {
    const name = nameOf(algorithm);
    const { kty } = ALGORITHMS[name];
    if (kty === "RSA" || name === "HMAC") return { name, hash: hashMember(algorithm) };
    if (kty !== "EC") return { name };
    return { name, namedCurve: oneOf(CURVES, required(algorithm, "namedCurve"), "namedCurve") };
  }

  function createKey(state) {
    const { name, type, usages, hash, publicExponent } = state;
    if (type !== "public" && usages.length === 0) {
      fail("SyntaxError", `A ${type} key needs at least one usage.`);
    }
    const algorithm = { name };
    for (const member of ["modulusLength", "namedCurve", "length"]) {
      if (state[member] !== undefined) algorithm[member] = state[member];
    }
    if (publicExponent) algorithm.publicExponent = Uint8Array.fromBase64(publicExponent);
    if (hash) algorithm.hash = { name: hash };
    const key = Object.create(CryptoKey.prototype);
    Object.assign(key, { type, extractable: state.extractable, algorithm, usages: [...usages] });
    states.set(key, state);
    return Object.freeze(key);
  }

  /** The bits of a secret key that is generated or derived. */
  function secretLength(algorithm) {
    const { name, hash } = kindOf(algorithm);
    if (name.startsWith("AES")) {
      return oneOf([128, 192, 256], integerMember(algorithm, "length"), "length", "OperationError");
    }
    if (name === "HKDF" || name === "PBKDF2") return null;
    if (name !== "HMAC") fail("NotSupportedError", `A key for ${name} cannot be derived.`);
    if (algorithm.length === undefined) return hash === "SHA-1" || hash === "SHA-256" ? 512 : 1024;
    const length = integerMember(algorithm, "length");
    if (length > 0 && length % 8 === 0) return length;
    return fail("OperationError", "An HMAC key's length must be a positive multiple of 8.");
  }

  function generateKey(algorithm, extractable, usages) {
    const kind = kindOf(algorithm);
    const rules = ALGORITHMS[kind.name];
    if (!rules.kty) fail("NotSupportedError", `A key for ${kind.name} is imported, not generated.`);
    if (rules.secret) {
      const bytes = new Uint8Array(secretLength(algorithm) / 8);
      require("crypto").crypto.getRandomValues(bytes);
      return importKey("raw", bytes, algorithm, extractable, usages);
    }
    const wanted = usagesOf(usages, [...rules.public, ...rules.private], kind.name);
    const size = rules.kty === "RSA" && {
      modulusLength: integerMember(algorithm, "modulusLength"),
      publicExponent: bytesMember(algorithm, "publicExponent"),
    };
    const [publicPart, privatePart] = compute("generate", kind, size);
    const create = (type, part, canExport) => {
      const own = wanted.filter((usage) => rules[type].includes(usage));
      return createKey({ ...kind, ...part, type, extractable: canExport, usages: own });
    };
    return {
      publicKey: create("public", publicPart, true),
      privateKey: create("private", privatePart, Boolean(extractable)),
    };
  }

  /** The `alg` of a key's JWK, where the standard fixes one. */
  function jwkAlgorithm({ name, hash, length }) {
    const bits = hash?.slice(4);
    if (name === "RSA-OAEP") return bits === "1" ? name : `${name}-${bits}`;
    if (name.startsWith("AES")) return `A${length}${name.slice(4)}`;
    const prefix = { "RSASSA-PKCS1-v1_5": "RS", "RSA-PSS": "PS", HMAC: "HS" }[name];
    return prefix && prefix + bits;
  }

  const jwkCurve = ({ name, namedCurve }) => (ALGORITHMS[name].kty === "OKP" ? name : namedCurve);

  function checkJwk(jwk, state) {
    const expect = (member, ...values) => {
      if (values[0] === undefined || values.includes(jwk[member])) return;
      fail("DataError", `The JWK's "${member}" must be "${values[0]}" for this algorithm.`);
    };
    const { name, usages, namedCurve } = state;
    expect("kty", ALGORITHMS[name].kty);
    expect("crv", jwkCurve(state));
    expect("alg", jwkAlgorithm(state), undefined);
    if (name === "Ed25519") expect("alg", "Ed25519", "EdDSA", undefined);
    if (name === "ECDSA") expect("alg", `ES${namedCurve.slice(2).replace("521", "512")}`, undefined);
    const signs = usages.includes("sign") || usages.includes("verify");
    if (usages.length > 0) expect("use", signs ? "sig" : "enc", undefined);
    if (jwk.key_ops && !usages.every((usage) => jwk.key_ops.includes(usage))) {
      fail("DataError", 'The JWK\'s "key_ops" do not include all the usages.');
    }
    if (jwk.ext === false && state.extractable) fail("DataError", "The JWK is not extractable.");
  }

  function secretOfJwk({ k }) {
    try {
      return Uint8Array.fromBase64(k.replaceAll("+", "-").replaceAll("/", "_"), BASE64URL);
    } catch {
      return fail("DataError", 'The JWK\'s "k" must be base64url text.');
    }
  }

  function importSecret(state, bytes, algorithm) {
    const length = bytes.length * 8;
    state.key = bytes.toBase64();
    if (!ALGORITHMS[state.name].kty) {
      if (state.extractable) fail("SyntaxError", `A key for ${state.name} cannot be extractable.`);
      return;
    }
    state.length = length;
    if (state.name !== "HMAC") oneOf([128, 192, 256], length, "An AES key's bits", "DataError");
    else if (length === 0) fail("DataError", "The key is empty.");
    else if (algorithm.length !== undefined && Number(algorithm.length) !== length) {
      fail("DataError", `The key has ${length} bits, but length is ${algorithm.length}.`);
    }
  }

  function checkFormat(format, name) {
    oneOf(FORMATS, format, "The format", "TypeError");
    const { kty } = ALGORITHMS[name];
    const formats = { RSA: FORMATS.slice(1), EC: FORMATS, OKP: FORMATS, oct: ["raw", "jwk"] };
    oneOf(formats[kty] ?? ["raw"], format, `The format of a key for ${name}`);
  }

  function importKey(format, data, algorithm, extractable, usages) {
    const kind = kindOf(algorithm);
    const rules = ALGORITHMS[kind.name];
    checkFormat(format, kind.name);
    const isJwk = format === "jwk";
    if (isJwk && (typeof data !== "object" || data === null)) {
      throw new TypeError("A JWK must be an object.");
    }
    const bytes = isJwk ? undefined : bytesOf(data, "The key");
    const isPrivate = isJwk ? data.d !== undefined : format === "pkcs8";
    const type = rules.secret ? "secret" : isPrivate ? "private" : "public";
    const state = { ...kind, type, extractable: Boolean(extractable) };
    state.usages = usagesOf(usages, rules[type], kind.name);
    if (type === "secret") importSecret(state, bytes ?? secretOfJwk(data), algorithm);
    if (isJwk) checkJwk(data, state);
    if (type !== "secret") {
      const members = isJwk ? JWK_MEMBERS.filter((name) => typeof data[name] === "string") : [];
      const jwk = Object.fromEntries(members.map((name) => [name, data[name]]));
      Object.assign(state, compute("import", state, { format, jwk, key: bytes?.toBase64() }));
    }
    return createKey(state);
  }

  function exportKey(format, key) {
    const state = stateOf(key);
    const { name, type } = state;
    checkFormat(format, name);
    if (!state.extractable) fail("InvalidAccessError", "The key is not extractable.");
    if (format === { secret: "raw", public: "spki", private: "pkcs8" }[type]) {
      return toBuffer(state.key);
    }
    if (format === "raw" && type === "public") return toBuffer(compute("export", state, { format }));
    if (format !== "jwk") fail("InvalidAccessError", `A ${type} key has no format "${format}".`);
    const jwk = { key_ops: [...state.usages], ext: true, kty: ALGORITHMS[name].kty };
    if (jwkAlgorithm(state)) jwk.alg = jwkAlgorithm(state);
    if (jwkCurve(state)) jwk.crv = jwkCurve(state);
    if (type !== "secret") return { ...jwk, ...compute("export", state, { format }) };
    return { ...jwk, k: Uint8Array.fromBase64(state.key).toBase64(BASE64URL) };
  }

  // Operations.

  function signatureMembers(name, algorithm, data) {
    const members = { data: base64(data, "The data") };
    if (name === "ECDSA") members.hash = hashMember(algorithm);
    if (name === "RSA-PSS") members.saltLength = integerMember(algorithm, "saltLength");
    return members;
  }

  function sign(algorithm, key, data) {
    const state = usable(key, algorithm, "sign");
    if (state.name === "HMAC") return require("crypto").digest(state.hash, data, state.key).buffer;
    return toBuffer(compute("sign", state, signatureMembers(state.name, algorithm, data)));
  }

  function verify(algorithm, key, signature, data) {
    const state = usable(key, algorithm, "verify");
    const given = bytesOf(signature, "The signature");
    if (state.name !== "HMAC") {
      const members = signatureMembers(state.name, algorithm, data);
      return compute("verify", state, { ...members, signature: given.toBase64() });
    }
    const expected = require("crypto").digest(state.hash, data, state.key);
    // Every byte is compared, so the time taken does not say where they differ.
    const difference = expected.reduce((sum, byte, i) => sum | (byte ^ given[i]), 0);
    return given.length === expected.length && difference === 0;
  }

  function cipher(action, usage, algorithm, key, data) {
    const state = usable(key, algorithm, usage);
    const members = { data: base64(data, "The data") };
    for (const name of ["label", "additionalData"]) {
      if (algorithm[name] !== undefined) members[name] = bytesMember(algorithm, name);
    }
    if (state.name === "AES-GCM" || state.name === "AES-CBC") {
      members.iv = bytesMember(algorithm, "iv");
      const [least, most] = state.name === "AES-GCM" ? [8, 128] : [16, 16];
      if (algorithm.iv.byteLength < least || algorithm.iv.byteLength > most) {
        const sizes = least === most ? least : `from ${least} to ${most}`;
        fail("OperationError", `The iv of ${state.name} must have ${sizes} bytes.`);
      }
    }
    if (state.name === "AES-GCM" && algorithm.tagLength !== undefined) {
      const bits = integerMember(algorithm, "tagLength");
      members.tagLength = oneOf(TAG_LENGTHS, bits, "tagLength", "OperationError");
    }
    return toBuffer(compute(action, state, members));
  }

  /** The first bits of the secret that a private key shares with a public one. */
  function agree(state, algorithm, length) {
    const peer = stateOf(required(algorithm, "public"));
    if (peer.type !== "public" || peer.name !== state.name || peer.namedCurve !== state.namedCurve) {
      fail("InvalidAccessError", '"public" must be a public key of the same algorithm and curve.');
    }
    const shared = Uint8Array.fromBase64(compute("derive", state, { data: peer.key }));
    if (length === null) return shared.buffer;
    if (length > shared.length * 8) fail("OperationError", `There are ${shared.length * 8} bits.`);
    const bytes = shared.slice(0, Math.ceil(length / 8));
    if (length % 8) bytes[bytes.length - 1] &= 0xff << (8 - (length % 8));
    return bytes.buffer;
  }

  function derive(usage, algorithm, key, bits) {
    const state = usable(key, algorithm, usage);
    const length = bits === null ? null : integer(bits, "The length");
    if (state.type === "private") return agree(state, algorithm, length);
    const members = { hash: hashMember(algorithm), salt: bytesMember(algorithm, "salt") };
    if (state.name === "HKDF") members.info = bytesMember(algorithm, "info");
    else members.iterations = integerMember(algorithm, "iterations");
    if (length === null || length % 8) fail("OperationError", "The length must be a multiple of 8.");
    return toBuffer(compute("derive", state, { ...members, size: length / 8 }));
  }

  function deriveKey(algorithm, key, derived, extractable, usages) {
    const bytes = derive("deriveKey", algorithm, key, secretLength(derived));
    return importKey("raw", bytes, derived, extractable, usages);
  }

  function wrapKey(format, key, wrappingKey, algorithm) {
    let data = exportKey(format, key);
    if (format === "jwk") {
      const text = JSON.stringify(data);
      const block = nameOf(algorithm) === "AES-KW" ? 8 : 1;
      const padded = text.padEnd(Math.ceil(text.length / block) * block);
      data = Uint8Array.fromBase64(callHost("encode", padded));
    }
    return cipher("encrypt", "wrapKey", algorithm, wrappingKey, data);
  }

  function parseJwk(buffer) {
    try {
      return JSON.parse(new TextDecoder().decode(buffer));
    } catch {
      return fail("DataError", "The unwrapped key is not a JWK.");
    }
  }

  function unwrapKey(format, wrapped, unwrappingKey, algorithm, ...keyArguments) {
    const data = cipher("decrypt", "unwrapKey", algorithm, unwrappingKey, wrapped);
    return importKey(format, format === "jwk" ? parseJwk(data) : data, ...keyArguments);
  }

  return {
    CryptoKey, generateKey, importKey, exportKey, sign, verify, deriveKey, wrapKey, unwrapKey,
    encrypt: (algorithm, key, data) => cipher("encrypt", "encrypt", algorithm, key, data),
    decrypt: (algorithm, key, data) => cipher("decrypt", "decrypt", algorithm, key, data),
    deriveBits: (algorithm, key, length = null) => derive("deriveBits", algorithm, key, length),
  };
};
