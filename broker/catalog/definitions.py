"""The parts of a deployment. These are stored, so a change to them is a change of format."""

import re
import zlib
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import msgspec
from msgspec import Struct

from broker.catalog.variables import names_in
from broker.types import values
from broker.types.names import JSON, JSON_OR_MESSAGE, Type, snake
from broker.types.schema_text import schema_text, typescript_text, without_prose
from journal.model.events import Kind
from journal.model.transitions import Rate
from sandbox.js.program import Bindings
from sandbox.types import Signature
from stele_core import durations
from stele_core.cron.cron import Calendar, Dialect, find_problem

if TYPE_CHECKING:
    from broker.realms.schemas import Schema

FunctionKind = Kind | Literal["webhook"]  # a webhook serves HTTP, and leaves no execution

# These begin the names of BPMN processes, of topics and of a manifest's webhooks.
PROCESS = "process:"
TOPIC = "topic:"
WEBHOOK = "webhook:"

TOPIC_NAME = re.compile(r"[A-Za-z0-9_.:-]{1,190}")
TOPIC_NAME_RULE = "up to 190 ASCII letters, digits, _, ., : and -"


class _Stored(Struct, omit_defaults=True, kw_only=True, dict=True):
    """The base of every stored definition. Fields at their defaults are left out."""


class Param(_Stored):
    """A function's parameter."""

    name: str
    type: Type


class Component(_Stored):
    """How to run a function whose code is a WebAssembly component."""

    digest: str
    with_json: dict[str, Signature] = {}  # imports that pass `json` values as strings
    muted: list[str] = []  # which of stdout and stderr are not logged


class Code(_Stored):
    """A function's files, and the interfaces that it may import."""

    entry: str
    files: dict[str, str]  # path -> the digest under which its JavaScript is stored
    interfaces: dict[str, Bindings] = {}
    component: Component | None = None  # if so, `files` holds its pieces, by number


class AllowedHost(_Stored):
    """A rule for outbound HTTP. Each worker fills in the variables that its patterns name."""

    pattern: str
    methods: list[str] | Literal["*"]
    url_regex: str | None = None
    secrets: list[str] = []
    replace_in: list[str] = []


class Route(_Stored):
    """A path and the HTTP methods on which a webhook is called."""

    path: str
    methods: list[str] = []  # any, if empty


class Handler(_Stored):
    """A handler's declaration, which the realm's owner reviews before approving it."""

    input: dict[str, Any]
    output: dict[str, Any]
    description: str | None = None
    on_type: str | None = None
    class_name: str | None = None
    calls: list[str] = []


class Native(_Stored):
    """What is known of a function of a Python app, whose code only its workers have."""

    module: str = ""  # empty if the function has been called, and no worker has published it yet
    module_digest: str | None = None  # for a workflow: where its module's source may be stored
    signature: str = ""  # a digest of the two schemas
    defaults: dict[str, str | None] = {}  # as JSON, or None for a default that has no JSON form
    params_schema: dict[str, Any] = {}
    result_schema: dict[str, Any] = {}
    doc: str = ""


class Declared(_Stored):
    """What is known of a function that a stele.app.ts declares. Its own code checks its values."""

    export: str
    input_schema: dict[str, Any] = {}  # as JSON Schema, if the library of the schema gives that
    output_schema: dict[str, Any] = {}
    key_field: str | None = None  # the field of the input that `limit_key` names, if not all of it
    app_variables: list[str] = []  # those that any function of the app declares
    needs_variables: bool = False  # the module loads only if those seem to be set


class ProcessInfo(_Stored):
    """What is known of a BPMN process without reading its graph."""

    id: str
    file: str  # the name of the file that it came from
    # Each of these maps a name to the id of a start event.
    message_starts: dict[str, str] = {}
    signal_starts: dict[str, str] = {}
    timer_starts: dict[str, str] = {}  # by the name of its schedule


class Function(_Stored):
    """One version of a deployed function: its signature, code, limits and retry policy."""

    name: str
    kind: FunctionKind
    params: list[Param]
    returns: Type
    code: Code | None = None
    time_limit_ms: int = 30_000
    max_retries: int = 5
    backoff_ms: int = 100
    max_backoff_ms: int = durations.HOUR
    at_once: int | None = None  # the concurrency limit, across a shard's workers
    rate: Rate | None = None  # of starts, across a shard's workers
    limit_key: str | None = None  # a param; the two limits above apply to each of its values
    limit_per_shard: bool = False  # its author accepts that each shard counts those by itself
    retention_ms: int | None = None  # of a top-level execution and its children
    pinned: bool = False  # its executions do not move to new code by themselves
    on_cancel: Literal["stop", "throw"] | None = None
    env: dict[str, str] = {}  # name -> template
    allowed_hosts: list[AllowedHost] = []
    exposed_secrets: list[str] = []
    log_level: str = "debug"
    routes: list[Route] = []
    handler: Handler | None = None
    native: Native | None = None
    process: ProcessInfo | None = None
    is_implicit: bool = False  # a topic that a diagram uses, and that no manifest declares
    declared: Declared | None = None
    messages: dict[str, dict[str, Any]] = {}  # the JSON Schema of each that it receives, by name
    # These are copied from the deployment when it is loaded.
    app: str = ""
    realm: str | None = None
    version: str = ""

    @property
    def takes_input(self) -> bool:
        """Whether it is called with one object, and not with parameters."""
        return self.kind == "handler" or self.name.startswith(TOPIC) or self.process is not None

    @property
    def is_published(self) -> bool:
        """False for the placeholder of a Python function that no worker has published yet."""
        return self.native is None or bool(self.native.module)

    @cached_property
    def signature(self) -> tuple[object, ...]:
        if self.native:
            return self.kind, self.native.signature
        if declared := self.declared:
            schemas = without_prose([declared.input_schema, declared.output_schema])
            return self.kind, "declared", msgspec.json.encode(schemas, order="sorted")
        return self.kind, *(param.type for param in self.params), self.returns

    @cached_property
    def queue(self) -> str | None:
        """The name of the queue in which its work waits, if that is not simply its own name.

        A worker that cannot run this version skips its queue, so each signature has its own.
        """
        parts = [self.name]
        if self.env or self.allowed_hosts or self.exposed_secrets or self.native:
            signature = " ".join(map(str, self.signature))
            parts.append(f"{zlib.crc32(signature.encode()):08x}")
        if self.key_position is not None:
            parts.append("turns")  # partitioned work needs a queue of its own
        return " ".join(parts) if len(parts) > 1 else None

    @cached_property
    def key_position(self) -> int | None:
        """The index of the param that `limit_key` names, if any."""
        if self.declared:
            return 0 if self.limit_key else None
        names = [snake(param.name) for param in self.params]
        key = snake(self.limit_key or "")
        return names.index(key) if key in names else None

    @cached_property
    def param_checks(self) -> list[values.Check]:
        return [values.checker(param.type, False) for param in self.params]

    @cached_property
    def check_ok(self) -> values.Check:
        return values.checker(self.returns.of[0], True)

    @cached_property
    def schemas(self) -> tuple["Schema", "Schema"]:
        """A handler's input and output schemas. A method's declared input applies to `args`."""
        from broker.realms.schemas import Schema

        assert self.handler is not None
        given = self.handler.input
        if self.handler.on_type:
            members = {"self": {"type": "object"}, "args": given}
            given = {"properties": members, "required": [*members], "additionalProperties": False}
        return Schema(given), Schema(self.handler.output)

    @cached_property
    def failure(self) -> str:
        """The JSON of the error that a caller gets when the engine ends an execution."""
        if (error := self.returns.of[1]) is None:
            return "null"
        return '"execution-failed"' if error.kind == "string" else '"execution_failed"'

    @property
    def secrets(self) -> list[str]:
        placed = [name for host in self.allowed_hosts for name in host.secrets]
        return list(dict.fromkeys([*placed, *self.exposed_secrets]))

    @property
    def variables(self) -> set[str]:
        """The worker's variables that its `env` and its allowed hosts may read."""
        templates = list(self.env.values())
        for host in self.allowed_hosts:
            templates += [host.pattern, host.url_regex or ""]
        return {name for template in templates for name in names_in(template)}

    @property
    def params_text(self) -> dict[str, str]:
        """Each param's type as users see it, and its default if it has one."""
        if self.declared:
            return {self.params[0].name: typescript_text(self.declared.input_schema)}
        if not (native := self.native):
            return {param.name: str(param.type) for param in self.params}
        schemas = native.params_schema.get("properties", {})
        texts = {param.name: schema_text(schemas.get(param.name)) for param in self.params}
        for name, default in native.defaults.items():
            texts[name] += f" = {default or '…'}"
        return texts

    @property
    def returns_text(self) -> str:
        if self.declared:
            return typescript_text(self.declared.output_schema)
        return schema_text(self.native.result_schema) if self.native else str(self.returns)

    def __str__(self) -> str:
        is_app_webhook = self.declared and self.kind == "webhook"
        if self.takes_input or is_app_webhook or not self.is_published:
            return self.name
        params = ", ".join(f"{name}: {text}" for name, text in self.params_text.items())
        return f"{self.name}({params}) -> {self.returns_text}"


def function_of_object(name: str, kind: FunctionKind, param: str) -> Function:
    """Return a function that takes one JSON object, and gives JSON or an error's text."""
    return Function(
        name=name, kind=kind, params=[Param(name=param, type=JSON)], returns=JSON_OR_MESSAGE
    )


class CronSchedule(_Stored):
    """A cron schedule that starts a function."""

    name: str
    function: str
    cron: str
    dialect: Dialect = "standard"
    timezone: str = "UTC"
    params: str | None = None  # as JSON
    overlap: bool = False
    # These are set in the catalog, and not in a deployment.
    origin: str = ""
    paused: bool = False
    awaits: str | None = None  # what must happen before it may tick

    @property
    def identity(self) -> tuple[object, ...]:
        """The fields that reset the schedule if a deploy changes any of them."""
        return self.function, self.params, self.cron, self.dialect, self.timezone

    @property
    def arguments(self) -> bytes | None:
        return None if self.params is None else self.params.encode()

    @property
    def is_active(self) -> bool:
        return not (self.paused or self.awaits or self.problem)

    @property
    def problem(self) -> str | None:
        """Why its times are not valid. An earlier release may have accepted and stored them."""
        return find_problem(self.cron, self.dialect, self.timezone)

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.cron, self.dialect, self.timezone)


class Installation(_Stored):
    """The approval state of a realm. It outlasts an undeploy, so revisions never repeat."""

    name: str
    app: str
    revision: int
    offered: str | None = None  # the version last deployed
    admitted: str | None = None  # the version that runs
    approved: list[str] = []
    last_admitted: str | None = None  # outlasts a revocation, for `preview` to compare with
    # The revision since which each handler has been approved. Format 2 did not store it.
    approved_at: dict[str, int] = {}

    def approved_since(self, handler: str) -> int | None:
        """Return the revision since which a handler has been approved without a break."""
        return self.approved_at.get(handler, self.revision) if handler in self.approved else None


class AppVersions(_Stored):
    """The versions of a Python app. Each list is in the order in which they first appeared."""

    seen: list[str] = []  # outlasts their code, so that an old worker that returns is not newest
    served: list[str] = []  # by live workers; the last is the current version
    only: dict[str, list[str]] = {}  # by version, the globs of its workers if they all have --only

    def globs_by_version(self) -> dict[str, list[str]]:
        """Return the globs of each served version. With none, it runs every function."""
        return {version: self.only.get(version, []) for version in self.served}


class Deployment(_Stored):
    """An app's manifest or its realm. Its digest is the *version* of all its functions."""

    app: str
    functions: dict[str, Function]
    borrowed: dict[str, str] = {}  # the version of each function that it imports from another app
    schedules: list[CronSchedule] = []
    about: dict[str, Any] = {}  # all of a realm's definition but its handlers
    files_digest: str = ""  # for a Python app, of the project's files that it imports

    @property
    def realm(self) -> str | None:
        return self.about.get("name")
