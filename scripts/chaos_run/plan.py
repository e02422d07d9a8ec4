"""Draws a run's jobs and faults from its seed. The seed does not fix how they interleave."""

import json
from collections.abc import Iterator
from random import Random
from typing import NamedTuple

API = "chaos:app/api."
PYTHON_API = "native."
NOBODY = "nobody"  # an id that no execution has
WORKERS = "worker-1", "worker-2", "worker-3"
DISPATCHERS = "dispatcher-1", "dispatcher-2"
REPAIR = "repair-cancellable"  # the function whose failures an operator retries
ACTOR = "actor"  # the workflow that receives messages
MESSAGES_PER_SENDER = 6  # the second sender's numbers follow the first's

Entry = dict[str, str]
Sender = tuple[tuple[float, Entry], ...]  # messages in order, each after a pause in seconds


class Job(NamedTuple):
    """One invocation to send, with the entries that follow it, such as answers and cancels."""

    entry: Entry
    executions: int  # the fewest that the job creates, its own included
    follow_ups: tuple[Entry, ...] = ()
    follow_up_seconds: float = 0
    by_client: bool = False  # whether Stele's Python client sends it, and not a plain XADD
    senders: tuple[Sender, ...] = ()  # which send at the same time, after `entry`


class Fault(NamedTuple):
    """One failure to inject into a process or a Redis server."""

    kind: str
    target: str
    seconds: float


# A lease lasts 5 s, so a worker loses its work in a longer fault, and must not in a shorter one.
_SHORT, _LONG = (0.1, 2.5), (6.5, 9.0)
_DECK = [
    ("kill", WORKERS, _SHORT),
    ("kill", WORKERS, _SHORT),
    ("terminate", WORKERS, _SHORT),
    ("pause", WORKERS, _LONG),
    ("pause", WORKERS + DISPATCHERS, _SHORT),
    ("drop replies", WORKERS, _SHORT),
    ("drop replies", WORKERS, _LONG),
    ("delay requests", WORKERS + DISPATCHERS, (0.1, 9.0)),
    ("kill", DISPATCHERS, _SHORT),
    ("pause", DISPATCHERS, _LONG),
    ("drop replies", DISPATCHERS, _SHORT),
    ("kill", ("redis",), _SHORT),
    ("pause", ("redis",), (0.1, 7.0)),
    ("planned failover", ("redis",), (0, 0)),
    ("lose primary", ("redis",), _SHORT),
    ("lose replica", ("redis",), _SHORT),
    ("retry", ("operator",), (0, 0)),
    ("redeploy", ("deployer",), (0, 0)),
    ("redeploy", ("deployer",), (0, 0)),
    ("kill children", WORKERS, (0, 0)),
    ("new code", WORKERS, (0, 0)),
    ("new code", WORKERS, (0, 0)),
]
FAULTS_IN_A_DECK = len(_DECK)


def faults(seed: int, count: int) -> list[Fault]:
    """Draw faults without replacement, so that even a short run meets every kind."""
    random, dealt = Random(f"faults {seed}"), []
    while len(dealt) < count:
        for kind, targets, seconds in random.sample(_DECK, len(_DECK)):
            dealt.append(Fault(kind, random.choice(targets), random.uniform(*seconds)))
    return dealt[:count]


def jobs(seed: int, executions: int) -> Iterator[Job]:
    random, number = Random(f"jobs {seed}"), 0
    while executions > 0:
        number += 1
        yield (job := _job(random, f"job-{number}"))
        executions -= job.executions


def _job(random: Random, id: str) -> Job:
    def ms() -> int:
        """Draw a duration: usually brief, but sometimes long enough to overlap a fault."""
        return random.randrange(random.choices([20, 300, 3000], [6, 3, 1])[0])

    def submit(name: str, *params: int, api: str = API) -> Entry:
        return {"id": id, "function": api + name, "params": json.dumps(params)}

    def approve(value: object, **fields: str) -> Entry:
        outcome = json.dumps({"ok": value})
        return {"action": "stub", "id": id, "join_set": "approval", "outcome": outcome, **fields}

    later, cancel = ms() / 1000, {"action": "cancel", "id": id}
    if random.random() < 0.01:  # it waits for every earlier entry before it can be rejected
        return Job({"action": "stub", "id": NOBODY, "outcome": '{"ok": 1}'}, 0)
    match random.randrange(18):
        case 0:
            entry = submit("effect", random.randrange(1000), random.randrange(3), ms())
            return Job(entry, 1, (entry,), later)  # sent twice, which must start nothing more
        case 1:
            steps = random.randint(1, 8)
            return Job(submit("chain", steps, ms()), 1 + steps, by_client=random.random() < 0.5)
        case 2:
            width = 300 if random.random() < 0.01 else random.randint(4, 20)
            return Job(submit("fan-out", width, ms()), 3 + width)
        case 3:
            return Job(submit("race", ms(), ms()), 2)
        case 4:
            stub = random.choice([{"id": id, "join_set": "approval"}, {"id": f"{id}.n:approval_1"}])
            answer = {"action": "stub", "outcome": json.dumps({"ok": f"yes to {id}"}), **stub}
            return Job(submit("approval", ms()), 2, (answer,), later)
        case 5:
            return Job(submit("relay", ms()), 4)
        case 6:
            return Job(submit("tree-cancellable", random.randrange(3), ms()), 1, (cancel,), later)
        case 7:
            return Job(submit("deadline", ms()), 2, (approve("yes"),), later)
        case 8:
            # Each is delivered twice. Two are equal, and both count as each has its own key.
            answers = approve(1), approve(2, key="a"), approve(2, key="b"), approve(3)
            twice = tuple(answer for answer in answers for _ in range(2))
            return Job(submit("payouts", ms(), len(answers)), 5, twice, later)
        case 9:
            return Job(submit("refund", ms()), 1, (cancel,), later)
        case 10:
            cancels = (cancel,) if random.random() < 0.3 else ()
            return Job(submit(REPAIR, ms(), ms()), 1 if cancels else 3, cancels, later)
        case 11:
            steps = random.randint(1, 8)
            return Job(submit("sequence", steps, ms(), api=PYTHON_API), 1 + steps)
        case 12:
            width = random.randint(4, 12)
            return Job(submit("gathering", width, ms(), api=PYTHON_API), 3 + width)
        case 13:
            return Job(submit("time_limit", ms(), 1 + ms(), api=PYTHON_API), 2)
        case 14:
            return Job(submit("booking", ms(), api=PYTHON_API), 1, (cancel,), later)
        case 15:
            return Job(submit("saga", ms()), 1, (cancel,), later)
        case _:
            return _actor_job(random, id)


def _actor_job(random: Random, id: str) -> Job:
    """Two senders, whose pauses are about as long as the actor is willing to wait."""
    patience_ms = random.randint(1, random.choice([20, 200]))
    start = {"function": PYTHON_API + ACTOR, "params": json.dumps([patience_ms, []])}

    def message(number: int) -> Entry:
        then = random.choice(["wait", "wait", "step", "step", "continue", "continue", "return"])
        value = {"number": number, "then": then if random.random() < 0.95 else None}  # a misfit
        entry = {"action": "send", "id": id, "name": "Item", "key": str(number)}
        return entry | {"value": json.dumps(value)} | (start if random.random() < 0.7 else {})

    def sender(first: int) -> Sender:
        sends = []
        for number in range(first, first + MESSAGES_PER_SENDER):
            pause = random.choice([0, 0, 1, 2]) * patience_ms / 1000
            sends += [(pause, message(number))] * random.choices([1, 2], [4, 1])[0]
        return tuple(sends)

    opening = message(-1) | start
    return Job(opening, 1, senders=(sender(0), sender(MESSAGES_PER_SENDER)))
