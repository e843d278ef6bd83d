"""Joining arrays and splitting them."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import is_symbolic, larger, smaller
from pullback.core.values import Array, ArrayLike, Value
from pullback.numpy import shapes
from pullback.numpy.arguments import as_axis, reject_out, static_integer, static_integers
from pullback.numpy.conversion import cast, stack_alike
from pullback.numpy.promotion import as_operand, promote_dtypes
from pullback.primitives import slicing, structure

__all__ = [
    "append", "array_split", "block", "column_stack", "concat", "concatenate", "dsplit", "dstack", "hsplit",
    "hstack", "split", "stack", "unstack", "vsplit", "vstack",
]  # fmt: skip


def _parts(name: str, arrays: Any, dtype: Any) -> Sequence[Array]:
    """Return the arrays to be joined, with one dtype."""
    if not len(arrays):
        raise ValueError(
            f"{name}: Need at least one array to {'stack' if 'stack' in name else 'concatenate'}."
        )
    if dtype is not None:
        dtype = dtypes.requested_dtype(dtype, name)
        return [cast(name, x, dtype) for x in arrays]
    parts = list(arrays)
    for x in parts:
        if not isinstance(x, Value) or x.aval.dtype is not parts[0].aval.dtype:
            return promote_dtypes(name, *parts)
    return parts


def _joined(name: str, parts: Sequence[Array], axis: int) -> Array:
    if parts[0].ndim == 0:
        raise ValueError(f"{name}: Zero-dimensional arrays cannot be concatenated. Use jnp.stack.")
    return slicing.concatenate(parts, as_axis(name, axis, parts[0].ndim))


def concatenate(arrays: Any, axis: int | None = 0, dtype: Any = None) -> Array:
    """Join arrays along an axis that they have, or flattened if `axis` is None."""
    if type(axis) is not int and getattr(axis, "shape", None):
        raise TypeError("concatenate: an array stands where the axis goes. Write concatenate([x, y]).")
    if isinstance(arrays, Value | np.ndarray) and arrays.ndim > 1 and axis is not None:
        # The rows of one array are joined by merging its first axis into another.
        [x] = _parts("concatenate", [arrays], dtype)
        axis = as_axis("concatenate", axis, x.ndim - 1)
        x = structure.moveaxis(x, 0, axis)
        return structure.reshape(
            x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :])
        )
    parts = _parts("concatenate", arrays, dtype)
    if axis is None:
        return _joined("concatenate", [shapes.ravel(x) for x in parts], 0)
    return _joined("concatenate", parts, axis)


def concat(arrays: Sequence[ArrayLike], /, *, axis: int | None = 0) -> Array:
    """`concatenate`, under its name in the array API standard."""
    return concatenate(arrays, axis)


def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    """Return `arr` followed by `values`, both flattened if `axis` is None."""
    return concatenate(promote_dtypes("append", arr, values), axis)


def stack(arrays: Any, axis: int = 0, out: None = None, dtype: Any = None) -> Array:
    """Join arrays of one shape along a new axis."""
    reject_out("stack", out)
    if isinstance(arrays, Value | np.ndarray) and arrays.shape[:1] not in ((), (0,)):
        [x] = _parts("stack", [arrays], dtype)
        return structure.moveaxis(x, 0, as_axis("stack", axis, x.ndim))
    parts = _parts("stack", arrays, dtype)
    shape = parts[0].shape
    if any(x.shape != shape for x in parts):
        found = ", ".join(map(str, dict.fromkeys(x.shape for x in parts)))
        raise ValueError(
            f"stack: All input arrays must have the same shape, got {found}. "
            "Pad them, or join them along an axis that they have with jnp.concatenate."
        )
    return stack_alike(as_axis("stack", axis, len(shape) + 1), *parts)


def vstack(tup: Any, dtype: Any = None) -> Array:
    """Join arrays along the first axis. Vectors count as rows."""
    return _joined("vstack", [shapes.atleast_2d(x) for x in _parts("vstack", tup, dtype)], 0)


def hstack(tup: Any, dtype: Any = None) -> Array:
    """Join arrays along the second axis, or vectors end to end."""
    parts = [shapes.atleast_1d(x) for x in _parts("hstack", tup, dtype)]
    return _joined("hstack", parts, int(parts[0].ndim > 1))


def dstack(tup: Any, dtype: Any = None) -> Array:
    """Join arrays along the third axis."""
    return _joined("dstack", [shapes.atleast_3d(x) for x in _parts("dstack", tup, dtype)], 2)


def column_stack(tup: Any) -> Array:
    """Join arrays along the second axis. Vectors count as columns."""
    parts = _parts("column_stack", tup, None)
    return _joined("column_stack", [x if x.ndim > 1 else structure.reshape(x, (x.size, 1)) for x in parts], 1)


def _assembled(blocks: Any) -> tuple[Array, int]:
    """Return nested lists of blocks as one array, and how deeply they were nested."""
    if isinstance(blocks, tuple):
        raise ValueError("block: blocks are nested in lists, not in tuples. Write square brackets.")
    if not isinstance(blocks, list):
        return as_operand("block", blocks), 0
    if not blocks:
        raise ValueError("block: a list of blocks is empty. Leave it out.")
    parts, depths = zip(*map(_assembled, blocks))
    if len(set(depths)) > 1:
        raise ValueError(f"block: the lists are nested to different depths, {depths}. Nest all blocks alike.")
    depth = depths[0] + 1
    rank = max(depth, *(x.ndim for x in parts))
    return concatenate([structure.reshape(x, (1,) * (rank - x.ndim) + x.shape) for x in parts], -depth), depth


def block(arrays: Any) -> Array:
    """Assemble an array from nested lists of blocks. The innermost lists are joined along the last axis."""
    return _assembled(arrays)[0]


def _split(name: str, ary: ArrayLike, indices_or_sections: Any, axis: int) -> list[Array]:
    x = as_operand(name, ary)
    axis = as_axis(name, axis, x.ndim)
    length = x.shape[axis]
    if isinstance(indices_or_sections, list | tuple | range) or np.ndim(indices_or_sections):
        cuts = static_integers(name, "indices_or_sections", indices_or_sections)
        edges = [0, *(larger(cut + length, 0) if cut < 0 else smaller(cut, length) for cut in cuts), length]
    else:
        count = static_integer(name, "indices_or_sections", indices_or_sections)
        if count <= 0:
            raise ValueError(f"{name}: the number of sections must be positive, got {count}.")
        each, extra = length // count, length % count
        if extra != 0 and name != "array_split":
            raise ValueError(
                f"{name}: array split does not result in an equal division of {length} into {count}. "
                "Use jnp.array_split for unequal parts."
                + f" Specify a symbolic size as {count}*n."
                * is_symbolic(length)
            )
        edges = [part * each + smaller(part, extra) for part in range(count + 1)]
    return [slicing.span_of(x, start, larger(stop - start, 0), axis) for start, stop in pairwise(edges)]


def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Cut an array into a number of equal parts, or at the given positions."""
    return _split("split", ary, indices_or_sections, axis)


def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    """Like `split`, but the first parts may be one longer than the rest."""
    return _split("array_split", ary, indices_or_sections, axis)


def vsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """Split along the first axis."""
    return _split("vsplit", ary, indices_or_sections, 0)


def hsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """Split along the second axis, or along the only one."""
    return _split("hsplit", ary, indices_or_sections, int(as_operand("hsplit", ary).ndim > 1))


def dsplit(ary: ArrayLike, indices_or_sections: Any) -> list[Array]:
    """Split along the third axis."""
    return _split("dsplit", ary, indices_or_sections, 2)


def layer(x: Array, position: int, axis: int) -> Array:
    """Return the part of `x` at one position along an axis, without that axis."""
    return structure.squeeze(slicing.slice_in_dim(x, position, position + 1, axis), (axis,))


def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Undo `stack`."""
    x = as_operand("unstack", x)
    axis = as_axis("unstack", axis, x.ndim)
    return tuple([layer(x, position, axis) for position in range(x.shape[axis])])
