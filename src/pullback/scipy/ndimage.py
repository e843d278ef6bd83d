"""Reading an array between its elements."""

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product
from operator import add, and_, mul

import pullback.numpy as jnp
from pullback.core import dtypes
from pullback.core.dimensions import larger
from pullback.core.values import Array, ArrayLike
from pullback.lax.elementwise import round as rounded
from pullback.numpy.promotion import as_inexact, as_operand
from pullback.primitives.addressing import index_dtype
from pullback.primitives.elementwise import convert

__all__ = ["map_coordinates"]


def _mirrored(positions: Array, size: int) -> Array:
    return size - 1 - abs(positions % larger(2 * size - 2, 1) - (size - 1))


def _reflected(positions: Array, size: int) -> Array:
    folded = positions % (2 * size)
    return jnp.minimum(folded, 2 * size - 1 - folded)  # type: ignore[no-any-return]


# For each mode, the element that stands for a position outside an axis.
_FOLDS: dict[str, Callable[[Array, int], Array]] = {
    "constant": lambda positions, size: jnp.clip(positions, 0, size - 1),
    "nearest": lambda positions, size: jnp.clip(positions, 0, size - 1),
    "wrap": lambda positions, size: positions % size,
    "mirror": _mirrored,
    "reflect": _reflected,
}


def _neighbours(coordinate: Array, size: int, order: int, mode: str) -> list[tuple[Array, Array, Array]]:
    """Return the position, the presence and the weight of each element that a coordinate draws on."""
    if order == 0:
        nodes = [(rounded(coordinate), jnp.ones_like(coordinate))]
    else:
        below = jnp.floor(coordinate)
        nodes = [(below, 1 - (coordinate - below)), (below + 1, coordinate - below)]
    return [
        (_FOLDS[mode](convert(node, index_dtype(2 * size)), size), (node >= 0) & (node < size), weight)
        for node, weight in nodes
    ]


def map_coordinates(
    input: ArrayLike,
    coordinates: Sequence[ArrayLike] | Array,
    order: int,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
) -> Array:
    """Return the array's values at the coordinates: the nearest (`order=0`), or interpolated (`order=1`).

    The modes "constant" and "wrap" interpolate past the edges, as SciPy's "grid-constant" and "grid-wrap" do.
    """
    name = "map_coordinates"
    x, along = as_operand(name, input), [as_inexact(name, each) for each in coordinates]
    if len(along) != x.ndim or not x.size or not x.ndim:
        raise ValueError(
            f"{name}: the input must not be empty or scalar, and needs coordinates for each of its "
            f"axes; got {len(along)} for {x.aval}."
        )
    if mode not in _FOLDS or order not in (0, 1):
        raise NotImplementedError(
            f"{name}: order={order} with mode={mode!r} is not supported. The order must be 0 or 1, and the "
            f"mode one of {', '.join(_FOLDS)}."
        )
    along, terms = list(jnp.broadcast_arrays(*along)), []
    for corner in product(*[_neighbours(each, size, order, mode) for each, size in zip(along, x.shape)]):
        positions, present, weights = zip(*corner)
        values = x.at[positions].get(mode="promise_in_bounds", wrap_negative_indices=False)
        if mode == "constant":
            values = jnp.where(reduce(and_, present), values, jnp.asarray(cval).astype(x.dtype))
        terms.append(values * reduce(mul, weights) if order else values)
    total = reduce(add, terms)
    return convert(rounded(total) if order and x.dtype in dtypes.INTEGER else total, x.dtype)
