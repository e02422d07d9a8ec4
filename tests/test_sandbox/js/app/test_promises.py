"""Promises in an app's workflow. Every long wait is evicted, so each of these is also replayed."""

import re

import pytest
from msgspec import Raw

from stele import Failed


def finish(shop, body):
    run = shop.run("script", body)
    shop.advance(hours=3)
    return run


def called(run):
    return [event["params"] for event in run.events if event["event"] == "submitted"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return Promise.all([later({ ms: 2e5 }), echo('a'), 3])", [2e5, "a", 3]),
        ("return Promise.all([1, 2].map(echo))", [1, 2]),
        ("return Promise.race([later({ ms: 2e5 }), later({ ms: 1e5 })])", 1e5),
        ("return Promise.race([later({ ms: 2e5 }), sleep('1m').then(() => 'late')])", "late"),
        ("return Promise.any([later({ ms: 1e5, fails: true }), later({ ms: 2e5 })])", 2e5),
        ("return Promise.any([decline(), decline()]).catch((error) => error.errors.length)", 2),
        (
            "return (await Promise.allSettled([decline(), echo(1)])).map((each) => each.status)",
            ["rejected", "fulfilled"],
        ),
        (
            "const seen = []; await decline().catch(() => seen.push(1)).finally(() => echo(2)); return seen",
            [1],
        ),
        (
            "const first = later({ ms: 1e5 }), second = decline(); await first; return second.catch(() => 'handled')",
            "handled",
        ),
        (
            """const seen = []; const began = Date.now();
            const note = (name) => seen.push([name, Date.now() - began]);
            setTimeout(note, 2e5, "second"); setTimeout(note, 1e5, "first");
            clearTimeout(setTimeout(note, 1e3, "cleared"));
            const interval = setInterval(note, 15e4, "tick");
            await sleep(35e4); clearInterval(interval); await sleep("1h"); return seen""",
            [["first", 1e5], ["tick", 15e4], ["second", 2e5], ["tick", 3e5]],
        ),
        (
            """const began = Date.now(); await sleep("1.5h"); await sleep("1m 30s");
            await sleep(new Date(Date.now() + 5)); await sleep(-1); return Date.now() - began""",
            5_490_005,
        ),
        (
            """const signal = AbortSignal.timeout(1e5); const began = Date.now();
            const error = await slowToStop.options({ signal })().catch((error) => error);
            return [error.name, Date.now() - began]""",
            ["TimeoutError", 160_000],
        ),
        ("return stubborn.options({ signal: AbortSignal.timeout(1e5) })()", "done anyway"),
        ("return echo.options({ signal: AbortSignal.abort('no') })(1).catch((why) => why)", "no"),
        ("return call('shop.echo', 2n ** 70n).then(String)", str(2**70)),
        ("return call('shop.missing').catch((error) => error.code)", "unknown_function"),
        ("return (await echo.options({ id: 'apart' }).start(1)).id", "apart"),
        (
            """const text = new TextDecoder().decode(new TextEncoder().encode("é"));
            return [text, new URL("/a?b=1", "https://c.test").href, structuredClone([1]), atob("YQ==")]""",
            ["é", "https://c.test/a?b=1", [1], "a"],
        ),
    ],
)
def test_a_workflow_waits_as_javascript_does(shop, body, expected):
    run = finish(shop, body)
    assert run.result() == expected
    assert [line for line in run.logs if "its end then cancelled" not in line] == []


def test_random_values_repeat_on_replay_and_differ_between_runs(shop):
    body = """const drawn = [Math.random(), crypto.randomUUID()];
        const echoed = await echo(drawn); await sleep("1h"); return [drawn, echoed]"""
    first, echoed = finish(shop, body).result()
    second, _ = finish(shop, body).result()
    assert first == echoed
    assert first[0] != second[0] and first[1] != second[1]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("decline(); return 1", "no"),
        ("Promise.reject(new Error('lost')); await receive('say')", "lost"),
        ("setTimeout(() => { throw new Error('in a timer') }, 1); await sleep('1d')", "in a timer"),
        ("await new Promise(() => {})", "nothing will ever settle"),
        ("await sleep('5 fortnights')", 'such as "500ms".* is "5 fortnights"'),
        ("await sleep()", "must be milliseconds"),
        ("await echo(1, 2)", "shop.echo takes one argument"),
        ("echo.fn(1)", "Call it without .fn"),
        ("await echo(echo(1))", "is a Promise.*Await it"),
        ("await echo.options({ id: 'a' })(1)", "id does not apply to a step"),
        ("echo.options({ retries: 1 })", 'has no option "retries"'),
        ("await receive('sya')", 'has no message "sya". It takes say, stop'),
        ("await fetch('https://a.test')", "A workflow cannot use fetch"),
        ("setTags({ a: 1 })", 'The tag "a" must be a string'),
        ("try { continueAsNew('') } catch { await echo('undo') }", "outside any try block"),
    ],
)
def test_a_mistake_fails_the_run(shop, body, message):
    run = finish(shop, body)
    with pytest.raises(Failed) as failed:
        run.result()
    assert re.search(message, str(failed.value))
    assert ["undo"] not in called(run)


def test_steps_that_nothing_awaits_still_finish(shop):
    run = finish(shop, "[1e5, 2e5].forEach(async (ms) => echo(await later({ ms }))); return 1")
    assert run.result() == 1
    assert called(run)[2:] == [[100_000], [200_000]]


def test_what_the_ending_drops_is_logged(shop):
    run = finish(
        shop,
        """sleep("1d"); const slow = async () => await later({ ms: 1e9 });
        await Promise.race([slow(), echo(1)])""",
    )
    forgotten, cancelled = run.logs
    assert forgotten == "A sleep was never awaited. Write `await sleep(…)`."
    assert f"its end then cancelled: {run.id}.o:2-later_1" in cancelled


def test_a_line_is_logged_once_and_before_a_long_wait(shop):
    run = shop.run("script", "console.log('a'); await sleep('1h'); console.log('b')")
    assert run.logs == ["a"]
    shop.advance(hours=1)
    assert run.logs == ["a", "b"]


def test_a_cancel_rejects_the_waits_once_the_children_have_stopped(shop):
    run = shop.run(
        "script",
        """const began = Date.now();
        const waits = await Promise.allSettled([sleep("1d"), receive("say"), slowToStop()]);
        await echo([waits.map(({ reason }) => reason instanceof CancelledError), Date.now() - began]);
        throw waits[0].reason""",
    )
    run.cancel()
    shop.advance(hours=1)
    assert run.outcome()["execution_failed"]["kind"] == "cancelled"
    assert called(run)[-1] == [[[True, True, True], 60_000]]


def test_a_step_that_beats_a_cancel_gives_its_value_and_the_next_never_starts(shop):
    run = shop.run(
        "script",
        "let done; try { done = await stubborn(); await echo('next') } finally { await echo(done) }",
    )
    run.cancel()
    assert run.outcome()["execution_failed"]["kind"] == "cancelled"
    assert called(run) == [[], ["done anyway"]]


def test_each_branch_finishes_its_clean_up_after_a_cancel(shop):
    run = shop.run(
        "script",
        """await Promise.all([1e5, 2e5].map(async (ms) => {
          try { await sleep("1d") } finally { await later({ ms }); await echo(ms) }
        }))""",
    )
    run.cancel()
    shop.advance(hours=1)
    assert run.outcome()["execution_failed"]["kind"] == "cancelled"
    assert called(run)[2:] == [[100_000], [200_000]]


def test_a_cancel_ends_a_wait_for_set_timeout(shop):
    run = shop.run("script", "await new Promise((resolve) => setTimeout(resolve, 1e9))")
    run.cancel()
    assert run.outcome()["execution_failed"]["kind"] == "cancelled"
    assert "Wait with sleep" in run.logs[0]


def test_a_receive_that_loses_or_is_aborted_takes_no_message(shop):
    run = shop.run(
        "script",
        """await Promise.race([receive("say"), sleep("1m")]);
        await Promise.any([receive(["say"]), echo(1)]);
        await receive("say", { signal: AbortSignal.timeout(1) }).catch(() => {});
        await sleep("1h");
        return [await receive(), await receive({ timeout: "1m" }), await receive("say", { timeout: 1 })]""",
    )
    shop.advance(minutes=2)
    run.send("say", 1)
    run.send("say", 2)
    shop.advance(hours=2)
    assert run.result() == [{"name": "say", "value": 1}, {"name": "say", "value": 2}, None]


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("""continueAsNew("return (await receive('say', { timeout: 1 }))?.value")""", 7),
        ("return [(await early).value, await receive('say', { timeout: 1 })]", [7, None]),
    ],
)
def test_a_message_that_nothing_awaits_goes_back_to_the_inbox(shop, ending, expected):
    waits = "await receive('stop', { timeout: '1h' }); " * 2
    run = shop.run("script", f"const early = receive('say'); {waits} {ending}")
    run.send("say", 7)
    shop.advance(hours=3)
    assert run.result() == expected
    assert not any("rejected" in line for line in run.logs)


HELPERS = """
    const seen = [];
    const next = async () => (await receive("say")).value;
    const signals = async () => { await receive("say"); };
    const afterAStep = async () => { await sleep("2m"); return next(); };
    const both = (all) => Promise[all]([receive("say"), receive("stop")]);
    const limit = async () => { await sleep("30h"); };
    const lose = (promise) => Promise.race([promise, sleep("1m")]);
"""
REST = """for (let said; (said = await receive("say", { timeout: "9h" })); ) seen.push(said.value);
    return seen"""


def say_twice(shop, bodies):
    """Runs each body and then receives the rest. The messages come after one hour and after five."""
    runs = [shop.run("script", f"{HELPERS} {body}; {REST}") for body in bodies]
    for number, hours in (1, 1), (2, 4):
        shop.advance(hours=hours)
        for run in runs:
            run.send("say", number)
    shop.advance(hours=20)
    return runs


def test_each_message_is_received_once_when_its_helper_loses_a_race(shop):
    next_run = f"continueAsNew(`const seen = []; {REST}`)"
    bodies = [
        "await Promise.race([signals(), sleep('1m')]); await sleep('2h')",
        "await Promise.race([receive('say').then(() => {}), sleep('1m')]); await sleep('2h')",
        "await Promise.race([both('all'), sleep('2h')])",
        "await Promise.all([signals(), decline()]).catch(() => {}); await sleep('2h')",
        "await Promise.all([receive('say'), later({ ms: 72e5, fails: true })]).catch(() => {})",
        "await lose(next())",
        "await lose(next()); await lose(next())",
        "await lose(afterAStep()); await sleep('10m')",
        "await Promise.race([next(), sleep('1m').then(() => 'late')]); await sleep('2h')",
        "await Promise.race([both('all'), (async () => sleep('1m'))()]); await sleep('2h')",
        # One helper wins with a message, and the other takes none.
        "await Promise.race([(async () => seen.push(await next()))(), next()]); await sleep('6h')",
        # Racing a long-lived promise again does not wake the helpers that lost beside it.
        """const stop = (async () => { await receive("stop"); })();
        for (let round = 0; round < 3; round++) {
          const value = await Promise.race([next(), stop, sleep("1m")]);
          if (value) seen.push(value);
          await Promise.race([sleep("2h"), stop]);
        }""",
        f"await lose(both('allSettled')); await sleep('2h'); {next_run}",
        # These read the message after all.
        "const first = next(); await lose(first); await sleep('2h'); seen.push(await first)",
        "const first = next(); await lose(first); await sleep('2h'); seen.push(await lose(first))",
        "let first; await Promise.race([(first = next()), sleep('1m')]); seen.push(await first)",
        "let first; await Promise.race([(first = next()), limit(), sleep('1m')]); seen.push(await first)",
        """let first; await Promise.race([(first = next()), sleep("1m")]);
        seen.push(await Promise.race([first, sleep("2h")]))""",
        # A listener that the winner started goes on.
        """const listen = async () => { for (;;) seen.push(await next()); };
        const setup = async () => { listen(); await sleep("1m"); };
        await Promise.race([setup(), limit()]); await sleep("6h"); return seen""",
        # A listener that was in no race goes on.
        """const listen = async () => seen.push(await next());
        listen(); await Promise.race([(async () => sleep("1d"))(), sleep("1m")]); await sleep("2h")""",
    ]
    runs = dict(zip(bodies, say_twice(shop, bodies), strict=True))
    assert [(body, run.result()) for body, run in runs.items() if run.result() != [1, 2]] == []
    assert [body for body, run in runs.items() if "rejected" in "".join(run.logs)] == []


def test_a_message_that_a_loser_may_have_used_is_rejected_and_never_doubled(shop):
    acts = "(said) => { seen.push(said.value); return said; }"
    expected = {
        "await lose(signals()); await sleep('2h')": [2],
        "await lose(next()); await lose(next()); await sleep('2h')": [2],
        "await lose(afterAStep()); await sleep('6h'); return seen": [],
        f"await lose((async () => ({acts})(await receive('say')))()); await sleep('2h')": [1, 2],
        f"await lose(receive('say').then({acts})); await sleep('2h')": [1, 2],
    }
    for body, run in zip(expected, say_twice(shop, expected), strict=True):
        assert run.result() == expected[body], body
        assert "say #1 is now among the rejected entries. It settled a" in "".join(run.logs), body


def test_a_loser_whose_message_went_to_a_later_receive_says_so(shop):
    body = """const first = receive("say"); await sleep("2h");
        await Promise.race([echo(1), Promise.all([first, sleep("1d")])]);
        await next(); await sleep("4h"); await first"""
    [late] = say_twice(shop, [body])
    with pytest.raises(Failed, match="its message say went to a later receive"):
        late.result()


def test_a_long_lived_loser_does_not_keep_the_messages_of_later_races(shop):
    run = shop.run(
        "script",
        """const stop = (async () => { await receive("stop"); })();
        // Keeping all of these would exhaust the memory.
        const enlarge = async () => { (await receive("say")).ballast = new ArrayBuffer(32e6); };
        await sleep("1m");
        for (let round = 0; round < 10; round++) await Promise.race([enlarge(), stop]);
        return 'done'""",
    )
    for number in range(10):
        run.send("say", number)
    shop.advance(hours=1)
    assert run.result() == "done"


def test_a_receive_that_lost_a_race_can_be_raced_again(shop):
    run = shop.run(
        "script",
        """const stop = receive("stop");
        for (let round = 0; ; round++) if (await Promise.race([stop, sleep("1h")])) return round""",
    )
    shop.advance(minutes=150)
    run.send("stop")
    assert run.result() == 2


def test_a_message_with_no_value_fits_whichever_way_its_sender_wrote_that(shop):
    run = shop.run("bare")
    run.send("nothing", {"unexpected": 1})
    run.send("nothing", {})
    run.send("record", Raw(b"null"))
    assert [message["name"] for message in run.result()] == ["nothing", "record"]
    assert sum("Expected nothing" in line for line in run.logs) == 1


def test_a_message_that_does_not_fit_is_rejected_and_the_wait_goes_on(shop):
    run = shop.run("script", "return (await receive('say')).value")
    run.send("say", "one")
    assert "Expected a number" in "".join(run.logs)
    shop.run("notify", run.id).result()
    assert run.result() == 5


def test_state_items_and_tags_are_published_once(shop):
    run = finish(shop, "emit(1); setState({ at: 1 }); await publish(); await sleep('1h'); emit(2)")
    assert [item.value for item in run.stream] == [1, "from the activity", 2]
    assert run.published_state == {"at": 1}


def test_an_input_that_is_too_large_to_continue_with_fails_the_run(shop):
    outcome = shop.run("script", "continueAsNew('x'.repeat(5e6))").outcome()
    assert outcome["execution_failed"]["kind"] == "value_too_large"
    assert "cannot continue as new" in outcome["execution_failed"]["reason"]


def test_a_workflow_continues_as_new(shop):
    run = shop.run("countdown", 3)
    assert run.result() == "lift off"
    assert called(run) == [[0]]
