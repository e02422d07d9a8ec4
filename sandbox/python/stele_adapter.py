"""Makes a module's plain functions the class that componentize-py looks for. Runs in the guest."""

import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

from componentize_py_types import Err
from wit_world import exports


def implement(module: ModuleType, textual: list[str]) -> dict[str, type]:
    """`textual` names the functions whose error type is `string`."""
    [protocol] = [
        it for it in vars(exports).values() if getattr(it, "__module__", "") == exports.__name__
    ]
    methods = {}
    for name in sorted(protocol.__abstractmethods__):
        if not callable(function := getattr(module, name, None)):
            raise NameError(f"The WIT declares {name}, and this module has no such function")
        methods[name] = staticmethod(_guarded(function, name.rstrip("_") in textual))
    return {protocol.__name__: type(protocol.__name__, (), methods)}


def _guarded(function: Callable[..., Any], textual: bool) -> Callable[..., Any]:
    """Any other exception than `Err` is a trap, unless the error type can hold its text."""

    def run(*params: Any) -> Any:
        try:
            return function(*params)
        except Err as error:
            if textual and not isinstance(error.value, str):
                raise Err("it failed" if error.value is None else str(error.value)) from None
            raise
        except Exception as error:
            if isinstance(error, MemoryError) or not textual:
                raise
            traceback.print_exception(error)
            raise Err(str(error) or type(error).__name__) from None
        finally:
            sys.stdout.flush()  # the interpreter never exits, so nothing else would
            sys.stderr.flush()

    return run
