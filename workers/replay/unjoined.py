"""Warnings for a workflow's log about children that it started and never joined."""

from collections.abc import Iterator, Mapping

from msgspec import Raw

from journal.model import events as ev
from stele_core import ids
from stele_core.text import plural
from workers.replay.join_sets import JoinSet

MAX_NAMED = 3
MAX_OUTCOME_LENGTH = 200  # bytes


def warnings(
    workflow: str, join_set: JoinSet, outcomes: Mapping[str, Raw], *, names_cancelled: bool
) -> Iterator[str]:
    """Yields warnings about the children of a closed set whose outcomes the code never read.

    `names_cancelled` also reports the steps that closing cut short.
    """
    failed: list[str] = []
    answered: list[str] = []
    cancelled: list[str] = []
    for member, kind in join_set.unconsumed.items():
        if isinstance(kind, int):  # a delay
            continue
        if ev.is_ok(outcomes[member]):
            if kind == "stub":
                answered.append(member)
        elif not ev.is_cancellation(outcomes[member]):
            failed.append(member)
        elif names_cancelled and kind != "stub":
            cancelled.append(member)

    def with_outcome(member: str) -> str:
        outcome = memoryview(outcomes[member])
        text = bytes(outcome[:MAX_OUTCOME_LENGTH]).decode(errors="ignore")
        ellipsis = "…" if len(outcome) > MAX_OUTCOME_LENGTH else ""
        return f"{ids.member_id(workflow, member)} {text}{ellipsis}"

    in_turns = join_set.id == ids.ANY_SET
    verb = "awaited" if in_turns else "joined"
    if failed:
        named = [with_outcome(member) for member in failed[:MAX_NAMED]]
        yield _sentence(verb, f"{plural(len(failed), 'step')} that failed", named, len(failed))
    if answered:
        named = [with_outcome(member) for member in answered[:MAX_NAMED]]
        yield _sentence(verb, plural(len(answered), "answered stub"), named, len(answered))
    if cancelled:
        named = [ids.member_id(workflow, member) for member in cancelled[:MAX_NAMED]]
        steps = f"{plural(len(cancelled), 'step')} that its end then cancelled"
        sentence = _sentence(verb, steps, named, len(cancelled))
        if in_turns:
            yield f"{sentence} Await a step that must finish, or start it as its own execution."
        else:
            yield f"{sentence} Join a step that must finish, or start it with `schedule`."


def _sentence(verb: str, children: str, named: list[str], count: int) -> str:
    rest = f" and {count - len(named):,} more" if count > len(named) else ""
    return f"The workflow never {verb} {children}: {', '.join(named)}{rest}."
