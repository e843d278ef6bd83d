"""Compiled jaxprs."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from pullback.backends import cpu
from pullback.compiler import expression
from pullback.core.config import settings
from pullback.core.dimensions import Symbol
from pullback.core.jaxpr import Jaxpr, per_jaxpr
from pullback.core.substitution import jaxpr_at, substituted
from pullback.core.tracing import Tracer
from pullback.core.types import ShapedArray
from pullback.core.values import Array, SpanningArray
from pullback.runtime.checking.compiled import CheckedProgram
from pullback.runtime.checking.eager import kinds_in_results
from pullback.runtime.checking.instrumenting import has_users_lines
from pullback.runtime.gpu import GpuCode
from pullback.runtime.lowering import Lowering
from pullback.runtime.placing import PlacedProgram, runs_on_devices
from pullback.runtime.translation import call_host, contiguous, translation_of

# Each symbol of a program with its value.
Binding = tuple[tuple[Symbol, int], ...]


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
            arguments=arguments, results=results, host=partial(call_host, hosted, sizes=values)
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


def _conformed(array: Array, aval: ShapedArray) -> Array:
    if isinstance(array, Tracer):
        raise array.escape_error()
    if not array.aval.matches(aval):
        raise TypeError(f"A program that was compiled for an argument of type {aval} was given {array.aval}.")
    return Array(aval, contiguous(array))


def _conformed_part(array: Array, aval: ShapedArray) -> Array:
    if type(array) is SpanningArray and array.aval.matches(aval):
        return SpanningArray(aval, array.sharding, _conformed(array.part, aval.update(array.part.shape)))
    return _conformed(array, aval)


@per_jaxpr
def _code_of(jaxpr: Jaxpr, unknowns: tuple[Symbol, ...]) -> Code:
    return Code(jaxpr, unknowns)


def is_compiled(jaxpr: Jaxpr) -> bool:
    """Tell whether a program has machine code."""
    return any(isinstance(each, Code | Executable) for each in list(jaxpr.derived.values()))


def checked_executable(jaxpr: Jaxpr, sizes: Binding = (), on_gpu: bool = False) -> Executable:
    """Return the machine code of a program, with the checks that are in force.

    On one CPU device, all sizes share their code.
    """
    if not on_gpu and not runs_on_devices(jaxpr):
        unknowns, values = (
            tuple([symbol for symbol, _ in sizes]),
            {symbol.name: value for symbol, value in sizes},
        )
        return _with_checks(jaxpr, lambda each: _code_of(each, unknowns).executable(values), values)
    jaxpr = jaxpr_at(jaxpr, tuple([(symbol.name, value) for symbol, value in sizes]))
    if runs_on_devices(jaxpr):
        on_parts = partial(_with_checks, plain=lambda each: _code_of(each, ()).executable())
        return Executable(PlacedProgram(jaxpr, on_parts), jaxpr.in_avals)
    return _with_checks(jaxpr, lambda each: Executable(GpuCode(each).load(), each.in_avals))


def _with_checks(
    jaxpr: Jaxpr, plain: Callable[[Jaxpr], Executable], values: Mapping[str, int] | None = None
) -> Executable:
    # The eager trace looks after the inside of a library function.
    if not settings.is_checked or not has_users_lines(jaxpr):
        return plain(jaxpr)
    program = CheckedProgram(jaxpr, settings.checks, kinds_in_results(), lambda jaxpr: plain(jaxpr).native)
    return Executable(program, substituted(tuple(jaxpr.in_avals), values or {}))


def executable_of(jaxpr: Jaxpr, on_gpu: bool = False) -> Executable:
    """Like `checked_executable`, and kept for as long as the jaxpr lives."""
    return _executable_of(jaxpr, on_gpu, settings.is_checked and settings.trace_key)


@per_jaxpr
def _executable_of(jaxpr: Jaxpr, on_gpu: bool, _: object) -> Executable:
    return checked_executable(jaxpr, (), on_gpu)
