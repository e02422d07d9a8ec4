"""Importing an app, its digest, and the lives of its processes."""

import asyncio
import shutil
import sys

import psutil
import pytest

from sandbox.guest import MIB
from sandbox.process.child import AppFailed
from sandbox.process.guests import NoProcess
from tests.test_sandbox.process.calls import PROJECT, Call, is_gone, started, until

JOBS = """\
import os, stele, msgspec
from workers import greeting

app = stele.App("shop")

@app.activity
def greet():
    return greeting.TEXT

@app.activity
def crash():
    os._exit(1)

@app.on_start
def connect():
    if os.path.exists("down"):
        raise ConnectionError("the database is down")
"""


@pytest.fixture
def project(tmp_path):
    """It uses the names of the engine's packages, and of a module that the runtime imports."""
    folder = tmp_path / "my project"
    (folder / "workers").mkdir(parents=True)
    (folder / "jobs.py").write_text(JOBS)
    (folder / "workers/__init__.py").write_text("")
    (folder / "workers/greeting.py").write_text("TEXT = 'hello'\n")
    (folder / "signal.py").write_text("raise SystemExit\n")
    return folder


async def digest_of(folder, target="jobs:app"):
    async with started(target, folder, serve=False) as app:
        return app.digest


async def refusal(folder, target="jobs:app", **options):
    with pytest.raises(AppFailed) as caught:
        async with started(target, folder, **options):
            pass
    return caught.value.message


async def test_the_digest_covers_the_imported_files_and_not_where_they_are(project, tmp_path):
    moved = shutil.copytree(project, tmp_path / "moved")
    (moved / "jobs.py").write_bytes(b"\xef\xbb\xbf" + JOBS.replace("\n", "\r\n").encode())
    (moved / "unused.py").write_text("x = 1\n")
    changed = shutil.copytree(project, tmp_path / "changed")
    (changed / "workers/greeting.py").write_text("TEXT = 'howdy'\n")
    digests = await asyncio.gather(
        digest_of(project), digest_of(moved, "jobs.py"), digest_of(changed)
    )
    assert digests[0] == digests[1] != digests[2]


async def test_an_edit_reaches_the_next_worker_and_no_process_of_this_one(project, log):
    async with started("jobs:app", project) as app:
        (project / "workers/greeting.py").write_text("TEXT = 'howdy'\n")
        await Call(app, "crash")
        assert await Call(app, "greet").value() == "hello"

        (project / "down").touch()
        await Call(app, "crash")
        with pytest.raises(NoProcess, match="the database is down"):
            await Call(app, "greet")
        log.clear()
        assert "The on_start function connect failed" in await refusal(project)
        (project / "down").unlink()
    async with started("jobs:app", project) as app:
        assert await Call(app, "greet").value() == "howdy"


async def test_an_app_that_does_not_import_gives_its_own_traceback(project):
    (project / "workers/greeting.py").write_text("import no_such_package\n")
    message = await refusal(project)
    assert message.splitlines() == [
        "Importing jobs failed.",
        "Traceback (most recent call last):",
        f'  File "{project}/jobs.py", line 2, in <module>',
        "    from workers import greeting",
        f'  File "{project}/workers/greeting.py", line 1, in <module>',
        "    import no_such_package",
        "ModuleNotFoundError: No module named 'no_such_package'",
    ]


@pytest.mark.parametrize(
    "target, source, expected",
    [
        ("shop.jobs:app", "", "There is no module shop.jobs in"),
        ("jobs:application", JOBS, "no Stele app named application. Did you mean jobs:app?"),
        ("jobs:app", "import os\nos._exit(4)", "exited with status 4 while importing jobs:app"),
    ],
)
async def test_a_target_that_gives_no_app_is_explained(project, target, source, expected):
    (project / "jobs.py").write_text(source)
    assert expected in await refusal(project, target, serve=False)


async def test_an_app_that_starts_past_the_memory_limit_is_refused(project):
    assert "Raise --max-memory" in await refusal(project, max_memory=MIB)


async def test_no_process_outlives_a_killed_worker():
    code = """
import asyncio
from tests.test_sandbox.process.calls import Call, started

async def main():
    async with started() as app:
        print(await Call(app, "stuck_with_children").first_line(), flush=True, file=sys.stderr)
        await asyncio.Event().wait()

import sys
asyncio.run(main())
"""
    worker = await asyncio.create_subprocess_exec(
        sys.executable, "-c", code, stderr=asyncio.subprocess.PIPE, cwd=PROJECT.parents[3]
    )
    try:
        named = {int(pid) for pid in (await worker.stderr.readline()).split()}
        pids = {child.pid for child in psutil.Process(worker.pid).children(recursive=True)}
    finally:
        worker.kill()
    assert len(named) == 3
    assert named < pids
    await until(lambda: all(map(is_gone, pids)))
    await worker.wait()


LAZY = """
@app.activity
def report():
    import not_installed
    from reports import monthly
"""


async def test_the_digest_covers_modules_that_are_imported_inside_a_function(project, tmp_path):
    (project / "jobs.py").write_text(JOBS + LAZY)
    (project / "reports").mkdir()
    (project / "reports/__init__.py").write_text("raise SystemExit\n")
    (project / "reports/monthly.py").write_text("from .rates import TAX\n")
    (project / "reports/rates.py").write_text("TAX = 1\n")
    changed = shutil.copytree(project, tmp_path / "changed")
    (changed / "reports/rates.py").write_text("TAX = 2\n")
    before, after = await asyncio.gather(digest_of(project), digest_of(changed))
    assert before != after
