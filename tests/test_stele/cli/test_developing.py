"""`stele dev --app` and `stele execution debug`, through the real commands."""

import html
import json
import subprocess
import urllib.request

import pytest

from tests.support.shell import BIN, Shell

JOBS = """
import os, time
from decimal import Decimal
import stele

app = stele.App("shop")

@app.activity
def double(number: int) -> int:
    return number * 2

@app.activity(retries=0)
def slow() -> str:
    open("started", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.01)
    return "first code"

@app.activity(retries=0)
def share(amount: Decimal | None) -> None:
    raise ValueError("<b>no</b>")

@app.workflow
async def wait() -> str:
    return await slow()

@app.workflow
async def flow(number: int) -> float:
    doubled = await double(number)
    assert time.time() > 1e9
    return 8 / doubled
"""
TRACED = """
from opentelemetry.sdk.trace import TracerProvider
import stele

app = stele.App("shop")
tracer = TracerProvider().get_tracer("shop")

@app.workflow
async def flow(number: int) -> str:
    return f"recording: {tracer.start_span('own').is_recording()}"
"""


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    shell = Shell(tmp_path_factory.mktemp("my app"))
    (shell.folder / "jobs.py").write_text(JOBS)
    ports = "--port", "0", "--webhook-port", "0", "--url-file", ".urls"
    shell.dev = shell.ready(shell.spawn(BIN / "stele", "dev", "--app", "jobs:app", *ports))
    yield shell
    shell.close()


def save(shell, text):
    """Save the app, and return what `stele dev` logs about that."""
    (shell.folder / "jobs.py").write_text(text)
    return json.loads(next(line for line in shell.dev.stderr if "eloaded" in line))


def debug(shell, id, typed, app="jobs:app"):
    command = BIN / "stele", "execution", "debug", id, "--app", app
    return subprocess.run(
        command, cwd=shell.folder, env=shell.env, input=typed, capture_output=True, text=True
    )


def test_a_stored_run_is_replayed_under_pdb(shell):
    shell.stele("execution", "submit", "-f", "-e", "zero", "shop.flow", "[0]", status=1)
    before = shell.json("execution", "events", "zero")

    done = debug(shell, "zero", "next\np ('seen', number, doubled)\ncontinue\n")
    assert "-> doubled = await double(number)" in done.stdout, done.stderr
    assert "('seen', 0, 0)" in done.stdout
    assert "return 8 / doubled" in done.stderr
    assert "ZeroDivisionError" in done.stderr

    done = debug(shell, "zero", "quit\n")
    assert (done.returncode, "Error" in done.stderr) == (0, False)
    assert shell.json("execution", "events", "zero") == before

    (shell.folder / ".other").mkdir()  # hidden, so that nothing is reloaded
    (shell.folder / ".other/other.py").write_text(JOBS.replace("double(number)", "double(1)"))
    shell.env["PYTHONPATH"] = ".other"
    assert "does not replay on this code" in debug(shell, "zero", "continue\n", "other").stderr


def test_a_replay_under_pdb_makes_no_span(shell):
    shell.stele("execution", "submit", "-e", "traced", "--at", "in 1d", "shop.flow", "[1]")
    (shell.folder / ".traced").mkdir()
    (shell.folder / ".traced/traced.py").write_text(TRACED)
    shell.env["PYTHONPATH"] = ".traced"
    assert "recording: False" in debug(shell, "traced", "continue\n", "traced").stderr


def test_a_function_and_its_failure_are_shown_in_pythons_terms(shell):
    assert "shop.share(amount: Decimal | None)" in shell.stele("functions").stdout
    assert "shop.share" in shell.stele("execution", "submit", "share", status=1).stderr
    ran = shell.stele("execution", "submit", "-f", "-e", "bad", "shop.share", '["1.5"]', status=1)
    assert "shop.share failed in bad: ValueError: <b>no</b>\n" in ran.stderr

    api = (shell.folder / ".urls").read_text().split()[0]
    with urllib.request.urlopen(f"{api}/execution?id=bad") as response:
        page = html.unescape(response.read().decode().replace("<b>", ""))
    assert "<pre>Traceback (most recent call last):\n" in page
    assert 'in share\n    raise ValueError("<b>no</b>")\n' in page


def test_a_save_reloads_and_loses_no_work(shell):
    def double():
        return shell.json("execution", "submit", "-f", "shop.double", "[5]")["ok"]

    shell.stele("execution", "submit", "-e", "running", "shop.wait")
    assert double() == 10
    assert (shell.folder / "started").exists()
    edited = JOBS.replace("* 2", "* 3").replace("first code", "second code")
    assert save(shell, edited)["event"] == "Reloaded"
    assert double() == 15

    assert "ZeroDivisionError" in save(shell, edited + "1 / 0\n")["problem"]
    assert double() == 15
    (shell.folder / "go").touch()
    assert shell.json("execution", "result", "-f", "running") == {"ok": "first code"}

    assert save(shell, JOBS)["event"] == "Reloaded"
    assert double() == 10


def test_dev_says_what_it_needs(bare_shell):
    assert "Give --app" in bare_shell.stele("dev", status=2).stderr
    assert "--app jobs:app" in bare_shell.stele("dev", "jobs:app", status=2).stderr
