"""The Schur form, and the matrix functions and equations that it reduces to triangular systems."""

from collections.abc import Callable
from math import inf, nan
from typing import Any

import pullback.numpy as jnp
from pullback.core import dtypes
from pullback.core.dimensions import at_most
from pullback.core.values import Array, ArrayLike
from pullback.lax import linalg
from pullback.lax.linalg.matrices import (
    adjoint,
    as_column,
    as_row,
    diagonal_of,
    heights,
    padded,
    real_part,
    upper_triangle,
)
from pullback.numpy.linalg.arguments import as_floats, as_square, broadcast_stacks, require_choice
from pullback.primitives.elementwise import convert, select
from pullback.transforms.control_flow import fori_loop

__all__ = ["funm", "rsf2csf", "schur", "solve_sylvester", "sqrtm"]

# Two computed eigenvalues that are this close may well be equal.
_EIGENVALUE_ULPS = 16


def _as_complex(x: Array) -> Array:
    return convert(x, dtypes.complex_dtype(x.dtype))


def _with_diagonal(x: Array, diagonal: Array) -> Array:
    return select(heights(x.shape) == 0, as_column(diagonal, x.dtype), x)


def schur(a: ArrayLike, output: str = "real") -> list[Array]:
    """Return T and the unitary Z for which `a` is Z T Zᴴ. A "real" T may have 2 x 2 blocks."""
    require_choice("schur", "output", output, ("real", "complex"))
    x = as_square("schur", a)
    return linalg.schur(_as_complex(x) if output == "complex" else x)


def rsf2csf(T: ArrayLike, Z: ArrayLike, check_finite: bool = True) -> tuple[Array, Array]:
    """Turn a real Schur form and its basis into a complex one, which is triangular."""
    form, basis = map(_as_complex, as_floats("rsf2csf", as_square("rsf2csf", T), as_square("rsf2csf", Z)))
    if form.shape != basis.shape:
        raise ValueError(f"rsf2csf: T and Z must have the same shape, got {form.shape} and {basis.shape}.")
    if at_most(form.shape[-1], 1):
        return form, basis
    d, above, below = (jnp.diagonal(form, offset, -2, -1) for offset in (0, 1, -1))
    is_block = abs(below) > dtypes.epsilon(form.dtype) * (abs(d[..., :-1]) + abs(d[..., 1:]))
    # An eigenvector of each block is (lead, below). The blocks are disjoint, so all can be rotated at once.
    half_gap = (d[..., :-1] - d[..., 1:]) / 2
    root = jnp.sqrt(half_gap * half_gap + above * below)
    lead = half_gap + select(root.imag < 0, -root, root)
    length = convert(select(is_block, jnp.hypot(abs(lead), abs(below)), 1), form.dtype)
    cosine, sine = (select(is_block, x / length, 0) for x in (lead, below))
    as_first, as_second = padded(is_block, -1, 0, 1), padded(is_block, -1, 1, 0)
    own = select(as_first, padded(cosine, -1, 0, 1), select(as_second, padded(cosine.conj(), -1, 1, 0), 1))

    def rotated(x: Array) -> Array:
        from_next = padded(x[..., 1:] * as_row(sine, x.dtype), -1, 0, 1)
        from_previous = padded(x[..., :-1] * as_row(sine.conj(), x.dtype), -1, 1, 0)
        return x * as_row(own, x.dtype) + from_next - from_previous

    return upper_triangle(adjoint(rotated(adjoint(rotated(form))))), rotated(basis)


def _by_columns(start: Array, column: Callable[[Array, Array], Array]) -> Array:
    """Replace each column `j` in turn by `column(j, matrix)`."""
    if not start.size:
        return start
    return fori_loop(0, start.shape[-1], lambda j, x: x.at[..., j].set(column(j, x)), start)  # type: ignore[no-any-return]


def _solve_leading(j: Array, upper: Array, diagonal: Array, b: Array) -> Array:
    """Solve with the first `j` rows and columns of a triangle under another diagonal; the rest is 0."""
    inside = jnp.arange(b.shape[-1]).reshape((1,) * (b.ndim - 1) + (-1,)) < j
    system = _with_diagonal(upper, select(inside & (diagonal != 0), diagonal, 1))
    return linalg.triangular_solve(system, select(inside, b, 0), left_side=True)


def sqrtm(A: ArrayLike, blocksize: int = 1) -> Array:
    """Return the principal square roots, which are complex. Every `blocksize` gives the same root."""
    form, basis = schur(as_square("sqrtm", A), "complex")
    roots = jnp.sqrt(diagonal_of(form))

    def column(j: Array, root: Array) -> Array:
        # Björck and Hammarling 1983: (U + u_jj) u = t, over the rows above the diagonal.
        sums = roots + roots[..., j, None]
        solution = _solve_leading(j, root, sums, form[..., j])
        return root[..., j] + select((sums == 0) & (solution != 0), inf, solution)

    return basis @ _by_columns(_with_diagonal(jnp.zeros_like(form), roots), column) @ adjoint(basis)


def funm(A: ArrayLike, func: Callable[[Array], Array], disp: bool = True) -> Any:
    """Extend an elementwise function of eigenvalues to a matrix. Without `disp`, also estimate the error.

    This is Parlett's recurrence, which is inaccurate where eigenvalues are close.
    """
    x = as_square("funm", A)
    if x.ndim != 2:
        raise ValueError(f"funm: expected one square matrix, got {x.aval}. Use vmap for a stack.")
    form, basis = schur(x)
    form, basis = rsf2csf(form, basis)
    values = diagonal_of(form)
    images = convert(jnp.asarray(func(values)), form.dtype)

    def column(j: Array, image: Array) -> Array:
        # The image commutes with the form: (T - t_jj) f = F t - f_jj t, over the rows above the diagonal.
        above = select(jnp.arange(values.size) < j, form[:, j], 0)
        return image[:, j] + _solve_leading(j, form, values - values[j], image @ above - images[j] * above)

    result = basis @ _by_columns(jnp.diag(images), column) @ adjoint(basis)
    if disp:
        return result
    epsilon, gaps = dtypes.epsilon(form.dtype), abs(values[:, None] - values)
    closest = jnp.minimum(select(heights(gaps.shape) > 0, gaps, inf).min(initial=inf), abs(values[:1]).sum())
    coupling = jnp.linalg.norm(upper_triangle(form, strict=True), 1)
    error = (epsilon / select(closest == 0, epsilon, closest) * coupling).clip(epsilon, 1)
    return result, select(jnp.isinf(result).any(), inf, error)


def solve_sylvester(
    A: ArrayLike, B: ArrayLike, C: ArrayLike, *, method: str = "schur", tol: float = 1e-8
) -> Array:
    """Solve `A @ X + X @ B = C`. It is NaN if eigenvalues of A and B cancel to within `tol` or rounding."""
    require_choice("solve_sylvester", "method", method, ("schur", "eigen"))
    a, b, c = broadcast_stacks("solve_sylvester", *as_floats("solve_sylvester", A, B, C))
    if a.shape[-2:] + b.shape[-2:] != (c.shape[-2],) * 2 + (c.shape[-1],) * 2:
        raise ValueError(
            "solve_sylvester: A, B and C must be m x m, n x n and m x n, "
            f"got {a.shape}, {b.shape} and {c.shape}."
        )
    if method == "eigen":
        (left_values, u), (right_values, v) = jnp.linalg.eig(a), jnp.linalg.eig(b)
        sums = as_column(left_values, u.dtype) + as_row(right_values, u.dtype)
        x = u @ (jnp.linalg.solve(u, _as_complex(c) @ v) / sums) @ jnp.linalg.inv(v)
    else:  # Bartels and Stewart 1972.
        (left, u), (right, v) = schur(a, "complex"), schur(b, "complex")
        left_values, right_values = diagonal_of(left), diagonal_of(right)
        sums = as_column(left_values, u.dtype) + as_row(right_values, u.dtype)
        coupling = upper_triangle(right, strict=True)

        def column(j: Array, y: Array) -> Array:
            rest = y[..., j] - jnp.matvec(y, coupling[..., j])
            return linalg.triangular_solve(_with_diagonal(left, sums[..., j]), rest, left_side=True)

        x = u @ _by_columns(adjoint(u) @ _as_complex(c) @ v, column) @ adjoint(v)
    noise = _EIGENVALUE_ULPS * dtypes.epsilon(x.dtype) * abs(as_column(left_values, x.dtype))
    is_singular = (abs(sums) < jnp.maximum(tol, noise)).any((-2, -1), keepdims=True)
    return select(is_singular, nan, x if c.dtype is x.dtype else real_part(x))
