"""`crypto.subtle`. Node is the reference, and each reads what the other made."""

import asyncio
import json
import subprocess
import threading

from sandbox.guest import Deadline
from sandbox.js import subtle_crypto
from tests.support.apps import activity
from tests.test_sandbox.js.test_dates_and_locales import needs_node
from workers.hosts.subtle_crypto import serve

PRELUDE = """
const { subtle } = crypto;
const hex = (data) => Array.from(new Uint8Array(data), (byte) => byte.toString(16).padStart(2, 0)).join("");
const bytes = (text) => Uint8Array.from(text.match(/../g) ?? [], (pair) => parseInt(pair, 16));
const data = bytes("00ff1020"), iv = new Uint8Array(16).fill(7), hash = "SHA-256";
const rsa = { modulusLength: 1024, publicExponent: bytes("010001") };
const SIGNS = ["sign", "verify"], CIPHERS = ["encrypt", "decrypt"];
const KINDS = [
  [{ name: "RSASSA-PKCS1-v1_5", ...rsa, hash }, SIGNS],
  [{ name: "RSA-PSS", ...rsa, hash: "SHA-384", saltLength: 20 }, SIGNS],
  [{ name: "RSA-OAEP", ...rsa, hash: "SHA-1", label: data }, CIPHERS],
  ...["P-256", "P-384", "P-521"].map((namedCurve) => [{ name: "ECDSA", namedCurve, hash }, SIGNS]),
  [{ name: "Ed25519" }, SIGNS],
  [{ name: "HMAC", hash: "SHA-512" }, SIGNS],
  [{ name: "AES-GCM", length: 256, iv, additionalData: data, tagLength: 96 }, CIPHERS],
  [{ name: "AES-CBC", length: 128, iv }, CIPHERS],
];
const secret = (name, ...usages) => subtle.importKey("raw", iv, name, false, usages);
"""

MAKE = """() => Promise.all(KINDS.map(async ([algorithm, usages]) => {
  const made = await subtle.generateKey(algorithm, true, usages);
  const maker = (usages === SIGNS ? made.privateKey : made.publicKey) ?? made;
  const keys = [];
  for (const key of made.type ? [made] : [made.publicKey, made.privateKey]) {
    const format = { secret: "raw", public: "spki", private: "pkcs8" }[key.type];
    const encoded = hex(await subtle.exportKey(format, key));
    keys.push({ format, encoded, usages: key.usages, jwk: await subtle.exportKey("jwk", key) });
  }
  return { keys, output: hex(await subtle[usages[0]](algorithm, maker, data)) };
}))"""

READ = """(made) => Promise.all(made.map(async ({ keys, output }, index) => {
  const [algorithm] = KINDS[index], seen = [];
  for (const { format, encoded, usages, jwk } of keys) {
    const key = await subtle.importKey("jwk", jwk, algorithm, true, usages);
    const same = await subtle.importKey(format, bytes(encoded), algorithm, true, usages);
    const exported = await subtle.exportKey("jwk", same);
    if (jwk.kty === "OKP") delete exported.alg; // which differs between versions of Node
    seen.push(exported, hex(await subtle.exportKey(format, key)), key.type, `${key}`, key instanceof CryptoKey);
    seen.push({ ...key.algorithm, publicExponent: hex(key.algorithm.publicExponent ?? []) });
    if (usages.includes("decrypt")) seen.push(hex(await subtle.decrypt(algorithm, key, bytes(output))));
    if (!usages.includes("verify")) continue;
    seen.push({ valid: await subtle.verify(algorithm, key, bytes(output), data) });
    seen.push(await subtle.verify(algorithm, key, bytes(output), iv), await subtle.verify(algorithm, key, iv, data));
  }
  return seen;
}))"""

DERIVE = """async () => {
  const pbkdf2 = { name: "PBKDF2", hash, salt: data, iterations: 100 };
  const password = await secret("PBKDF2", "deriveBits", "deriveKey");
  const aes = await subtle.deriveKey(pbkdf2, password, { name: "AES-GCM", length: 192 }, true, CIPHERS);
  const wrapper = await secret("AES-KW", "wrapKey", "unwrapKey");
  const results = [
    await subtle.deriveBits(pbkdf2, password, 520),
    await subtle.deriveBits({ name: "hkdf", hash, salt: bytes(""), info: data }, await secret("HKDF", "deriveBits"), 256),
    await subtle.encrypt({ name: "AES-GCM", iv }, aes, data),
    await subtle.wrapKey("raw", aes, wrapper, "AES-KW"),
  ];
  const wrapped = await subtle.wrapKey("jwk", aes, wrapper, "AES-KW");
  results.push(await subtle.exportKey("raw", await subtle.unwrapKey("jwk", wrapped, wrapper, "AES-KW", "AES-GCM", true, CIPHERS)));
  const agreed = [];
  for (const algorithm of [{ name: "ECDH", namedCurve: "P-256" }, { name: "X25519" }]) {
    const [ours, theirs] = await Promise.all([1, 2].map(() => subtle.generateKey(algorithm, false, ["deriveBits"])));
    const peer = await subtle.importKey("raw", await subtle.exportKey("raw", theirs.publicKey), algorithm, true, []);
    const shared = hex(await subtle.deriveBits({ ...algorithm, public: peer }, ours.privateKey, 256));
    agreed.push(shared.length, shared === hex(await subtle.deriveBits({ ...algorithm, public: ours.publicKey }, theirs.privateKey, 256)));
  }
  const ec = { name: "ECDSA", namedCurve: "P-256" };
  const pair = await subtle.generateKey(ec, true, SIGNS);
  const jwk = await subtle.exportKey("jwk", pair.privateKey);
  const mistakes = [
    () => subtle.generateKey("RC4", true, SIGNS),
    () => subtle.generateKey(ec, true, CIPHERS),
    () => subtle.generateKey(ec, true, ["verify"]),
    () => subtle.generateKey({ name: "AES-GCM", length: 100 }, true, CIPHERS),
    () => subtle.importKey("raw", data, "AES-GCM", true, CIPHERS),
    () => subtle.importKey("raw", data, "HKDF", true, ["deriveBits"]),
    () => subtle.importKey("pem", data, "AES-GCM", true, CIPHERS),
    () => subtle.importKey("pkcs8", data, ec, true, ["sign"]),
    () => subtle.importKey("jwk", { ...jwk, crv: "P-384" }, ec, true, ["sign"]),
    () => subtle.importKey("jwk", { ...jwk, ext: false }, ec, true, ["sign"]),
    () => subtle.importKey("jwk", { ...jwk, x: jwk.y }, ec, true, ["sign"]),
    async () => subtle.importKey("spki", await subtle.exportKey("spki", pair.publicKey), "Ed25519", true, []),
    () => subtle.exportKey("raw", wrapper),
    () => subtle.sign({ ...ec, hash }, pair.publicKey, data),
    () => subtle.sign(ec, pair.privateKey, data),
    () => subtle.sign("Ed25519", pair.privateKey, data),
    () => subtle.sign("HMAC", {}, data),
    () => subtle.decrypt({ name: "AES-GCM", iv }, aes, iv),
    () => subtle.decrypt({ name: "AES-GCM", iv }, aes, data),
    () => subtle.deriveBits({ ...pbkdf2, iterations: 0 }, password, 8),
    () => subtle.deriveBits(pbkdf2, password, 7),
  ];
  const names = await Promise.all(mistakes.map((mistake) => mistake().then(() => "none", (error) => error.name)));
  return [results.map(hex), agreed, names.map((name) => name.replace("Exception", "Error"))]; // a slip of Node 20
}"""


def in_node(function, argument=None):
    script = f"{PRELUDE} ({function})({json.dumps(argument)}).then((result) => console.log(JSON.stringify(result)))"
    command = ["node", "--no-warnings", "--input-type=module"]
    return json.loads(subprocess.check_output(command, input=script.encode()))


def module(name, function, params=""):
    return activity(name, f"{PRELUDE} export default {function}", params, max_retries=0)


@needs_node
async def test_keys_signatures_and_ciphertexts_pass_between_node_and_a_guest(engine):
    await engine.start(module("make", MAKE), module("read", READ, "made: json"))
    for made in (in_node(MAKE), (await engine.call("make"))["ok"]):
        expected = in_node(READ, made)
        assert await engine.call("read", made) == {"ok": expected}
        assert all({"valid": True} in seen or "00ff1020" in seen for seen in expected)


@needs_node
async def test_derived_keys_and_the_names_of_errors_are_nodes(engine):
    await engine.start(module("derive", DERIVE))
    assert await engine.call("derive") == {"ok": in_node(DERIVE)}


async def test_too_much_work_is_refused_and_no_key_is_shown(engine):
    code = """async () => {
      const password = await secret("PBKDF2", "deriveBits");
      const derive = (iterations, bits) => subtle.deriveBits({ name: "PBKDF2", hash, salt: data, iterations }, password, bits);
      const [algorithm] = KINDS[0];
      const jwk = await subtle.exportKey("jwk", (await subtle.generateKey(algorithm, true, SIGNS)).privateKey);
      const calls = [
        derive(4e9, 256), derive(3e6, 512),
        subtle.generateKey({ ...algorithm, modulusLength: 16384 }, true, SIGNS),
        subtle.importKey("jwk", { kty: "RSA", e: "AQAB", n: "_".repeat(4000) }, algorithm, true, []),
        subtle.importKey("jwk", { ...jwk, p: jwk.q }, algorithm, true, ["sign"]),
      ];
      return [JSON.stringify(password), ...await Promise.all(calls.map((call) => call.catch(String)))];
    }"""
    await engine.start(module("refused", code))
    assert (await engine.call("refused"))["ok"] == [
        '{"type":"secret","extractable":false,"algorithm":{"name":"PBKDF2"},"usages":["deriveBits"]}',
        "OperationError: PBKDF2 takes from 1 to 5,000,000 iterations for this length, and got 4,000,000,000.",
        "OperationError: PBKDF2 takes from 1 to 2,500,000 iterations for this length, and got 3,000,000.",
        "OperationError: modulusLength must be from 1,024 to 4,096, and is 16,384.",
        "DataError: An RSA key may have at most 8,192 bits, and its public exponent 64.",
        'DataError: The data is not a valid RSASSA-PKCS1-v1_5 key in the format "jwk".',
    ]


async def test_slow_derivations_end_at_their_deadline_and_hold_up_no_quick_operation(monkeypatch):
    release = threading.Event()
    monkeypatch.setitem(subtle_crypto._ACTIONS, "derive", lambda _: release.wait(30))
    derive = b'{"action":"derive","name":"PBKDF2"}'
    slow = [asyncio.create_task(serve(derive, Deadline(30))) for _ in range(4)]
    try:
        assert b"time limit" in await serve(derive, Deadline(0.05))
        assert b'"key"' in await serve(b'{"action":"generate","name":"Ed25519"}', Deadline(30))
        assert not any(task.done() for task in slow)
    finally:
        release.set()
    await asyncio.gather(*slow)


async def test_an_app_may_import_a_key_as_it_loads(engine):
    code = """import { activity } from "stele";
    const key = await crypto.subtle.importKey("raw", new Uint8Array(32).fill(9), "Ed25519", true, ["verify"]);
    export const check = activity(() => crypto.subtle.verify("Ed25519", key, new Uint8Array(64), new Uint8Array(1)));"""
    await engine.start(files={"stele.app.ts": code})
    await engine.client.submit("app.check", [None], id="run")
    assert await engine.outcome() == {"ok": False}
