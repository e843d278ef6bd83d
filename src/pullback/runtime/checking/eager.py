"""Checks eager code, in which a library function runs as a series of primitives.

An invalid value may be the function's own placeholder, so it is an error only if the function returns it.
"""

import sys
import threading
from collections.abc import Sequence
from types import FrameType
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.primitive import Primitive, as_list
from pullback.core.pytree import tree_flatten
from pullback.core.source import is_users_file, users_source
from pullback.core.tracing import Tracer, ambient
from pullback.core.values import Array
from pullback.primitives.checks import Fault
from pullback.runtime.checking.instrumenting import Kinds, computes


class _State(threading.local):
    # The library call that last ran a primitive which does more than move values, and the one being watched.
    computing: object = None
    watched: FrameType | None = None


_state = _State()


def kinds_in_results() -> Kinds:
    """Return what `debug_nans` and `debug_infs` forbid in any result."""
    return frozenset(["nan"] * settings.debug_nans + ["inf"] * settings.debug_infs)


def holds_invalid(kind: str, tree: Any) -> bool:
    """Tell whether an array in a pytree, or one that a tracer there carries, has an invalid element."""
    for leaf in tree_flatten(tree)[0]:
        if isinstance(leaf, Tracer):
            if holds_invalid(kind, [getattr(leaf, name) for name in leaf.carried]):
                return True
        elif type(leaf) is Array and _elements(kind, leaf).any():
            return True
    return False


def _elements(kind: str, x: Array) -> Any:
    return (np.isnan if kind == "nan" else np.isinf)(x._contents) if x.dtype in dtypes.INEXACT else np.False_


def _library_call() -> FrameType:
    """Return the frame of the library function that the user's code called."""
    frame = sys._getframe(1)
    while frame.f_back is not None and not is_users_file(frame.f_back.f_code.co_filename):
        frame = frame.f_back
    return frame


def note(primitive: Primitive, args: Sequence[Array], params: dict[str, Any], result: Any) -> None:
    """Look at the result of a primitive, and watch the library call around it if it made an invalid value."""
    in_results, call = kinds_in_results(), _library_call()
    identity = id(call), call.f_back and call.f_back.f_lasti
    for kind in sorted(in_results | settings.checks & {"nan", "inf"}):
        is_computed = computes(kind, primitive, params)
        _state.computing = identity if is_computed else _state.computing
        for out in as_list(primitive, result):
            if not (found := _elements(kind, out)).any():
                continue
            source = ambient.source or users_source()
            source = source.derivative() if source and ambient.in_derivative else source
            if is_computed:
                # The derivative's NaN may have been made in the forward pass, and stayed hidden until now.
                excuses = [_elements(kind, x) for x in args if not (source and source.is_derivative)]
                by_element = hasattr(primitive, "element")
                for excuse in excuses:
                    found = found & ~(excuse if by_element else excuse.any())
                is_made = found.any()
            else:  # A library function that computes may also choose NaN as its answer.
                chooses = primitive.name == "select_n" and _state.computing == identity
                is_made = chooses and all(
                    each.all() or not each.any() for each in (_elements(kind, x) for x in args)
                )
            if is_made or kind in in_results:
                _watch(call, Fault(kind, params.get("name", primitive.name), source))


def _watch(call: FrameType, fault: Fault) -> None:
    """Have the call raise as it returns, if its result is invalid. Only the profiling hook sees that."""
    if _state.watched is call:
        return
    outer, profiler = _state.watched, sys.getprofile()

    def hook(frame: FrameType, event: str, value: Any) -> None:
        if frame is call and event == "return":
            _state.watched = outer
            sys.setprofile(profiler if callable(profiler) else None)
            if holds_invalid(fault.kind, value):
                _state.watched = None  # An exception from a hook removes all hooks.
                raise fault.error()

    _state.watched = call
    sys.setprofile(hook)
