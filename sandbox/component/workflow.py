"""Implements `obelisk:workflow` and the generated interfaces for components.

It makes the same host calls as js/scripts/workflow.js.
"""

import re
from collections import deque
from typing import Any

import msgspec

from sandbox.component.host_calls import (
    HostCalls,
    HostError,
    ImportTable,
    call_host,
    err,
    interface_functions,
    ok,
    resource_methods,
)
from sandbox.types import Type
from stele_core import ids
from stele_core.durations import LATEST, UNITS

Response = dict[str, Any]

_FORMAT_2_LATEST_MS = 2**53
_MISTAKEN_MS = range(1, 10**11)  # a duration, 20300131, or epoch seconds divided by 1,000
_MS = 1_000_000  # in nanoseconds
_FAILURE_KINDS = ("timed_out", "nondeterminism_detected", "cancelled")
_INTERFACE = re.compile(r"[\w-]+:[\w-]+/[\w-]+(@[\w.+-]+)?")


class JoinSetHandle:
    """The `join-set` resource."""

    def __init__(self, id: str) -> None:
        self._id = id
        self.last: object = None

    def id(self) -> str:
        return self._id

    def last_id(self) -> object:
        return self.last


class WorkflowImports:
    """The engine functions that one run of a workflow imports."""

    def __init__(self) -> None:
        self.dropped: deque[JoinSetHandle] = deque()
        self.interrupted = False  # so that any error it returns ends it as cancelled
        self.just_interrupted = False  # by its latest call
        self._functions: dict[str, str] = {}  # by child
        self._last_call: object = None
        self._last_one_off: object = None

    def close_dropped(self) -> HostCalls[None]:
        """Closes the join sets that the guest has dropped.

        Call it before each engine call and before the outcome, so that a replay closes them at the
        same point.
        """
        while self.dropped:
            yield from self.join_set_close(self.dropped.popleft())

    # workflow-support.

    def execution_id_current(self) -> HostCalls[object]:
        return {"id": (yield from call_host("id"))}

    def execution_id_generate(self) -> HostCalls[object]:
        return {"id": (yield from call_host("random", ["id", 0, 0]))}

    def random_u64(self, low: int, high: int) -> HostCalls[Any]:
        return call_host("random", ["integer", low, high])

    def random_u64_inclusive(self, low: int, high: int) -> HostCalls[Any]:
        return call_host("random", ["inclusive", low, high])

    def random_string(self, low: int, high: int) -> HostCalls[Any]:
        return call_host("random", ["string", low, high])

    def sleep(self, at: Any, name: str | None) -> HostCalls[object]:
        when = yield from _schedule_ms(at)
        response = yield from self._wait("sleep", [when, name])
        if "id" in response:
            self._last_one_off = {"delay_id": {"id": response["id"]}}
        if "ok" not in response.get("outcome", ()):
            return err()
        seconds, ms = divmod(response["due"], 1000)
        return ok({"seconds": seconds, "nanoseconds": ms * 1_000_000})

    def join_set_create(self) -> HostCalls[JoinSetHandle]:
        return JoinSetHandle((yield from call_host("open", [None])))

    def join_set_create_named(self, name: str) -> HostCalls[object]:
        try:
            return ok(JoinSetHandle((yield from call_host("open", [name]))))
        except HostError as refused:
            invalid = refused.code == "invalid_name"
            return err({"invalid_name": str(refused)} if invalid else "conflict")

    def join_set_close(self, join_set: JoinSetHandle) -> HostCalls[Any]:
        return call_host("close", [join_set.id()])

    def submit_json(self, join_set: JoinSetHandle, function: Any, params: str) -> HostCalls[object]:
        try:
            return ok((yield from self._submit(_name(function), join_set, _params(params))))
        except HostError as refused:
            return _call_error(function, refused)

    def submit_delay(self, join_set: JoinSetHandle, at: Any) -> HostCalls[object]:
        when = yield from _schedule_ms(at)
        return {"id": (yield from call_host("delay", [join_set.id(), when]))}

    def join_next(self, join_set: JoinSetHandle, blocking: bool = True) -> HostCalls[object]:
        response = yield from self._join(join_set, blocking)
        if "exhausted" in response:
            return err("all_processed")
        return err("pending") if "pending" in response else ok(_as_json(response))

    def join_next_try(self, join_set: JoinSetHandle) -> HostCalls[object]:
        return self.join_next(join_set, blocking=False)

    def get_result_json(self, child: Any) -> HostCalls[object]:
        try:
            return ok(_as_json((yield from call_host("result", child["id"]))))
        except HostError:
            return err(_malformed(child) or "not_found_in_processed_responses")

    def get_execution_failure_kind(self, child: Any) -> HostCalls[object]:
        try:
            response = yield from call_host("result", child["id"])
        except HostError:
            return err(_malformed(child) or "not_found_in_processed_responses")
        kind = response["outcome"].get("execution_failed", {}).get("kind")
        return ok(kind if kind is None or kind in _FAILURE_KINDS else "uncategorized")

    def call_json(self, function: Any, params: str) -> HostCalls[object]:
        try:
            return ok(_as_json((yield from self._call(_name(function), _params(params), None))))
        except HostError as refused:
            return _call_error(function, refused)

    def schedule_json(self, root: Any, at: Any, function: Any, params: str) -> HostCalls[object]:
        when = yield from _schedule_ms(at)
        try:
            yield from call_host("schedule", [root["id"], _name(function), _params(params), when])
        except HostError as refused:
            return _call_error(function, refused)
        return ok()

    def stub_json(self, child: Any, outcome: str) -> HostCalls[object]:
        try:
            yield from call_host("stub", [child["id"], _parse(outcome)])
        except HostError as refused:
            return err(_malformed(child) or _stub_error(refused))
        return ok()

    def last_direct_call_id(self) -> object:
        return self._last_call

    def last_oneoff_id(self) -> object:
        return self._last_one_off

    # The generated functions. Each is named after its `CallStyle`, and takes the target first.

    def call(self, function: str, returns: Type, *params: object) -> HostCalls[object]:
        return _typed_result((yield from self._call(function, params, None)), returns)

    def invoke(
        self, function: str, returns: Type, label: str, *params: object
    ) -> HostCalls[object]:
        try:
            return ok(
                _typed_result((yield from self._call(function, params, label)), returns.of[0])
            )
        except HostError as refused:
            if refused.code != "invalid_name":
                raise
            return err({"invalid_name": str(refused)})

    def submit(
        self, function: str, _: Type, join_set: JoinSetHandle, *params: object
    ) -> HostCalls[object]:
        return self._submit(function, join_set, params)

    def await_next(
        self, function: str, returns: Type, join_set: JoinSetHandle
    ) -> HostCalls[object]:
        response = yield from self._join(join_set, True)
        if "exhausted" in response:
            return err("all_processed")
        return self._mismatch(function, response) or ok(_typed_result(response, returns.of[0]))

    def get(self, function: str, returns: Type, child: Any) -> HostCalls[object]:
        try:
            response = yield from call_host("result", child["id"])
        except HostError:
            return err("not_found_in_processed_responses")
        return self._mismatch(function, response) or ok(_typed_result(response, returns.of[0]))

    def schedule(self, function: str, _: Type, at: Any, *params: object) -> HostCalls[object]:
        id = yield from call_host("random", ["id", 0, 0])
        when = yield from _schedule_ms(at)
        yield from call_host("schedule", [id, function, params, when])
        return {"id": id}

    def stub(self, _function: str, _: Type, child: Any, outcome: object) -> HostCalls[object]:
        try:
            yield from call_host("stub", [child["id"], outcome])
        except HostError as refused:
            return err(_stub_error(refused))
        return ok()

    # Helpers.

    def _wait(self, op: str, body: object) -> HostCalls[Response]:
        """Makes a host call that may block. A cancel interrupts it, and then it has no outcome."""
        response: Response = yield from call_host(op, body)
        self.just_interrupted = "interrupted" in response
        self.interrupted |= self.just_interrupted
        return response

    def _call(self, function: str, params: object, label: str | None) -> HostCalls[Response]:
        response = yield from self._wait("call", [function, params, label])
        if "id" in response:
            self._functions[response["id"]] = function
            self._last_call = {"id": response["id"]}
            self._last_one_off = _response_id(response)
        return response

    def _submit(self, function: str, join_set: JoinSetHandle, params: object) -> HostCalls[object]:
        id = yield from call_host("submit", [join_set.id(), function, params])
        self._functions[id] = function
        return {"id": id}

    def _join(self, join_set: JoinSetHandle, blocking: bool) -> HostCalls[Response]:
        response = yield from self._wait("join", [join_set.id(), blocking])
        if "id" in response:
            join_set.last = _response_id(response)
        return response

    def _mismatch(self, function: str, response: Response) -> object:
        if "id" not in response or (actual := self._functions.get(response["id"])) == function:
            return None
        mismatch = {
            "specified_function": _split_name(function),
            "actual_function": actual and _split_name(actual),
            "actual_id": _response_id(response),
        }
        return err({"function_mismatch": mismatch})


def _schedule_ms(at: Any) -> HostCalls[dict[str, int]]:
    """Turns a `schedule-at` into milliseconds. A part of one rounds up, so nothing is early."""
    if at == "now":
        return {"after": 0}
    if moment := at.get("at"):
        return {"at": (yield from _time(moment["seconds"], moment["nanoseconds"]))}
    [(unit, amount)] = at["in"].items()
    ms = amount * UNITS[unit]
    if ms > LATEST and not (yield from call_host("replaying_format_2")):
        raise HostError(
            f"A wait of {amount:,} {unit} would end after the year 9999. Check its unit."
        )
    return {"after": min(ms, _FORMAT_2_LATEST_MS)}


def _time(seconds: int, nanoseconds: int) -> HostCalls[int]:
    whole_ms, rest = divmod(seconds * 1000 * _MS + nanoseconds, _MS)
    rounded_ms = whole_ms + bool(rest)
    is_usual = not rest and whole_ms <= LATEST and rounded_ms not in _MISTAKEN_MS
    if not is_usual and (yield from call_host("replaying_format_2")):
        return min(whole_ms, _FORMAT_2_LATEST_MS)
    if rounded_ms in _MISTAKEN_MS:
        raise HostError(
            f"A datetime of {seconds:,} seconds is in the early 1970s. Give the seconds since "
            "1970, not a date's digits, and give a duration as `in`."
        )
    if rounded_ms > LATEST:
        raise HostError(
            f"A datetime of {seconds:,} seconds is after the year 9999. "
            "If those are milliseconds, divide them by 1,000."
        )
    return rounded_ms


def _name(function: Any) -> str:
    """Joins a `function` record into a full name. A topic has an empty interface."""
    return f"{function['interface_name']}.{function['function_name']}".removeprefix(".")


def _split_name(name: str) -> dict[str, str]:
    interface, _, function = name.rpartition(".")
    return {"interface_name": interface, "function_name": function}


def _response_id(response: Response) -> object:
    return {"delay_id" if "delay" in response else "execution_id": {"id": response["id"]}}


def _parse(text: str) -> object:
    try:
        return msgspec.Raw(msgspec.json.encode(msgspec.json.decode(text)))
    except (msgspec.DecodeError, RecursionError) as error:
        raise HostError(f"It is not valid JSON: {error}.") from None


def _params(text: str) -> object:
    if not text.lstrip().startswith("["):
        raise HostError("The params must be a JSON array, even an empty one.")
    return _parse(text)


def _typed_result(response: Response, returns: Type | None) -> object:
    """Converts a child's response to its `result`. An interruption becomes a failure."""
    if outcome := response.get("outcome"):
        return ok(outcome["ok"]) if "ok" in outcome else err(outcome["err"])
    return failure_of(returns)


def failure_of(returns: Type | None) -> object:
    """Returns the error that stands for a failure in a return type."""
    assert returns is not None
    is_text = returns.of[1] == Type("string")
    return err("execution-failed" if is_text else "execution_failed")


def _as_json(response: Response) -> object:
    outcome = response.get("outcome", err())
    side = "ok" if "ok" in outcome else "err"
    return {side: None if outcome[side] is None else msgspec.json.encode(outcome[side]).decode()}


def _call_error(function: Any, refused: HostError) -> object:
    if refused.code != "unknown_function":
        return err({"type_check_error": str(refused)})
    if _INTERFACE.fullmatch(function["interface_name"]):
        return err("function_not_found")
    return err({"ffqn_parsing_error": "An interface must look like namespace:package/interface."})


def _stub_error(refused: HostError) -> object:
    cases = {"conflict": "conflict", "unknown_execution": "execution_not_found"}
    return cases.get(refused.code) or {"type_check_error": str(refused)}


def _malformed(child: Any) -> object:
    if ids.mentions_join_set(child["id"]):
        return None
    return {"execution_id_parsing_error": "That is not the id of a workflow's child."}


WORKFLOW: ImportTable = {
    **resource_methods("obelisk:types/join-set", "join-set", JoinSetHandle, "id last-id"),
    **interface_functions(
        "obelisk:workflow/workflow-support",
        WorkflowImports,
        """execution-id-current execution-id-generate random-u64 random-u64-inclusive random-string
        sleep join-set-create join-set-create-named join-set-close submit-json submit-delay
        join-next join-next-try get-result-json get-execution-failure-kind call-json schedule-json
        stub-json last-direct-call-id last-oneoff-id""",
    ),
}
