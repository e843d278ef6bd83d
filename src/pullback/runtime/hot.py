"""Compiles an eager call that keeps coming with the same types, where that changes no bit of its result."""

from collections.abc import Callable, Sequence
from math import inf
from time import perf_counter
from typing import Any

from pullback.core import dtypes
from pullback.core.jaxpr import Jaxpr, JaxprEqn
from pullback.core.types import ShapedArray
from pullback.core.values import Array
from pullback.primitives.elementwise import Elementwise, convert_element_type_p
from pullback.primitives.structure import Reduction
from pullback.runtime.executable import Code

Plan = Callable[..., Any]

# NumPy is slow at these. A scatter adds its updates in the same order on either route.
IRREGULAR = frozenset({"gather", "scatter", "scatter-add", "pad", "iota"})
# The others move or choose values, or leave the arithmetic to a library.
SAME_ON_EITHER_ROUTE = IRREGULAR | {
    "broadcast_in_dim", "complex", "concatenate", "dynamic_slice", "dynamic_update_slice", "lapack", "neg",
    "reshape", "rev", "select_n", "slice", "squeeze", "stop_gradient", "transpose",
}  # fmt: skip
# A call is compiled once it has taken about as long as that does.
_SECONDS_BEFORE_COMPILING = 0.02
# One that beats this has little to gain, or returns views, which compiled code would have to write out.
_BRIEFEST_SECONDS, _SECONDS_FOR_A_BYTE = 8e-6, 5e-11


def _is_exact(eqn: JaxprEqn) -> bool:
    if eqn.primitive is convert_element_type_p and eqn.invars[0].aval.dtype is dtypes.BOOL:
        return True
    if isinstance(eqn.primitive, Elementwise | Reduction) and eqn.outvars[0].aval.dtype not in dtypes.INEXACT:
        return True
    return eqn.primitive.name in SAME_ON_EITHER_ROUTE


def compiled_once_hot(
    plan: Plan,
    results: Sequence[ShapedArray],
    staged: Callable[[], Jaxpr],
    assemble: Callable[[Sequence[Array]], Any],
) -> Plan:
    """Return a function that runs `plan` until it is hot, and then, if it is exact, the program `staged`."""
    size = sum(aval.size * dtypes.storage_dtype(aval.dtype).itemsize for aval in results)
    # The best time counts, since the first call may load a library and any may wait for a core.
    calls, best = 0, inf
    current: Plan

    def warming(*xs: Array) -> Any:
        nonlocal calls, best, current
        start, result = perf_counter(), plan(*xs)
        calls, best = calls + 1, min(best, perf_counter() - start)
        if calls > 1 and calls * best > _SECONDS_BEFORE_COMPILING and current is warming:
            current = plan  # Other threads carry on meanwhile.
            if best > _BRIEFEST_SECONDS + size * _SECONDS_FOR_A_BYTE:
                current = compiled(staged())
        return result

    def compiled(jaxpr: Jaxpr) -> Plan:
        if not all(map(_is_exact, jaxpr.eqns)):
            return plan
        native = Code(jaxpr).executable().native
        # Native code declines a view, which NumPy reads in place.
        return lambda *xs: plan(*xs) if (outs := native(*xs)) is None else assemble(outs)

    current = warming
    return lambda *xs: current(*xs)
