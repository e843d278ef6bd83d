"""Spares eager calls on small arrays the cost of checking their arguments and of dispatching each primitive.

A call that keeps coming with the same types and options is staged once, and from then on runs as a bare chain
of its primitives' NumPy evaluations. Those are the very ones that the ordinary route runs, so the bits agree.
On large arrays it runs with its elementwise steps fused. Later still it may be compiled (`runtime/hot.py`).
"""

from collections.abc import Callable, Sequence
from functools import wraps
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np

from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.jaxpr import Atom, Jaxpr, Literal
from pullback.core.primitive import Primitive
from pullback.core.pruning import dce_jaxpr
from pullback.core.pytree import tree_flatten
from pullback.core.staging import StagingTrace
from pullback.core.tracing import ambient, ambient_set
from pullback.core.values import Array
from pullback.lax.linalg.base import MatrixPrimitive
from pullback.runtime.eager import _quiet, evaluation
from pullback.runtime.hot import compiled_once_hot
from pullback.runtime.large import SMALLEST_NATIVE, native_plan, run_fused
from pullback.transforms.custom_calls import CustomCall

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])
_Chain = Callable[..., Any]

# Staging a call takes about as long as 20 replays save.
CALLS_BEFORE_STAGING = 20
_MOST_SIGNATURES = 256
# Equal options of one of these types mean the same. Others take the ordinary route.
_OPTION_TYPES = frozenset({int, bool, str, tuple, type(None)})


class _Expanding(StagingTrace):
    """Where the eager route runs a primitive as a composition of others, records those."""

    def process_primitive(self, primitive: Primitive, args: Sequence[Any], params: dict[str, Any]) -> Any:
        is_factorization = isinstance(primitive, MatrixPrimitive) and primitive.is_composed(args, params)
        if is_factorization or isinstance(primitive, CustomCall):
            return self.call(primitive.impl, *args, **params)
        return super().process_primitive(primitive, args, params)


def _chain(jaxpr: Jaxpr, assemble: Callable[[Sequence[Array]], Any]) -> _Chain | None:
    """Return the program as a Python function, or None if NumPy cannot run it."""
    if any(
        var.aval.size >= SMALLEST_NATIVE for var in [*jaxpr.invars, *[eqn.outvars[0] for eqn in jaxpr.eqns]]
    ):
        return lambda *arrays: assemble(run_fused(jaxpr, *arrays))
    scope: dict[str, Any] = {"Array": Array, "asarray": np.asarray, "assemble": assemble}
    names = {var: f"x{at}" for at, var in enumerate(jaxpr.invars)}
    arrays = {var: f"array{at}" for at, var in enumerate(jaxpr.invars)}
    lines = [f"def chain({', '.join(arrays.values())}):"]
    lines += [f"    {names[var]} = {array}._contents" for var, array in arrays.items()]

    def held(value: Any) -> str:
        scope[name := f"c{len(scope)}"] = value
        return name

    def name_of(atom: Atom) -> str:
        return held(atom.array._contents) if isinstance(atom, Literal) else names[atom]

    names |= {var: held(value._contents) for var, value in zip(jaxpr.constvars, jaxpr.consts)}
    for eqn in jaxpr.eqns:
        primitive = eqn.primitive
        if primitive.evaluate is None or primitive.impl is not None:
            return None
        avals, out = [atom.aval for atom in eqn.invars], eqn.outvars[0].aval
        if native_plan(primitive, tuple(eqn.params.items()), avals, out):
            return None
        evaluate = held(evaluation(primitive, eqn.params, avals, [var.aval for var in eqn.outvars]))
        lines.append(f"    out = {evaluate}({', '.join(map(name_of, eqn.invars))})")
        for at, result in enumerate(eqn.outvars):
            names[result], dtype = f"x{len(names)}", held(dtypes.storage_dtype(result.aval.dtype))
            value = f"out[{at}]" if primitive.multiple_results else "out"
            lines.append(f"    {names[result]} = asarray({value}, {dtype})")
    # An argument that is returned stays the same object, and so keeps its placement.
    results = ", ".join(
        arrays[out] if out in jaxpr.invars else f"Array({held(out.aval)}, {name_of(out)})"
        for out in jaxpr.outvars
    )
    exec("\n".join([*lines, f"    return assemble([{results}])"]), scope)
    chain = scope["chain"]
    return lambda *arrays: _quiet.run(chain, *arrays)


def _staged(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> _Chain | None:
    if settings.numpy_rank_promotion == "warn":
        return None
    try:
        with ambient_set(fold_constants=True):
            trace = _Expanding()
            with trace:
                traced = [trace.new_argument(arg.aval) if type(arg) is Array else arg for arg in args]
                results, tree = tree_flatten(function(*traced, **kwargs))
                jaxpr = trace.to_jaxpr(results)
    except (TypeError, ValueError):
        # The call needs an argument's value, or fails on the ordinary route too.
        return None
    jaxpr = dce_jaxpr(jaxpr, True, instantiate=True)[0]
    assemble = itemgetter(0) if tree.num_nodes == len(results) else tree.unflatten
    chain = _chain(jaxpr, assemble)
    return chain and compiled_once_hot(chain, jaxpr.out_avals, lambda: jaxpr, assemble)


def replayed(function: FunctionT) -> FunctionT:
    """Speed up a function whose primitives depend only on its arguments' types and on its options.

    Tuples among the options must hold integers. A warning is not repeated once the call is replayed.
    """
    chains: dict[tuple[Any, ...], _Chain | None] = {}
    calls: dict[tuple[Any, ...], int] = {}

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if ambient.trace is not ambient.eager or settings.is_checked:
            return function(*args, **kwargs)
        parts, arrays = [settings.trace_key], []
        for arg in args:
            kind = type(arg)
            if kind is Array:
                parts.append(arg.aval)
                arrays.append(arg)
            elif kind in _OPTION_TYPES:
                parts += kind, arg
            elif kind is float:
                parts += kind, arg.hex()  # The two zeros are equal, and NaN is not equal to itself.
            else:
                return function(*args, **kwargs)
        for name, option in kwargs.items():
            if type(option) not in _OPTION_TYPES:
                return function(*args, **kwargs)
            parts += name, type(option), option
        key = tuple(parts)
        try:
            chain = chains.get(key)
        except TypeError:  # A tuple holds an array.
            return function(*args, **kwargs)
        if chain is not None:
            return chain(*arrays)
        if key not in chains:
            calls[key] = count = calls.get(key, 0) + 1
            if count >= (2 if any(x.size >= SMALLEST_NATIVE for x in arrays) else CALLS_BEFORE_STAGING):
                chains[key] = _staged(function, args, kwargs)
            for table in calls, chains:
                if len(table) > _MOST_SIGNATURES:
                    table.clear()
        return function(*args, **kwargs)

    return call  # type: ignore[return-value]
