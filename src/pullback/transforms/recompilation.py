"""Tells `log_compiles` why a function is compiled again."""

import inspect
from collections.abc import Collection, Iterator
from typing import Any
from weakref import WeakSet

from pullback.core.config import changed_settings
from pullback.runtime.executable import log_compile
from pullback.transforms.arguments import Function, argument_names, name_of, parameter_names

# The code of the functions compiled so far. A lambda or a nested function is new each time it is reached.
_seen: WeakSet[Any] = WeakSet()


def _differences(fun: Function, old: Any, new: Any) -> Iterator[str]:
    """Compare two keys of a jitted function's table: settings, static arguments, tree, device and types."""
    for name, before, now in changed_settings(old[0], new[0]):
        yield f"the setting {name} was {before!r} and is now {now!r}"
    statics = [
        {place: (kind, value) for place, kind, value in getattr(key[1], "entries", ())} for key in (old, new)
    ]
    for place in statics[0] | statics[1]:
        if statics[0].get(place) != statics[1].get(place):
            before, now = (repr(each[place][1]) if place in each else "absent" for each in statics)
            name = dict(enumerate(parameter_names(fun))).get(place, place)
            yield (
                f"the static argument {name} was {before} and is now {now}"
                + ", an object that is not equal to it" * (before == now)
            )
    if old[3] != new[3]:
        yield f"it now runs on the {'GPU' if new[3] else 'CPU'}"
    if old[2] != new[2]:
        yield f"the structure of (args, kwargs) was {old[2]} and is now {new[2]}"
        return
    for name, *avals in zip(argument_names(fun, new[2]), old[4:], new[4:], strict=True):
        if avals[0] is not avals[1]:
            before, now = (f"{'weakly typed ' * aval.weak_type}{aval}" for aval in avals)
            yield f"the argument {name} was {before} and is now {now}"


def log_reason(fun: Function, earlier: Collection[Any], key: Any) -> None:
    """Log how a call differs from the nearest earlier one."""
    code = getattr(inspect.unwrap(fun), "__code__", None)
    if earlier:
        nearest = min([list(_differences(fun, old, key)) for old in reversed(list(earlier))], key=len)
        reason = "; ".join(nearest)
    elif code in _seen:
        reason = "it is a new function object with the same code. Define and jit it once, outside loops"
    else:
        reason = ""
        _seen.update([code] if code else [])
    log_compile(f"Compiling {name_of(fun)}{f' again: {reason}' if reason else ' for the first time'}.")
