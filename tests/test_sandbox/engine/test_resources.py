"""What a process learns about its limits, and what it does at them."""

import asyncio
import contextlib
import subprocess
import sys
import threading

import pytest

from sandbox.engine import resources
from sandbox.guest import Returned
from sandbox.js.program import Program
from sandbox.loader import Sandbox
from tests.support.shell import ROOT

V1, V2 = "sys/fs/cgroup/memory", "sys/fs/cgroup"


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        ("0::/", {f"{V2}/memory.max": "536870912\n"}, 512 << 20),
        ("0::/a/b", {f"{V2}/a/b/memory.max": "max", f"{V2}/a/memory.max": "1000"}, 1000),
        ("0::/a", {f"{V2}/a/memory.max": "2000", f"{V2}/a/memory.high": "1500"}, 1500),
        ("4:memory:/a\n1:cpu:/\n0::/", {f"{V1}/a/memory.limit_in_bytes": "3000"}, 3000),
        ("4:memory:/docker/1f", {f"{V1}/memory.limit_in_bytes": "4000"}, 4000),
        ("0::/a", {f"{V2}/a/memory.max": "max"}, None),
        (None, {}, None),
    ],
)
def test_the_lowest_limit_of_a_cgroup_and_its_parents_counts(tmp_path, groups, files, limit):
    for name, text in (files | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert resources.cgroup_memory(tmp_path) == limit


def test_the_soft_limit_on_open_files_is_raised():
    code = """if True:
        import resource
        from sandbox.engine import resources
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 900))
        resources.raise_open_files_limit()
        print(resource.getrlimit(resource.RLIMIT_NOFILE))"""
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "(900, 900)\n"


async def test_heavy_guests_finish_when_no_more_threads_can_start(monkeypatch):
    async def program():
        code = "const f = (n) => n < 2 ? n : f(n - 1) + f(n - 2); export default f"
        return Program("activity", "main.js", {"main.js": code}, 64 << 20)

    def refuse(_):
        raise RuntimeError("can't start new thread")

    with contextlib.closing(Sandbox()) as sandbox:
        await sandbox.warm()
        loaded = await sandbox.load("f", "f", program)
        guests = [loaded.guest(30) for _ in range(4)]
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            endings = await asyncio.gather(*(guest.start(b"[27]") for guest in guests))
        assert endings == [Returned(b"196418")] * 4
