"""The products of the array API standard, which are stricter than NumPy's, and chains of products."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from pullback.core.dimensions import typical
from pullback.core.values import Array, ArrayLike
from pullback.lax.products import PrecisionLike
from pullback.numpy import diagonals, products
from pullback.numpy.arguments import as_axis
from pullback.numpy.products import matmul, vecdot
from pullback.numpy.promotion import as_operand
from pullback.numpy.shapes import matrix_transpose

__all__ = [
    "cross",
    "diagonal",
    "matmul",
    "matrix_transpose",
    "multi_dot",
    "outer",
    "tensordot",
    "trace",
    "vecdot",
]


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """Return the cross products of vectors with three components along `axis`."""
    x, y = as_operand("cross", x1), as_operand("cross", x2, 1)
    if any(z.shape[as_axis("cross", axis, z.ndim)] != 3 for z in (x, y)):
        raise ValueError(
            f"linalg.cross takes 3-dimensional vectors along axis {axis}, got {x.aval} and {y.aval}. "
            "Use jnp.cross for plane vectors."
        )
    return products.cross(x, y, axis=axis)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the outer product of two vectors."""
    x, y = as_operand("outer", x1), as_operand("outer", x2, 1)
    if x.ndim != 1 or y.ndim != 1:
        raise ValueError(
            f"linalg.outer takes one-dimensional arrays, got {x.aval} and {y.aval}. Use jnp.outer."
        )
    return products.outer(x, y)


def tensordot(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axes: Any = 2,
    precision: PrecisionLike = None,
    preferred_element_type: Any = None,
    out_sharding: object = None,
) -> Array:
    """Sum products over a number of last axes of `x1` and first axes of `x2`, or over two lists of axes."""
    return products.tensordot(
        x1,
        x2,
        axes,
        precision=precision,
        preferred_element_type=preferred_element_type,
        out_sharding=out_sharding,
    )


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """Return a diagonal of the matrices in the last two axes."""
    return diagonals.diagonal(x, offset, -2, -1)


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: Any = None) -> Array:
    """Return the sum along a diagonal of the matrices in the last two axes."""
    return diagonals.trace(x, offset, -2, -1, dtype)


def multi_dot(arrays: Sequence[ArrayLike], *, precision: PrecisionLike = None) -> Array:
    """Multiply a chain of matrices in the cheapest order. The first and the last may be vectors."""
    chain = [as_operand("multi_dot", x, at) for at, x in enumerate(arrays)]
    if len(chain) < 2 or any(x.ndim != 2 for x in chain[1:-1]) or {chain[0].ndim, chain[-1].ndim} - {1, 2}:
        raise ValueError(
            "multi_dot takes two or more matrices, the first and last of which may be vectors; got "
            f"{[x.shape for x in chain]}."
        )
    if any(x.shape[-1] != y.shape[0] for x, y in zip(chain, chain[1:], strict=False)):
        raise ValueError(
            f"multi_dot: neighbours must agree in their inner size, got {[x.shape for x in chain]}."
        )
    first, last = chain[0], chain[-1]
    sizes = [
        typical(first.shape[0]) if first.ndim == 2 else 1,
        *[typical(x.shape[0]) for x in chain[1:]],
        typical(last.shape[1]) if last.ndim == 2 else 1,
    ]

    @cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """Return the multiplications that a part of the chain takes, and where to split it."""
        options = [
            (cheapest(start, at)[0] + cheapest(at, stop)[0] + sizes[start] * sizes[at] * sizes[stop], at)
            for at in range(start + 1, stop)
        ]
        return min(options, default=(0, start))

    def multiplied(start: int, stop: int) -> Array:
        if stop == start + 1:
            return chain[start]
        split = cheapest(start, stop)[1]
        return matmul(multiplied(start, split), multiplied(split, stop), precision=precision)

    return multiplied(0, len(chain))
