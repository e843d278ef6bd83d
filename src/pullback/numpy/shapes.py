"""Rearranging the axes of one array."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from pullback.core.dimensions import at_most, is_symbolic
from pullback.core.errors import InconclusiveDimensionOperation
from pullback.core.tracing import ambient
from pullback.core.types import Shape, as_shape
from pullback.core.values import Array, ArrayLike
from pullback.numpy import promotion
from pullback.numpy.arguments import Axes, as_axes, as_axis, new_shape, static_integer, static_integers
from pullback.numpy.lifting import named
from pullback.numpy.promotion import as_operand
from pullback.numpy.replay import replayed
from pullback.primitives import structure
from pullback.primitives.base import without

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes", "broadcast_to",
    "expand_dims", "flip", "fliplr", "flipud", "matrix_transpose", "moveaxis", "ndim", "permute_dims",
    "ravel", "reshape", "rollaxis", "rot90", "shape", "size", "squeeze", "swapaxes", "transpose",
]  # fmt: skip


def shape(a: Any) -> Shape:
    """Return the shape of an array, a scalar or nested lists."""
    return tuple(np.shape(a.__jax_array__() if hasattr(a, "__jax_array__") else a))


def ndim(a: Any) -> int:
    """Return the number of axes."""
    return len(shape(a))


def size(a: Any, axis: Axes = None) -> int:
    """Return the number of elements, in all or along some axes."""
    sizes = shape(a)
    return prod(sizes[one] for one in as_axes("size", axis, len(sizes)))


def _completed(x: Array, sizes: Shape) -> Shape:
    """Replace the -1 among `sizes` with the size that is left."""
    position = sizes.index(-1)
    others = prod(without(sizes, [position]))
    if sizes.count(-1) > 1 or at_most(others, 0) or x.size % others != 0:
        raise TypeError(
            f"cannot reshape array of shape {x.shape} (size {x.size}) into shape {sizes}. "
            "Only one size may be -1, and the product of the others must divide the number of elements."
        )
    return (*sizes[:position], x.size // others, *sizes[position + 1 :])


@replayed
def reshape(
    a: ArrayLike, shape: Any, order: str = "C", *, copy: bool | None = None, out_sharding: object = None
) -> Array:
    """Return the elements of `a` under another shape, in which one size may be -1."""
    x, sizes = as_operand("reshape", a), (shape,) if type(shape) is int else as_shape(shape)
    if -1 in sizes:
        sizes = _completed(x, sizes)
    if order == "C":
        if type(a) is np.ndarray and ambient.trace is not ambient.eager:
            # As in JAX, it stays NumPy's, so that code which validates constants under jit can read them.
            return a.reshape(sizes)  # type: ignore[return-value]
        return structure.reshape(x, sizes)
    if order == "F":
        return transpose(structure.reshape(transpose(x), sizes[::-1]))
    error = NotImplementedError if order in ("A", "K") else ValueError
    raise error(f"reshape: order={order!r} is not supported, as arrays have no memory order. Use 'C' or 'F'.")


def ravel(a: ArrayLike, order: str = "C", *, out_sharding: object = None) -> Array:
    """Return the elements as a vector."""
    x = as_operand("ravel", a)
    return structure.reshape(x, (x.size,)) if order == "C" else reshape(x, (x.size,), order)


@replayed
def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """Return `a` with its axes reversed, or in the order `axes`."""
    x = as_operand("transpose", a)
    rank = x.aval.ndim
    if axes is None:
        return structure.transpose(x, range(rank - 1, -1, -1))
    order = tuple([as_axis("transpose", axis, rank) for axis in axes])
    return x if order == tuple(range(rank)) else structure.transpose_p.apply(x, permutation=order)


def permute_dims(a: ArrayLike, /, axes: Sequence[int]) -> Array:
    """Return `a` with its axes in the order `axes`."""
    return transpose(as_operand("permute_dims", a), axes)


def at_least_matrix(name: str, a: Any) -> Array:
    """Return an argument that must have two axes or more."""
    x = as_operand(name, a)
    if x.ndim < 2:
        raise ValueError(f"{name} needs an array of at least two dimensions, got {x.aval}.")
    return x


def matrix_transpose(x: ArrayLike, /) -> Array:
    """Exchange the last two axes."""
    return swapaxes(at_least_matrix("matrix_transpose", x), -1, -2)


@replayed
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    """Exchange two axes."""
    x = as_operand("swapaxes", a)
    first, second = as_axis("swapaxes", axis1, x.ndim), as_axis("swapaxes", axis2, x.ndim)
    order = list(range(x.ndim))
    order[first], order[second] = second, first
    return structure.transpose(x, order)


@replayed
def moveaxis(a: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Array:
    """Move some axes to new positions, and keep the others in order."""
    x = as_operand("moveaxis", a)
    sources, destinations = as_axes("moveaxis", source, x.ndim), as_axes("moveaxis", destination, x.ndim)
    if len(sources) != len(destinations):
        raise ValueError(f"moveaxis: {source} and {destination} must name the same number of axes.")
    moved, others = dict(zip(destinations, sources)), iter(without(range(x.ndim), sources))
    return structure.transpose(x, [moved[at] if at in moved else next(others) for at in range(x.ndim)])


def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    """Move an axis to just before the axis `start`."""
    x = as_operand("rollaxis", a)
    axis, start = as_axis("rollaxis", axis, x.ndim), static_integer("rollaxis", "start", start)
    if not -x.ndim <= start <= x.ndim:
        raise ValueError(f"rollaxis: start must be between {-x.ndim} and {x.ndim}, got {start}.")
    start += x.ndim * (start < 0)
    return structure.moveaxis(x, axis, start - (start > axis))


@replayed
def squeeze(a: ArrayLike, axis: Axes = None) -> Array:
    """Remove some axes of size 1, or all of them."""
    x = as_operand("squeeze", a)
    if axis is None:
        if any(is_symbolic(length) and not at_most(2, length) for length in x.shape):
            raise InconclusiveDimensionOperation(
                f"squeeze: which axes of {x.aval} have size 1 depends on symbolic dimensions. Name the axis."
            )
        return structure.squeeze(x, [at for at, length in enumerate(x.shape) if length == 1])
    return structure.squeeze(x, sorted(as_axes("squeeze", axis, x.ndim)))


@replayed
def expand_dims(a: ArrayLike, axis: int | Sequence[int]) -> Array:
    """Insert axes of size 1 at the given positions of the result."""
    x, given = as_operand("expand_dims", a), static_integers("expand_dims", "axis", axis)
    sizes = list(x.shape)
    for at in sorted(as_axes("expand_dims", given, x.ndim + len(given))):
        sizes.insert(at, 1)
    return structure.reshape(x, sizes)


def _at_least(rank: int, widened: Callable[[Shape], Shape]) -> Callable[..., Any]:
    name = f"atleast_{rank}d"

    def function(*arys: ArrayLike) -> Array | tuple[Array, ...]:
        arrays = [as_operand(name, x, at) for at, x in enumerate(arys)]
        results = [x if x.ndim >= rank else structure.reshape(x, widened(x.shape)) for x in arrays]
        return results[0] if len(results) == 1 else tuple(results)

    return named(function, name, f"Give each array at least {rank} axes. Several come back as a tuple.")  # type: ignore[no-any-return]


atleast_1d = _at_least(1, lambda sizes: (1,))
atleast_2d = _at_least(2, lambda sizes: (1, prod(sizes)))
atleast_3d = _at_least(3, lambda sizes: (*sizes, 1) if len(sizes) == 2 else (1, prod(sizes), 1))


def broadcast_shapes(*shapes: Any) -> Shape:
    """Return the shape that arrays of these shapes broadcast to."""
    return promotion.broadcast_shapes(*[as_shape(sizes) for sizes in shapes])


def stretched(name: str, x: Array, sizes: Shape) -> Array:
    """Return `x` broadcast to a shape, which it must fit."""
    if x.ndim > len(sizes) or any(old not in (1, new) for old, new in zip(x.shape[::-1], sizes[::-1])):
        raise ValueError(
            f"{name}: Incompatible shapes for broadcasting: {x.shape} and requested shape {sizes}. "
            "Counting from the last axis, each of the array's sizes must be the requested one or 1."
        )
    return structure.broadcast_to(x, sizes)


@replayed
def broadcast_to(array: ArrayLike, shape: Any, *, out_sharding: object = None) -> Array:
    """Repeat `array` along new leading axes and along those of size 1."""
    return stretched("broadcast_to", as_operand("broadcast_to", array), new_shape("broadcast_to", shape))


def broadcast_arrays(*args: ArrayLike) -> tuple[Array, ...]:
    """Return the arrays, all broadcast to one shape."""
    arrays = [as_operand("broadcast_arrays", x, at) for at, x in enumerate(args)]
    sizes = promotion.broadcast_shapes(*[x.shape for x in arrays])
    return tuple([structure.broadcast_to(x, sizes) for x in arrays])


def flip(m: ArrayLike, axis: Axes = None) -> Array:
    """Reverse the order of the elements along some axes, or along all."""
    x = as_operand("flip", m)
    return structure.rev(x, as_axes("flip", axis, x.ndim))


def fliplr(m: ArrayLike) -> Array:
    """Reverse the second axis."""
    return flip(as_operand("fliplr", m), 1)


def flipud(m: ArrayLike) -> Array:
    """Reverse the first axis."""
    return flip(as_operand("flipud", m), 0)


def rot90(m: ArrayLike, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    """Rotate by `k` quarter turns, from the first of `axes` towards the second."""
    x = at_least_matrix("rot90", m)
    if len(axes) != 2:
        raise ValueError(f"rot90: axes must name the two axes of a plane, got {axes}.")
    first, second = as_axes("rot90", axes, x.ndim)
    turns = static_integer("rot90", "k", k) % 4
    x = structure.rev(x, ((), (second,), (first, second), (first,))[turns])
    return swapaxes(x, first, second) if turns % 2 else x
