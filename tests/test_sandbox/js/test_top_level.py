"""A module's top level runs once for each worker, unless it reads what varies between runs."""

from sandbox.js import top_level
from tests.support.apps import activity, ms

COUNTING = """
const env = process.env;
const client = { key: env.KEY, base: new URL("/v1", env.BASE).href, absent: env.ABSENT };
env.BASE = "changed";
console.log("loaded");
let calls = 0;
export default async () => {
  await fetch(client.base, { headers: { key: client.key } });
  return [++calls, env.STELE_EXECUTION_ID, env.BASE, Object.keys(env).length];
}"""


def count_evaluations(monkeypatch):
    """Returns a list that gets the type of each evaluation's ending."""
    endings = []
    evaluate = top_level.evaluate

    async def counting(guest, program):
        step = await evaluate(guest, program)
        endings.append(type(step).__name__)
        return step

    monkeypatch.setattr(top_level, "evaluate", counting)
    return endings


async def test_a_client_built_from_variables_belongs_to_the_image(engine, server, monkeypatch):
    endings = count_evaluations(monkeypatch)
    allowed = [server.allowed[0] | {"secrets": ["KEY"], "replace_in": ["headers"]}]
    function = activity("call", COUNTING, env_vars=["BASE"], allowed_host=allowed)
    process = await engine.start(function, env={"KEY": "the secret", "BASE": server.url})
    for id in "one", "two":
        assert await engine.call("call", id=id) == {"ok": [1, id, "changed", 4]}
        assert "loaded" in str(await engine.logs(id))
        process.context.environment.review([])  # as a deploy of any other app does
    assert [seen.headers["key"] for seen in server.seen] == ["the secret"] * 2
    assert endings == ["Returned"]


async def test_a_module_that_reads_a_runs_variable_is_evaluated_for_each_run(engine):
    code = "const id = process.env.STELE_EXECUTION_ID; export default () => id"
    await engine.start(activity("name", code))
    assert [await engine.call("name", id=id) for id in "ab"] == [{"ok": "a"}, {"ok": "b"}]


async def test_a_module_that_is_large_and_slower_than_its_time_limit_has_an_image(engine):
    code = """const table = new Uint8Array(40 << 20);
        for (let index = 0; index < 5e6; index++) table[index & 1023] = index;
        export default () => table[7]++"""
    await engine.start(activity("slow", code, exec={"lock_expiry": ms(200)}))
    assert [await engine.call("slow") for _ in range(2)] == [{"ok": 7}] * 2


async def test_an_image_may_hold_an_imported_key_but_never_a_generated_one(engine, monkeypatch):
    endings = count_evaluations(monkeypatch)
    importing = """const price = new Intl.NumberFormat("de").format(1234.5);
        const key = await crypto.subtle.importKey("raw", new Uint8Array(32).fill(9), "Ed25519", true, ["verify"]);
        export default () => [price, key.type]"""
    generating = """const pair = await crypto.subtle.generateKey("Ed25519", true, ["sign"]);
        export default async () => (await crypto.subtle.exportKey("jwk", pair.publicKey)).x"""
    await engine.start(activity("imports", importing), activity("generates", generating))
    assert await engine.call("imports") == {"ok": ["1.234,5", "public"]}
    assert (await engine.call("generates"))["ok"] != (await engine.call("generates"))["ok"]
    assert endings == ["Returned", "HostCall"]
