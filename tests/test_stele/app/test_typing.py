"""Type checkers reject each line that is marked as wrong, and no other."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from tests.support.shell import ROOT

SOURCE = """\
import asyncio
from decimal import Decimal
from typing import assert_type

import stele

app = stele.App("shop")

@app.activity(retries=3, raises=[KeyError])
def charge(customer: int, amount: Decimal = Decimal(1)) -> str:
    return ""

@app.activity
async def reserve(sku: str) -> int:
    return 1

@app.activity(timeout=1)
async def release(hold: int) -> None: ...

@app.workflow
async def checkout(skus: list[str]) -> str:
    assert_type(await asyncio.gather(*map(reserve, skus)), list[int])
    assert_type(await asyncio.create_task(charge(1)), str)
    assert_type(await release(1), None)
    assert_type(await checkout([]), str)
    await charge("1")  # wrong
    await charge(1, amont=Decimal(1))  # wrong
    await reserve()  # wrong
    await stele.call("shop:orders/steps.charge", 1)
    return await reserve("a")  # wrong

async def outside() -> None:
    assert_type(charge.start(1).result(), str)
    assert_type(charge.options(id="a").start(1).result(), str)
    assert_type(await (await reserve.astart("a")).result(), int)
    assert_type(charge.start_many([(1,)])[0].result(), str)
    assert_type(checkout.get("a").result(), str)
    assert_type(charge.fn(1), str)
    assert_type(await reserve.fn("a"), int)
    assert_type(stele.current().attempt, int)
    charge.start("1")  # wrong
    charge.options(id="a").start("1")  # wrong
    await reserve.astart(1)  # wrong
    charge.fn("1")  # wrong
    charge.start(1).result().bit_length()  # wrong
    app.activity(retries="3")  # wrong
    app.workflow(retries=3)  # wrong
    app.workflow(charge.fn)  # wrong
    stele.Ap("shop")  # wrong
"""
WRONG = {number for number, line in enumerate(SOURCE.splitlines(), 1) if line.endswith("# wrong")}


@pytest.fixture
def jobs(tmp_path):
    (tmp_path / "jobs.py").write_text(SOURCE)
    return tmp_path / "jobs.py"


def test_mypy(jobs):
    # These libraries appear in no public signature, and checking them would take most of the time.
    config = jobs.with_name("mypy.ini")
    config.write_text(
        f"[mypy]\nstrict = True\nmypy_path = {ROOT}\nfollow_imports = silent\n"
        "[mypy-redis.*,pydantic.*,pydantic_core.*,structlog.*]\nfollow_imports = skip\n"
    )
    command = [sys.executable, "-m", "mypy", "--config-file", config, jobs.name]
    printed = subprocess.run(command, cwd=jobs.parent, capture_output=True, text=True).stdout
    assert {int(each) for each in re.findall(r"^jobs.py:(\d+): error", printed, re.M)} == WRONG, (
        printed
    )


@pytest.mark.skipif(not shutil.which("pyright"), reason="needs `npm install --global pyright`")
def test_pyright(jobs):
    jobs.with_name("pyrightconfig.json").write_text(json.dumps({"extraPaths": [str(ROOT)]}))
    command = ["pyright", "--outputjson", "--pythonpath", sys.executable, jobs.name]
    printed = subprocess.run(command, cwd=jobs.parent, capture_output=True, text=True).stdout
    found = json.loads(printed)["generalDiagnostics"]
    assert {each["range"]["start"]["line"] + 1 for each in found} == WRONG, printed
