"""Formats exceptions for outcomes and logs."""

import re
import traceback

from componentize_py_types import Err

from stele_adapter.library import APP_FOLDER

_MAX_PARTS = 10  # causes and members of groups that one summary names

# The author did not write these, and the line that called them says more.
_HIDDEN_FILES = (f"{APP_FOLDER}stele_", "/world/")


def summary(error: BaseException) -> str:
    """Returns its type and message, followed by those of its members and causes."""
    return _summarize(error, [])


def stack(error: BaseException) -> str:
    """Returns its traceback, with paths that start at the app's folder."""
    report = traceback.TracebackException.from_exception(error)
    parts = [report]
    for part in parts:  # a work list: the loop appends to it
        part.stack[:] = [
            frame for frame in part.stack if not frame.filename.startswith(_HIDDEN_FILES)
        ]
        related = [part.__cause__, part.__context__, *(part.exceptions or ())]
        parts += [other for other in related if other is not None]
    text = "".join(report.format()).replace(f'File "{APP_FOLDER}', 'File "')
    return re.sub(r"\b(?:componentize_py_types|stele_adapter\.calls)\.", "", text).rstrip()


def cause_of(error: BaseException) -> BaseException | None:
    """Returns the exception that a traceback would show before this one."""
    return error.__cause__ if error.__suppress_context__ else error.__context__


def _summarize(error: BaseException, seen: list[BaseException]) -> str:
    if len(seen) >= _MAX_PARTS or any(error is other for other in seen):
        return "…"
    seen.append(error)
    text = type(error).__name__
    if message := _message(error):
        text += f": {message}"
    if isinstance(error, BaseExceptionGroup):
        members = [_summarize(member, seen) for member in error.exceptions[:_MAX_PARTS]]
        text += f" [{'; '.join(members)}]"
    if (cause := cause_of(error)) is not None:
        link = "caused by" if error.__cause__ is cause else "while handling"
        text += f" ({link} {_summarize(cause, seen)})"
    return text


def _message(error: BaseException) -> str:
    try:
        return printable(str(error.value if isinstance(error, Err) else error))
    except Exception:
        return "<its __str__ failed>"


def printable(text: str) -> str:
    """Escapes lone surrogates, which cannot leave the guest."""
    return text.encode(errors="backslashreplace").decode()
