"""Pausing functions and retrying executions, as someone on call types it."""

import asyncio
import json
import os
import pty
import subprocess

import click
import pytest
from msgspec import Raw

from journal.model import events as ev
from journal.model.history import History
from journal.read.listing import Filter
from stele.cli.selection import Selection
from stele.views import records
from tests.support.apps import ADD, API, ASK, activity, workflow
from tests.support.engine import until

BROKEN = activity("pay", "(n) => { console.log('try'); throw `no ${n}` }", "n: u32", max_retries=0)
MENDED = activity("pay", "(n) => { console.log('paid'); return n * 10 }", "n: u32")
FLOW = workflow("flow", "() => [api.add(1, 1), api.pay(1)]")
SAGA = workflow("saga", "() => { try { api.pay(1) } catch (e) { api.add(0, 0); throw e } }")


@pytest.fixture
def stele(shell):
    """On a thread, so that the test's own worker goes on."""

    async def run(line, status=0):
        return await asyncio.to_thread(shell.stele, *line.split(), status=status)

    return run


async def failed(engine):
    return {each.id async for each in engine.journal.listing.each(Filter(outcomes=("err",)))}


async def test_a_paused_or_limited_function_says_that_it_holds_work_back(engine, stele):
    limits = {
        "instance_limiter": 2,
        "limit_key": "n",
        "rate_limit": {"count": 5, "per": {"seconds": 1}},
    }
    pay = activity("pay", "(n) => n", "n: u32", exec=limits)
    await engine.start(ADD, pay, FLOW, only=["*.add", "*.flow"])
    assert (
        f"Paused 1 function:\n  {API}.add\n" == (await stele("functions pause .../api.add")).stdout
    )
    listed = (await stele("functions")).stdout
    assert "[paused]" in listed and "[2 at once and 5 per 1 s for each n]" in listed
    await engine.submit("flow")
    await engine.reach("run.o:1-add_1", state="queued")
    await engine.reach(state="waiting")
    assert f"{API}.add is paused" in (await stele("execution status run")).stdout

    await stele(f"functions --redis {engine.url} resume *")
    await engine.reach("run.o:2-pay_1", state="queued")
    held = json.loads((await stele("status --json")).stdout)["held"]
    assert held == {f"{API}.pay": "limited to 2 at once and 5 per 1 s for each n"}


async def test_a_retried_workflow_shows_both_goes_and_gives_its_new_outcome(engine, stele):
    await engine.start(ADD, BROKEN, FLOW)
    assert await engine.call("flow", id="run") == {"err": "no 1"}
    await engine.deploy(ADD, MENDED, FLOW)
    assert (await stele("execution retry -f run --json")).stdout == '{"ok":[2,10]}\n'
    assert await (await engine.client.execution("run")).result() == [2, 10]
    assert await engine.call("flow", id="run") == {"ok": [2, 10]}
    events = [
        each["event"] for each in json.loads((await stele("execution events run --json")).stdout)
    ]
    events.remove("upgraded")
    assert events[events.index("finished") - 1 :] == [
        *("response", "finished", "retried", "reopened", "rewound", "response", "finished")
    ]
    logs = (await stele("execution logs --tree run")).stdout
    assert [line.split()[-1] for line in logs.splitlines()] == ["try", "paid"]


def test_a_second_response_follows_its_reopening_even_in_the_same_millisecond():
    outcome, member = Raw(b'{"err":1}'), "o:1-pay_1"
    events = [
        ev.Submitted(member, "pay", Raw(b"[]")),
        ev.Finished(outcome),
        ev.Retried(),
        ev.Reopened(member),
    ]
    history = History(events, [ev.MemberResponse(member, outcome)] * 2, 0)
    assert [each["event"] for each in records.timeline("run", history)] == [
        *("submitted", "response", "finished", "retried", "reopened", "response")
    ]


async def test_a_bulk_retry_needs_consent_and_sums_up_its_refusals(engine, stele):
    await engine.start(ADD, BROKEN, SAGA)
    for n in range(3):
        await engine.call("pay", n, id=f"pay-{n}")
        await engine.call("saga", id=f"saga-{n}")
    await engine.call("add", 1, 1)
    await engine.deploy(ADD, MENDED, SAGA)

    listed = await stele("execution list --function *.pay --outcome err --since 1h --limit 2")
    assert [line.split()[0] for line in listed.stdout.splitlines()] == ["ID", "pay-2", "pay-1"]
    assert "newest 2 of 3" in listed.stderr
    dry = (await stele("execution retry --since 1h --dry-run", 1)).stdout
    assert f"Would retry 3 executions:\n  3  {API}.pay\nWould refuse 3:\n  3 such as" in dry
    assert len(await failed(engine)) == 6

    done = json.loads((await stele("execution retry --since 1h --yes --json", 1)).stdout)
    [refused] = done["refused"]
    assert (done["changed"], refused["count"]) == ({f"{API}.pay": 3}, 3)
    assert "--from-start" in refused["example"]
    assert await engine.outcome("pay-2") == {"ok": 20}
    await stele("execution retry --function *.saga --from-start --yes")
    assert "ok" in await engine.outcome("saga-0~again")


async def test_a_terminal_is_asked_and_only_what_was_counted_changes(engine, shell):
    await engine.start(BROKEN, ASK, workflow("flow", "() => api.ask()"))
    await engine.call("pay", 1, id="counted")
    await engine.submit("flow")
    await engine.reach("run.o:1-ask_1", state="waiting")
    command = shell.bin / "stele", "execution", "retry", "--function", "*"
    unasked = subprocess.run(command, env=shell.env, stdin=subprocess.DEVNULL, capture_output=True)
    assert unasked.returncode == 1 and b"Nothing was changed" in unasked.stderr

    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    with (
        subprocess.Popen(
            command, env=shell.env, stdin=theirs, stdout=theirs, stderr=theirs
        ) as process,
        open(ours, "r+b", buffering=0) as terminal,
    ):
        os.close(theirs)
        screen = bytearray()
        await until(lambda: screen.extend(terminal.read(4096) or b"") or b"[y/N]" in screen)
        await engine.call("pay", 1, id="started-later")
        await engine.answer("run.o:1-ask_1", {"err": "failed later"})
        await engine.outcome()
        terminal.write(b"y\n")
        await until(lambda: screen.extend(terminal.read(4096) or b"") or b"api.pay" in screen)
        assert process.wait() == 0
    assert b"Retry 1 execution?" in screen and b"1/1" in screen
    retried = [
        id for id in ("counted", "started-later", "run") if await engine.events(id, "retried")
    ]
    assert retried == ["counted"]


async def test_a_bulk_cancel_does_what_its_dry_run_said(engine, stele):
    await engine.deploy(ADD, ASK, workflow("flow", "() => api.ask()"))
    await engine.worker(only=["*.flow"])
    await engine.submit("add", 1, 1, id="sum")
    await engine.submit("flow")
    dry = json.loads((await stele("execution cancel --function * --dry-run --json", 1)).stdout)
    done = json.loads((await stele("execution cancel --function * --yes --json", 1)).stdout)
    assert done == dry | {"dry_run": False}
    assert done["changed"] == {f"{API}.add": 1} and "--force" in done["refused"][0]["example"]
    assert (await engine.status("sum"))["outcome_kind"] == "cancelled"
    assert await failed(engine) == set()


def test_a_change_takes_an_id_or_filters(shell):
    assert "Give an ID" in shell.stele("execution", "retry", "--yes", status=2).stderr
    assert "not both" in shell.stele("execution", "cancel", "run", "--since", "1h", status=2).stderr


@pytest.mark.parametrize(
    ("selection", "problem"),
    [
        (Selection(("",), None, "1h", None), "empty"),
        (Selection((), "timeout", None, None), "timed_out"),
        (Selection((), None, "yesterday", None), "how long ago"),
    ],
)
def test_a_filter_that_makes_no_sense_is_bad_usage(selection, problem):
    with pytest.raises(click.UsageError, match=problem):
        selection.check()
