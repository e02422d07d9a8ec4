"""Fails when a private part of the standard library moves, or changes its meaning."""

import asyncio
import contextlib
import importlib
import re
import sys
from pathlib import Path

from stele.app import internals


class RecordingTask(asyncio.Task):
    """Notes which function cancels it."""

    canceller = None

    def cancel(self, msg=None):
        self.canceller = sys._getframe(1).f_code.co_qualname
        return super().cancel(msg)


@contextlib.contextmanager
def recording_tasks():
    loop = asyncio.get_running_loop()
    loop.set_task_factory(lambda loop, coro, **options: RecordingTask(coro, loop=loop, **options))
    try:
        yield
    finally:
        loop.set_task_factory(None)


async def fail():
    raise KeyError


async def test_the_state_of_a_task_can_be_read():
    future = asyncio.get_running_loop().create_future()
    task = asyncio.create_task(asyncio.wait_for(future, None))
    await asyncio.sleep(0)
    assert internals.awaited_by(task) is future
    assert internals.has_callbacks(future)
    assert not internals.has_callbacks(task)

    future.set_exception(KeyError())
    await asyncio.wait([task])
    assert isinstance(internals.peek_error(task), KeyError)
    assert internals.has_unread_error(task)
    task.exception()
    assert not internals.has_unread_error(task)
    assert task._log_destroy_pending


async def test_the_functions_that_cancel_tasks_have_the_listed_names():
    children = []

    async def in_group():
        async with asyncio.TaskGroup() as group:
            assert internals.parent_task(group) is asyncio.current_task()
            children.append(group.create_task(asyncio.Event().wait()))
            group.create_task(fail())
            await asyncio.Event().wait()

    async def in_timeout():
        async with asyncio.timeout(0):
            await asyncio.Event().wait()

    with recording_tasks():
        parents = [asyncio.create_task(in_group()), asyncio.create_task(in_timeout())]
        errors = await asyncio.gather(*parents, return_exceptions=True)
        children.append(asyncio.create_task(asyncio.Event().wait()))
    gathered = asyncio.gather(children[1], return_exceptions=True)
    gathered.cancel()
    await asyncio.gather(gathered, return_exceptions=True)

    assert isinstance(errors[0].exceptions[0], KeyError)
    assert {task.canceller for task in parents} <= set(internals.SCOPE_CANCELLERS)
    assert {task.canceller for task in children} == set(internals.GROUP_CANCELLERS)


async def test_only_live_handles_run():
    calls = []
    handles = [asyncio.Handle(calls.append, [n], asyncio.get_running_loop()) for n in (1, 2)]
    handles[0].cancel()
    internals.run_handles(handles)
    assert calls == [2]


def test_python_reports_a_dropped_coroutine_to_the_hook():
    names = []
    original = internals.replace_unawaited_warning(lambda dropped: names.append(dropped.__name__))
    try:
        fail()
    finally:
        internals.replace_unawaited_warning(original)
    assert names == ["fail"]


def test_an_import_holds_the_wrapped_lock(tmp_path, monkeypatch):
    originals = []
    names = []

    def recording(original):
        originals.append(original)
        return lambda name: names.append(name) or original(name)

    (tmp_path / "newly_imported.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    internals.wrap_import_lock(recording)
    try:
        importlib.import_module("newly_imported")
    finally:
        internals.wrap_import_lock(lambda _: originals[0])
    assert "newly_imported" in names


def test_no_other_file_names_the_private_parts():
    private = re.compile(r"(asyncio|asyncio\.tasks|importlib|warnings)\._[a-zA-Z]|\._fut_waiter")
    own_file = Path(internals.__file__)
    users = [path for path in own_file.parents[1].rglob("*.py") if private.search(path.read_text())]
    assert users == [own_file]
