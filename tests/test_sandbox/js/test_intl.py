"""`Intl` and the toLocale… methods. Node is the reference."""

import random
import shutil
import subprocess

import pytest

from sandbox.js.intl import service
from sandbox.js.intl.locales import SUPPORTED
from tests.support.apps import ASK, activity, realm, workflow
from tests.test_sandbox.js.test_dates_and_locales import in_node

LOCALES = [
    f"{language}-{region}" for language, regions in SUPPORTED.items() for region in regions.split()
]
ZONES = [
    "UTC", "America/New_York", "Europe/Berlin", "Asia/Tokyo", "Asia/Kolkata", "Europe/London",
    "Australia/Sydney", "America/Sao_Paulo", "Europe/Dublin", "America/Los_Angeles",
]  # fmt: skip
STYLES = ["full", "long", "medium", "short"]
DATES = [
    {},
    {"year": "numeric", "month": "2-digit", "day": "2-digit"},
    {"year": "numeric", "month": "short", "day": "numeric"},
    {"weekday": "long", "year": "numeric", "month": "long", "day": "numeric"},
    {"month": "long", "day": "numeric"},
]
TIMES = [
    {},
    {"hour": "2-digit", "minute": "2-digit"},
    {"hour": "numeric", "minute": "numeric", "second": "numeric", "timeZoneName": "short"},
    {"hour": "numeric", "minute": "numeric", "hourCycle": "h23", "timeZoneName": "long"},
]
DATE_OPTIONS = [
    *(date | time for date in DATES for time in TIMES),
    *({"dateStyle": date, "timeStyle": time} for date in STYLES for time in STYLES),
    {"month": "long"},
    {"weekday": "short"},
    {"year": "numeric", "month": "long"},
]
NUMBER_OPTIONS = [
    {},
    {"style": "percent", "minimumFractionDigits": 1, "signDisplay": "always"},
    *({"style": "currency", "currency": code} for code in ("USD", "EUR", "JPY", "chf")),
    {"style": "currency", "currency": "EUR", "currencyDisplay": "code"},
    {"style": "currency", "currency": "USD", "currencyDisplay": "name"},
    {"style": "currency", "currency": "USD", "currencySign": "accounting"},
    {"notation": "compact"},
    {"notation": "compact", "compactDisplay": "long"},
    {"maximumSignificantDigits": 3, "useGrouping": False},
    {"maximumFractionDigits": 0, "roundingMode": "halfEven", "signDisplay": "exceptZero"},
]
NUMBERS = [0, 1, 2, 5, 21, 2.5, 1.005, -1234.5, 999999, 1234567.891, 0.0456, 2.5e9]

FORMAT = """(cases) => cases.map(([kind, locale, options, value]) => {
  const formatter = new Intl[kind](locale, options);
  if (kind === "PluralRules") return [locale, value, formatter.select(value)];
  const parts = formatter.formatToParts(value).map((part) => `${part.type} ${part.value}`);
  return [locale, options, formatter.format(value), parts];
})"""

HABITS = """() => [
  new Intl.DateTimeFormat().resolvedOptions(),
  Intl.DateTimeFormat("de", { timeZone: "europe/paris", hour: "numeric", month: "short", day: "numeric" }).resolvedOptions(),
  Intl.DateTimeFormat("en-GB", { dateStyle: "long", timeStyle: "short" }).resolvedOptions(),
  new Intl.NumberFormat("en", { style: "currency", currency: "usd" }).resolvedOptions(),
  [1, 2.5].map(new Intl.NumberFormat("fr").format),
  [NaN, -Infinity, -0, 10n ** 30n].map((number) => number.toLocaleString("de")),
  [-8.64e15, -6e13, -1e12, 0, 8.64e15].map((time) =>
    new Date(time).toLocaleString("en-US", { timeZone: "America/New_York", era: "short", timeZoneName: "short" })),
  [1710053999999, 1710054000000].map((time) => new Date(time).toLocaleTimeString("en-US", { timeZone: "America/New_York" })),
  new Date(NaN).toLocaleDateString("de"), [1234.5, new Date(0)].toLocaleString("en-GB"),
  Intl.NumberFormat.supportedLocalesOf(["DE-at", "xx"]),
  [
    () => new Intl.DateTimeFormat("en_US"), () => new Intl.DateTimeFormat("en", { timeZone: "Mars/Base" }),
    () => new Intl.DateTimeFormat("en", { dateStyle: "long", hour: "numeric" }),
    () => new Intl.DateTimeFormat().format(NaN), () => new Intl.NumberFormat("en", { style: "currency" }),
    () => (1).toLocaleString("en", { minimumFractionDigits: 3, maximumFractionDigits: 1 }),
  ].map((call) => { try { return call() } catch (error) { return error.name } }),
]"""


@pytest.fixture
def node_with_the_same_data():
    if not shutil.which("node"):
        pytest.skip("Node is not installed")
    if not subprocess.check_output(["node", "-p", "process.versions.cldr"]).startswith(b"46"):
        pytest.skip("This Node has another version of CLDR")


async def test_every_locale_formats_as_in_node(engine, node_with_the_same_data):
    draw = random.Random(1)
    cases = []
    for locale in LOCALES:
        for options in draw.sample(DATE_OPTIONS, 10):
            time = draw.randrange(1_600_000_000_000, 1_730_000_000_000)
            cases.append(
                ["DateTimeFormat", locale, options | {"timeZone": draw.choice(ZONES)}, time]
            )
        for options in NUMBER_OPTIONS:
            if locale == "tr-TR" and options.get("currencyDisplay") == "name":
                continue  # Node writes the symbol as well as the name
            cases.append(["NumberFormat", locale, options, draw.choice(NUMBERS)])
        for kind in ("cardinal", "ordinal"):
            cases.append(["PluralRules", locale, {"type": kind}, draw.choice(NUMBERS[:7])])
    await engine.start(activity("format", FORMAT, "cases: json"), activity("habits", HABITS))
    results = (await engine.call("format", cases))["ok"]
    pairs = zip(results, in_node(FORMAT, cases), strict=True)
    assert [(ours, nodes) for ours, nodes in pairs if ours != nodes] == []
    assert await engine.call("habits") == {"ok": in_node(HABITS)}


async def test_what_would_differ_from_node_is_refused_by_name(engine):
    cases = {
        'new Intl.DateTimeFormat("th")': 'the locale "th"',
        '1n.toLocaleString(["en-ZA", "en"])': 'the locale "en-ZA". Use one of en, en-US',
        'new Intl.DateTimeFormat("en-u-ca-hebrew")': "en-u-ca-hebrew",
        'new Intl.DateTimeFormat("en", { calendar: "hebrew" })': 'calendar: "hebrew"',
        'new Intl.DateTimeFormat("en", { timeZone: "../UTC" })': 'the time zone "../UTC"',
        'new Intl.DateTimeFormat("en", { year: "numeric", day: "numeric" })': "the fields year, day",
        'new Date(0).toLocaleString("en", { timeZone: "Europe/Istanbul", timeZoneName: "shortGeneric" })': "shortGeneric",
        'new Date(13e11).toLocaleString("en", { timeZone: "America/Cancun", timeZoneName: "long" })': "the name of America/Cancun in 2011",
        'new Intl.NumberFormat("en", { style: "unit", unit: "meter" })': 'style: "unit"',
        'new Intl.RelativeTimeFormat("en")': "Intl.RelativeTimeFormat",
        "(10n ** 2000n).toLocaleString()": "more than 1,000 digits",
    }
    calls = ", ".join(f"() => {case}" for case in cases)
    code = f"() => [{calls}].map((call) => {{ try {{ return call() }} catch (e) {{ return e.message }} }})"
    await engine.start(workflow("flow", code))
    for message, words in zip((await engine.call("flow"))["ok"], cases.values(), strict=True):
        assert words in message


async def test_a_realms_handler_formats_too(engine):
    await engine.worker()
    files = realm('export const read = () => ({ text: (1234.5).toLocaleString("de") });', read={})
    await engine.deploy(files=files, app="realm", approve=["all"])
    assert await engine.handle("ns.read") == {"ok": {"text": "1.234,5"}}


def change_the_data(monkeypatch):
    monkeypatch.setattr(service, "answer", lambda _: {"value": [["literal", "other data"]]})


async def test_a_replay_on_other_data_gets_what_was_recorded(engine, monkeypatch):
    code = """() => {
      const early = [1234.5, 1234.5].map((number) => number.toLocaleString("de"));
      api.ask();
      return [...early, (2).toLocaleString("de")] }"""
    await engine.start(ASK, workflow("flow", code))
    await engine.submit("flow")
    await engine.evicted()
    change_the_data(monkeypatch)
    await engine.answer("run", {"ok": 0}, "ask")
    assert await engine.outcome() == {"ok": ["1.234,5", "1.234,5", "other data"]}
    assert len(await engine.events(kind="formatted")) == 2


async def test_a_history_with_no_record_of_a_format_still_replays(engine):
    await engine.start(ASK, workflow("flow", "() => api.ask()"))
    await engine.submit("flow")
    await engine.evicted()
    await engine.deploy(ASK, workflow("flow", "() => [(1234.5).toLocaleString(), api.ask()]"))
    await engine.answer("run", {"ok": 0}, "ask")
    assert await engine.outcome() == {"ok": ["1,234.5", 0]}


async def test_an_apps_workflow_replays_the_time_that_it_formatted(engine, monkeypatch):
    code = """import { workflow, sleep } from "stele";
    const clock = new Intl.DateTimeFormat("en-GB", { minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 });
    export const flow = workflow(async () => {
      const began = new Date().toISOString().slice(14, 23);
      const texts = [clock.format(), (1234.5).toLocaleString("de")];
      await sleep("1h");
      return [texts[0] === began, texts[1]];
    });"""
    await engine.start(files={"stele.app.ts": code})
    await engine.client.submit("app.flow", [None], id="run")
    await engine.evicted()
    change_the_data(monkeypatch)
    await engine.skip_time()
    assert await engine.outcome() == {"ok": [True, "1.234,5"]}
