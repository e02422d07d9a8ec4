"""An unfinished execution's page says what it waits for."""

from broker.catalog.pausing import pause_functions
from stele.server.ui.formats import clock
from tests.support.apps import ADD, activity, stub, workflow

FOREVER = "() => new Promise((done) => setTimeout(done, 1e6))"


async def test_a_timer_and_a_stub_which_is_answered_from_the_top(engine, visitor):
    code = """() => {
      const race = obelisk.createJoinSet({ name: "approval" });
      race.submitDelay({ days: 2 });
      ext.askSubmit(race, 250);
      return race.joinNext() }"""
    ask = stub("ask", "cents: u32", "result<record { signed-by: string }, string>")
    await engine.start(ask, workflow("inner", code), workflow("flow", "() => api.inner()"))
    await engine.submit("flow")
    page = await visitor.told("api.flow waits for a child. api.inner waits for the next of 2 steps")
    for words in (
        "2 steps in the join set “approval”.",
        "api.ask is a stub, and waits for an answer. It asks [250]",
        "The timer fires in ",
        '{"ok": {"signed_by": ""}}',
    ):
        assert words in page.part("waits")
    refused = await visitor.press(page, "Answer", outcome='{"ok": 5}')
    assert refused.status == 400 and "returns result<record" in refused.text
    after = await visitor.press(page, "Answer", outcome='{"ok": {"signed_by": "Ada"}}')
    assert "Answered." in after.text and after.rows[0].startswith("api.flow")
    assert await engine.outcome() == {"ok": {"signed_by": "Ada"}}


async def test_a_timer_that_a_retry_reopened_shows_its_new_time(engine, visitor):
    code = """() => {
      const race = obelisk.createJoinSet();
      race.submitDelay({ hours: 1 });
      ext.paySubmit(race);
      return race.joinNext() }"""
    flow = workflow("flow", code)
    worker = await engine.start(activity("pay", "() => { throw 'no' }", max_retries=0), flow)
    assert await engine.call("flow", id="run") == {"err": "no"}
    await worker.stop()
    await engine.deploy(activity("pay", FOREVER), flow)
    worker, later = await engine.worker(dispatcher=False), await engine.read.time() + 86_400_000
    worker.journal.first.now = lambda: later
    await engine.retry_service.retry("run")
    page = await visitor.told("The timer fires in 1 d")
    first, again = [
        event.due for event in (await engine.read.history("run")).events if getattr(event, "due", 0)
    ]
    assert clock(again) in page.part("waits") and clock(again) in page.part("timeline")
    assert clock(first) not in page.html


async def test_a_worker_that_can_run_it_or_its_paused_function(engine, visitor):
    await engine.deploy(ADD, activity("picky", "() => 1", env_vars=["KEY"]))
    await engine.submit("picky")
    await visitor.told("cannot run, as no worker is running.")
    await engine.worker()
    await visitor.told("cannot run, as no worker has KEY.")
    await pause_functions(engine.journal, engine.registry, "*.add", True)
    await engine.submit("add", 1, 2, id="held")
    await visitor.told("cannot start, as its function is paused.", "held")


async def test_a_limit_a_retry_a_start_time_or_an_external_worker(engine, visitor):
    rate = {"rate_limit": {"count": 1, "per": {"hours": 1}}}
    await engine.start(
        activity(
            "one", FOREVER, "tenant: string", exec={"instance_limiter": 1, "limit_key": "tenant"}
        ),
        activity("rare", "() => 1", exec=rate),
        activity("down", "() => { throw 'no' }", retry_exp_backoff={"minutes": 30}),
        '[[external_task]]\ntopic = "mail"\n',
    )
    for id in "a", "b":
        await engine.submit("one", "acme", id=f"one-{id}")
        await engine.submit("rare", id=f"rare-{id}")
    await engine.submit("down", id="down")
    await visitor.post("invoke?name=t:app/api.rare", id="later", at="2999-01-01T00:00:00Z")
    await visitor.post("invoke?name=topic:mail", id="mail")
    for id, words in {
        "one-a": "is running attempt 1.",
        "one-b": "under the limit of 1 at once for each tenant.",
        "rare-b": "under the limit of 1 start in 1 h.",
        "down": "has failed, and waits to retry in ",
        "later": "at 2999-01-01 00:00:00 UTC.",
        "mail": "waits for an external worker to fetch it.",
    }.items():
        await visitor.told(words, id)
    await visitor.site.fetch("mail", worker="postman")
    await visitor.told("is with the external worker postman", "mail")
