"""Compiled jaxprs."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pullback.backends import cpu
from pullback.compiler import expression
from pullback.compiler.graph import Body, Graph, Hosted
from pullback.compiler.printing import show
from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.dimensions import Symbol
from pullback.core.dtypes import DType
from pullback.core.jaxpr import Jaxpr, per_jaxpr
from pullback.core.pruning import dce_jaxpr
from pullback.core.substitution import jaxpr_at, substituted
from pullback.core.types import Shape, ShapedArray, array_type
from pullback.core.values import Array, SpanningArray
from pullback.runtime.checking.compiled import CheckedProgram
from pullback.runtime.checking.eager import kinds_in_results
from pullback.runtime.checking.instrumenting import has_users_lines
from pullback.runtime.lowering import Lowering
from pullback.runtime.placing import PlacedProgram, runs_on_devices

# Each symbol of a program with its value.
Binding = tuple[tuple[Symbol, int], ...]

_copying = threading.RLock()

# A child must not inherit these locks from a thread that it does not have. Handlers run last first, which
# takes them in the order that a compilation does.
for _lock in (_copying, expression.lock):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Translation(NamedTuple):
    """A jaxpr as a graph of the loop IR, and how to call that. It is valid within one session."""

    graph: Graph
    interface: cpu.boundary.Interface


def translation_of(jaxpr: Jaxpr, unknowns: Sequence[Symbol], lowering: Lowering) -> Translation:
    """Return the graph of a program, whose sizes may be polynomials in `unknowns`."""
    jaxpr = dce_jaxpr(jaxpr, True, instantiate=True)[0]
    show("jaxpr", jaxpr.pretty_print)
    arguments = list(map(lowering.new_input, jaxpr.in_avals))
    results = lowering.inline(jaxpr, arguments)
    positions = {pair: at for at, pair in enumerate(zip(arguments, jaxpr.in_avals, strict=True))}
    forwarded = [positions.get(pair) for pair in zip(results, jaxpr.out_avals, strict=True)]
    nothing = lowering.full((0,), 0, dtypes.BOOL)
    body = Body(lowering.root, [x if source is None else nothing for x, source in zip(results, forwarded)])
    constants = list(lowering.constants.values())
    inputs = arguments + [tensor for tensor, _ in constants]
    inputs += [lowering.new_input(array_type((1,), dtypes.INT64))] if unknowns else []
    contents = [_contiguous(array) for _, array in constants]
    host = partial(_call_host, lowering.hosted)
    return Translation(
        Graph(inputs, body, lowering.hosted, lowering.symbols, unknowns),
        cpu.boundary.Interface(jaxpr.in_avals, contents, jaxpr.out_avals, forwarded, host),
    )


class Code:
    """A jaxpr as machine code, for all values of its symbolic sizes. It does not keep the jaxpr alive."""

    def __init__(self, jaxpr: Jaxpr, unknowns: Sequence[Symbol] = ()) -> None:
        with expression.session():
            target = cpu.native.processor()
            graph, self._interface = translation_of(jaxpr, unknowns, Lowering(target.machine))
            self._loaded = cpu.compilation.compile_graph(graph, target)
        self._hosted, self._avals = graph.hosted, jaxpr.in_avals
        if settings.log_compiles:  # Programs and optax's tests listen on JAX's logger, for these first words.
            name = jaxpr.debug_info.func_name if jaxpr.debug_info else "a program"
            log_compile(f"Finished native compilation of {name} for {jaxpr.in_avals}")

    def executable(self, values: Mapping[str, int] | None = None) -> Executable:
        """Return the function for these values of the symbols. That compiles nothing."""
        if not values:
            return Executable(self._loaded.builtin(self._interface), self._avals)
        arguments, results = (
            substituted(tuple(avals), values) for avals in (self._avals, self._interface.results)
        )
        hosted = [each._replace(types=substituted(tuple(each.types), values)) for each in self._hosted]
        interface = self._interface._replace(
            arguments=arguments, results=results, host=partial(_call_host, hosted, sizes=values)
        )
        return Executable(self._loaded.builtin(interface, values), arguments)


def log_compile(text: str) -> None:
    """Log a line for `log_compiles`."""
    import logging  # Slow to import, and few programs come here.

    logging.getLogger("jax").warning("%s", text)


class Executable:
    """Machine code for arguments of fixed types.

    `native` takes only arguments that need no conversion, and returns None for others.
    """

    def __init__(self, native: Callable[..., Any], in_avals: Sequence[ShapedArray]) -> None:
        self.native, self.in_avals = native, in_avals

    def __call__(self, *args: Array) -> Sequence[Array]:
        """Run the program on arrays of its types, whatever their weakness and their layout in memory."""
        results: Sequence[Array] | None = self.native(*args)
        if results is None:
            conformed = _conformed_part if isinstance(self.native, PlacedProgram) else _conformed
            results = self.native(*map(conformed, args, self.in_avals))
            assert results is not None
        return results


def _contiguous(array: Array) -> NDArray[Any]:
    """Return the array's elements in row-major order, and have it keep them so for later calls."""
    with _copying:  # Native code may be reading contiguous contents, so those are never replaced.
        if not (array._contents.flags.c_contiguous and array._contents.flags.aligned):
            array._contents = array._contents.copy()
        return array._contents


def _conformed(array: Array, aval: ShapedArray) -> Array:
    if type(array) is not Array:
        raise array.escape_error()
    if not array.aval.matches(aval):
        raise TypeError(f"A program that was compiled for an argument of type {aval} was given {array.aval}.")
    return Array(aval, _contiguous(array))


def _conformed_part(array: Array, aval: ShapedArray) -> Array:
    if type(array) is SpanningArray and array.aval.matches(aval):
        return SpanningArray(aval, array.sharding, _conformed(array.part, aval.update(array.part.shape)))
    return _conformed(array, aval)


@lru_cache(maxsize=256)
def _arrays_at(addresses: bytes, types: tuple[tuple[Shape, DType], ...]) -> list[NDArray[Any]]:
    """Return views of memory. They own none of it, and a loop asks for the same ones at each step."""
    return [
        np.ndarray(shape, dtype, (ctypes.c_char * (prod(shape) * dtype.itemsize)).from_address(address))
        for address, (shape, dtype) in zip(memoryview(addresses).cast("Q"), types, strict=True)
    ]


def _call_host(
    hosted: Sequence[Hosted], addresses: int, number: int, sizes: Mapping[str, int] | None = None
) -> None:
    function, types, input_count, takes_sizes = hosted[number]
    arrays = _arrays_at(ctypes.string_at(addresses, 8 * len(types)), tuple(types))
    function(arrays[:input_count], arrays[input_count:], *[sizes or {}] * takes_sizes)


@per_jaxpr
def _code_of(jaxpr: Jaxpr, unknowns: tuple[Symbol, ...]) -> Code:
    return Code(jaxpr, unknowns)


def is_compiled(jaxpr: Jaxpr) -> bool:
    """Tell whether a program has machine code."""
    return any(isinstance(each, Code | Executable) for each in list(jaxpr.derived.values()))


def checked_executable(jaxpr: Jaxpr, sizes: Binding = ()) -> Executable:
    """Return the machine code of a program, with the checks that are in force. All sizes share their code."""
    if not runs_on_devices(jaxpr):
        return _with_checks(jaxpr, sizes)
    # The parts that devices get are worked out for whole numbers.
    jaxpr = jaxpr_at(jaxpr, tuple([(symbol.name, value) for symbol, value in sizes]))
    return Executable(PlacedProgram(jaxpr, _with_checks), jaxpr.in_avals)


def _with_checks(jaxpr: Jaxpr, sizes: Binding = ()) -> Executable:
    unknowns, values = tuple([symbol for symbol, _ in sizes]), {symbol.name: value for symbol, value in sizes}

    def plain(jaxpr: Jaxpr) -> Executable:
        return _code_of(jaxpr, unknowns).executable(values)

    # The eager trace looks after the inside of a library function.
    if not settings.is_checked or not has_users_lines(jaxpr):
        return plain(jaxpr)
    program = CheckedProgram(jaxpr, settings.checks, kinds_in_results(), lambda jaxpr: plain(jaxpr).native)
    return Executable(program, substituted(tuple(jaxpr.in_avals), values))


def executable_of(jaxpr: Jaxpr) -> Executable:
    """Like `checked_executable`, and kept for as long as the jaxpr lives."""
    return _executable_of(jaxpr, settings.is_checked and settings.trace_key)


@per_jaxpr
def _executable_of(jaxpr: Jaxpr, _: object) -> Executable:
    return checked_executable(jaxpr)
