"""Decides whether a run of a Python workflow can move to other code, or use its stored module."""

from broker.catalog.definitions import Function
from broker.executions import rewinds
from broker.types.schema_text import without_prose
from journal.model.events import Settled, Submitted
from journal.model.history import History
from sandbox.guest import Faulted, GuestResult, Threw, Trapped
from stele_core import ids
from workers.context import WorkerContext
from workers.runs import replay_check


async def find_obstacle(
    context: WorkerContext, id: str, history: History, old: Function, new: Function
) -> str | None:
    """Return why a run cannot move to this worker's version, or None if it can."""
    history = rewinds.effective_history(history)
    if len(history.events) == 1 and old.signature == new.signature:
        return None
    answered = {response.member for response in history.responses}
    for step in await _unreadable_steps(context, id, history, old, new):
        if step.member in answered:
            return f"It has yet to read a result of {step.function}, whose type has changed."
    guest = await context.guest(new, id)
    return await replay_check.find_mismatch(id, history, guest, must_start=True)


async def awaits_retyped_step(
    context: WorkerContext, id: str, history: History, old: Function, new: Function
) -> bool:
    """Whether a run has a step open whose result would be of a type that the new code lacks."""
    history = rewinds.effective_history(history)
    return bool(await _unreadable_steps(context, id, history, old, new))


async def stored_module_peers(context: WorkerContext, workflow: Function) -> dict[str, Function]:
    """Return the functions that a stored module calls: its own as they were, and today's others."""
    assert workflow.native is not None
    old = await context.peers(workflow)
    in_module = {
        name: function
        for name, function in old.items()
        if function.native and function.native.module == workflow.native.module
    }
    return old | context.apps.by_name[workflow.app].functions | in_module


def describe_misfit(ending: GuestResult, is_replaying: bool) -> str | None:
    """Say how a run failed for being on other code than it was made for, if that is the cause."""
    if isinstance(ending, Threw) and ending.misfit:
        return replay_check.describe_error(ending)
    if is_replaying and isinstance(ending, Faulted | Trapped):
        return ending.reason
    return None


async def _unreadable_steps(
    context: WorkerContext, id: str, history: History, old: Function, new: Function
) -> list[Submitted]:
    """Return the open steps whose result type has changed, unless they gave the new type."""
    answered = {response.member for response in history.responses}
    functions = await context.peers(new)
    unreadable = []
    for step in await _open_retyped_steps(context, history, old, new):
        if step.member in answered:
            child = await context.journal.read.execution(ids.child_id(id, step.member))
            ran = child and await context.registry.deployments.function(child.name, child.version)
            if ran and _result_type(ran) == _result_type(functions[step.function]):
                continue
        unreadable.append(step)
    return unreadable


async def _open_retyped_steps(
    context: WorkerContext, history: History, old: Function, new: Function
) -> list[Submitted]:
    """Return the steps whose results the code has not read, and whose result type has changed.

    A replay stops short of these, so it cannot notice.
    """
    before = await context.peers(old)
    after = await context.peers(new)
    retyped = {
        name
        for name in before.keys() & after
        if _result_type(before[name]) != _result_type(after[name])
    }
    read = {
        member for event in history.events if isinstance(event, Settled) for member in event.members
    }
    steps = [event for event in history.events if isinstance(event, Submitted)]
    return [step for step in steps if step.function in retyped and step.member not in read]


def _result_type(function: Function) -> object:
    return function.native and without_prose(function.native.result_schema)
