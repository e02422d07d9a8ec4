"""A stand-in for the host, which answers a workflow's turns on a clock of its own."""

import heapq
import json
import time

from msgspec import Raw

import stele
from stele.app.workflow import WorkflowLoop, install
from stele_core.apps import turns

START = 1_800_000_000_000
CANCELLED = {"err": None, "execution_failed": {"kind": "cancelled"}}
STOP_MS = 5  # how long a child takes to stop


class Declined(Exception): ...


steps = stele.App("steps")


@steps.activity(raises=[Declined])
def work(name: str, seconds: float = 1, fails: bool = False) -> str:
    """The stand-in answers with `name` after `seconds`, or with Declined."""


class Host:
    """Runs a workflow, and keeps its turns so that they can be replayed."""

    def __init__(self, code, *, seed="a seed", params=(), cancel_at=None, value_limit=1 << 22):
        install()
        self.function = stele.App("test").workflow(name="flow")(code)
        self.params = json.dumps(params).encode()
        self.seed = seed
        self.value_limit = value_limit
        self.now = START
        self.replies = []
        self.turns = []  # the operations of each, as JSON values
        self.events = []  # such as "start a", "cancel a" and "end a"
        self._names = {}
        self._due = []
        self._answers = {}
        if cancel_at is not None:
            self._due.append((START + round(cancel_at * 1000), 0))
        self.run = self.new_run()
        self._take(self.run.advance())

    def new_run(self, replaying=False):
        begin = turns.Begin("run-1", START, self.seed, replaying)
        return WorkflowLoop(self.function, self.params, begin, self.value_limit)

    def finish(self):
        while self.ending is None:
            self.step()
        return self

    def step(self):
        reply = self._next_reply()
        self.replies.append(reply)
        self._take(self.run.advance(reply))

    def crash(self):
        """Replaces the run with a replay of it, which must ask for the same things."""
        self.run.close()
        self.run = self.new_run(replaying=True)
        for reply, expected in zip([None, *self.replies], self.turns, strict=True):
            if reply is not None:
                # The host keeps a time only if the code has read it.
                now = reply.now if ["clock"] in expected else START
                reply = turns.Reply(now, reply.settled, reply.cancelled, replaying=True)
            progress = self.run.advance(reply)
            assert json.loads(turns.encode(progress.operations)) == expected
        assert progress.ending == self.ending

    @property
    def result(self):
        assert self.finish().ending.kind == "returned", self.ending.traceback
        return json.loads(self.ending.value)

    @property
    def error(self):
        assert self.finish().ending.kind == "raised", self.ending
        error = json.loads(self.ending.value)
        return f"{error['type']}: {error['message']}"

    def operations(self, kind):
        return [operation[1:] for turn in self.turns for operation in turn if operation[0] == kind]

    def _next_reply(self):
        reply = turns.Reply(0)
        while not (reply.settled or reply.cancelled):
            assert self._due, "The workflow waits for nothing."
            self.now = reply.now = self._due[0][0]
            while self._due and self._due[0][0] == self.now:
                _, number = heapq.heappop(self._due)
                if number == 0:
                    reply.cancelled = True
                elif number in self._answers:
                    outcome = Raw(json.dumps(self._answers.pop(number)).encode())
                    reply.settled.append((number, turns.Answer(f"child-{number}", outcome)))
                    self._note("end", number)
        return reply

    def _take(self, progress):
        self.ending = progress.ending
        self.turns.append(json.loads(turns.encode(progress.operations)))
        for operation in self.turns[-1]:
            match operation:
                case ["call", number, _, {"name": name} as params, *_]:
                    declined = {"err": {"type": "Declined", "message": name, "args": [name]}}
                    outcome = declined if params.get("fails") else {"ok": name}
                    self._answer(number, round(params.get("seconds", 1) * 1000), outcome)
                    self._names[number] = name
                    self._note("start", number)
                case ["timer", number, ms]:
                    self._answer(number, ms, {"ok": None})
                case ["start", number, *_]:
                    self._answer(number, 0, {"ok": None})
                case ["cancel", number] if number in self._answers:
                    self._answer(number, STOP_MS, CANCELLED)
                    self._note("cancel", number)

    def _answer(self, number, ms, outcome):
        self._answers[number] = outcome
        heapq.heappush(self._due, (self.now + ms, number))

    def _note(self, event, number):
        if number in self._names:
            self.events.append(f"{event} {self._names[number]}")


def elapsed():
    return round(time.time() - START / 1000, 3)


async def with_cleanup(name, seconds=1):
    try:
        await work(name, 100)
    finally:
        await work(f"undo {name}", seconds)
