"""JavaScript runs that format 2 recorded with behaviour that has since changed still finish."""

from pathlib import Path

from tests.support.apps import ADD, ASK, activity, workflow
from tests.support.engine import until
from tests.support.stored_data import engine_on

SNAPSHOT = Path(__file__).with_name("formats") / "2-javascript.rdb"
BIG = 1234567890123456789

# Each stops at `api.ask()`, which is where the snapshot was taken.
FLOWS = {
    "fraction": """
        obelisk.sleep({ days: 0.5 });
        obelisk.sleep({ seconds: -5 });
        obelisk.sleep(new Date(1800000000));
        const set = obelisk.createJoinSet();
        set.submitDelay({ days: 1e10 });
        api.ask();
        set.submitDelay({ days: 0.5 });
        return "done";""",
    "integer": """
        const id = api.echo(JSON.parse(`${api.text()}`)), drawn = obelisk.randomU64(0, 2 ** 64);
        api.keep([id + 1, drawn, JSON.stringify(id)]);
        api.ask();
        return [typeof id, api.echo(id), JSON.parse(api.text())];""",
    "map": """
        const message = (act) => { try { act() } catch (error) { return error.message } };
        const cycle = [];
        cycle.push(cycle);
        const kept = api.keep([new Map([[1, 2]]), NaN, -0, 1e17, Uint8Array.of(7), "😀"[0], () => 1]);
        api.keep([() => api.keep(1n), () => JSON.stringify(1n), () => api.keep(cycle)].map(message));
        api.ask();
        return [kept, message(() => api.keep(new Map()))];""",
    "race": """
        const first = await Promise.race([api.add(1, 1), obelisk.sleep({ milliseconds: 1 })]);
        const settled = await Promise.allSettled([api.add(2, 2), api.ask()]);
        return [first, ...settled.map((it) => it.value)];""",
    "rejection": """
        [1].forEach(async () => api.fail());
        return api.ask();""",
}
APP = (
    ADD,
    ASK,
    activity("echo", "(id) => id", "id: u64", "result<u64, string>"),
    activity("text", f"() => '{BIG}'"),
    activity("keep", "(value) => value", "value: json"),
    activity("fail", "() => { throw 'declined' }", max_retries=0),
    *(workflow(name, f"async () => {{ {body} }}") for name, body in FLOWS.items()),
)


async def open_stub(engine, id):
    """The id of the stub that a workflow waits for, once it does."""

    async def find():
        return [
            event for event in await engine.events(id, "submitted") if event.get("kind") == "stub"
        ]

    [event] = await until(find)
    return event["id"]


async def record(folder):
    """Made the snapshot, as folder/dump.rdb, when it was run at commit 272af95."""
    async with engine_on(folder) as engine:
        await engine.start(*APP)
        for name in FLOWS:
            await engine.submit(name, id=name)
            await engine.reach(await open_stub(engine, name), state="waiting")
            await engine.evicted(name)
        await engine.redis.save()


async def test_runs_replay_as_they_were_recorded_and_go_on_exactly(tmp_path, log):
    async with engine_on(tmp_path / "redis", SNAPSHOT) as engine:
        await engine.worker()
        for name in FLOWS:
            await engine.answer(await open_stub(engine, name), {"ok": "yes"})
        outcomes = {name: await engine.outcome(name) for name in FLOWS}

        assert outcomes["fraction"] == {"ok": "done"}
        delays = [event["when"] for event in await engine.events("fraction", "delayed")]
        assert (delays[0], delays[-1]) == ({"after": 0}, {"after": 12 * 3_600_000})

        assert outcomes["integer"] == {"ok": ["number", 1234567890123456800, BIG]}

        kept, refusal = outcomes["map"]["ok"]
        assert kept == [{}, None, 0, 1e17, {"0": 7}, "\ufffd", None]
        assert refusal.startswith("arguments[0] is a Map")

        assert outcomes["race"] == {"ok": [2, 4, "yes"]}

        assert outcomes["rejection"] == {"ok": "yes"}
        [line] = await engine.logs("rejection")
        assert line.startswith("Unhandled rejection: ChildError") and "declined" in line
        await engine.check_invariants()
