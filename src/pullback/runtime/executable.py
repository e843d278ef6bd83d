"""Compiled jaxprs."""

import ctypes
import os
import threading
from collections.abc import Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.backends import cpu
from pullback.compiler import expression
from pullback.compiler.graph import Body, Graph, Hosted
from pullback.compiler.printing import show
from pullback.core.config import settings
from pullback.core.jaxpr import Jaxpr, per_jaxpr
from pullback.core.pruning import dce_jaxpr
from pullback.core.types import ShapedArray
from pullback.core.values import Array
from pullback.runtime.lowering import Lowering

_copying = threading.RLock()

# A child must not inherit these locks from a thread that it does not have. Handlers run last first, which
# takes them in the order that a compilation does.
for _lock in (_copying, expression.lock):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class Executable:
    """A jaxpr as machine code. It does not keep the jaxpr alive.

    `native` takes only arguments that need no conversion, and returns None for others.
    """

    def __init__(self, jaxpr: Jaxpr) -> None:
        self.in_avals = jaxpr.in_avals
        jaxpr = dce_jaxpr(jaxpr, True, instantiate=True)[0]
        show("jaxpr", jaxpr.pretty_print)
        with expression.session():
            target = cpu.native.processor()
            lowering = Lowering(target.machine)
            arguments = list(map(lowering.new_input, self.in_avals))
            results = lowering.inline(jaxpr, arguments)
            positions = {pair: at for at, pair in enumerate(zip(arguments, self.in_avals, strict=True))}
            forwarded = [positions.get(pair) for pair in zip(results, jaxpr.out_avals, strict=True)]
            nothing = lowering.full((0,), 0, np.dtype(bool))
            body = Body(
                lowering.root, [x if source is None else nothing for x, source in zip(results, forwarded)]
            )
            constants = list(lowering.constants.values())
            graph = Graph(
                arguments + [tensor for tensor, _ in constants], body, lowering.hosted, lowering.symbols
            )
            contents = [_contiguous(array) for _, array in constants]
            interface = cpu.boundary.Interface(
                self.in_avals, contents, jaxpr.out_avals, forwarded, partial(_call_host, graph.hosted)
            )
            self.native = cpu.compilation.compile_graph(graph, target, interface)
        if settings.log_compiles:  # Programs and optax's tests listen on JAX's logger, for these first words.
            import logging  # Slow to import, and few programs come here.

            name = jaxpr.debug_info.func_name if jaxpr.debug_info else "a program"
            logging.getLogger("jax").warning("Finished native compilation of %s for %s", name, self.in_avals)

    def __call__(self, *args: Array) -> Sequence[Array]:
        """Run the program on arrays of its types, whatever their weakness and their layout in memory."""
        results = self.native(*args)
        if results is None:
            results = self.native(*map(_conformed, args, self.in_avals))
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


def _call_host(hosted: Sequence[Hosted], number: int, addresses: int) -> None:
    function, types, input_count = hosted[number]
    arrays = [
        np.ndarray(shape, dtype, (ctypes.c_char * (prod(shape) * dtype.itemsize)).from_address(address))
        for address, (shape, dtype) in zip(
            (ctypes.c_uint64 * len(types)).from_address(addresses), types, strict=True
        )
    ]
    function(arrays[:input_count], arrays[input_count:])


@per_jaxpr
def executable_of(jaxpr: Jaxpr) -> Executable:
    """Return the machine code of a jaxpr, which is compiled once."""
    return Executable(jaxpr)
