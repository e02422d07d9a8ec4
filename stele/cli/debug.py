"""`stele execution debug`, which replays a stored run under `pdb`."""

import contextlib
import signal
from typing import TYPE_CHECKING

import click

from broker.executions import rewinds
from broker.executions.service import find
from journal.model.execution import ExecutionState
from journal.model.history import History
from stele.cli.common import TEXT, Session, connected
from stele.cli.inspection import id_argument
from stele.cli.output import print_notice
from stele.views import steps
from stele_core.errors import SteleError
from stele_core.text import printable

if TYPE_CHECKING:
    from sandbox.guest import GuestResult


@click.command()
@id_argument
@click.option(
    "--app",
    "target",
    type=TEXT,
    required=True,
    metavar="MODULE:NAME",
    help="The Python app that has its workflow, as in shop.jobs:app.",
)
@connected
async def debug(session: Session, id: str, target: str) -> None:
    """Replay a Python workflow under pdb. No step runs again, and nothing is stored."""
    # Imported here, so that the other commands start sooner.
    from sandbox.process.debugged import DebuggedProcess, DebuggerQuit
    from stele_core.apps import wire
    from workers.apps.starting import app_variables
    from workers.runs.replay_check import replay_to_end

    execution, history = await _read_workflow(session, id)
    settings = (await session.registry.refresh()).settings
    with contextlib.closing(DebuggedProcess(app_variables())) as process:
        functions = process.load(target).functions
        if (execution.name, "workflow") not in [(found.name, found.kind) for found in functions]:
            message = f"{target} has no workflow {execution.name}. Give the app that {id} ran on."
            raise SteleError("unknown_function", message)
        print_notice(f"Replaying {id} on the code in {target}. Nothing will be changed.")
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the debugger
        limits = settings.value_limit, settings.log_limit
        guest = process.guest(wire.Start(1, execution.name, b"", id, 1, *limits))
        now = execution.ended or await session.read.time()
        with contextlib.suppress(DebuggerQuit):
            print_notice(_describe(await replay_to_end(id, history, guest, now)))


async def _read_workflow(session: Session, id: str) -> tuple[ExecutionState, History]:
    execution = await find(session.read, id)
    function = await session.registry.deployments.function(execution.name, execution.version)
    if not function.native:
        raise SteleError(
            "invalid_request",
            f"{id} runs {execution.name}, which is not in a Python app, so pdb cannot stop in it. "
            "`stele execution replay` and `events` show what it did.",
        )
    history = await steps.history(session.read, id)
    if execution.kind != "workflow":
        raise SteleError(
            "invalid_request",
            f"{id} is an activity, which has no history to replay, and running it would repeat its "
            f"effects. `stele execution status {id}` shows its traceback.",
        )
    return execution, rewinds.effective_history(history)


def _describe(ending: "GuestResult | None") -> str:
    from sandbox.guest import Returned, Threw

    if ending is None:
        return "The history ends here."
    if isinstance(ending, Returned):
        return printable(f"The workflow returned {bytes(ending.value).decode()}")
    if isinstance(ending, Threw):
        return printable(f"The workflow raised:\n{ending.stack or bytes(ending.value).decode()}")
    return printable(f"The workflow failed. {ending.reason}")
