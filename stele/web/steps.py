"""The children and delays of one execution, and how each stands, going by its history alone."""

from broker import rewinding
from broker.rewinding import Start
from journal.events import Delayed, Response, Submitted
from journal.queries import History


class Steps:
    def __init__(self, history: History) -> None:
        self.all: list[Start] = [e for e in history.events if type(e) in (Submitted, Delayed)]  # type: ignore[misc]
        # After a retry a member may have several responses, or only one that no longer counts.
        self.responses = {it.member: it for it in rewinding.standing(history).responses}
        self.unfinished = [step for step in self.all if step.member not in self.responses]

    @property
    def failed(self) -> list[Start]:
        """A delay that was cancelled has not failed: that is how a timeout usually ends."""
        ended = ((step, self.responses.get(step.member)) for step in self.all)
        return [step for step, it in ended if it and type(step) is Submitted and not is_ok(it)]


def is_ok(response: Response) -> bool:
    return bytes(memoryview(response.outcome)[:5]) == b'{"ok"'


def label(join_set: str) -> str:
    """As the workflow's code named it, if it did."""
    kind, _, name = join_set.partition(":")
    return {"o": name.partition("-")[2], "g": f"set {name}"}.get(kind, name)
