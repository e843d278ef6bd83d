"""Sorting and partitioning."""

from collections.abc import Sequence
from typing import Any

from pullback.core import dtypes
from pullback.core.values import Array, ArrayLike, constant
from pullback.numpy.arguments import as_axis, static_integer
from pullback.numpy.indexing_functions import put_along_axis
from pullback.numpy.promotion import as_operand
from pullback.numpy.replay import replayed
from pullback.primitives import sorting
from pullback.primitives.addressing import holds_positions
from pullback.primitives.elementwise import convert
from pullback.primitives.slicing import concatenate, slice_in_dim
from pullback.primitives.structure import full, iota, reshape, rev

__all__ = ["argpartition", "argsort", "lexsort", "partition", "sort", "sort_complex", "top_k"]


def _along(
    name: str, a: Any, axis: int | None, kind: object = None, order: object = None
) -> tuple[Array, int]:
    if kind is not None or order is not None:
        raise TypeError(
            f"{name}: the arguments 'kind' and 'order' are not supported. Every sort is stable; to sort by "
            "several keys, use jnp.lexsort."
        )
    x = as_operand(name, a)
    return (reshape(x, (x.size,)), 0) if axis is None else (x, as_axis(name, axis, x.ndim))


@replayed
def sort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
) -> Array:
    """Return the elements in order along an axis. NaN counts as the greatest."""
    x, axis = _along("sort", a, axis, kind, order)
    [out] = sorting.sort([x], axis)
    return rev(out, [axis]) if descending else out


@replayed
def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    kind: None = None,
    order: None = None,
    stable: bool = True,
    descending: bool = False,
    dtype: Any = None,
) -> Array:
    """Return the positions that sort the elements along an axis. If `stable`, equal ones keep their order."""
    x, axis = _along("argsort", a, axis, kind, order)
    dtype = dtypes.default_int() if dtype is None else dtypes.requested_dtype(dtype, "argsort")
    if dtype not in dtypes.INTEGER or not holds_positions(dtype, x.shape[axis]):
        raise ValueError(
            f"argsort: {dtype} cannot hold the positions along axis {axis} of {x.aval}. Use int32."
        )
    positions = iota(dtype, x.shape, axis)
    if descending and stable:
        x, positions = rev(x, [axis]), rev(positions, [axis])
    out = sorting.sort([x, positions], axis)[1]
    return rev(out, [axis]) if descending else out


def sort_complex(a: ArrayLike) -> Array:
    """Sort along the last axis by the real part, then by the imaginary part, and return complex numbers."""
    x, axis = _along("sort_complex", a, -1)
    return convert(sorting.sort([x], axis)[0], dtypes.complex_dtype(x.dtype))


def lexsort(keys: ArrayLike | Sequence[ArrayLike], axis: int = -1, *, batch_size: int = 16) -> Array:
    """Return the positions that sort by the last key, then by the one before it, and so on.

    Keys are taken one at a time, so `batch_size` has nothing to limit.
    """
    given = keys if isinstance(keys, Sequence) else as_operand("lexsort", keys)
    xs = [as_operand("lexsort", key, at) for at, key in enumerate(given)]
    if not xs:
        raise TypeError("lexsort: need sequence of keys with len > 0.")
    if any(x.shape != xs[0].shape for x in xs):
        raise ValueError(f"lexsort: all keys need to be the same shape, got {[x.shape for x in xs]}.")
    if not xs[0].ndim:
        return constant(0, dtypes.default_int())
    return sorting.sorting_positions(xs[::-1], as_axis("lexsort", axis, xs[0].ndim), dtypes.default_int())


def _partitioned(name: str, a: Any, kth: int, axis: int) -> tuple[Array, int, int]:
    """Return the array, the axis, and how many elements go in front."""
    x, axis = _along(name, a, axis)
    kth, length = static_integer(name, "kth", kth), x.shape[axis]
    if not -length <= kth < length:
        raise ValueError(f"{name}: kth={kth} is out of bounds for axis {axis} of {x.aval}.")
    return x, axis, kth + length * (kth < 0) + 1


def partition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """Return the least `kth + 1` elements along an axis in rising order, and the others in falling order."""
    x, axis, count = _partitioned("partition", a, kth, axis)
    [out] = sorting.sort([x], axis)
    others = rev(slice_in_dim(out, count, x.shape[axis], axis), [axis])
    return concatenate([slice_in_dim(out, 0, count, axis), others], axis)


def argpartition(a: ArrayLike, kth: int, axis: int = -1) -> Array:
    """Return the positions of the least `kth + 1` elements in rising order, and the others' as they stand."""
    x, axis, count = _partitioned("argpartition", a, kth, axis)
    least = slice_in_dim(sorting.sorting_positions([x], axis, dtypes.INT32), 0, count, axis)
    is_taken = put_along_axis(full(x.aval.update(dtype=dtypes.BOOL), False), least, True, axis, inplace=False)
    others = sorting.sorting_positions([is_taken], axis, dtypes.INT32)
    return concatenate([least, slice_in_dim(others, 0, x.shape[axis] - count, axis)], axis)


def top_k(
    a: ArrayLike, k: int, /, *, axis: int = -1, mode: str = "largest", sorted: bool = True
) -> tuple[Array, Array]:
    """Return the `k` "largest" or "smallest" elements along an axis, always sorted, and their positions."""
    x, axis = _along("top_k", a, axis)
    if mode not in ("largest", "smallest"):
        raise ValueError(f'top_k: mode must be "largest" or "smallest", got {mode!r}.')
    if x.dtype in dtypes.COMPLEX:
        raise ValueError("top_k is not compatible with complex inputs. Rank by abs or by the real part.")

    def oriented(y: Array) -> Array:
        return y if mode == "largest" else -y if y.dtype in dtypes.FLOATING else ~y

    count = static_integer("top_k", "k", k)
    values, positions = sorting.top_k_p.bind(oriented(x), k=count, axis=axis, is_stable=True)
    return oriented(values), positions
