"""A jaxpr as a graph of the loop IR, with all that its code needs from Python when it runs."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pullback.backends import cpu
from pullback.compiler.graph import Body, Graph, Hosted
from pullback.compiler.printing import show
from pullback.core import dtypes
from pullback.core.dimensions import Symbol
from pullback.core.dtypes import DType
from pullback.core.forking import held_across_forks
from pullback.core.jaxpr import Jaxpr
from pullback.core.pruning import dce_jaxpr
from pullback.core.types import Shape, array_type
from pullback.core.values import Array
from pullback.runtime.lowering import Lowering

_copying = held_across_forks(threading.RLock())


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
    contents = [contiguous(array) for _, array in constants]
    host = partial(call_host, lowering.hosted)
    return Translation(
        Graph(inputs, body, lowering.hosted, lowering.symbols, unknowns),
        cpu.boundary.Interface(jaxpr.in_avals, contents, jaxpr.out_avals, forwarded, host),
    )


def contiguous(array: Array) -> NDArray[Any]:
    """Return the array's elements in row-major order, and have it keep them so for later calls."""
    with _copying:  # Native code may be reading contiguous contents, so those are never replaced.
        if not (array._contents.flags.c_contiguous and array._contents.flags.aligned):
            array._contents = array._contents.copy()
        return array._contents


@lru_cache(maxsize=256)
def _arrays_at(addresses: bytes, types: tuple[tuple[Shape, DType], ...]) -> list[NDArray[Any]]:
    """Return views of memory. They own none of it, and a loop asks for the same ones at each step."""
    return [
        np.ndarray(shape, dtype, (ctypes.c_char * (prod(shape) * dtype.itemsize)).from_address(address))
        for address, (shape, dtype) in zip(memoryview(addresses).cast("Q"), types, strict=True)
    ]


def call_host(
    hosted: Sequence[Hosted], addresses: int, number: int, sizes: Mapping[str, int] | None = None
) -> None:
    """Call the Python function with this number on the tensors that a list of addresses points to."""
    function, types, input_count, takes_sizes = hosted[number]
    arrays = _arrays_at(ctypes.string_at(addresses, 8 * len(types)), tuple(types))
    function(arrays[:input_count], arrays[input_count:], *[sizes or {}] * takes_sizes)
