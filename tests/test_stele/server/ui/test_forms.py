"""On the server: a form applies only to what its page showed, and a page says what is so."""

import asyncio
import re

import pytest

from broker.catalog.pausing import pause_functions
from journal.model.events import seed_of
from journal.read.listing import Filter
from tests.support.apps import ADD, API, ASK, HANG, activity, entry, workflow
from tests.support.engine import until
from tests.support.schedules import store_schedule
from tests.test_stele.server.ui.support import PAGES

FAIL = activity("fail", "() => { throw 'no' }", max_retries=0)
ECHO = activity("echo", "(n) => n", "n: u64", "result<u64, string>")
CHANGED = "has changed since the page was drawn, so nothing was done"


async def test_an_invoke_form_starts_one_run_for_each_set_of_values(engine, visitor):
    await engine.deploy(ADD)
    page = await visitor.get("function", name=f"{API}.add")
    sendings = (visitor.press(page, "Invoke", params="[1, 2]") for _ in range(3))
    texts = [answer.text for answer in await asyncio.gather(*sendings)]
    assert sum("already been started" in text for text in texts) == 2
    await visitor.press(page, "Invoke", params="[3, 4]")
    await visitor.press(await visitor.get("function", name=f"{API}.add"), "Invoke", params="[1, 2]")
    assert await engine.journal.listing.count(Filter()) == 3

    await engine.deploy(activity("add", "(b, a) => a + b", "b: s32; a: s32", "result<s32, string>"))
    assert CHANGED in (await visitor.press(page, "Invoke", params="[5, 6]")).text


@pytest.mark.parametrize(
    ("path", "undo"),
    [
        ("execution?id=run", "Unpause"),
        (f"function?name={API}.add", "Resume"),
        ("schedules", "Resume"),
    ],
)
async def test_an_old_pause_or_resume_form_undoes_no_later_change(engine, visitor, path, undo):
    await engine.deploy(
        ADD, FAIL, entry("cron", name="job", ffqn=f"{API}.fail", schedule="@yearly")
    )
    await engine.worker(0)
    await engine.submit("add", 1, 2)
    running = await visitor.get(path)
    paused = await visitor.press(running, "Pause")
    running_again = await visitor.press(paused, undo)
    assert CHANGED in (await visitor.press(running, "Pause")).text
    await visitor.press(running_again, "Pause")
    assert CHANGED in (await visitor.press(paused, undo)).text
    assert (await visitor.get(path)).action(undo)


async def test_a_retry_form_retries_only_the_failure_that_it_showed(engine, visitor):
    await engine.start(FAIL)
    await engine.call("fail", id="run")
    page = await visitor.run()
    await asyncio.gather(*(visitor.press(page, "Retry") for _ in range(3)))
    await engine.outcome()
    for button in "Retry", "Retry from start":
        assert CHANGED in (await visitor.press(page, button)).text
    assert len(await engine.events("run", "retried")) == 1


async def test_a_cancel_or_an_answer_spares_a_run_that_was_retried_since(engine, visitor):
    await engine.start(ASK, workflow("flow", "() => api.ask()"))
    await engine.submit("flow")
    page = await visitor.told("is a stub")
    asked = await visitor.get("bulk", verb="cancel")
    await visitor.press(page, "Force cancel")
    await engine.outcome()
    await engine.retry_service.retry("run")
    await visitor.told("is a stub")

    assert CHANGED in (await visitor.press(page, "Force cancel")).text
    assert CHANGED in (await visitor.press(page, "Answer", outcome='{"ok": "old"}')).text
    assert "Cancelled 0" in (await visitor.press(asked, "Cancel 1 execution", force="on")).text
    await visitor.press(await visitor.run(), "Answer", outcome='{"ok": "new"}')
    assert await engine.outcome() == {"ok": "new"}


async def test_a_bulk_retry_runs_nothing_that_an_operator_cancelled(engine, visitor):
    await engine.start(FAIL, HANG, workflow("flow", "() => api.hang()"))
    await engine.call("fail", id="failed")
    for function, id, cancelled in ("hang", "whole", "whole"), ("flow", "part", "part.o:1-hang_1"):
        await engine.submit(function, id=id)
        await until(lambda cancelled=cancelled: engine.read.execution(cancelled))
        await engine.cancel(cancelled)
        await engine.outcome(id)

    failures = await visitor.get("executions?outcome=err&since=1h")
    asked = await visitor.get(failures.link("Retry 2 failed"))
    assert "any failure, but not cancelled" in asked.text
    done = await visitor.press(asked, "Retry 2 executions")
    assert "Retried 1 execution" in done.text and "that was cancelled" in done.text
    await engine.outcome("failed")
    assert "Retried 0 executions" in (await visitor.press(asked, "Retry 2 executions")).text
    counts = [len(await engine.events(id, "retried")) for id in ("failed", "whole", "part")]
    assert counts == [1, 0, 0]

    asked = await visitor.get("bulk", verb="retry", outcome="cancelled", function="*.hang")
    assert "Retried 1 execution" in (await visitor.press(asked, "Retry 1 execution")).text


async def test_rejected_entries_are_dropped_one_or_all_that_were_counted(engine, visitor):
    for name in "first", "second", "third":
        await engine.send(function=name)
    page = await visitor.get("rejected")
    left = await visitor.press(page, "Drop")
    assert "Rejected entries 2" in left.text and "third" not in left.text
    assert 400 <= (await visitor.press(page, "Drop")).status < 500

    await engine.send(function="later")
    left = await visitor.press(left, "Drop all")
    assert "Rejected entries 1" in left.text and "later" in left.text


async def test_an_unknown_or_repeated_query_key_is_refused(engine, visitor):
    await engine.deploy(ADD)
    await engine.submit("add", 1, 2)
    for path in *PAGES, "execution?id=run", f"function?name={API}.add", "realm?name=x":
        page = await visitor.get(f"{path}{'&' if '?' in path else '?'}customer=42")
        assert page.status == 400 and 'no query key "customer"' in page.text, path
    assert "Did you mean since?" in (await visitor.get("executions?sinse=1h")).text
    assert "outcome twice" in (await visitor.get("executions?outcome=ok&outcome=err")).text
    assert (await visitor.post("cancel?id=run&dry_run=true")).status == 400
    assert (await engine.read.execution("run")).cancel is None


async def test_a_large_integer_is_typed_and_shown_exactly(engine, visitor):
    await engine.start(ECHO)
    page = await visitor.get("function", name=f"{API}.echo")
    await visitor.press(page, "Invoke", params='{"n": 18446744073709551615}', id="run")
    await engine.outcome()
    page = await visitor.run()
    assert "18446744073709551615" in page.part("params")
    assert '{"ok": 18446744073709551615}' in page.part("outcome")


async def test_a_declared_duration_is_shown_exactly(engine, visitor):
    rate = {"count": 5, "per": {"milliseconds": 1234}}
    limits = {"lock_expiry": {"seconds": 3661}, "rate_limit": rate}
    await engine.deploy(activity("f", "() => 1", exec=limits))
    text = (await visitor.get("function", name=f"{API}.f")).text
    assert "1 h 1 min 1 s" in text and "5 starts in 1 s 234 ms" in text


async def test_a_time_that_would_be_misread_is_refused_with_its_likely_meaning(engine, visitor):
    await engine.deploy(ADD)
    form = await visitor.get("function", name=f"{API}.add")
    for typed in "1896048000", "20300131":
        for page in (
            await visitor.get("executions", since=typed),
            await visitor.get("bulk", verb="cancel", until=typed),
            await visitor.press(form, "Invoke", params="[1, 2]", at=typed),
        ):
            assert page.status == 400 and "If you mean 2030-01-31T00:00:00" in page.text


async def test_each_time_on_a_page_can_be_typed_back(engine, visitor):
    await engine.start(ADD, workflow("nap", "() => { console.log(1); obelisk.sleep({ days: 2 }) }"))
    await engine.submit("nap")
    page = await visitor.told("fires in")
    times = re.findall(r"<time[^>]*>(.*?)</time>", page.html)
    times += re.findall(r"\d{4}-\d\d-\d\d[T ][\d:.]+(?:Z| UTC)", page.html)
    times += re.search(r"fires (.*?), at", page.text).groups()
    times += re.findall(r'class="times"><span>(.*?)<', (await visitor.get("")).html)
    form = await visitor.get("function", name=f"{API}.add")
    assert len(times) > 6
    for time in set(times):
        assert (await visitor.get("executions", since=time, until=time)).status == 200, time
        assert (await visitor.press(form, "Invoke", params="[1, 2]", at=time)).status == 200, time


async def test_a_workflow_that_will_run_is_not_called_paused(engine, visitor):
    worker = await engine.start(ASK, workflow("flow", "() => api.ask()"))
    await engine.submit("flow")
    waiting = await visitor.told("is a stub")
    await worker.stop()
    await pause_functions(engine.journal, engine.registry, "*.flow", True)
    await visitor.press(waiting, "Answer", outcome='{"ok": 1}')

    assert "paused" not in (await visitor.run()).text.lower()
    backlog = (await visitor.get("")).part("backlog")
    assert "api.flow" in backlog and "paused" not in backlog
    await engine.submit("flow", id="new")
    assert "paused" in (await visitor.get("")).part("backlog")


async def test_an_attempt_that_outlasts_a_pause_is_said_to_go_on(engine, visitor):
    await engine.start(HANG)
    await engine.submit("hang")
    page = await visitor.press(await visitor.told("is running"), "Pause")
    assert "that attempt goes on" in page.part("waits")


async def test_no_page_shows_a_workflows_seed(engine, visitor):
    await engine.start(FAIL, workflow("flow", "() => { Math.random(); api.fail() }"))
    await engine.call("flow", id="run")
    await engine.retry_service.retry("run")
    await engine.outcome()
    seed = seed_of((await engine.read.history("run")).events)
    for path in *PAGES, "execution?id=run", "execution?id=run.o:1-fail_1":
        page = await visitor.get(path)
        assert page.status == 200 and seed not in page.html


async def test_a_stored_schedule_that_is_no_longer_valid_says_why(engine, visitor):
    await store_schedule(engine, "old", "*/90 * * * *", await engine.read.time() + 60_000)
    text = (await visitor.get("schedules")).text
    assert "invalid" in text and "must be from 1 to 60" in text and "active" not in text
