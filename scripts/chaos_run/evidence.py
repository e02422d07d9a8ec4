"""Collects what the checker needs, reading Redis's keys with none of the engine's code."""

import json
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from redis import Redis

TAG = "{stele}:"
REPLY_TO = "chaos"
# Keys that exist only while there is work to do.
_WORKING = (
    "leases",
    "timers",
    "workflows",
    "line",
    "lines",
    "permits",
    "stubs",
    "answers",
    "waiters",
    "delays",
    "lane",
    "turns",
    "faults",
    "messages",
    "unread",
    "taken",
)
_PAGE = 2000

Json = Any


class Effect(NamedTuple):
    """One side effect: a request that an activity sent to the witness server."""

    id: str
    attempt: int
    value: int
    receipt: int
    at: int  # on the clock that Redis reads too
    process: int = 0  # the id of the process, for an activity of the Python app


@dataclass
class Record:
    """One execution, as it is stored."""

    id: str
    events: list[Json]
    responses: list[Json]

    @property
    def name(self) -> str:
        return str(self.events[0]["function"].rpartition(".")[2])

    @property
    def params(self) -> Json:
        return self.events[0]["params"]

    @property
    def arguments(self) -> list[Json]:
        """The params by position. Those of a Python function are stored by name."""
        return list(self.params.values() if isinstance(self.params, dict) else self.params)

    @property
    def owner(self) -> str:
        """The id that it ran under. An earlier run is stored under another."""
        return self.id.partition(".g:run-")[0]

    @property
    def run(self) -> int:
        return int(self.events[0].get("run", 1))

    @property
    def parent(self) -> str:
        return self.owner.rpartition(".")[0]

    @property
    def outcome(self) -> Json:
        """The latest outcome, or none while the execution is unfinished."""
        ends = self.all("finished", "retried")
        return ends[-1].get("outcome") if ends else None

    @property
    def outcomes(self) -> list[Json]:
        """One outcome for each time that the execution ended, as it may have been retried."""
        return [event["outcome"] for event in self.all("finished")]

    @property
    def standing(self) -> "Record":
        """The history, without the events that a retry rewound."""
        events = list(self.events)
        for position, event in enumerate(self.events):
            if event["event"] == "rewound":
                events[event["to"] : position] = [{"event": "undone"}] * (position - event["to"])
        return Record(self.id, events, self.responses)

    def all(self, *kinds: str) -> list[Json]:
        return [event for event in self.events if event["event"] in kinds]


@dataclass
class Evidence:
    """Everything that a run sent, stored and caused."""

    accepted: dict[str, dict[str, str]] = field(default_factory=dict)  # entries, by stream id
    first_sent: dict[str, int] = field(default_factory=dict)  # when each of those was first tried
    submitted: list[str] = field(default_factory=list)  # ids that the Python client acknowledged
    failovers: int = 0
    children_killed: int = 0  # processes of the Python app
    effects: list[Effect] = field(default_factory=list)
    complaints: list[str] = field(default_factory=list)  # errors that processes logged
    records: dict[str, Record] = field(default_factory=dict)
    results: list[Json] = field(default_factory=list)
    replies: list[Json] = field(default_factory=list)
    rejected: list[dict[str, str]] = field(default_factory=list)
    leftovers: list[str] = field(default_factory=list)

    def runs(self) -> dict[str, list[Record]]:
        """Return the runs of each id, oldest first."""
        runs = defaultdict(list)
        for record in sorted(self.records.values(), key=lambda record: record.run):
            runs[record.owner].append(record)
        return dict(runs)

    def gather(self, redis: Redis) -> None:
        names = sorted({key.removeprefix(TAG) for key in redis.scan_iter(count=_PAGE)})
        self.leftovers = [name for name in names if name.partition(":")[0] in _WORKING]
        if redis.xlen(TAG + "invocations"):
            self.leftovers.append("invocations")
        ids = [name[2:] for name in names if name.startswith("h:")]
        for start in range(0, len(ids), _PAGE):
            page, pipeline = ids[start : start + _PAGE], redis.pipeline(transaction=False)
            for id in page:
                pipeline.lrange(f"{TAG}h:{id}", 0, -1).lrange(f"{TAG}r:{id}", 0, -1)
            lists = [[json.loads(item) for item in items] for items in pipeline.execute()]
            self.records |= zip(page, map(Record, page, lists[::2], lists[1::2]), strict=True)
        self.results = [
            fields | {"outcome": json.loads(fields["outcome"])}
            for _, fields in redis.xrange(TAG + "results")
        ]
        self.rejected = [fields for _, fields in redis.xrange(TAG + "rejected")]
        self.replies = [json.loads(it) for it in redis.lrange(f"{TAG}reply:{REPLY_TO}", 0, -1)]
