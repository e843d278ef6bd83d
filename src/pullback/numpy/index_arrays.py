"""Functions that make arrays of indices."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import is_symbolic, larger, smaller
from pullback.core.dtypes import DType
from pullback.core.tracing import concrete_or_error, known_value
from pullback.core.types import Shape, array_type
from pullback.core.values import Array, ArrayLike, as_array, constant, zeros
from pullback.numpy.arguments import static_integer
from pullback.numpy.indexing_updates import At
from pullback.numpy.lifting import named
from pullback.numpy.promotion import as_operand, promote_dtypes
from pullback.primitives.addressing import holds_positions, index_dtype, modulo
from pullback.primitives.arithmetic import max_p, min_p
from pullback.primitives.elementwise import convert, select
from pullback.primitives.reductions import cumsum_p
from pullback.primitives.slicing import concatenate
from pullback.primitives.structure import broadcast_in_dim, full, iota, reshape

__all__ = [
    "argwhere",
    "diag_indices",
    "diag_indices_from",
    "flatnonzero",
    "indices",
    "ix_",
    "mask_indices",
    "nonzero",
    "ravel_multi_index",
    "tril_indices",
    "tril_indices_from",
    "triu_indices",
    "triu_indices_from",
    "unravel_index",
]


def static_size(name: str, parameter: str, value: Any) -> int:
    """Return an argument of the function `name` that sets the size of its result."""
    size = static_integer(name, parameter, value)
    if size < 0:
        raise ValueError(f"{name}: {parameter} must be non-negative, got {size}.")
    return size


def contents(x: Array, context: str) -> np.ndarray[Any, Any]:
    """Return the elements of an array, which `context` needs to know."""
    return concrete_or_error(as_array, x, context).concrete("array")  # type: ignore[no-any-return]


def clamped(indices: Array, least: int, greatest: int) -> Array:
    """Return integers limited to a range that their dtype holds."""
    low, high = (full(array_type((), indices.dtype, True), bound) for bound in (least, greatest))
    return min_p.apply(max_p.apply(indices, low), high)


def flat_mask(x: Array) -> Array:
    """Return the vector that tells which elements are not zero."""
    return reshape(convert(x, dtypes.BOOL), (x.size,))


def ranks(mask: Array) -> Array:
    """Return, for each true element of a vector, how many true ones come before it."""
    return cumsum_p.apply(convert(mask, index_dtype(mask.size)), axis=0, reverse=False) - 1


def true_positions(name: str, mask: Array, size: int | None) -> Array:
    """Return where a vector is true. With `size`, the positions are cut off or padded with -1."""
    dtype = dtypes.default_int()
    if size is None:
        return constant(np.flatnonzero(contents(mask, f"{name} without a static size=")), dtype)
    size = static_size(name, "size", size)
    if (known := known_value(mask)) is not None and not is_symbolic(size):
        found = np.flatnonzero(known.concrete("array"))[:size]
        return constant(np.concatenate([found, np.full(size - found.size, -1)]), dtype)
    places = At(full(array_type((size,), dtype), -1))[select(mask, ranks(mask), -1)]
    return places.set(iota(dtype, mask.shape, 0), mode="drop", wrap_negative_indices=False)  # type: ignore[no-any-return]


def _nonzero(name: str, x: Array, size: int | None, fill_value: Any) -> tuple[Array, ...]:
    if fill_value is None:
        fill_value = 0
    fills = fill_value if isinstance(fill_value, tuple) else (fill_value,) * x.ndim
    if len(fills) != x.ndim or any(np.ndim(fill) for fill in fills):
        raise ValueError(f"{name}: fill_value must be a scalar or a tuple of {x.ndim}, got {fill_value}.")
    flat = true_positions(name, flat_mask(x), size)
    found = _digits(flat, x.shape) if x.size else (flat,) * x.ndim
    if size is None:
        return found
    padded = [select(flat >= 0, *promote_dtypes(name, *pair)) for pair in zip(found, fills, strict=True)]
    return tuple(convert(positions, positions.dtype) for positions in padded)


def nonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> tuple[Array, ...]:
    """Return the indices of the elements that are not zero, one array for each axis.

    Under `jit`, give `size`: the result is cut off there, or padded with `fill_value` (0 by default).
    """
    x = as_operand("nonzero", a)
    if not x.ndim:
        raise ValueError("Calling nonzero on 0d arrays is not allowed. Use jnp.atleast_1d(scalar).nonzero().")
    return _nonzero("nonzero", x, size, fill_value)


def flatnonzero(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """Like `nonzero`, for the flattened array."""
    return _nonzero("flatnonzero", flat_mask(as_operand("flatnonzero", a)), size, fill_value)[0]


def argwhere(a: ArrayLike, *, size: int | None = None, fill_value: Any = None) -> Array:
    """Like `nonzero`, but returns a matrix with a row of indices for each element."""
    x = as_operand("argwhere", a)
    if not x.ndim:
        count = true_positions("argwhere", flat_mask(x), size).size
        return zeros(array_type((count, 0), dtypes.default_int()))
    columns = promote_dtypes("argwhere", *_nonzero("argwhere", x, size, fill_value))
    return concatenate([reshape(column, (column.size, 1)) for column in columns], 1)


def _digits(flat: Array, radices: Sequence[Any]) -> tuple[Array, ...]:
    """Return the digits in a mixed radix. The first takes up whatever the others cannot hold."""
    digits: list[Array] = []
    for radix in radices[:0:-1]:
        flat, digit = flat // radix, flat % radix
        digits.append(digit)
    return (flat, *digits[::-1])


def unravel_index(indices: ArrayLike, shape: Any) -> tuple[Array, ...]:
    """Return the index along each axis for positions in the flattened array. Those outside are clipped."""
    flat = as_operand("unravel_index", indices)
    sizes = list(shape) if isinstance(shape, Sequence) or np.ndim(shape) else [shape]
    if any(np.ndim(size) for size in sizes):
        raise ValueError(f"unravel_index: shape must be an integer or a sequence of integers, got {shape}.")
    if not sizes:
        return ()
    if flat.dtype in dtypes.INTEGER and any(
        type(size) is int and size > dtypes.extremes(flat.dtype)[1] for size in sizes
    ):
        flat = convert(flat, dtypes.default_int())
    excess, *digits = _digits(flat, [None, *sizes])
    # An excess of -1 is a position that counts from the end.
    return tuple(
        select(excess > 0, *promote_dtypes("unravel_index", size - 1, select(excess + 1 < 0, 0, digit)))
        for size, digit in zip(sizes, digits, strict=True)
    )


def in_range(name: str, indices: Array, size: int, mode: str, entry: str) -> Array:
    """Return the indices brought below `size` by the mode "clip" or "wrap". The mode "raise" checks them."""
    if mode == "wrap":
        return modulo(indices, size)
    if mode == "clip":
        return clamped(indices, 0, smaller(size - 1, dtypes.extremes(indices.dtype)[1]))
    known = contents(indices, f'{name} with mode="raise" (use "clip" or "wrap")')
    if known.size and not 0 <= int(known.min()) <= int(known.max()) < size:
        raise ValueError(
            f"{name}: invalid entry in {entry} array. The entries run from {known.min()} to {known.max()} "
            f'but must lie from 0 to {size - 1}. Correct them, or pass mode="clip" or mode="wrap".'
        )
    return indices


def ravel_multi_index(
    multi_index: Sequence[ArrayLike],
    dims: Sequence[int],
    mode: str = "raise",
    order: str = "C",
    *,
    dtype: Any = None,
) -> Array:
    """Return the positions in the flattened array. `mode` is "raise", "clip", "wrap" or "ignore"."""
    name = "ravel_multi_index"
    parts = [as_operand(name, part, at) for at, part in enumerate(multi_index)]
    sizes = [static_size(name, "dims", size) for size in dims]
    if len(parts) != len(sizes) or any(part.dtype not in dtypes.INTEGER for part in parts):
        raise ValueError(f"{name}: dims {sizes} need an integer array each, got {[x.aval for x in parts]}.")
    if mode not in ("raise", "clip", "wrap", "ignore") or order not in ("C", "F"):
        raise ValueError(
            f'{name}: got mode={mode!r} and order={order!r}. The mode must be "raise", "clip", "wrap" or '
            '"ignore", and the order "C" or "F".'
        )
    if dtype is not None:
        dtype = dtypes.requested_dtype(dtype, name)
    else:
        dtype = dtypes.join(*[(x.dtype, x.weak_type) for x in parts])[0] if parts else dtypes.default_int()
    if dtype not in dtypes.INTEGER or not holds_positions(dtype, prod(sizes)):
        raise ValueError(f"{name}: {dtype} cannot hold the positions in {sizes}. Pass a wide integer dtype.")
    if mode != "ignore":
        parts = [in_range(name, *pair, mode, "coordinates") for pair in zip(parts, sizes, strict=True)]
    steps = [prod(sizes[axis + 1 :] if order == "C" else sizes[:axis]) for axis in range(len(sizes))]
    terms = [convert(part, dtype) * step for part, step in zip(parts, steps, strict=True)]
    return reduce(operator.add, terms) if terms else constant(0, dtype)


def indices(dimensions: Sequence[int], dtype: Any = None, sparse: bool = False) -> Array | tuple[Array, ...]:
    """Return each element's index along each axis of a grid. If `sparse`, they are left to be broadcast."""
    shape = tuple(static_size("indices", "dimensions", size) for size in dimensions)
    element: DType = dtypes.default_int() if dtype is None else dtypes.requested_dtype(dtype, "indices")
    if sparse:
        return _open_mesh([iota(element, (size,), 0) for size in shape])
    grids = [iota(element, (1, *shape), axis + 1) for axis in range(len(shape))]
    return concatenate(grids, 0) if grids else zeros(array_type((0,), element))


def _open_mesh(vectors: Sequence[Array]) -> tuple[Array, ...]:
    axes = range(len(vectors))
    return tuple(
        broadcast_in_dim(vector, [vector.size if at == axis else 1 for at in axes], [axis])
        for axis, vector in enumerate(vectors)
    )


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """Return vectors of indices, or masks, shaped so that together they select every combination."""
    vectors = [as_operand("ix_", arg, at) for at, arg in enumerate(args)]
    for at, vector in enumerate(vectors):
        if vector.ndim != 1:
            raise ValueError(f"ix_: arguments must be 1-dimensional, got {vector.aval} at position {at}.")
        if vector.dtype is dtypes.BOOL or not vector.size:
            mask = contents(vector, "a boolean argument of ix_") if vector.size else np.zeros(0)
            vectors[at] = constant(np.flatnonzero(mask), dtypes.default_int())
    return _open_mesh(vectors)


def diag_indices(n: int, ndim: int = 2) -> tuple[Array, ...]:
    """Return the indices of the main diagonal of an array with `ndim` axes of size `n`."""
    steps = iota(dtypes.default_int(), (static_size("diag_indices", "n", n),), 0)
    return (steps,) * static_size("diag_indices", "ndim", ndim)


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """Return the indices of the main diagonal of an array whose axes all have one size."""
    x = as_operand("diag_indices_from", arr)
    if x.ndim < 2 or len(set(x.shape)) > 1:
        raise ValueError(
            f"diag_indices_from: the array needs two or more axes of equal length, got {x.aval}."
        )
    return diag_indices(x.shape[0], x.ndim)


def _symbolic_triangle(name: str, rows: int, k: int, columns: int) -> tuple[Array, ...]:
    def triangular(side: int) -> int:
        return larger(side, 0) * (larger(side, 0) + 1) // 2

    # The upper triangle is the lower one of the transpose, and that is a full one less what sticks out.
    is_lower = name == "tril_indices"
    height, width, last = (rows, columns, k) if is_lower else (columns, rows, -k)
    count = triangular(height + last) - triangular(last) - triangular(height + last - width)
    offsets = iota(dtypes.INT32, (rows, columns), 1) - iota(dtypes.INT32, (rows, columns), 0)
    mask = offsets <= k if is_lower else offsets >= k
    return _nonzero(name, mask, larger(count + triangular(last - width), 0), None)


def _triangle(name: str, side: str) -> tuple[Callable[..., tuple[Array, ...]], ...]:
    def by_size(n: int, k: int = 0, m: int | None = None) -> tuple[Array, ...]:
        sizes = {"n": n, "k": k, "m": n if m is None else m}
        n, k, m = (static_integer(name, *argument) for argument in sizes.items())
        if is_symbolic(n, k, m):
            return _symbolic_triangle(name, n, k, m)
        found = getattr(np, name)(n, k, m)
        return tuple(constant(positions, dtypes.default_int()) for positions in found)

    def by_array(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
        shape: Shape = arr.shape if hasattr(arr, "shape") else as_operand(f"{name}_from", arr).shape
        if len(shape) != 2:
            raise ValueError(f"{name}_from: only 2-D inputs are accepted, got the shape {shape}.")
        return by_size(shape[0], k, shape[1])

    doc = f"Return the indices of the elements on and {side} the diagonal `k` of "
    return named(by_size, name, doc + "an `n` by `m` matrix."), named(
        by_array, f"{name}_from", doc + "`arr`."
    )


tril_indices, tril_indices_from = _triangle("tril_indices", "below")
triu_indices, triu_indices_from = _triangle("triu_indices", "above")


def mask_indices(
    n: int, mask_func: Callable[[Array, int], Array], k: int = 0, *, size: int | None = None
) -> tuple[Array, ...]:
    """Return the indices of the elements of an `n` by `n` matrix that `mask_func(matrix, k)` keeps."""
    ones = full(array_type((static_size("mask_indices", "n", n),) * 2, dtypes.default_float()), 1)
    return _nonzero("mask_indices", as_array(mask_func(ones, k)), size, None)
