"""Runs an exported function once, and reports how it ended."""

import atexit
import contextlib
import gc
import sys
import warnings
import weakref
from collections.abc import Callable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any, NoReturn

from componentize_py_types import Err
from wit_world.imports import stele_host
from wit_world.imports.stele_host import Failure

from stele_adapter import checks, errors, format_2, signed_bytes
from stele_adapter.calls import Cancelled

_NEVER_AWAITED = "was never awaited"

_lost_work: list[str] = []  # the reasons why the run must not end `ok`


def install_hooks() -> None:
    """Call this at the build, before the app is imported."""
    # As an error, this warning reaches the hook below.
    warnings.filterwarnings("error", f"coroutine .* {_NEVER_AWAITED}", RuntimeWarning)
    sys.unraisablehook = _report_unraisable
    # The engine closes the join sets that are left. `weakref` would drop them at the exit, which
    # adds an event for each.
    weakref.finalize._registered_with_atexit = True  # type: ignore[attr-defined]


class Export:
    """One function of the interface that the guest implements."""

    def __init__(self, find: Callable[[], Callable[..., Any]], description: dict[str, Any]) -> None:
        self._find = find
        self._param_types = description["params"]
        self._has_signed_bytes = any(map(signed_bytes.occur_in, self._param_types))
        self._ok_type, self._error_type = checks.sides_of(description["returns"])
        self._check_ok = checks.checker(self._ok_type)
        self._check_error = checks.checker(self._error_type)
        self._is_textual = self._error_type is not None and self._error_type["kind"] == "string"

    def run(self, *params: Any) -> Any:
        """Returns the `ok` value, raises an `Err` of the right type, or has the host end it."""
        format_2.begin()
        if self._has_signed_bytes and not format_2.replaying:
            params = tuple(map(signed_bytes.to_lists, self._param_types, params))
        try:
            value = self._find()(*params)
        except MemoryError:
            raise  # there may be no room to describe it, and the host explains an abort
        except BaseException as error:
            failure = error
        else:
            _shut_down()
            return self._checked_result(value)
        _shut_down()
        raise Err(self._checked_error(failure))

    def _checked_result(self, value: object) -> Any:
        if _lost_work:
            _fail(Failure.DEFECT, _lost_work[0])
        if isinstance(value, CoroutineType | AsyncGeneratorType | GeneratorType):
            kind = type(value).__name__.replace("_", " ")
            _fail(Failure.DEFECT, f"It returned an unfinished {kind}. Run that before returning.")
        if self._ok_type is not None:
            return _checked_or_fail(self._check_ok, value, "What it returned")
        if isinstance(value, BaseException):
            _fail(Failure.DEFECT, f"It returned {errors.summary(value)}. Raise that instead.")
        return None

    def _checked_error(self, error: BaseException) -> Any:
        if isinstance(error, Cancelled):
            _fail(Failure.CANCELLED, errors.summary(error))
        stack = errors.printable(errors.stack(error))
        stele_host.set_stack(stack)
        if not isinstance(error, Err):
            _log(stack)
            if not self._is_textual:
                _fail(Failure.EXCEPTION, errors.summary(error))
            return errors.summary(error)

        value = error.value
        is_dropped = self._error_type is None and value is not None
        if is_dropped or errors.cause_of(error) is not None:
            _log(stack)  # the outcome's value does not tell the whole story
        if self._error_type is None:
            return None
        if not self._is_textual:
            return _checked_or_fail(self._check_error, value, "The value of its Err")
        if isinstance(value, BaseException):
            return errors.summary(value)
        if not isinstance(value, str):
            value = "it failed" if value is None else str(value)
        return errors.printable(value)


def _checked_or_fail(check: checks.Check, value: object, subject: str) -> Any:
    try:
        return checks.apply(check, value, subject)
    except Exception as error:  # such as from a property that stands for a field
        _fail(Failure.DEFECT, errors.summary(error))


def _fail(failure: Failure, reason: str) -> NoReturn:
    stele_host.fail(failure, reason)
    raise AssertionError("the host has ended the run")


def _shut_down() -> None:
    """Does what Python does as it exits, which this interpreter never does."""
    atexit._run_exitfuncs()
    gc.collect()
    for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
        with contextlib.suppress(AttributeError, ValueError):  # the app may have closed it
            stream.flush()  # type: ignore[union-attr]


def _report_unraisable(unraisable: Any) -> None:
    """Logs an exception that Python could not raise, as from a finalizer."""
    error = unraisable.exc_value
    _log(f"{unraisable.err_msg or 'Exception ignored in a finalizer'}:\n{errors.stack(error)}")
    if format_2.replaying:
        return
    if isinstance(error, RuntimeWarning) and _NEVER_AWAITED in str(error):
        _lost_work.append(f"The {error}, so its work was not done. Make it a plain `def`.")
    elif isinstance(error, Err | Cancelled):
        _lost_work.append(
            f"A finalizer raised {errors.summary(error)}, where nothing can catch it. "
            "Make that call from the function itself."
        )


def _log(text: str) -> None:
    """Writes to the real standard error, wherever the app has pointed `sys.stderr`."""
    with contextlib.suppress(ValueError):
        print(text, file=sys.__stderr__, flush=True)
