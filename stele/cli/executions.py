"""The `stele execution` commands that start or change an execution."""

import secrets
from typing import Any

import click

from broker.catalog.definitions import Function
from broker.executions import filters
from broker.executions.options import read_options
from broker.executions.rejection import Rejection, VerdictRejection
from broker.executions.requests import Invocation
from broker.executions.service import find
from broker.executions.times import parse_time
from broker.types import values
from journal.model.events import Upgraded, to_text
from journal.model.transitions import CodeVersion, Requester, Upgrade
from stele.cli import inspection, retry_cancel, streams
from stele.cli.common import TEXT, Session, connected, json_argument, json_option
from stele.cli.debug import debug
from stele.cli.delete import delete
from stele.cli.export import export
from stele.cli.inspection import follow_and_print, follow_option, id_argument, print_outcome
from stele.cli.output import print_json, print_notice, print_result, to_json
from stele.views import steps
from stele_core.errors import SteleError
from stele_core.text import quote

UPGRADE_TRIES = 5

_ANSWERED = {
    "answered": "Answered.",
    "kept": "No such stub is open yet. The answer is kept for it.",
    "repeated": "That answer was already given, so nothing has changed.",
}
_SENT = {
    "sent": "Sent.",
    "started": "Sent, and a new run has begun.",
    "repeated": "That message was already sent, so nothing has changed.",
}

tag_option = click.option(
    "--tag", "tags", type=TEXT, multiple=True, metavar="NAME=VALUE", help="May be repeated."
)
priority_option = click.option(
    "--priority", type=int, metavar="N", help="From -10 to 10. Higher starts first."
)


@click.group(
    commands=[
        *inspection.COMMANDS,
        *streams.COMMANDS,
        *retry_cancel.COMMANDS,
        delete,
        export,
        debug,
    ]
)
def execution() -> None:
    pass


class _Submit(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["one_each"] = "--" in args
        return super().parse_args(ctx, args)


def _params(given: tuple[str, ...]) -> bytes | None:
    items = [json_argument(text) for text in given]
    if not click.get_current_context().meta["one_each"]:
        if len(items) > 1:
            raise click.UsageError("Give PARAMS as one JSON array, or put -- before the values.")
        return items[0] if items else None
    for text, item in zip(given, items, strict=True):
        try:
            values.decode(item)
        except values.TypeMismatch as mismatch:
            message = (
                f"{mismatch.describe(quote(text))} A string needs its quotes, as in '\"text\"'."
            )
            raise Rejection("invalid_params", message) from None
    return b"[%b]" % b",".join(items)


@execution.command(cls=_Submit)
@click.argument("function", type=TEXT)
@click.argument("params", type=TEXT, nargs=-1)
@click.option(
    "-e", "--execution-id", "id", type=TEXT, metavar="ID", help="Makes it safe to repeat."
)
@click.option(
    "--at", type=TEXT, metavar="TIME", help="Start then: RFC 3339, epoch milliseconds or 'in 2h'."
)
@tag_option
@priority_option
@click.option(
    "--debounce-key", type=TEXT, metavar="KEY", help="Merge with a call that waits under this key."
)
@click.option("--debounce-ms", type=int, metavar="MS", help="How long to wait for another call.")
@follow_option
@json_option
@connected
async def submit(
    session: Session,
    function: str,
    params: tuple[str, ...],
    id: str | None,
    at: str | None,
    tags: tuple[str, ...],
    priority: int | None,
    debounce_key: str | None,
    debounce_ms: int | None,
    following: bool,
    as_json: bool,
) -> int:
    """Start an execution, and print its id.

    FUNCTION is a full name, or .../interface.function. PARAMS is a JSON array, a JSON object by
    parameter name, or @FILE. After --, each argument is one JSON value.
    """
    requester = Requester(reply_to=secrets.token_hex(12) if following else None)
    await session.registry.refresh()
    try:
        start_at = None if at is None else parse_time(at, await session.read.time())
        invocation = Invocation(function=function, id=id, params=_params(params), at=start_at)
        invocation.options = read_options(
            filters.parse_tags(tags) or None, priority, debounce_key, debounce_ms
        )
        id, is_new = await session.execution_service.start(invocation, requester)
    except Rejection as rejection:
        if not as_json:
            raise
        return print_outcome(rejection.outcome().encode(), as_json)
    if not is_new and debounce_key is not None and id != invocation.id:
        print_notice(f"This call is merged into {id}, so nothing new starts.")
    elif not is_new:
        ignored = "" if at is None else ", and --at has no effect"
        print_notice(f"{id} already exists, so nothing new starts{ignored}.")
    if following:
        print_notice(id)
        return await follow_and_print(session, id, as_json, requester)
    print_result(to_json({"id": id}) if as_json else id)
    return 0


@execution.command()
@id_argument
@click.argument("outcome", type=TEXT)
@click.option(
    "--join-set", type=TEXT, metavar="NAME", help="ID is a workflow: answer its next stub here."
)
@click.option(
    "--key", type=TEXT, help="Names this answer to the join set, and makes it safe to repeat."
)
@connected
async def stub(
    session: Session, id: str, outcome: str, join_set: str | None, key: str | None
) -> None:
    """Answer a stub. OUTCOME is '{"ok": value}', '{"err": error}' or @FILE."""
    await session.registry.refresh()
    verdict = await session.execution_service.stub(
        id, json_argument(outcome), join_set, Requester(), key
    )
    print_result(_ANSWERED[verdict])


@execution.command()
@id_argument
@click.argument("name", type=TEXT)
@click.argument("value", type=TEXT, default="{}")
@click.option("--key", type=TEXT, help="Names this message, and makes it safe to repeat.")
@click.option("--function", type=TEXT, help="Start or send: begin this if ID has no open run.")
@click.option("--params", type=TEXT, metavar="JSON", help="The params of that run, or @FILE.")
@tag_option
@priority_option
@connected
async def send(
    session: Session,
    id: str,
    name: str,
    value: str,
    key: str | None,
    function: str | None,
    params: str | None,
    tags: tuple[str, ...],
    priority: int | None,
) -> None:
    """Send a workflow the message NAME. VALUE is JSON or @FILE, and {} by default."""
    if params is not None and not function:
        raise click.UsageError("--params is for the run that --function begins. Give both.")
    options = read_options(filters.parse_tags(tags) or None, priority)
    if options is not None and not function:
        raise click.UsageError("--tag and --priority are for the run that --function begins.")
    await session.registry.refresh()
    invocation = Invocation("send", function or "", id, key=key, name=name, options=options)
    invocation.value = json_argument(value)
    invocation.params = None if params is None else json_argument(params)
    print_result(_SENT[await session.execution_service.send_checked(invocation)])


@execution.command()
@id_argument
@connected
async def pause(session: Session, id: str) -> None:
    """Hold an execution back. Children that it has started go on."""
    await session.execution_service.pause(id, True)
    print_result(f"Paused {id}.")
    if (found := await session.read.execution(id)) and found.phase == "running":
        print_notice("The attempt that is running goes on. The pause holds back only a later one.")


@execution.command()
@id_argument
@connected
async def unpause(session: Session, id: str) -> None:
    """Let a paused execution go on."""
    await session.execution_service.pause(id, False)
    print_result(f"Unpaused {id}.")


@execution.command()
@id_argument
@json_option
@connected
async def replay(session: Session, id: str, as_json: bool) -> int:
    """Try a workflow's history on the newest code. Runs no step, and changes nothing."""
    old, new = await _versions(session, id)
    reason = await session.context.find_mismatch(
        id, await steps.history(session.read, id), old, new
    )
    if as_json:
        report: dict[str, Any] = {"id": id, "version": new.version, "replays": reason is None}
        print_json(report | ({"reason": reason} if reason else {}))
    else:
        verdict = f"does not replay on {new.version}. {reason}" if reason else None
        print_result(f"{id} {verdict or f'replays on {new.version}.'}")
    return 1 if reason else 0


@execution.command()
@id_argument
@connected
async def upgrade(session: Session, id: str) -> None:
    """Move a workflow to the newest code now, if its history replays on that."""
    for _ in range(UPGRADE_TRIES):
        old, new = await _versions(session, id)
        if old.native:
            raise SteleError(
                "conflict",
                f"{id} is a run of the Python app {old.app}. A worker with newer code moves it at "
                "its next step, if it replays there. `stele deploy --check --app` says if it does.",
            )
        if old.version == new.version:
            return print_result(f"{id} is already on the newest code.")
        history = await steps.history(session.read, id)
        if reason := await session.context.find_mismatch(id, history, old, new):
            raise SteleError(
                "conflict", f"{id} stays, as it does not replay on {new.version}. {reason}"
            )
        code_version = CodeVersion(new.version, new.on_cancel)
        event = to_text(Upgraded(new.version))
        transition = Upgrade(id, code_version, len(history.events), event)
        verdict = await session.journal.of(id).send(transition)
        if verdict == "upgraded":
            return print_result(f"Moved {id} to {new.version}.")
        if verdict != "moved":
            raise VerdictRejection(verdict, id)
    raise SteleError("conflict", f"{id} keeps taking steps. Pause it, upgrade it, then unpause it.")


async def _versions(session: Session, id: str) -> tuple[Function, Function]:
    """Return the version of its function that a workflow is on, and the newest version."""
    found = await find(session.read, id)
    if found.kind != "workflow":
        raise SteleError(
            "invalid_request", f"{id} is not a workflow, so it has no history to replay."
        )
    catalog = await session.registry.refresh()
    old = await session.registry.deployments.function(found.name, found.version)
    await session.context.sandbox.warm()
    return old, catalog.functions.get(old.name, old)
