from journal.read.listing import Filter
from tests.support import python_apps
from tests.support.apps import API, HANG, activity, workflow

THROW = activity("fail", "(text) => { throw new Error(text) }", "text: string", max_retries=0)
ALIKE = [
    ["Order 17 is gone", "Order 404 is gone", "Order 123456 is gone", "Order ord_NffrFeUf is gone"],
    ["No 0b7c1f9e-aaaa-4bbb-8ccc-deadbeefcafe", "No E_01JH8Z3"],
    ["Took 1.5 s for [1, 2, 3]", "Took 20 s for [4]"],
    ["No mail for ann.lee@example.com", "No mail for bo@example.org"],
    ["Order 17 is late"],
    ["HTTP 404 for order 17", "HTTP 404 for order 500"],
    ["HTTP 500 for order 17"],
    ['Refused: {"status_code": 429}'],
    ['Refused: {"status_code": 403}'],
    ['{"step":"ann.o:1-pay_1","why":"declined"}', '{"step":"bo.o:2-pay_1","why":"declined"}'],
    ['{"step":"ann.o:1-pay_1","why":"expired"}'],
    ["The bank returned 503"],
    ["The bank returned 502"],
    ["The bank returned 12", "The bank returned 250", "The bank returned 40400"],
    ["No zip code 90210", "No zip code 10001", "No zip code 123-4567"],
    ["é" * 40_000, "é" * 50_000],
    ["x" + "é" * 400],
]


async def causes_of(engine, since=0):
    return await engine.journal.causes.largest(since, await engine.read.time() + 1, 50)


async def test_errors_that_differ_only_in_ids_and_numbers_are_one_cause(engine):
    await engine.start(THROW, HANG)
    groups = [[f"run-{n:02}-{m}" for m in range(len(texts))] for n, texts in enumerate(ALIKE)]
    for ids, texts in zip(groups, ALIKE, strict=True):
        for id, text in zip(ids, texts, strict=True):
            await engine.call("fail", text, id=id)
    await engine.submit("hang", id="cancelled")
    await engine.cancel("cancelled")
    await engine.outcome("cancelled")

    causes = await causes_of(engine)
    listed = [await engine.journal.listing.page(Filter(cause=each.digest), 9) for each in causes]
    assert sorted(sorted(each.id for each in page) for page in listed) == groups
    largest = causes[0]
    assert (largest.count, largest.first) == (4, listed[0][-1].ended)
    assert largest.latest.error.endswith(ALIKE[0][-1])
    now = await engine.read.time()
    assert await causes_of(engine, since=now + 1) == []
    assert await engine.journal.causes.counts(now - 119_999, now + 60_001, 60_000) == [0, 30, 0]


async def test_a_cause_names_the_step_whose_error_ended_the_run_and_no_other(engine):
    await engine.start(
        THROW,
        activity("misfit", "() => 'text'", returns="result<u8, string>"),
        workflow("passes", "() => api.fail('no card')"),
        workflow("nests", "() => api.passes()"),
        workflow("loses", "() => api.misfit()"),
        workflow("catches", "() => { try { api.fail('no card') } catch {} throw 'out of stock' }"),
    )
    for name in "nests", "loses", "catches":
        await engine.call(name, id=name)
    found = {cause.latest.id: cause.latest for cause in await causes_of(engine)}
    steps = {id: each.failed_step for id, each in found.items()}
    assert steps == {"nests": f"{API}.fail", "loses": f"{API}.misfit", "catches": None}
    assert "no card" in found["nests"].error
    assert "What it returned" in found["loses"].error
    assert found["catches"].error == "out of stock"


WRAPPERS = """
@app.activity(retries=0)
async def reach(service: str) -> None:
    raise ConnectionError(f"There was no answer within the time limit from the {service}")

@app.workflow
async def fan(service: str, count: int) -> None:
    async with asyncio.TaskGroup() as group:
        for _ in range(count):
            group.create_task(reach(service))

@app.workflow
async def quote(service: str) -> None:
    try:
        await reach(service)
    except ConnectionError as error:
        raise RuntimeError(f"Gave up on {stele.current().id}.o:1-reach_1: {error}") from None
"""


async def test_a_wrapped_error_is_grouped_by_what_it_wraps_whatever_the_runs_id(engine):
    await python_apps.serve(engine, WRAPPERS)
    for id, service, count in ("ann", "bank", 1), ("bo", "bank", 3), ("cy", "warehouse", 1):
        await python_apps.call(engine, "fan", service, count, id=f"fan-{id}")
        await python_apps.call(engine, "quote", service, id=f"quote-{id}")
    causes = {cause.latest.id: cause for cause in await causes_of(engine)}
    counts = {id: cause.count for id, cause in causes.items()}
    assert counts == {"fan-bo": 2, "fan-cy": 1, "quote-bo": 2, "quote-cy": 1}
    assert {cause.latest.failed_step for cause in causes.values()} == {"shop.reach"}
    assert causes["fan-bo"].latest.error.startswith("ConnectionError: There was no answer")
