"""Workloads that time the web UI and listings over many stored executions."""

import asyncio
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
from stele.client.channel import find_url

STORED = int(os.environ.get("BENCH_STORED", 1_000_000))
CHILDREN, REJECTED, REPEATS = 10_000, 200, 7
FAIL = "bench:pages/api.fail"
MANIFEST = f"""
[[activity_js]]
ffqn = "{FAIL}"
content = "export default () => {{ throw new Error('no') }}"

[[cron]]
name = "yearly"
ffqn = "{FAIL}"
schedule = "0 0 0 1 1 *"
"""


def fill(server):
    """Store finished executions, of which one in a hundred has failed."""
    for done in range(0, STORED, 50_000):
        count = min(50_000, STORED - done)
        add_entries(server, FAIL, "[]", count // 100)
        add_entries(server, ADD, "[1, 2]", count - count // 100)
        wait_for(lambda goal=done + count: server.zcard(KEYS.ended) >= goal)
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
    """Return how long it takes to list and count a page of failures, and the id of one."""
    async with open_journal(find_url(None)) as journal:
        wanted, samples = filters.parse(await journal.read.time(), ["bench:*"], "err", "1d", ""), []
        for _ in range(REPEATS):
            began = time.perf_counter()
            found = await journal.listing.page(wanted, 50)
            require(await journal.listing.count(wanted) == STORED // 100, "Wrong count.")
            samples.append(time.perf_counter() - began)
    return 1000 * statistics.median(samples), found[-1].id


def time_pages():
    listing, failed = asyncio.run(list_failures())
    paths = {
        "overview": "?period=24h",
        "executions": "executions",
        "filtered": f"executions?function=bench:*&outcome=err&since=1d&after={failed}",
        "bulk": "bulk?verb=retry&function=bench:*",
        "failure": f"execution?id={failed}",
        "10,000 children": "execution?id=wide",
        "their last page": f"execution?id=wide&from={CHILDREN - 50}",
        "functions": "functions",
        "function": f"function?name={ADD}",
        "schedules": "schedules",
        "realms": "realms",
        "realm": "realm?name=bench",
        "rejected": "rejected",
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
    stele("deploy", REALM, "--approve", "all")
    with connect() as server:
        fill(server)
        wide = client.submit("bench:math/flows.fanout", (0, CHILDREN), id="wide")
        require(wide.result() == CHILDREN**2, "Wrong sum.")
        return time_pages()


WORKLOADS = {"pages": pages}
