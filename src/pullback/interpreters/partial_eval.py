"""Turning flat functions into jaxprs, whole or only as far as they depend on unknown arguments.

`DynamicJaxprTrace` is absent on purpose: libraries that find it go on to patch JAX's internals.
"""

from collections.abc import Sequence
from typing import Any

from pullback.core.jaxpr import Jaxpr
from pullback.core.lists import interleave
from pullback.core.pruning import dce_jaxpr
from pullback.core.staging import StagingTracer, hoist_constants, stage
from pullback.core.types import ShapedArray
from pullback.core.values import as_array, typeof
from pullback.extend.linear_util import WrappedFun
from pullback.transforms.partial_eval import partial_eval

__all__ = [
    "DynamicJaxprTracer",
    "JaxprTracer",
    "PartialVal",
    "convert_constvars_jaxpr",
    "dce_jaxpr",
    "trace_to_jaxpr_dynamic",
    "trace_to_jaxpr_nounits",
]

DynamicJaxprTracer = JaxprTracer = StagingTracer


class PartialVal(tuple[Any, Any]):
    """The pair `(None, value)` for a value that is known, or `(type, None)` for one that is not."""

    @classmethod
    def known(cls, const: Any) -> "PartialVal":
        """Return a known value."""
        return cls((None, const))

    @classmethod
    def unknown(cls, aval: ShapedArray) -> "PartialVal":
        """Return an unknown value of this type."""
        if not isinstance(aval, ShapedArray):
            raise TypeError(f"PartialVal.unknown takes a type, not {aval!r}. Get one from jax.typeof.")
        return cls((aval, None))

    def is_known(self) -> bool:
        """Tell whether the value is known."""
        return self[0] is None

    def get_known(self) -> Any:
        """Return the value, or None if it is unknown."""
        return self[1]

    def get_aval(self) -> ShapedArray:
        """Return the value's type."""
        return typeof(self[1]) if self.is_known() else self[0]


def trace_to_jaxpr_dynamic(
    fun: WrappedFun, in_avals: Sequence[ShapedArray]
) -> tuple[Jaxpr, list[ShapedArray], list[Any]]:
    """Record everything that `fun` does. Return the program, its results' types and its first arguments."""
    jaxpr, consts = hoist_constants(stage(fun.call_wrapped, in_avals, fun.debug_info))
    return jaxpr, jaxpr.out_avals, consts


def trace_to_jaxpr_nounits(
    fun: WrappedFun, pvals: Sequence[PartialVal], instantiate: bool | Sequence[bool] = False
) -> tuple[Jaxpr, list[PartialVal], list[Any]]:
    """Run what depends only on known arguments, and record the rest.

    Return the program of the unknown results, each result, and the known values that the program takes
    before the unknown arguments. Results marked in `instantiate` count as unknown.
    """
    args = [as_array(pval.get_known()) if pval.is_known() else pval.get_aval() for pval in pvals]
    known, unknown, jaxpr = partial_eval(fun.call_wrapped, args, instantiate)
    jaxpr, consts = hoist_constants(dce_jaxpr(jaxpr, True, instantiate=True)[0])
    results = interleave(unknown, map(PartialVal.known, known), map(PartialVal.unknown, jaxpr.out_avals))
    return jaxpr, results, consts


def convert_constvars_jaxpr(jaxpr: Jaxpr) -> Jaxpr:
    """Return the program with its constants as its first arguments."""
    return jaxpr.replace(constvars=(), consts=(), invars=jaxpr.all_invars)
