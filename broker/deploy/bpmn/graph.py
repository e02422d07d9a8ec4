"""A compiled process, in which no dialect remains. It is stored as JSON for the interpreter.

Fields at their defaults are left out of the JSON.
"""

from typing import Any, Literal

from msgspec import Struct

Operator = Literal[
    "literal",  # `value`
    "name",  # the variable named by `value`
    "member",  # args[0].value
    "index",  # args[0][args[1]]
    "list",  # of args
    "object",  # `value` lists the keys, and args has their values
    "template",  # joins args as text, with null as ""
    "if",  # condition, then, else
    "and",
    "or",
    "not",
    "negate",
    "empty",
    "+",
    "-",
    "*",
    "/",
    "%",
    "==",
    "!=",
    "<",
    "<=",
    ">",
    ">=",
    "count",
    "contains",
    "string",
    "defined",
]

NodeKind = Literal[
    "start",
    "end",
    "catch",
    "throw",
    "boundary",
    "task",  # does nothing
    "service",  # service, send, user and rule tasks
    "receive",
    "script",
    "call",
    "subprocess",
    "event_subprocess",
    "exclusive",
    "parallel",
    "inclusive",
    "event_gateway",
]

EventKind = Literal["message", "signal", "timer", "error", "escalation", "link", "terminate"]
TimerKind = Literal["duration", "date", "cycle"]


class _Part(Struct, omit_defaults=True):
    """The base of every part of a graph."""


class Term(Struct, omit_defaults=True):
    """A node of an expression's tree."""

    op: Operator
    args: list["Term"] = []
    value: Any = None


class Expression(_Part, kw_only=True):
    """A parsed expression. Plain text is an expression whose tree is one literal."""

    text: str  # as written, for error messages
    tree: Term
    feel: bool = False  # if so, lists count from 1, only `true` is true, and "7" is not 7


class Event(_Part, kw_only=True):
    """What an event or a receive task waits for or throws."""

    kind: EventKind
    name: str | None = None  # of a message, signal or link; the code of an error or escalation
    key: Expression | None = None  # a message's correlation key
    timer: TimerKind | None = None
    time: Expression | None = None  # gives ISO 8601 text, or cron for a cycle
    code_variable: str | None = None  # where a catcher stores the code
    message_variable: str | None = None  # where a catcher stores an error's message


class Assignment(_Part, kw_only=True):
    """Stores the value of `source` in the variable `target`."""

    source: Expression
    target: str  # "a.b" means the member b of the variable a


class Loop(_Part, kw_only=True):
    """How a multi-instance activity repeats. It has a `collection` or a `cardinality`."""

    sequential: bool = False
    collection: Expression | None = None
    cardinality: Expression | None = None
    item_variable: str | None = None
    first_counter: int = 0  # where `loopCounter` starts
    output_collection: str | None = None
    output_item: Expression | None = None
    completion: Expression | None = None


class Script(_Part, kw_only=True):
    """A script task's code, which is either `javascript` or an `expression`."""

    javascript: str | None = None
    expression: Expression | None = None


class Call(_Part, kw_only=True):
    """The process that a call activity runs, and the variables that pass."""

    process: Expression  # gives its id
    all_in: bool = False
    all_out: bool = False
    inputs: list[Assignment] = []  # from the caller's variables to the child's
    outputs: list[Assignment] = []  # from the child's variables to the caller's
    business_key: Expression | None = None
    inherits_business_key: bool = False


class Flow(_Part, kw_only=True):
    """A sequence flow."""

    id: str
    source: str
    target: str
    condition: Expression | None = None


class Node(_Part, kw_only=True):
    """An event, activity or gateway."""

    id: str
    kind: NodeKind
    element: str  # its XML name, such as "userTask"
    name: str = ""
    parent: str | None = None  # the subprocess that holds it
    incoming: list[str] = []  # the ids of flows, in the file's order
    outgoing: list[str] = []
    default: str | None = None  # one of `outgoing`, which has no condition
    event: Event | None = None
    interrupting: bool = True  # for a boundary event, or the start of an event subprocess
    attached_to: str | None = None  # a boundary event's activity
    boundaries: list[str] = []  # an activity's boundary events
    link_target: str | None = None  # the catch that a link's throw jumps to
    topic: str | None = None  # for a service, or a throw or end that is a task
    function: str | None = None  # what the topic calls: "topic:<topic>", or a function's full name
    params: list[str] | None = None  # that function's, if it is not an external task's topic
    retries: int | None = None
    script: Script | None = None
    result_variable: str | None = None
    call: Call | None = None
    loop: Loop | None = None
    inputs: list[Assignment] = []
    outputs: list[Assignment] = []
    drops_result: bool = False  # only `outputs` are written
    starts: list[str] = []  # a subprocess's start events
    event_subprocesses: list[str] = []  # those directly inside a subprocess


class Process(_Part, kw_only=True):
    """An executable process. `nodes` and `flows` include those of its subprocesses, by id."""

    id: str
    name: str = ""
    starts: list[str]  # a direct start uses the first
    event_subprocesses: list[str] = []
    nodes: dict[str, Node]
    flows: dict[str, Flow]
