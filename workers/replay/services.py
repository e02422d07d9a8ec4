"""What a workflow needs from the engine once it has run past the end of its history."""

from typing import Protocol

from msgspec import Raw

from journal.model.events import Outcome
from journal.model.transitions import NewExecution
from stele_core.execution_options import ExecutionOptions


class EngineServices(Protocol):
    """Answers questions about the present. Each answer, or `Rejection`, goes into the history."""

    def now(self) -> int:
        """Returns the time in epoch milliseconds."""

    def new_id(self) -> str:
        """Returns a random id for a top-level execution."""

    def child(self, id: str, function: str, params: Raw) -> NewExecution:
        """Checks a call, and returns the child execution to create for it."""

    def root(self, id: str, function: str, params: Raw, start_at: int) -> NewExecution:
        """Checks a call, and returns the top-level execution to create for it."""

    def apply_options(self, new: NewExecution, options: ExecutionOptions) -> None:
        """Gives tags, a priority or a debounce to what `root` has returned."""

    def remote_start(self, params: Raw) -> str | None:
        """Returns the id of a debounced start with these params, if another shard has taken it."""

    def answer(self, stub: str, outcome: Raw) -> Outcome:
        """Checks an answer against a stub's type, and returns the outcome to store."""
