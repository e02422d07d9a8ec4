"""Real guests on a real worker, whose messages are damaged on their way out of the sandbox."""

import json

import pytest

from sandbox.guest import Deadline, HostCall, Returned
from tests.support.apps import ADD, ASK, activity, realm, workflow
from tests.support.engine import KEYS, until
from tests.test_fuzz.fuzzer import Fuzzer, trying

EACH = (
    "const each = async (...steps) => { for (const step of steps) try { await step(); } catch {} };"
)
WORKFLOW = workflow(
    "flow",
    """(n) => {
        let set, id;
        for (const step of [
            () => (set = obelisk.createJoinSet({ name: "a" })),
            () => (id = ext.addSubmit(set, 1, 2)),
            () => set.joinNext(),
            () => obelisk.getResult(id),
            () => obelisk.stub(ext.askSubmit(set), { ok: [1] }),
            () => set.submitDelay({ milliseconds: 1 }),
            () => set.joinNextTry(),
            () => ext.addInvoke("label", 3, 4),
            () => obelisk.sleep(new Date(1e12), "nap"),
            () => console.log(Date.now(), obelisk.randomU64(1, 9), obelisk.randomString(1, 9)),
            () => obelisk.schedule(`later-${n}`, "t:app/api.add", [5, 6], { seconds: 0 }),
            () => set.close(),
        ]) try { step(); } catch {}
        return { n };
    }""",
    "n: u32",
)
ACTIVITY = (
    EACH
    + """export default async (n) => {
    await each(
        () => console.warn(Date.now(), Math.random()),
        () => new Promise((done) => setTimeout(done, 1)),
        () => clearTimeout(setTimeout(() => {}, 5)),
        () => new TextDecoder("utf-16le").decode(new TextEncoder().encode("é😀"), { stream: true }),
        () => crypto.subtle.digest("SHA-256", new Uint8Array(3)),
        () => { new URL("../a?b#c", "http://u:p@example.test:81/x/y").port = "82"; },
        () => fetch(process.env.URL, { method: "POST", headers: { a: "b" }, body: "text" }),
        () => new Response(new Blob(["text"]).stream().pipeThrough(new CompressionStream("gzip"))).bytes(),
    );
    return { n };
}"""
)
HANDLERS = (
    EACH
    + """export const twin = (input) => input;
export async function caller({ n }, ctx) {
    await each(
        () => console.log(Date.now(), Math.random()),
        () => ctx.gateway.ns.twin({ a: [1] }),
        () => ctx.call("t:app/api.add", [1, 2]),
    );
    return { n };
}"""
)
OPS = [
    *("log", "now", "env", "timer", "abandon", "entropy", "encode", "decode", "digest", "url"),
    *("call", "open", "submit", "delay", "join", "close", "sleep", "random", "schedule", "stub"),
    *("read", "compress", "end_compression", "check_body_size", "elapsed", "href"),
    *("result", "id", "gateway", "wait", "", "\ufffd"),
]


class Tampered:
    """A guest's damage depends only on its params, so that replay meets the same messages."""

    def __init__(self, guest, sent):
        self._guest, self._sent = guest, sent

    def __getattr__(self, name):
        return getattr(self._guest, name)

    async def start(self, params):
        self._fuzz = Fuzzer(params)
        self._messages = self._sent[params] = []
        return self._damage(await self._guest.start(params))

    async def reply(self, answer):
        return self._damage(await self._guest.reply(answer))

    def _damage(self, step):
        fuzz = self._fuzz
        if fuzz.random() < 0.75:
            return step
        if isinstance(step, Returned):
            step = Returned(fuzz.json(step.value))
        elif isinstance(step, HostCall) and step.op == "fetch":
            request = json.loads(step.body)
            key = fuzz.choice(sorted(request.keys() - {"url"}))  # it must stay with our server
            step = HostCall("fetch", json.dumps(request | {key: fuzz.tree(request[key])}).encode())
        elif isinstance(step, HostCall) and fuzz.random() < 0.1:
            step = HostCall(fuzz.choice(OPS), step.body)
        elif isinstance(step, HostCall):
            step = HostCall(step.op, fuzz.json(step.body))
        self._messages.append(step)
        return step


@pytest.mark.parametrize("target", ["t:app/api.flow", "t:app/api.act", "ns.caller"])
async def test_no_message_upsets_the_worker_or_spoils_a_history(fuzz, engine, server, log, target):
    act = activity(
        *("act", ACTIVITY, "n: u32"),
        max_retries=0,
        env_vars=["URL"],
        allowed_host=server.allowed,
    )
    files = realm(HANDLERS, caller={"calls": ["t:app/api.add"]}, twin={})
    process = await engine.start(
        WORKFLOW, act, ADD, ASK, files=files, env={"URL": server.url}, concurrency=100
    )
    real_guest, sent = process.context.guest, {}

    async def guest(function, *arguments):
        made = await real_guest(function, *arguments)
        if function.name != target:
            return made
        if function.kind != "workflow":  # it may be left waiting for an operation that it never had
            made.deadline = Deadline(1)
        return Tampered(made, sent)

    async def all_ended():
        for error in (entry for entry in log if entry["log_level"] == "error"):
            number = error.get("execution", "").removeprefix("run-")
            with trying([item for params, item in sent.items() if number.encode() in params]):
                pytest.fail(str(error))
        await engine.skip_time()
        return all([await engine.read.outcome(id) for id in ids])

    process.context.guest = guest
    for _ in fuzz.rounds(1):
        sent.clear()
        numbers = fuzz.sample(range(10**9), 100)
        ids = [f"run-{number}" for number in numbers]
        await engine.client.submit_many(target, [{"n": number} for number in numbers], ids=ids)
        await until(all_ended)
        assert any(sent.values())
        for id in ids:
            with trying(id):
                await engine.logs(id)
                assert "abandoned" not in [event["event"] for event in await engine.events(id)]
                failed = (await engine.outcome(id)).get("execution_failed", {})
                assert failed.get("kind") != "nondeterminism_detected", failed
    assert await engine.redis.zcard(KEYS.workflows) == 0
