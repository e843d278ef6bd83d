"""The primitive behind every automatic check: it fails if any element of a boolean array is true."""

import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.compiler.reduction import reduce_tensor
from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.primitive import BatchAxis, Effect, Primitive
from pullback.core.source import Source, users_source
from pullback.core.staging import StagingTrace
from pullback.core.types import Shape, ShapedArray, array_type
from pullback.core.values import Array, as_array
from pullback.primitives.base import BatchDims
from pullback.primitives.elementwise import convert, select
from pullback.primitives.structure import all_batched_in_front, broadcast_to, full

ERRORS: dict[str, type[Exception]] = {
    "nan": FloatingPointError,
    "inf": FloatingPointError,
    "div": ZeroDivisionError,
    "index": IndexError,
}
_REMEDIES = {
    "nan": "Keep its operands within its domain. If jnp.where discards the NaN, "
    "guard the operand with jnp.where too.",
    "inf": "Rescale its operands, or work with logarithms.",
    "div": "Guard the divisor with jnp.where.",
    "index": 'Correct the index, or say what should happen, as x.at[i].get(mode="clip") '
    'and x.at[i].set(y, mode="drop") do.',
}

_INDEXING = ("pullback.numpy.indexing", "pullback.numpy.replay", "pullback.lax.slicing")
_LIBRARY = tuple(
    f"pullback.{name}"
    for name in "numpy lax nn ops random scipy image primitives experimental.ode transforms.guards".split()
)


class Fault(NamedTuple):
    """What a check looks for. `detail` names the primitive, or has a `{}` for an index and for the size."""

    kind: str
    detail: str
    source: Source | None

    def place(self) -> str:
        """Return the end of a message, which quotes the user's line."""
        source = self.source or users_source()
        if source is None:
            return "."
        return f" {'in the derivative of the operation ' * source.is_derivative}at {source.quoted()}"

    def error(self, values: Sequence[Any] = ()) -> Exception:
        """Return the exception for the values at the first element that failed."""
        what = {"index": self.detail.format, "div": "division by zero".format}.get(self.kind)
        text = what(*values) if what else f"invalid value ({self.kind}) encountered in {self.detail}"
        return ERRORS[self.kind](f"{text}{self.place()}\n{_REMEDIES[self.kind]}")


class _CheckEffect(Effect):
    is_ordered = False


CHECKED = _CheckEffect()


class CheckElements(Primitive):
    """Its other operands have the shape of the first, and go into the message.

    Without a `fault` it only screens: compiled code stops with a bare `ArithmeticError`, at almost no cost.
    """

    multiple_results = True

    def result_type(self, *avals: ShapedArray, fault: Fault | None) -> list[ShapedArray]:
        return []

    def effects(self, params: dict[str, Any]) -> frozenset[Effect]:
        return frozenset({CHECKED})

    def evaluate(self, failed: NDArray[Any], *values: NDArray[Any], fault: Fault) -> list[Any]:
        if failed.any():
            raise fault.error([x.flat[np.argmax(failed)] for x in values])
        return []

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: BatchDims, **params: Any) -> Any:
        return self.bind(*all_batched_in_front(axis, xs, dims), **params), []

    def stage(self, trace: StagingTrace, args: Sequence[Any], params: dict[str, Any]) -> Any:
        trace.record(self, args, params)
        if (fault := params["fault"]) and fault.source is None:  # Compiled code has no frames to look at.
            trace.eqns[-1].params = {"fault": fault._replace(source=trace.eqns[-1].source_info)}
        return []

    def guarded(self, taken: Array, args: Sequence[Any], params: dict[str, Any]) -> Any:
        return [taken & args[0], *args[1:]], params

    def lower(
        self, k: Builder, out: Any, failed: Tensor, *values: Tensor, fault: Fault | None
    ) -> list[Tensor]:
        if fault is None:
            k.abort_if(failed)
            return []

        def fail(inputs: Sequence[NDArray[Any]], outputs: Sequence[NDArray[Any]]) -> None:
            self.evaluate(*inputs, fault=fault)

        def report() -> list[Tensor]:
            return k.call_host(fail, [failed, *values], [], effectful=True)

        return k.choose(reduce_tensor(k, "or", failed, range(len(failed.shape))), [list, report])


check_elements_p = CheckElements("check_elements")


def check_index(index: Any, shape: Shape, axis: int, wraps: bool = True, extent: int = 1) -> None:
    """If indices are being checked, have `extent` elements from the user's `index` on lie within the axis.

    With `wraps`, a negative index counts from the end.
    """
    if (
        "index" not in settings.checks
        or not _is_users_index()
        or (index := as_array(index)).dtype not in dtypes.INTEGER
    ):
        return
    wide = convert(index, dtypes.INT64)
    size = full(array_type((), dtypes.INT64), shape[axis])
    position = select(wide < 0, wide + size, wide) if wraps and index.dtype in dtypes.SIGNED else wide
    window = f" for a slice of {extent}" * (extent != 1)
    fault = Fault("index", f"index {{}} is out of bounds{window} for axis {axis} with size {{}}", None)
    failed = (position < 0) | (position > size - full(size.aval, extent))
    check_elements_p.bind(failed, index, broadcast_to(size, index.shape), fault=fault)


def _is_users_index() -> bool:
    """Tell whether indexing was called from outside the library, which goes out of bounds on purpose."""
    frame: Any = sys._getframe(2)
    while (module := frame.f_globals.get("__name__", "")).startswith(_INDEXING):
        frame = frame.f_back
    return not module.startswith(_LIBRARY)
