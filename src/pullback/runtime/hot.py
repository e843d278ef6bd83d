"""Compiles an eager call that keeps coming with the same types, where that changes no bit of its result."""

from collections.abc import Callable
from functools import partial
from math import inf
from time import perf_counter
from typing import Any

from pullback.core import dtypes
from pullback.core.jaxpr import Jaxpr, JaxprEqn
from pullback.primitives.elementwise import Elementwise, convert_element_type_p
from pullback.primitives.structure import Reduction
from pullback.runtime.executable import Code, Executable

Plan = Callable[..., Any]

# NumPy is slow at these. It takes their values in the order that compiled code does.
IRREGULAR = frozenset({"gather", "scatter", "scatter-add", "searchsorted", "pad", "iota"})
# These move or choose values, or leave the arithmetic to the same routine on either route.
UNROUNDED = IRREGULAR | {
    "broadcast_in_dim", "complex", "concatenate", "dynamic_slice", "dynamic_update_slice", "lapack", "neg",
    "reshape", "rev", "select_n", "slice", "squeeze", "stop_gradient", "transpose",
}  # fmt: skip
# A call is compiled once it has taken about as long as that does, unless it is too brief to gain.
_SECONDS_BEFORE_COMPILING = 0.02
_BRIEFEST_SECONDS = 8e-6
# Compiled code copies a view that NumPy would read in place. It has this many calls to prove faster.
_TRIALS = 5


def _is_exact(eqn: JaxprEqn) -> bool:
    if eqn.primitive is convert_element_type_p and eqn.invars[0].aval.dtype is dtypes.BOOL:
        return True
    if isinstance(eqn.primitive, Elementwise | Reduction) and eqn.outvars[0].aval.dtype not in dtypes.INEXACT:
        return True
    return eqn.primitive.name in UNROUNDED


def exact_code(jaxpr: Jaxpr) -> Executable | None:
    """Return a program as native code, unless that could round otherwise than its eager evaluation does."""
    return Code(jaxpr).executable() if all(map(_is_exact, jaxpr.eqns)) else None


def compiled_once_hot(plan: Plan, compiled: Callable[[], Plan | None]) -> Plan:
    """Return a function that runs `plan` until it is hot, and then what `compiled` gives, if faster."""
    # The best time counts, since the first call may load a library and any may wait for a core.
    calls, best = 0, inf
    current: Plan

    def warming(*xs: Any) -> Any:
        nonlocal calls, best, current
        start, result = perf_counter(), plan(*xs)
        calls, best = calls + 1, min(best, perf_counter() - start)
        if calls > 1 and calls * best > _SECONDS_BEFORE_COMPILING:
            native = compiled() if best > _BRIEFEST_SECONDS else None
            calls, current = 0, partial(on_trial, native) if native else plan
        return result

    def on_trial(native: Plan, *xs: Any) -> Any:
        nonlocal calls, current
        start, result = perf_counter(), native(*xs)
        calls += 1
        if (is_faster := perf_counter() - start < best) or calls >= _TRIALS:
            current = native if is_faster else plan
        return result

    current = warming
    return lambda *xs: current(*xs)
