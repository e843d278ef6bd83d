"""Hides pullback's frames from tracebacks, so that an error ends at the user's line.

A bare `raise` passes on the traceback that the exception has by then, and adds no frame. So a function that
users call can vanish, at no cost when it succeeds: it catches an error, calls `hide_frames` and raises again.
Errors that pass no such function are dealt with where they are shown: by Python, IPython or pytest.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from itertools import groupby, takewhile
from opcode import opmap
from types import ModuleType, TracebackType
from typing import Any, TypeVar

from pullback.core.config import settings
from pullback.core.source import PACKAGE_FOLDER, is_users_file

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

NOTE = "pullback's frames are hidden. Set JAX_TRACEBACK_FILTERING=off to see them."

_OWN_FILES = (PACKAGE_FOLDER, "<pytree>")
_COMPILER_FILES = tuple(PACKAGE_FOLDER + folder + os.sep for folder in ("compiler", "backends"))
_STANDARD_FILES = (os.path.dirname(os.__file__) + os.sep, "<frozen ")
_DEPENDENCIES = frozenset({"llvmlite", "ml_dtypes", "numpy", "opt_einsum", "scipy"})
# Where one of these comes from anything but a `raise`, the code that it comes from is wrong.
_ACCIDENTS = (AttributeError, LookupError, NameError, ZeroDivisionError)


class UnfilteredStackTrace(Exception):
    """Holds all the frames of the error that it is the cause of, under the setting "remove_frames"."""


def _entries(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    return entries


def _linked(entries: Sequence[TracebackType]) -> TracebackType | None:
    traceback = None
    for entry in reversed(entries):
        traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno or 0)
    return traceback


def _file(entry: TracebackType) -> str:
    return entry.tb_frame.f_code.co_filename


def _is_own(entry: TracebackType) -> bool:
    return _file(entry).startswith(_OWN_FILES)


def _is_excluded(entry: TracebackType) -> bool:
    # flax edits the list of exclusions in place, which the cache does not notice.
    return _is_own(entry) or not is_users_file.__wrapped__(_file(entry))


def _is_library(entry: TracebackType) -> bool:
    package = str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0]
    is_standard = package in sys.stdlib_module_names and _file(entry).startswith(_STANDARD_FILES)
    return is_standard or package in _DEPENDENCIES or _is_excluded(entry)


def _shown(entries: Sequence[TracebackType]) -> list[TracebackType]:
    """Drop the excluded frames, and those of NumPy or the standard library that lead to or from them."""
    runs = [list(run) for _, run in groupby(entries, _is_library)]
    return [entry for run in runs if not any(map(_is_excluded, run)) for entry in run]


def _is_fault(error: BaseException, was_handled: bool = False) -> bool:
    """Tell whether pullback is to blame, in which case a report of the error needs its frames."""
    innermost_first = list(takewhile(_is_library, reversed(_entries(error))))
    if not any(map(_is_own, innermost_first)):
        return False
    if isinstance(error, AssertionError) or any(
        _file(at).startswith(_COMPILER_FILES) for at in innermost_first
    ):
        return True
    last = innermost_first[0]
    is_deliberate = last.tb_frame.f_code.co_code[last.tb_lasti] == opmap["RAISE_VARARGS"]
    return isinstance(error, _ACCIDENTS) and _is_own(last) and not is_deliberate and not was_handled


def _related(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    """Yield an error and all those that are shown with it."""
    if error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
        for other in (error.__cause__, error.__context__, *members):
            yield from _related(other, seen)


def _keep_as_cause(error: BaseException, entries: list[TracebackType]) -> None:
    cause = error.__cause__
    if not isinstance(cause, UnfilteredStackTrace):
        cause = UnfilteredStackTrace(f"{type(error).__name__}: {error}")
        cause.__context__, cause.__cause__ = error.__context__, error.__cause__
        cause.__suppress_context__ = error.__suppress_context__
        object.__setattr__(error, "__cause__", cause)
    inner = _entries(cause)
    known = {entry.tb_frame for entry in inner}
    cause.__traceback__ = _linked([entry for entry in entries if entry.tb_frame not in known] + inner)


def _hide(error: BaseException | None) -> None:
    mode = settings.traceback_filtering
    if mode == "off" or not isinstance(error, Exception) or _is_fault(error):
        return
    related, has_hidden = list(_related(error, set())), False
    for each in related:
        entries = _entries(each)
        shown = _shown(entries)
        if len(shown) == len(entries) or isinstance(each, UnfilteredStackTrace):
            continue
        if _is_fault(each, was_handled=_is_own(entries[0])):
            continue
        has_hidden = True
        if mode == "tracebackhide":
            for entry in set(entries).difference(shown):
                entry.tb_frame.f_locals["__tracebackhide__"] = True
            continue
        if mode == "remove_frames" and each is error:
            _keep_as_cause(error, entries)
        each.with_traceback(_linked(shown))
    if has_hidden and not any(NOTE in getattr(each, "__notes__", ()) for each in related):
        # `add_note` fails for an exception that is a frozen dataclass.
        vars(error).setdefault("__notes__", []).append(NOTE)


def hide_frames(error: Exception) -> None:
    """Hide the frames of an error that the calling function has caught, unless pullback called that."""
    caller = sys._getframe(1).f_back
    if caller is None or not caller.f_code.co_filename.startswith(_OWN_FILES):
        _hide(error)


def hiding_frames(function: FunctionT) -> FunctionT:
    """Return `function` with its errors' frames hidden. This costs a call, so it is for those that trace."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            hide_frames(error)
            raise

    return call  # type: ignore[return-value]


def _is_hidden_from_pytest(info: Any) -> bool:
    if settings.traceback_filtering == "off":
        return False
    return info is None or (isinstance(info.value, Exception) and not _is_fault(info.value))


class _MarkingLoader(SourceFileLoader):
    """Finds and loads those of pullback's modules that are imported later, and marks them for pytest."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith("pullback.") else None
        if spec is not None and type(spec.loader) is SourceFileLoader:
            spec.loader = cls(name, spec.loader.path)
        return spec

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        vars(module)["__tracebackhide__"] = _is_hidden_from_pytest


def hide_from_pytest() -> None:
    """Give each module the global by which pytest asks whether to show a frame."""
    if _MarkingLoader not in sys.meta_path:
        sys.meta_path.insert(0, _MarkingLoader)
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "pullback":
            vars(module)["__tracebackhide__"] = _is_hidden_from_pytest


def hide_from_reports() -> None:
    """Hide frames from whatever reports uncaught errors. The hooks that are there still do the reporting."""
    report, report_of_thread = sys.excepthook, threading.excepthook

    def hook(cls: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        is_its_own = error is not None and traceback is error.__traceback__
        _hide(error)
        report(cls, error, error.__traceback__ if is_its_own else traceback)

    def hook_of_thread(args: threading.ExceptHookArgs) -> None:
        _hide(error := args.exc_value)
        traceback = args.exc_traceback if error is None else error.__traceback__
        report_of_thread(threading.ExceptHookArgs((args.exc_type, error, traceback, args.thread)))

    sys.excepthook, threading.excepthook = hook, hook_of_thread
    if "pytest" in sys.modules:
        hide_from_pytest()
    if (shell := getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()) is not None:
        show = shell.showtraceback

        def showtraceback(*args: Any, **kwargs: Any) -> Any:
            _hide(sys.exception())
            return show(*args, **kwargs)

        shell.showtraceback = showtraceback
