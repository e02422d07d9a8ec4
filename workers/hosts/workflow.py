"""What a workflow may ask for: only what its history can repeat."""

from collections.abc import Awaitable, Callable
from time import monotonic
from types import GeneratorType
from typing import Annotated, Any, Protocol, get_args

import msgspec

from sandbox.guest import Deadline, HostCall, error_reply, ok_reply
from workers.replay.commands import Call, Command, Now
from workers.replay.errors import CatchableError
from workers.replay.join_sets import JoinSet
from workers.replay.machine import Replay

_DECODERS: dict[str, Callable[[bytes], Any]] = {
    kind.__name__.lower(): msgspec.json.Decoder(kind).decode for kind in get_args(Command)
} | {"now": lambda _: Now(), "value": msgspec.json.Decoder(Call).decode}
_decode_count = msgspec.json.Decoder(Annotated[int, msgspec.Meta(ge=0, le=65_536)]).decode


class HistoryOwner(Protocol):
    """Whoever keeps the history: a worker, or a trial that keeps nothing.

    A step seldom has to wait for `before` or `after`, so they return something only if it does.
    """

    def before(self, command: Command) -> Awaitable[None] | None:
        """A command is about to be asked past the end of history."""

    def after(self) -> Awaitable[None] | None:
        """A command has been answered."""

    def wait(self, join_set: JoinSet) -> Awaitable[None]:
        """Done once the set may have a new response."""

    def log(self, request: bytes) -> None: ...


class WorkflowHost:
    def __init__(self, replay: Replay, owner: HistoryOwner, deadline: Deadline) -> None:
        self._replay, self._owner, self._deadline = replay, owner, deadline

    async def serve(self, asked: HostCall) -> bytes:
        if (decode := _DECODERS.get(asked.op)) is None:
            return self._serve_unrecorded(asked)
        command, cursor, owner = decode(asked.body), self._replay.cursor, self._owner
        if not cursor.replaying and (delay := owner.before(command)):
            await delay
        progress = cursor.progress
        try:
            result = self._replay.ask(command)
            while type(result) is GeneratorType:
                await owner.wait(next(result))
                self._deadline.last_yield = monotonic()
            reply = ok_reply(result)
        except StopIteration as stop:
            reply = _value(stop.value) if asked.op == "value" else ok_reply(stop.value)
        except CatchableError as refusal:
            reply = error_reply(str(refusal), code=refusal.code)
        if delay := owner.after():
            await delay
        if cursor.progress != progress:  # a loop of calls that record nothing must still time out
            self._deadline.renew()
        return reply

    def _serve_unrecorded(self, asked: HostCall) -> bytes:
        if asked.op == "result":
            try:
                return ok_reply(self._replay.result(msgspec.json.decode(asked.body, type=str)))
            except CatchableError as refusal:
                return error_reply(str(refusal), code=refusal.code)
        if asked.op == "id":
            return ok_reply(self._replay.id)
        if asked.op == "clock":
            return ok_reply(self._replay.clock())
        if asked.op == "entropy":
            return ok_reply(self._replay.entropy(_decode_count(asked.body)))
        if asked.op == "replaying_format_2":
            return ok_reply(self._replay.replaying_format_2)
        if asked.op != "log":
            return error_reply("A workflow cannot do that. Do it in an activity.")
        if not self._replay.cursor.replaying:
            self._owner.log(asked.body)
        return ok_reply()


def _value(response: dict[str, Any]) -> bytes:
    """A call's reply for `valueOf` of js/workflow.js. An `ok` outcome is one as it stands."""
    outcome = bytes(response.get("outcome", b""))
    return outcome if outcome.startswith(b'{"ok"') else msgspec.json.encode({"failed": response})
