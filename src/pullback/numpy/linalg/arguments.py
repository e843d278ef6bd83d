"""Checks and broadcasts the arguments of factorizations and solves."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from pullback.core import dtypes
from pullback.core.types import broadcast_shapes
from pullback.core.values import Array
from pullback.lax.linalg.matrices import require_square
from pullback.numpy.promotion import as_inexact, promote_dtypes
from pullback.numpy.shapes import at_least_matrix
from pullback.primitives.structure import broadcast_to, inverse_permutation, reshape, transpose


def as_square(name: str, a: Any) -> Array:
    """Return an argument as a stack of square matrices of an inexact dtype."""
    x = as_inexact(name, a)
    require_square(name, x)
    return x


def as_floats(name: str, *args: Any) -> list[Array]:
    """Return the arguments as arrays of one inexact dtype."""
    return promote_dtypes(name, *args, widen=dtypes.inexact_dtype)


def solved(name: str, solve: Callable[..., Array], operands: Sequence[Array], b: Array) -> Array:
    """Return `solve(*operands, b)` for a vector `b`, or for matrices whose leading axes broadcast.

    The operands share their leading axes, and the first holds square matrices. Axes that only `b` has
    become more columns, so that no matrix is factored twice.
    """
    a = operands[0]
    require_square(name, a)
    size, own = a.shape[-1], a.shape[:-2]
    if b.ndim == 1:
        return reshape(solved(name, solve, operands, reshape(b, (*b.shape, 1))), (*own, size))
    if b.ndim == 0 or b.shape[-2] != size:
        raise ValueError(
            f"Invalid shapes for {name}: {a.shape}, {b.shape}. The right-hand side needs {size} rows. "
            f"For a stack of vectors, use {name}(a, b[..., None])[..., 0]."
        )
    if b.shape[:-2] == own:
        return solve(*operands, b)
    batch = broadcast_shapes(own, b.shape[:-2])
    b, rank = broadcast_to(b, batch + b.shape[-2:]), len(batch)
    aligned = (1,) * (rank - len(own)) + own
    shared = [axis for axis in range(rank) if aligned[axis] != 1]
    order = [*shared, rank, *[axis for axis in range(rank) if aligned[axis] == 1], rank + 1]
    b = transpose(b, order)
    x = solve(*operands, reshape(b, (*own, size, prod(b.shape[len(shared) + 1 :]))))
    return transpose(reshape(x, b.shape), inverse_permutation(order))


def broadcast_stacks(name: str, *stacks: Array) -> list[Array]:
    """Return stacks of matrices with the same leading axes."""
    batch = broadcast_shapes(*[at_least_matrix(name, x).shape[:-2] for x in stacks])
    return [broadcast_to(x, batch + x.shape[-2:]) for x in stacks]


def require_choice(name: str, parameter: str, value: Any, choices: Sequence[Any]) -> None:
    """Raise unless an option has one of the values that it may."""
    if value not in choices:
        raise ValueError(
            f"{name}: {parameter}={value!r} is unsupported. Pass one of {', '.join(map(repr, choices))}."
        )
