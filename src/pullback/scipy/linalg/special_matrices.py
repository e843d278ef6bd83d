"""Matrices with a pattern. Those that are built from vectors take stacks of them."""

import importlib
import operator
from itertools import accumulate
from typing import Any

import numpy as np

import pullback.numpy as jnp
from pullback.core import dtypes
from pullback.core.dimensions import larger, smaller
from pullback.core.values import Array, ArrayLike
from pullback.lax.linalg.matrices import as_column, as_row, heights, padded
from pullback.numpy.arguments import static_integer
from pullback.numpy.linalg.arguments import require_choice
from pullback.numpy.promotion import as_inexact, as_operand, promote_dtypes
from pullback.primitives.elementwise import select

__all__ = [
    "block_diag", "circulant", "companion", "convolution_matrix", "dft", "fiedler", "fiedler_companion",
    "hadamard", "hankel", "helmert", "hilbert", "invhilbert", "invpascal", "leslie", "pascal", "toeplitz",
]  # fmt: skip


def block_diag(*arrs: ArrayLike) -> Array:
    """Return the matrix with these blocks along its diagonal. A vector counts as a row."""
    blocks = [jnp.atleast_2d(x) for x in promote_dtypes("block_diag", *arrs or [jnp.zeros(0)])]
    if any(x.ndim > 2 for x in blocks):
        raise ValueError(
            f"block_diag: blocks must have at most 2 dimensions, got {[x.shape for x in blocks]}."
        )
    *starts, width = accumulate([0, *[x.shape[1] for x in blocks]])
    return jnp.concatenate(
        [padded(x, 1, start, width - start - x.shape[1]) for x, start in zip(blocks, starts, strict=True)]
    )


def _vectors(name: str, *args: ArrayLike) -> list[Array]:
    """Return stacks of vectors with one dtype and the same leading axes."""
    vectors = [jnp.atleast_1d(x) for x in promote_dtypes(name, *args)]
    batch = jnp.broadcast_shapes(*[x.shape[:-1] for x in vectors])
    return [jnp.broadcast_to(x, batch + x.shape[-1:]) for x in vectors]


def _windows(values: Array, height: int, width: int) -> Array:
    """Return the matrix with `values[i + j]` at row i and column j."""
    if not height or not width:
        return jnp.zeros((*values.shape[:-1], height, width), values.dtype)
    return values[..., jnp.arange(height)[:, None] + jnp.arange(width)[None, :]]


def hankel(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """Return the matrix that is constant along antidiagonals, from its first column and last row."""
    column, row = _vectors("hankel", c, jnp.zeros_like(as_operand("hankel", c)) if r is None else r)
    return _windows(jnp.concatenate([column, row[..., 1:]], -1), column.shape[-1], row.shape[-1])


def toeplitz(c: ArrayLike, r: ArrayLike | None = None) -> Array:
    """Return the matrix that is constant along diagonals, from its first column and its first row."""
    column, row = _vectors("toeplitz", c, as_operand("toeplitz", c).conj() if r is None else r)
    return _windows(jnp.concatenate([row[..., :0:-1], column], -1), column.shape[-1], row.shape[-1])[
        ..., ::-1
    ]


def circulant(c: ArrayLike) -> Array:
    """Return the matrix whose columns are the rotations of `c`."""
    [column] = _vectors("circulant", c)
    return toeplitz(column, jnp.roll(column[..., ::-1], 1, -1))


def convolution_matrix(a: ArrayLike, n: int, mode: str = "full") -> Array:
    """Return the matrix whose product with a vector `v` of length `n` is `convolve(a, v, mode)`."""
    require_choice("convolution_matrix", "mode", mode, ("full", "valid", "same"))
    kernel, width = as_operand("convolution_matrix", a), static_integer("convolution_matrix", "n", n)
    if width < 1 or not kernel.ndim or not kernel.shape[-1]:
        raise ValueError(
            f"convolution_matrix needs a positive n and a nonempty vector, got {n} and {kernel.aval}."
        )
    short, long = smaller(kernel.shape[-1], width), larger(kernel.shape[-1], width)
    start, height = {
        "full": (0, long + short - 1),
        "same": ((short - 1) // 2, long),
        "valid": (short - 1, long - short + 1),
    }[mode]
    return _windows(padded(kernel, -1, width - 1, width - 1)[..., start:], height, width)[..., ::-1]


def _under_first_row(first: Array, subdiagonal: Array | float) -> Array:
    shape = (*first.shape, first.shape[-1])
    is_first = jnp.arange(shape[-1]).reshape((1,) * (first.ndim - 1) + (-1, 1)) == 0
    rest = select(heights(shape) == -1, subdiagonal, jnp.zeros((), first.dtype))
    return select(is_first, as_row(first, first.dtype), rest)


def companion(a: ArrayLike) -> Array:
    """Return the matrix whose eigenvalues are a polynomial's roots, given its highest coefficient first."""
    [coefficients] = _vectors("companion", as_inexact("companion", a))
    if coefficients.shape[-1] < 2:
        raise ValueError(f"companion needs at least 2 coefficients, got {coefficients.aval}.")
    return _under_first_row(-coefficients[..., 1:] / coefficients[..., :1], 1)


def leslie(f: ArrayLike, s: ArrayLike) -> Array:
    """Return the population model with fecundities `f` in its first row and survival rates `s` below."""
    fecundity, survival = _vectors("leslie", f, s)
    if not 0 < survival.shape[-1] == fecundity.shape[-1] - 1:
        raise ValueError(
            f"leslie: s must be nonempty and one shorter than f, got {survival.aval} and {fecundity.aval}."
        )
    return _under_first_row(fecundity, as_row(padded(survival, -1, 0, 1), survival.dtype))


def fiedler(a: ArrayLike) -> Array:
    """Return the distances between all pairs of elements."""
    [x] = _vectors("fiedler", a)
    column, row = as_column(x, x.dtype), as_row(x, x.dtype)
    return (
        jnp.maximum(column, row) - jnp.minimum(column, row)
        if x.dtype in dtypes.UNSIGNED
        else abs(column - row)
    )


def fiedler_companion(a: ArrayLike) -> Array:
    """Return a matrix with five diagonals whose eigenvalues are the roots of a polynomial."""
    [coefficients] = _vectors("fiedler_companion", as_inexact("fiedler_companion", a))
    size = operator.index(coefficients.shape[-1]) - 1
    if size < 0:
        raise ValueError(f"fiedler_companion needs at least one coefficient, got {coefficients.aval}.")
    # Each entry names its value: 0, 1, or 2 and up for the monic polynomial's negated coefficients.
    names = np.zeros((size + 2, size + 2), np.int32)
    for row in range(0, size, 2):
        names[row, max(row - 1, 0)], names[row, row + 1], names[row, row + 2] = row + 2, row + 3, 1
        names[row + 1, max(row - 1, 0)] = 1
    first = coefficients[..., :1]
    values = [jnp.zeros_like(first), jnp.ones_like(first), -coefficients[..., 1:] / first]
    return jnp.concatenate(values, -1)[..., names[:size, :size]]


def _order(name: str, n: int) -> int:
    size = static_integer(name, "n", n)
    if size < 0:
        raise ValueError(f"{name}: n must not be negative, got {n}.")
    return size


def _constant(name: str, n: int, **options: Any) -> Array:
    """Return a matrix of floats that depends on no array, which SciPy can therefore build."""
    with np.errstate(over="ignore"):
        return jnp.asarray(
            getattr(importlib.import_module("scipy.linalg"), name)(
                operator.index(_order(name, n)), **options
            ),
            float,
        )


def hilbert(n: int) -> Array:
    """Return the matrix with 1 / (i + j + 1) at row i and column j."""
    counts = jnp.arange(_order("hilbert", n), dtype=float)
    return 1 / (counts[:, None] + counts[None, :] + 1)


def invhilbert(n: int) -> Array:
    """Return the inverse of the Hilbert matrix, from its closed form."""
    return _constant("invhilbert", n)


def helmert(n: int, full: bool = False) -> Array:
    """Return orthonormal rows of contrasts among `n` values, under the constant row if `full`."""
    return _constant("helmert", n, full=full)


def pascal(n: int, kind: str | None = None) -> Array:
    """Return binomial coefficients as a "symmetric", a "lower" or an "upper" matrix."""
    require_choice("pascal", "kind", kind, (None, "symmetric", "lower", "upper"))
    return _constant("pascal", n, kind=kind or "symmetric", exact=False)


def invpascal(n: int, kind: str | None = None) -> Array:
    """Return the inverse of `pascal(n, kind)`, from its closed form."""
    require_choice("invpascal", "kind", kind, (None, "symmetric", "lower", "upper"))
    return _constant("invpascal", n, kind=kind or "symmetric", exact=False)


def hadamard(n: int, dtype: Any = int) -> Array:
    """Return Sylvester's matrix of ±1 with orthogonal rows. `n` must be a power of 2."""
    if operator.index(_order("hadamard", n)).bit_count() != 1:
        raise ValueError(f"hadamard: n must be a positive power of 2; got {n}.")
    counts = jnp.arange(n)
    is_even = jnp.bitwise_count(counts[:, None] & counts[None, :]) % 2 == 0
    return jnp.astype(jnp.where(is_even, 1, -1), dtype)


def dft(n: int, scale: str | None = None, *, dtype: Any = None) -> Array:
    """Return the matrix of the discrete Fourier transform, divided by "n" or "sqrtn" if `scale` says so."""
    require_choice("dft", "scale", scale, (None, "sqrtn", "n"))
    if dtype is not None and not jnp.issubdtype(dtype, np.complexfloating):
        raise ValueError(f"dft: dtype must be a complex type, got {dtype}.")
    counts = np.arange(size := operator.index(_order("dft", n)))
    roots = np.exp(-2j * np.pi * counts / size) / {None: 1, "sqrtn": np.sqrt(size), "n": size}[scale]
    return jnp.asarray(roots[np.outer(counts, counts) % max(size, 1)], dtype)
