"""What a workflow may ask for: only what its history can repeat."""

from collections.abc import Callable
from typing import Any, Protocol, get_args

import msgspec

from sandbox.guest import Allowance, Asked, answer, error
from workers.replay.commands import Command, Now
from workers.replay.join_sets import JoinSet
from workers.replay.machine import Refusal, Replay

_DECODERS: dict[str, Callable[[bytes], Any]] = {
    kind.__name__.lower(): msgspec.json.Decoder(kind).decode for kind in get_args(Command)
} | {"now": lambda _: Now()}


class Keeper(Protocol):
    """Whoever keeps the history: a worker, or a trial that keeps nothing."""

    async def before(self, command: Command) -> None:
        """A command is about to be asked past the end of history."""

    async def after(self) -> None:
        """A command has been answered."""

    async def wait(self, join_set: JoinSet) -> None:
        """Return once the set may have a new response."""

    def log(self, request: bytes) -> None: ...


class WorkflowHost:
    def __init__(self, replay: Replay, keeper: Keeper, allowance: Allowance) -> None:
        self._replay, self._keeper, self._allowance = replay, keeper, allowance

    async def __call__(self, asked: Asked) -> bytes:
        try:
            if decode := _DECODERS.get(asked.op):
                return answer(await self._ask(decode(asked.body)))
            if asked.op == "result":
                return answer(self._replay.result(msgspec.json.decode(asked.body, type=str)))
        except Refusal as refusal:
            return error(str(refusal), code=refusal.code)
        if asked.op == "id":
            return answer(self._replay.id)
        if asked.op != "log":
            return error("A workflow cannot do that. Do it in an activity.")
        if not self._replay.record.replaying:
            self._keeper.log(asked.body)
        return answer()

    async def _ask(self, command: Command) -> object:
        record = self._replay.record
        if not record.replaying:
            await self._keeper.before(command)
        progress = record.progress
        asking = self._replay.ask(command)
        try:
            while True:
                await self._keeper.wait(next(asking))
        except StopIteration as stop:
            result: object = stop.value
        except Refusal as refusal:
            result = refusal
        await self._keeper.after()
        if record.progress != progress:  # a loop of calls that record nothing must still time out
            self._allowance.renew()
        if isinstance(result, Refusal):
            raise result
        return result
