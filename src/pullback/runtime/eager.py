"""The trace outside all transformations, which runs each primitive as it comes."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from itertools import takewhile
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.backends import cpu
from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.jaxpr import Jaxpr
from pullback.core.primitive import Primitive, as_list
from pullback.core.staging import stage
from pullback.core.tracing import Trace, Tracer, ambient_set, install_eager_trace
from pullback.core.types import Shape, ShapedArray
from pullback.core.values import Array, as_array
from pullback.primitives.dot import dot_general_p
from pullback.runtime.checking.eager import note
from pullback.runtime.executable import Code
from pullback.runtime.hot import IRREGULAR, SAME_ON_EITHER_ROUTE, Plan, compiled_once_hot
from pullback.runtime.large import is_lengthy, native_plan

# From this many elements, one irregular primitive is worth compiling by itself.
_SMALLEST_COMPILED = 4096
# On real numbers, each of these has one right answer.
_CORRECTLY_ROUNDED = frozenset("abs add convert_element_type div max min mul sqrt square sub".split())


class _Quiet(threading.local):
    """Runs a function with NumPy's floating-point warnings off, at a twentieth of the cost of `errstate`."""

    def __init__(self) -> None:
        self.run = contextvars.Context().run
        self.run(np.seterr, all="ignore")


_quiet = _Quiet()


def _row_major_members(x: NDArray[Any], batch: Shape) -> NDArray[Any]:
    """Return a stack of row-major arrays, without writing out the leading batch axes that are broadcast."""
    leading = takewhile(batch.__contains__, range(x.ndim))
    distinct = x[tuple([slice(None if x.strides[axis] else 1) for axis in leading])]
    return x if distinct.flags.c_contiguous else np.broadcast_to(distinct.copy(), x.shape)


def evaluation(
    primitive: Primitive, params: dict[str, Any], avals: Sequence[ShapedArray], outs: Sequence[ShapedArray]
) -> Callable[..., Any]:
    """Return a primitive's NumPy function, such that its bits depend on the operands' values alone.

    NumPy picks its loop, and so its rounding, by their strides, which change when a view is passed to `jit`.
    """
    assert primitive.evaluate is not None
    evaluate = partial(primitive.evaluate, **params) if params else primitive.evaluate
    is_real = not any(aval.dtype in dtypes.COMPLEX for aval in avals)
    if (
        not any(out.dtype in dtypes.INEXACT for out in outs)
        or primitive.name in SAME_ON_EITHER_ROUTE
        or (is_real and primitive.name in _CORRECTLY_ROUNDED)
    ):
        return evaluate
    if primitive is dot_general_p and (batch := params["dimension_numbers"][1])[0]:
        return lambda x, y: evaluate(_row_major_members(x, batch[0]), _row_major_members(y, batch[1]))
    asarray = np.asarray
    if len(avals) == 1:
        return lambda x: evaluate(asarray(x, None, "C"))
    if len(avals) == 2:  # A product of an array with itself has a routine of its own.
        return lambda x, y: evaluate(z := asarray(x, None, "C"), z if y is x else asarray(y, None, "C"))
    return lambda *xs: evaluate(*[asarray(x, None, "C") for x in xs])


def _evaluated(evaluate: Callable[..., Any], aval: ShapedArray, arity: int) -> Plan:
    dtype, asarray = dtypes.storage_dtype(aval.dtype), np.asarray

    def finish(*contents: Any) -> Any:
        return asarray(evaluate(*contents), dtype)

    if arity == 1:
        return lambda x: Array(aval, _quiet.run(finish, x._contents))
    if arity == 2:
        return lambda x, y: Array(aval, _quiet.run(finish, x._contents, y._contents))
    return lambda *xs: Array(aval, _quiet.run(finish, *[x._contents for x in xs]))


def _evaluated_together(evaluate: Callable[..., Any], avals: Sequence[ShapedArray]) -> Plan:
    def run(*xs: Array) -> list[Array]:
        results = zip(avals, evaluate(*[x._contents for x in xs]), strict=True)
        return [Array(aval, np.asarray(result, dtypes.storage_dtype(aval.dtype))) for aval, result in results]

    return lambda *xs: _quiet.run(run, *xs)


def primitive_jaxpr(primitive: Primitive, avals: Sequence[ShapedArray], params: dict[str, Any]) -> Jaxpr:
    """Return one application of a primitive as a program."""
    with ambient_set(fold_constants=False):
        return stage(lambda *xs: as_list(primitive, primitive.bind(*xs, **params)), avals)


def compiled_primitive(primitive: Primitive, avals: Sequence[ShapedArray], params: dict[str, Any]) -> Plan:
    """Return one application of a primitive as native code."""
    executable = Code(primitive_jaxpr(primitive, avals, params)).executable()
    return executable if primitive.multiple_results else lambda *xs: executable(*xs)[0]


@lru_cache(maxsize=4096)
def _plan(primitive: Primitive, params: tuple[tuple[str, Any], ...], *avals: ShapedArray) -> Plan:
    keywords = dict(params)
    if primitive.evaluate is None:
        if primitive.lower is None and primitive.expand is None:
            raise primitive.missing("Evaluation rule", "def_impl")
        return compiled_primitive(primitive, avals, keywords)
    result, _ = primitive.abstract_eval(*avals, **keywords)
    for aval in as_list(primitive, result):
        cpu.buffers.require_addressable(aval.size * dtypes.storage_dtype(aval.dtype).itemsize)
    if native := native_plan(primitive, params, avals, result):
        return native
    if is_lengthy(primitive, params, avals, result):
        return compiled_primitive(primitive, avals, keywords)
    evaluate = evaluation(primitive, keywords, avals, as_list(primitive, result))
    if primitive.multiple_results:
        return _evaluated_together(evaluate, result)
    plan = _evaluated(evaluate, result, len(avals))
    if primitive.name in IRREGULAR and max(aval.size for aval in (result, *avals[1:])) >= _SMALLEST_COMPILED:
        staged = partial(primitive_jaxpr, primitive, avals, keywords)
        return compiled_once_hot(plan, [result], staged, itemgetter(0))
    return plan


class EagerTrace(Trace):
    """Runs primitives through NumPy where they say how, and compiles the others."""

    name = "eager evaluation"

    def process_primitive(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        try:
            if primitive.impl is not None:
                result = self._call_impl(primitive, args, params)
            elif len(args) == 2 and not params:
                x, y = args
                result = _plan(primitive, (), x.aval, y.aval)(x, y)
            else:
                result = _plan(primitive, tuple(params.items()), *[arg.aval for arg in args])(*args)
        except AttributeError:
            _reject_tracers(args)
            raise
        if settings.is_checked:
            note(primitive, args, params, result)
        return result

    def _call_impl(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        _reject_tracers(args)
        result = self.call(primitive.impl, *args, **params)
        return [as_array(item) for item in result] if primitive.multiple_results else as_array(result)


def _reject_tracers(args: Sequence[Any]) -> None:
    for arg in args:
        if isinstance(arg, Tracer):
            raise arg.escape_error() from None


install_eager_trace(EagerTrace())
