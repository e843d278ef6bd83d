"""The trace outside all transformations, which runs each primitive as it comes."""

import contextvars
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from time import perf_counter
from typing import Any

import numpy as np

from pullback.backends import cpu
from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.jaxpr import Jaxpr
from pullback.core.primitive import Primitive, as_list
from pullback.core.staging import stage
from pullback.core.tracing import Trace, Tracer, ambient_set, install_eager_trace
from pullback.core.types import ShapedArray
from pullback.core.values import Array, as_array
from pullback.runtime.checking.eager import note
from pullback.runtime.executable import Code
from pullback.runtime.large import is_lengthy, native_plan

Plan = Callable[..., Any]

# NumPy is slow at these, and compiled code gives the same bits. So a shape that comes again is compiled, once
# it has taken about as long as that does.
_EXACT = frozenset({"gather", "scatter", "scatter-add", "searchsorted", "pad", "iota"})
_SMALLEST_COMPILED = 4096
_SECONDS_BEFORE_COMPILING = 0.01


class _Quiet(threading.local):
    """Runs a function with NumPy's floating-point warnings off, at a twentieth of the cost of `errstate`."""

    def __init__(self) -> None:
        self.run = contextvars.Context().run
        self.run(np.seterr, all="ignore")


_quiet = _Quiet()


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
    evaluate = partial(primitive.evaluate, **keywords) if params else primitive.evaluate
    if primitive.multiple_results:
        return _evaluated_together(evaluate, result)
    plan = _evaluated(evaluate, result, len(avals))
    if primitive.name in _EXACT and max(aval.size for aval in (result, *avals[1:])) >= _SMALLEST_COMPILED:
        return _compiled_once_hot(plan, partial(compiled_primitive, primitive, avals, keywords))
    return plan


def _compiled_once_hot(plan: Plan, compiled: Callable[[], Plan]) -> Plan:
    calls, seconds = 0, 0.0
    current: Plan

    def timed(*xs: Array) -> Any:
        nonlocal calls, seconds, current
        start, result = perf_counter(), plan(*xs)
        calls, seconds = calls + 1, seconds + perf_counter() - start
        if calls > 1 and seconds > _SECONDS_BEFORE_COMPILING:
            current = compiled()
        return result

    current = timed
    return lambda *xs: current(*xs)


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
