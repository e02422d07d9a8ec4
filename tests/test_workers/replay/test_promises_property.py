"""Generated promise workflows run in the sandbox on a simulated journal: crashed, cancelled, retried."""

import json
import random

import msgspec
import pytest

from journal.model import events as ev
from journal.model.transitions import RejectMessage, ReopenChild, StartReceive, WithdrawReceive
from sandbox.guest import HostCall
from sandbox.js.program import Program
from sandbox.loader import Sandbox
from stele_core import ids
from tests.test_workers.replay.test_turns_property import CANCELLED, Journal, generate
from workers.runs import replay_check

APP = """
import { activity, workflow, call, receive, sleep } from "stele";

export const step = activity(() => {});
const validate = (value) => (value % 2 === 1 ? { issues: [{ message: "no" }] } : { value });
const messages = { say: { "~standard": { version: 1, validate } } };

async function race(combinator, members, paths) {
  try {
    return await Promise[combinator](members);
  } finally {
    console.log(JSON.stringify(paths));
  }
}

function interpret([form, ...branches], path) {
  const paths = branches.map((_, index) => `${path}.${index}`);
  const branch = (index) => interpret(branches[index], paths[index]);
  const all = () => branches.map((_, index) => branch(index));
  const forms = {
    step: () => step(path),
    sleep: () => sleep("1s"),
    timer: () => new Promise((resolve) => setTimeout(resolve, 1000, path)),
    clock: () => step(`${path} ${Date.now()}`),
    random: () => step(`${path} ${Math.random()} ${crypto.randomUUID()}`),
    start: () => step.start(path).then(({ id }) => id),
    refused: () => call("missing").catch((error) => error.code),
    receive: () => receive("say"),
    poll: () => receive("say", { timeout: "1s" }),
    all: () => Promise.all(all()),
    allSettled: async () => (await Promise.allSettled(all())).map(({ status, value }) => [status, value]),
    race: () => race("race", all(), paths),
    any: () => race("any", all(), paths),
    timeout: () => race("race", [branch(0), sleep("5s")], paths),
    abort: () => step.options({ signal: AbortSignal.timeout(5000) })(path).catch(({ name }) => name),
    finally: () => branch(0).finally(() => step(`${path} finally`)),
    async sequence() {
      const results = [];
      for (const index of branches.keys()) results.push(await branch(index));
      return results;
    },
    async compensate() {
      try {
        return await branch(0);
      } catch (error) {
        await step(`${path} undo`);
        throw error;
      }
    },
  };
  return forms[form]();
}

export const flow = workflow({ messages }, async (tree) => [await interpret(tree, "0")]);
"""


@pytest.fixture
async def loaded():
    async def fetch():
        program = Program("workflow", "app.js", {"app.js": APP}, 64 << 20, is_app=True)
        settings = {"app": "generated", "exported": "flow", "variables": [], "standIns": []}
        program.wrap_app_entry("bind", settings)
        return program

    sandbox = Sandbox()
    yield await sandbox.load("flow", "flow", fetch)
    sandbox.close()


class LoggingGuest:
    """Collects the paths that a guest logs, during replay too."""

    def __init__(self, guest, paths):
        self.guest = guest
        self.paths = paths

    def __getattr__(self, name):
        return getattr(self.guest, name)

    async def reply(self, message):
        step = await self.guest.reply(message)
        if isinstance(step, HostCall) and step.body.startswith(b'["info"'):
            self.paths += json.loads(json.loads(step.body)[1])
        return step


class PromiseJournal(Journal):
    """Also gives messages to receives, and notes any loser of a race that runs again."""

    def __init__(self, loaded, *arguments):
        super().__init__(*arguments)
        self.loaded = loaded
        self.receives = {}  # by member, whether it may time out
        self.rejected = []
        self.given_up = []  # the paths of the branches of the races that this run has ended
        self.reopened_losers = []

    async def guest(self):
        self.given_up = []
        return LoggingGuest(self.loaded.guest(30), self.given_up)

    def path_in(self, params):
        return params[0]

    async def write(self, output):
        for event, effect in output:
            await super().write([(event, effect)])
            if isinstance(effect, StartReceive):
                self.receives[effect.member] = effect.due is not None
                self.open.append(effect.member)
            elif isinstance(effect, WithdrawReceive):
                self.stopped.add(effect.member)
            elif isinstance(effect, ReopenChild):
                path = f"{self.paths[effect.member]}."
                self.reopened_losers += [
                    each for each in self.given_up if path.startswith(f"{each}.")
                ]
            elif isinstance(effect, RejectMessage):
                self.rejected.append(effect.member)

    def respond(self, member, chance):
        if member not in self.receives:
            return super().respond(member, chance)
        outcome = {"ok": {"name": "say", "value": len(self.responses)}}
        if member in self.stopped:
            outcome = CANCELLED
        elif self.receives[member] and chance.random() < 0.5:
            outcome = {"ok": None}
        response = ev.MemberResponse(member, msgspec.Raw(msgspec.json.encode(outcome)), self.now())
        self.responses.append(response)
        return self.replay.sets.deliver(member, response.outcome)


async def test_a_replayed_run_makes_the_same_calls_and_ends_alike(loaded):
    leaves = ["step", "step", "step", "sleep", "timer", "clock", "random", "start", "refused"]
    leaves += ["receive", "poll", "abort"]
    forms = ["sequence", "all", "allSettled", "race", "any", "timeout", "compensate", "finally"]
    endings = set()
    rejected = 0
    for seed in range(200):
        chance = random.Random(seed)
        tree = generate(chance, leaves, forms)
        cancel_at = chance.choice([None, chance.randrange(1, 15)])
        whole = PromiseJournal(loaded, tree, seed, 0.1, cancel_at)
        broken = PromiseJournal(loaded, tree, seed, 0.1, cancel_at)
        broken.crashes = {chance.randrange(30) for _ in range(6)}
        outcome = await whole.run()
        assert await broken.run() == outcome, seed
        assert broken.events == whole.events, seed
        assert await replay_check.find_mismatch("run", whole.history(), loaded.guest(30)) is None, (
            seed
        )
        endings.add(outcome["err"]["name"] if "err" in outcome else "ok")
        rejected += len(whole.rejected)
    assert endings == {"ok", "Boom", "AggregateError", "CancelledError"}
    assert rejected > 10


async def test_a_retry_finishes_the_steps_that_a_failure_cut_short(loaded):
    finished = 0
    for seed in range(150):
        chance = random.Random(seed)
        tree = generate(chance, ["step", "step", "sleep"], ["sequence", "all"])
        journal = PromiseJournal(loaded, tree, seed, 0.15)
        if "ok" in await journal.run():
            continue
        assert journal.retry() is None, seed
        journal.failure_rate = 0
        assert "ok" in await journal.run(), seed
        steps = [member for member in journal.succeeded if not ids.is_delay(member)]
        assert len(steps) == json.dumps(tree).count("step"), seed
        finished += 1
    assert finished > 30


async def test_no_retry_runs_a_step_that_lost_a_race(loaded):
    reopened = 0
    for seed in range(400):
        chance = random.Random(seed)
        tree = generate(
            chance,
            ["step", "step", "step", "sleep"],
            ["sequence", "sequence", "all", "race", "timeout"],
        )
        journal = PromiseJournal(loaded, tree, seed, 0.2)
        if "ok" in await journal.run() or journal.retry():
            continue
        journal.failure_rate = 0
        await journal.run()
        assert journal.reopened_losers == [], seed
        reopened += len(journal.reopened)
    assert reopened > 50
