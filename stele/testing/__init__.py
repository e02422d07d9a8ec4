"""Test an app on the real sandbox and journal, with mocks and a clock that the test moves.

The engine's packages are loaded when `Engine` or `Run` is first used.
"""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stele.errors import Failed, Rejected
from stele.testing.errors import BadMock, Err, Unfinished

if TYPE_CHECKING:
    from stele.testing.engine import Engine, Run

__all__ = ["BadMock", "Engine", "Err", "Failed", "Rejected", "Run", "Unfinished"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'stele.testing' has no attribute {name!r}")
    _require_our_packages()
    from stele.testing import engine

    return getattr(engine, name)


def _require_our_packages() -> None:
    home = Path(__file__).resolve().parents[2]
    for package in "broker", "journal", "sandbox", "workers":
        origin = (spec := find_spec(package)) and spec.origin
        if origin and Path(origin).resolve().parent != home / package:
            raise ImportError(
                f"{origin} hides Stele's own package `{package}`, which stele.testing needs. "
                "Rename it, move it into a package, or keep its folder off sys.path in these tests."
            )
