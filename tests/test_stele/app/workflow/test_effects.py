"""What bytecode tells of the code that follows a receive, or a look at a task."""

import contextlib
import sys
import textwrap
from unittest.mock import Mock

import pytest

from stele.app.workflow.effects import may_act, only_guards_cancel


def answer_in(body):
    """Runs the body of an async function until it has awaited `receive` or called `task.done`."""
    answers = []

    async def receive():
        answers.append(may_act(Mock(get_coro=lambda: coroutine)))
        raise LookupError

    class Task:
        def done(self):
            caller = sys._getframe(1)
            answers.append(only_guards_cancel(caller.f_code, caller.f_lasti))
            raise LookupError

    async def nothing():
        pass

    scope = {"receive": receive, "task": Task(), "nothing": nothing, "Mock": Mock}
    scope["nullcontext"] = contextlib.nullcontext
    exec("async def helper():\n" + textwrap.indent(body, "  "), scope)
    # The frame of `receive` stands for Stele's own, which are passed over.
    receive.__code__ = receive.__code__.replace(co_filename=may_act.__code__.co_filename)
    coroutine = scope["helper"]()
    with pytest.raises(LookupError):
        coroutine.send(None)
    return answers[0]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("await receive()", False),
        ("await nothing(); Mock().waits = True; return (await receive()).text", False),
        ("note = await receive(); return (note, 1) if note is not None else Mock.late", False),
        ("async with nullcontext(): return await receive()", False),
        (
            "with nullcontext():\n  async with nullcontext(): note = await receive()\nreturn 1",
            False,
        ),
        ("try: return await receive()\nexcept KeyError: print('none')", False),
        ("try: return await receive()\nfinally: print('over')", True),
        ("note = await receive(); print(note)", True),
        ("note = await receive(); seen = Mock; seen += [note]", True),
        ("note = await receive(); note(None, None, None)", True),
        ("await receive(); Mock(None, None, None)", True),
        ("note = await receive(); await note", True),
        ("while (note := await receive()).id != 1: pass", True),
        ("info = await receive(); handle(info)", True),
        ("note = await receive(); handle(note.info)", True),
        ("note = await receive(); await queue.put(note)", True),
        ("global stop; await receive(); stop = True", True),
        ("state['note'] = await receive()", True),
        ("while True:\n  Mock()\n  last = await receive()", True),
    ],
)
def test_code_may_act_unless_it_only_returns_after_its_receive(body, expected):
    assert answer_in(body) is expected


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("if not task.done(): task.cancel()", True),
        ("if not task.done(): task.cancel()\nawait nothing(); return 1", True),
        ("for each in [task]:\n  if not each.done(): each.cancel()", True),
        ("try: pass\nfinally:\n  if not task.done(): task.cancel()", True),
        ("if not task.done(): task.cancel(); return 'late'\nreturn 'approved'", False),
        ("if task.done(): return 'approved'\ntask.cancel()", False),
        ("if task.done(): work.cancel()", False),
        ("if not task.done(): work.cancel()", False),
        ("own = Mock(task=task)\nif not own.task.done(): own.task.cancel()", True),
        ("return task.done()", False),
    ],
)
def test_a_look_that_only_guards_a_cancel_tells_the_code_nothing(body, expected):
    assert answer_in(body) is expected
