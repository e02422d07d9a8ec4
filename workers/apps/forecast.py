"""Says what would become of an app's unfinished executions on new code. It changes nothing."""

from typing import Literal

from msgspec import Struct

from broker.apps.params import name_params
from broker.catalog.definitions import Function
from broker.executions import rewinds
from journal.model.history import History
from stele_core.errors import SteleError
from workers.apps.moving import find_obstacle
from workers.apps.served import ServedApp
from workers.context import WorkerContext
from workers.runs import replay_check

Fate = Literal["move", "stay", "held"]


class Forecast(Struct):
    """What would become of one execution once only the new version is served."""

    id: str
    function: str
    fate: Fate
    reason: str | None = None


async def forecast(context: WorkerContext, app: ServedApp) -> list[Forecast]:
    """Return a forecast for each of the app's unfinished executions on another version."""
    read = context.journal.read
    context.registry.deployments.preview(app.version, app.build.deployment, {})
    forecasts = []
    async for execution in read.unfinished():
        if not execution.name.startswith(f"{app.name}.") or execution.version == app.version:
            continue
        old = await context.registry.deployments.function(execution.name, execution.version)
        history = await read.history(execution.id)
        if not old.native or not history.events:  # it has just been deleted
            continue
        if old.kind == "workflow":
            fate, reason = await _of_workflow(context, execution.id, history, old)
        else:
            fate, reason = _of_activity(context.apps.own(old), history)
        forecasts.append(Forecast(execution.id, execution.name, fate, reason))
    return forecasts


def _of_activity(new: Function | None, history: History) -> tuple[Fate, str | None]:
    if new is None:
        return "held", "The new code has no such activity."
    try:
        name_params(new, history.created.params)
    except SteleError as error:
        return "held", error.message
    return "move", None


async def _of_workflow(
    context: WorkerContext, id: str, history: History, old: Function
) -> tuple[Fate, str | None]:
    obstacle: str | None = "The new code has no such workflow."
    if new := context.apps.own(old):
        obstacle = await find_obstacle(context, id, history, old, new)
    if obstacle is None:
        return "move", None
    try:
        guest = await context.guest(old, id)
    except SteleError as error:
        return "held", f"{obstacle} {error.message}"
    history = rewinds.effective_history(history)
    if mismatch := await replay_check.find_mismatch(id, history, guest, must_start=True):
        return "held", f"{obstacle} Its stored module does not replay either. {mismatch}"
    return "stay", obstacle
