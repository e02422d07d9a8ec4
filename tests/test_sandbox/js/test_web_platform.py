"""Streams, blobs, forms and events. Node is the reference."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.apps import activity

CASES = Path(__file__).with_name("web_cases.js").read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
async def test_each_case_gives_what_it_gives_in_node(engine):
    script = f"{CASES}\nconsole.log(await runCases());"
    command = ["node", "--input-type=module"]
    node = subprocess.run(command, input=script, capture_output=True, text=True, timeout=60)
    assert node.returncode == 0, node.stderr
    assert "FAILED" not in node.stdout
    await engine.start(activity("cases", CASES, max_retries=0))
    outcome = await engine.call("cases")
    assert "ok" in outcome, outcome
    ours = json.loads(outcome["ok"])
    differences = {
        name: {"ours": ours[name], "node": expected}
        for name, expected in json.loads(node.stdout).items()
        if ours[name] != expected
    }
    assert not differences, json.dumps(differences)


async def test_the_globals_that_node_lacks(engine):
    code = """() => {
        console.assert(false, "no"); console.count(); console.count(); console.table([1]);
        const refusal = (() => { try { self.onerror = () => {} } catch (error) { return error.message } })();
        return [self === globalThis, navigator.userAgent, new ErrorEvent("error", { lineno: 2 }).lineno, refusal] }"""
    report = "async () => { reportError(new Error('reported')); await null }"
    await engine.start(activity("scope", code), activity("report", report, max_retries=0))
    *values, refusal = (await engine.call("scope", id="run"))["ok"]
    assert values == [True, "Stele", 2] and "onerror" in refusal
    assert await engine.logs() == ["Assertion failed: no", "default: 1", "default: 2", "[1]"]
    assert await engine.call("report") == {"err": "reported"}


async def test_url_patterns(engine):
    cases = [
        ([{"pathname": "/books/:id(\\d+)?"}], "https://a.test/books/12?x", {"id": "12"}),
        ([{"pathname": "/books/:id(\\d+)?"}], "https://a.test/books/ab", None),
        ([{"pathname": "/é/:name.json"}], "https://a.test/é/n.json", {"name": "n"}),
        (["http{s}?://*.a.test/f/:rest+"], "http://b.a.test/f/x/y", {"rest": "x/y"}),
        (["https://a.test/*"], "https://a.test:8080/x", None),
        (["b/*", "https://a.test/f/x"], "https://a.test/f/b/c", {"0": "c"}),
        ([{"pathname": "/A"}, {"ignoreCase": True}], "https://a.test/a", {}),
    ]
    code = "(args, url) => new URLPattern(...args).exec(url)?.pathname.groups"
    await engine.start(activity("match", code, "args: json; url: string", max_retries=0))
    for args, url, groups in cases:
        assert await engine.call("match", args, url) == {"ok": groups}, args
    assert "is relative" in (await engine.call("match", ["/x"], ""))["err"]


async def test_a_decompression_bomb_ends_at_the_limit(engine):
    code = """async () => {
        const member = await new Response(new Blob([new Uint8Array(1 << 20)]).stream().pipeThrough(new CompressionStream("gzip"))).blob();
        const bomb = new Blob(Array(40).fill(member));
        await bomb.stream().pipeThrough(new DecompressionStream("gzip")).pipeTo(new WritableStream()) }"""
    await engine.configure("body_limit", "2MiB")
    await engine.start(activity("bomb", code, max_retries=0))
    assert "the limit is 2 MiB" in (await engine.call("bomb"))["err"]
