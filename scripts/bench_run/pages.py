"""Workloads that time the web UI and listings over many stored executions."""

import asyncio
import json
import os
import statistics
import time
import urllib.request
from pathlib import Path

from broker.executions import filters
from journal.journal import open_journal
from scripts.bench_run.harness import (
    ADD,
    KEYS,
    REALM,
    add_entries,
    connect,
    require,
    stele,
    stock_server,
    timed,
    wait_for,
)
from stele.client.redis_url import find_url

STORED = int(os.environ.get("BENCH_STORED", 1_000_000))
CHILDREN, REJECTED, REPEATS = 10_000, 200, 7
FAILED, WAITING = STORED // 10, STORED // 100
FAIL, ASKS = "bench:pages/api.fail", "bench:pages/api.asks"
GONE = "bench:gone/api.job"
MANIFEST = f"""
[[activity_js]]
ffqn = "{FAIL}"
params = [{{ name = "text", type = "string" }}]
return_type = "result<string, string>"
max_retries = 0
content = "export default (text) => {{ throw new Error(text) }}"

[[activity_stub]]
ffqn = "bench:pages/api.ask"
params = []

[[workflow_js]]
ffqn = "{ASKS}"
params = []
content = "import {{ ask }} from 'bench:pages/api'; export default () => ask()"

[[cron]]
name = "yearly"
ffqn = "{FAIL}"
params = '["no"]'
schedule = "0 0 0 1 1 *"
"""


def error_of(number):
    """Most errors differ only in a number. One in ten has its own word, and so its own group."""
    word = "".join(chr(ord("a") + int(digit)) for digit in str(number))
    return f"Order {number} is gone" if number % 10 else f"There is no {word}"


def fill(server):
    """Store finished executions, of which one in ten has failed, and runs that wait for a stub."""
    for done in range(0, STORED, 50_000):
        count = min(50_000, STORED - done)
        with server.pipeline(transaction=False) as pipeline:
            for number in range(done // 10, (done + count) // 10):
                params = json.dumps([error_of(number)])
                pipeline.xadd(KEYS.invocations, {"function": FAIL, "params": params})
            pipeline.execute()
        add_entries(server, ADD, "[1, 2]", count - count // 10)
        wait_for(lambda goal=done + count: server.zcard(KEYS.ended) >= goal)
    add_entries(server, ASKS, "[]", WAITING)
    wait_for(lambda: server.zcard(KEYS.waiting + "stub") == WAITING)
    add_entries(server, ADD, '["one", 2]', REJECTED)
    wait_for(lambda: server.xlen(KEYS.rejected) == REJECTED)


def get(url):
    samples = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        with urllib.request.urlopen(url) as response:
            response.read()
        samples.append(time.perf_counter() - began)
    return 1000 * statistics.median(samples)


async def list_failures():
    """Return how long it takes to list and count a page of failures, one of them, and a cause."""
    async with open_journal(find_url(None)) as journal:
        wanted, samples = filters.parse(await journal.read.time(), ["bench:*"], "err", "1d", ""), []
        for _ in range(REPEATS):
            began = time.perf_counter()
            found = await journal.listing.page(wanted, 50)
            require(await journal.listing.count(wanted) == FAILED, "Wrong count.")
            samples.append(time.perf_counter() - began)
        [largest] = await journal.causes.largest(0, await journal.read.time() + 1, 1)
    return 1000 * statistics.median(samples), found[-1], largest.digest


def time_pages():
    listing, failed, cause = asyncio.run(list_failures())
    paths = {
        "overview": "?period=24h",
        "failures": "failures",
        "one cause": f"executions?cause={cause}&ended_since=1d",
        "its retry": f"bulk?verb=retry&cause={cause}&ended_since=1d",
        "waiting": "waiting",
        "last open stubs": f"waiting?kind=stub&from={max(0, WAITING - 50)}",
        "executions": "executions",
        "by end": "executions?function=add&ended_since=1d",
        "by both times": "executions?since=1d&ended_since=1d",
        "their deletion": "bulk?verb=delete&since=1d&ended_since=1d",
        "filtered": f"executions?function=bench:*&outcome=err&since=1d&after={failed.id}",
        "bulk": "bulk?verb=retry&function=bench:*",
        "failure": f"execution?id={failed.id}",
        "10,000 children": "execution?id=wide",
        "their last page": f"execution?id=wide&from={CHILDREN - 50}",
        "functions": "functions",
        "function": f"function?name={ADD}",
        "undeployed": f"function?name={GONE}",
        "schedules": "schedules",
        "realms": "realms",
        "realm": "realm?name=bench",
        "rejected": "rejected",
        "GET by end": "v1/executions?ended_since=1d",
        "filtered GET": f"v1/executions?ffqn_prefix={FAIL}",
    }
    with stock_server() as (url, _):
        figures = {f"ms {name}": get(f"{url}/{path}") for name, path in paths.items()}
    command = (
        "execution",
        "list",
        "--function",
        "bench:*",
        "--outcome",
        "err",
        "--since",
        "1d",
        "--json",
    )
    took = statistics.median(timed(lambda: stele(*command)) for _ in range(REPEATS))
    return figures | {"ms filtered listing": listing, "ms list command": 1000 * took}


def pages(client, _worker):
    """Time each page, with 1,000,000 finished executions and one that has many children."""
    Path("pages").mkdir()
    Path("pages/deployment.toml").write_text(MANIFEST)
    stele("deploy", "pages")
    Path("gone").mkdir()
    Path("gone/deployment.toml").write_text(
        f'[[activity_js]]\nffqn = "{GONE}"\ncontent = "export default () => {{}}"'
    )
    stele("deploy", "gone")
    stele("functions", "pause", GONE)
    stele("undeploy", "gone")
    stele("deploy", REALM, "--approve", "all")
    with connect() as server:
        fill(server)
        wide = client.submit("bench:math/flows.fanout", (0, CHILDREN), id="wide")
        require(wide.result() == CHILDREN**2, "Wrong sum.")
        return time_pages()


WORKLOADS = {"pages": pages}
