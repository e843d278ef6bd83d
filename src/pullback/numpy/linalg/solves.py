"""Linear systems, inverses, least squares and what they tell about a matrix."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any

from pullback.core import dtypes
from pullback.core.dimensions import larger, typical
from pullback.core.values import Array, ArrayLike
from pullback.lax.linalg import elimination
from pullback.lax.linalg.matrices import adjoint, as_column, identity, product, require_square
from pullback.numpy import shapes
from pullback.numpy.arguments import as_axes, static_integer
from pullback.numpy.linalg.arguments import as_floats, as_square, solved
from pullback.numpy.linalg.decompositions import svd
from pullback.numpy.linalg.norms import matrix_norm
from pullback.numpy.moments import squared_magnitude
from pullback.numpy.promotion import as_inexact, as_operand
from pullback.numpy.replay import replayed
from pullback.primitives.base import without
from pullback.primitives.elementwise import convert, select
from pullback.primitives.structure import full, reshape, transpose
from pullback.transforms.custom_jvp import custom_jvp

__all__ = ["cond", "inv", "lstsq", "matrix_power", "matrix_rank", "pinv", "solve", "tensorinv", "tensorsolve"]


@replayed
def solve(a: ArrayLike, b: ArrayLike) -> Array:
    """Solve `a @ x = b`, where `b` is one vector or a stack of matrices. A singular `a` gives inf or NaN."""
    a, b = as_floats("solve", a, b)
    return solved("solve", elimination.solve, [a], b)


@replayed
def inv(a: ArrayLike) -> Array:
    """Return the inverses. A singular matrix gives inf or NaN."""
    x = as_square("inv", a)
    return elimination.solve(x, identity(x.shape, x.dtype))


def _is_significant(values: Array, ratio: Any) -> Array:
    """Tell which singular values exceed a ratio to the largest. NaN does, so that it spreads."""
    ratio = convert(as_operand("rtol", ratio), values.dtype)
    cutoff = ratio * values.max(-1, initial=0)
    is_small: Array = values <= cutoff[..., None]
    return ~is_small


def _inverted(values: Array, kept: Array) -> Array:
    return select(kept, 1 / select(kept, values, 1), 0)


def _pseudoinverse_of(hermitian: bool, a: Array, rtol: Array) -> Array:
    u, values, vh = svd(a, full_matrices=False, hermitian=hermitian)
    scales = as_column(_inverted(values, _is_significant(values, rtol)), a.dtype)
    return adjoint(vh) @ (scales * adjoint(u))


def _pseudoinverse_jvp(hermitian: bool, primals: Sequence[Array], tangents: Sequence[Array]) -> Any:
    # Golub and Pereyra 1973. It holds at constant rank, also where singular values coincide.
    a, da = primals[0], tangents[0]
    p = _pseudoinverse(hermitian, *primals)
    if hermitian:
        a, da = (0.5 * (x + adjoint(x)) for x in (a, da))
    is_wide = typical(a.shape[-1]) > typical(a.shape[-2])
    # The formula is its own adjoint, and this way round every intermediate has a short side.
    a, da, q = (adjoint(x) if is_wide else x for x in (a, da, p))
    pulled = adjoint(da) @ adjoint(q)
    beside_range = (q @ adjoint(q)) @ (adjoint(da) - (adjoint(da) @ a) @ q)
    tangent = beside_range + (pulled - (q @ a) @ pulled - q @ da) @ q
    return p, adjoint(tangent) if is_wide else tangent


_pseudoinverse = custom_jvp(_pseudoinverse_of, nondiff_argnums=(0,))
_pseudoinverse.defjvp(_pseudoinverse_jvp)


@replayed
def pinv(
    a: ArrayLike, rtol: ArrayLike | None = None, hermitian: bool = False, *, rcond: ArrayLike | None = None
) -> Array:
    """Return the pseudoinverses, dropping singular values of at most `rtol` times the largest."""
    if rtol is not None and rcond is not None:
        raise ValueError("pinv: only one of rtol and rcond may be specified. They mean the same; pass rtol.")
    x = shapes.at_least_matrix("pinv", as_inexact("pinv", a))
    default = 10 * larger(*x.shape[-2:]) * dtypes.epsilon(x.dtype)
    ratio = next(each for each in (rtol, rcond, default) if each is not None)
    return _pseudoinverse(bool(hermitian), x, as_operand("pinv", ratio, 1))  # type: ignore[no-any-return]


@replayed
def lstsq(
    a: ArrayLike, b: ArrayLike, rcond: ArrayLike | None = None, *, numpy_resid: bool = False
) -> tuple[Array, Array, Array, Array]:
    """Return the shortest least-squares solution, the squared residuals, the rank and the singular values.

    With `numpy_resid` the residuals are empty unless `a` is tall and of full rank, which `jit` cannot trace.
    """
    a, b = as_floats("lstsq", a, b)
    if a.shape[:1] != b.shape[:1]:
        raise ValueError(f"lstsq: Leading dimensions of input arrays must match, got {a.aval} and {b.aval}.")
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise TypeError(f"lstsq takes a matrix and a vector or matrix, got {a.aval} and {b.aval}. Use vmap.")
    right = b[:, None] if b.ndim == 1 else b
    u, values, vh = svd(a, full_matrices=False)
    epsilon = dtypes.epsilon(a.dtype)
    given = epsilon * larger(*a.shape) if rcond is None else rcond
    ratio = convert(as_operand("lstsq", given, 2), values.dtype)
    cutoff = select(ratio < 0, epsilon, ratio) * values.max(initial=0)
    kept = ~((values < cutoff) | (values == 0))
    x = product(adjoint(vh), as_column(_inverted(values, kept), a.dtype) * product(adjoint(u), right))
    rank, residuals = kept.sum(), squared_magnitude(right - product(a, x)).sum(0)
    if numpy_resid and (a.shape[0] <= a.shape[1] or rank < a.shape[1]):
        residuals = full(residuals.aval.update((0,)), 0)
    return reshape(x, a.shape[1:] + b.shape[1:]), residuals, rank, values


@replayed
def matrix_rank(
    M: ArrayLike, rtol: ArrayLike | None = None, *, hermitian: bool = False, tol: ArrayLike | None = None
) -> Array:
    """Count the singular values above `tol`, or above `rtol` times the largest."""
    if rtol is not None and tol is not None:
        raise ValueError("matrix_rank: tol and rtol cannot both be set. Pass one of them.")
    x = as_inexact("matrix_rank", M)
    if x.ndim < 2:
        return convert((x != 0).any(), dtypes.INT32)
    values = svd(x, compute_uv=False, hermitian=hermitian)
    if tol is None:
        ratio = larger(*x.shape[-2:]) * dtypes.epsilon(x.dtype) if rtol is None else rtol
        tol = convert(as_operand("matrix_rank", ratio, 1), values.dtype) * values.max(-1, initial=0)
    return (values > as_operand("matrix_rank", tol)[..., None]).sum(-1)  # type: ignore[no-any-return]


@replayed
def cond(x: ArrayLike, p: Any = None) -> Array:
    """Return the condition numbers in the norm `p`, by default the spectral one. They are inf if singular."""
    x = as_inexact("cond", x)
    if x.ndim < 2 or 0 in x.shape[-2:]:
        raise ValueError(f"cond: the input must hold matrices that are not empty, got {x.aval}.")
    if p in (None, 2, -2):
        values = svd(x, compute_uv=False)
        ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    else:
        require_square(f"cond with p={p}", x)
        ratio = matrix_norm(x, ord=p) * matrix_norm(inv(x), ord=p)
    return select((ratio != ratio) & (x == x).all((-2, -1)), inf, ratio)


@replayed
def matrix_power(a: ArrayLike, n: int) -> Array:
    """Raise square matrices to an integer power, by repeated squaring."""
    x, power = as_operand("matrix_power", a), static_integer("matrix_power", "n", n)
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise TypeError(f"matrix_power: the last 2 dimensions of the array must be square, got {x.aval}.")
    if power == 0:
        return identity(x.shape, x.dtype)
    total = x = inv(x) if power < 0 else x
    for digit in f"{abs(power):b}"[1:]:
        total = total @ total @ x if digit == "1" else total @ total
    return total


def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    """Return the inverse under `tensordot` of a map from the later axes to the first `ind`."""
    x = as_inexact("tensorinv", a)
    if ind <= 0 or prod(x.shape[:ind]) != prod(x.shape[ind:]):
        raise ValueError(f"tensorinv: ind={ind} does not split {x.aval} into groups of axes of equal size.")
    size = prod(x.shape[:ind])
    return reshape(inv(reshape(x, (size, size))), x.shape[ind:] + x.shape[:ind])


def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    """Solve `tensordot(a, x, x.ndim) = b`, after moving `axes` of `a` to its end."""
    a, b = as_floats("tensorsolve", a, b)
    if axes is not None:
        moved = as_axes("tensorsolve", axes, a.ndim)
        a = transpose(a, without(range(a.ndim), moved) + moved)
    if a.shape[: b.ndim] != b.shape or prod(a.shape[b.ndim :]) != b.size:
        raise ValueError(
            f"tensorsolve: {a.aval} must start with the axes of {b.aval}, and the rest be as large."
        )
    return reshape(solve(reshape(a, (b.size, b.size)), reshape(b, (b.size,))), a.shape[b.ndim :])
