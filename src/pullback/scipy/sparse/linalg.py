"""Krylov solvers for `A x = b`, where vectors are pytrees and `A` is a matrix or a linear function.

Each stops once the residual's norm is at most `max(tol * norm(b), atol)`. `M` approximates `A`'s inverse.
Derivatives come from a further solve, not from the iterations, and are as accurate as both solves are.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

import pullback.numpy as jnp
from pullback.core import dtypes
from pullback.core.dimensions import smaller
from pullback.core.pytree import tree_leaves, tree_map, tree_structure
from pullback.core.values import Array
from pullback.lax.linalg import triangular_solve
from pullback.numpy.linalg.arguments import require_choice
from pullback.numpy.moments import squared_magnitude
from pullback.numpy.promotion import as_inexact
from pullback.transforms.control_flow import while_loop
from pullback.transforms.solves import custom_linear_solve

__all__ = ["bicgstab", "cg", "gmres"]

Operator = Callable[[Any], Any]


def _summed(function: Callable[..., Array], *trees: Any) -> Array:
    terms = tree_leaves(tree_map(lambda *leaves: function(*leaves).sum(), *trees))
    return sum(terms[1:], terms[0])  # type: ignore[no-any-return]


_inner = partial(_summed, lambda x, y: x.conj() * y)
_squared_norm = partial(_summed, squared_magnitude)


def _as_dtype(x: Array, dtype: dtypes.DType) -> Array:
    return (x if dtype in dtypes.COMPLEX else x.real).astype(dtype)  # type: ignore[no-any-return]


def _plus(x: Any, scale: Array, y: Any) -> Any:
    """Return `x + scale * y`, with the dtypes of `x`."""
    return tree_map(lambda u, v: u + _as_dtype(scale, u.dtype) * v.astype(u.dtype), x, y)


def _residual(operator: Operator, b: Any, x: Any) -> Any:
    return tree_map(jnp.subtract, b, operator(x))


def _goes_on(steps: Array, maxiter: Any, error: Array, allowed: Array) -> Any:
    # NaN ends the iteration, but only after one step has carried it into the solution.
    return (steps < maxiter) & ((error > allowed) | ((steps == 0) & jnp.isnan(error)))


def _conjugate_gradients(
    operator: Operator, b: Any, x: Any, precondition: Operator, allowed: Array, maxiter: Any
) -> Any:
    def measured(residual: Any) -> tuple[Any, Array, Array]:
        preconditioned, error = precondition(residual), _squared_norm(residual)
        return (
            preconditioned,
            error if preconditioned is residual else _inner(residual, preconditioned).real,
            error,
        )

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        steps, _, energy, x, residual, direction = state
        image = operator(direction)
        length = energy / _inner(direction, image).real
        x, residual = _plus(x, length, direction), _plus(residual, -length, image)
        preconditioned, new_energy, error = measured(residual)
        return (
            steps + 1,
            error,
            new_energy,
            x,
            residual,
            _plus(preconditioned, new_energy / energy, direction),
        )

    residual = _residual(operator, b, x)
    direction, energy, error = measured(residual)
    start = 0, error, energy, x, residual, direction
    return while_loop(lambda state: _goes_on(state[0], maxiter, state[1], allowed), step, start)[3]


def _stabilized_biconjugate_gradients(
    operator: Operator, b: Any, x: Any, precondition: Operator, allowed: Array, maxiter: Any
) -> Any:
    """Follow van der Vorst 1992. A breakdown, where a step would divide by zero, ends the iteration."""
    shadow = _residual(operator, b, x)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        steps, _, overlap, x, residual, direction = state
        first = precondition(direction)
        first_image = operator(first)
        length = overlap / _inner(shadow, first_image)
        halfway = _plus(residual, -length, first_image)
        second = precondition(halfway)
        second_image = operator(second)
        weight = _inner(second_image, halfway) / _squared_norm(second_image).astype(overlap.dtype)
        weight = jnp.where(_squared_norm(halfway) <= allowed, 0, weight)
        x, residual = _plus(_plus(x, length, first), weight, second), _plus(halfway, -weight, second_image)
        new_overlap = _inner(shadow, residual)
        direction = _plus(
            residual, new_overlap / overlap * length / weight, _plus(direction, -weight, first_image)
        )
        error = jnp.where((weight == 0) | (new_overlap == 0), 0, _squared_norm(residual))
        return steps + 1, error, new_overlap, x, residual, direction

    start = 0, _squared_norm(shadow), _inner(shadow, shadow), x, shadow, shadow
    return while_loop(lambda state: _goes_on(state[0], maxiter, state[1], allowed), step, start)[3]


def _least_residual(operator: Operator, residual: Array, restart: int, reduction: Any) -> Array:
    """Return the correction in a Krylov space that leaves the least residual (Saad and Schultz 1986).

    The space grows to `restart` vectors, or until the residual has shrunk by the factor `reduction`.
    """
    dtype, places = residual.dtype, jnp.arange(restart + 1)
    epsilon, norm = dtypes.epsilon(dtype), jnp.linalg.norm(residual).astype(dtype)

    def step(state: tuple[Any, ...]) -> tuple[Any, ...]:
        j, _, basis, rotation, triangle = state
        vector, column = operator(basis[j]), jnp.zeros(restart + 1, dtype)
        before = jnp.linalg.norm(vector)
        for _ in range(2):  # One pass of Gram and Schmidt's method can leave much of the basis in the vector.
            overlaps = (basis @ vector.conj()).conj()
            vector, column = vector - overlaps @ basis, column + overlaps
        length = jnp.linalg.norm(vector)
        length = jnp.where(length <= epsilon * before, 0, length).astype(dtype)
        basis = basis.at[j + 1].set(vector / jnp.where(length == 0, 1, length))
        # `rotation` is the product of the Givens rotations that make the Hessenberg matrix triangular.
        column = rotation @ column
        pivot = jnp.hypot(abs(column[j]), abs(length)).astype(dtype)
        is_singular = pivot == 0
        pivot = jnp.where(is_singular, 1, pivot)
        cosine, sine = column[j] / pivot, length / pivot
        upper, lower = rotation[j], rotation[j + 1]
        rotation = (
            rotation.at[j]
            .set(cosine.conj() * upper + sine * lower)
            .at[j + 1]
            .set(cosine * lower - sine * upper)
        )
        triangle = triangle.at[:, j].set(jnp.where(places == j, pivot, column))
        return j + 1, abs(rotation[j + 1, 0]), basis, rotation, triangle

    basis = jnp.zeros((restart + 1, residual.size), dtype).at[0].set(residual / norm)
    unit = jnp.eye(restart + 1, dtype=dtype)
    start = 0, jnp.ones_like(abs(norm)), basis, unit, unit
    size, _, basis, rotation, triangle = while_loop(
        lambda s: (s[0] < restart) & (s[1] > reduction), step, start
    )
    target = jnp.where(places < size, norm * rotation[:, 0], 0)
    return jnp.matmul(triangular_solve(triangle, target, left_side=True), basis)


def _restarted(
    operator: Operator,
    b: Any,
    x: Any,
    precondition: Operator,
    allowed: Array,
    maxiter: Any,
    *,
    restart: int,
    stops_early: bool,
) -> Any:
    leaves, tree = tree_leaves(x), tree_structure(x)
    dtype, ends = jnp.result_type(*leaves), list(accumulate(leaf.size for leaf in leaves))

    def flat(vector: Any) -> Array:
        return jnp.concatenate([leaf.ravel().astype(dtype) for leaf in tree_leaves(vector)])

    def unravel(vector: Array) -> Any:
        parts = zip(jnp.split(vector, ends[:-1]), leaves, strict=True)
        return tree.unflatten([_as_dtype(part, leaf.dtype).reshape(leaf.shape) for part, leaf in parts])

    def measured(x: Array) -> tuple[Array, Array, Array]:
        residual = _residual(operator, b, unravel(x))
        return _squared_norm(residual), x, flat(precondition(residual))

    def cycle(state: tuple[Any, ...]) -> tuple[Any, ...]:
        steps, error, x, residual = state
        reduction = jnp.sqrt(allowed / error) if stops_early else 0
        size = smaller(restart, x.size)
        correction = _least_residual(
            lambda v: flat(precondition(operator(unravel(v)))), residual, size, reduction
        )
        error, x, new_residual = measured(x + correction)
        # A cycle that gains nothing would be repeated exactly.
        has_gained = _squared_norm(new_residual) < _squared_norm(residual)
        return steps + 1, jnp.where(has_gained, error, 0), x, new_residual

    def goes_on(state: tuple[Any, ...]) -> Any:
        return _goes_on(state[0], maxiter, state[1], allowed) & (state[3] != 0).any()

    return unravel(while_loop(goes_on, cycle, (0, *measured(flat(x))))[2])


def _as_operator(name: str, parameter: str, operator: Any) -> Operator:
    if callable(operator):
        return operator  # type: ignore[no-any-return]
    if not hasattr(operator, "__matmul__"):
        raise TypeError(
            f"{name}: the linear operator {parameter} must be a function or a matrix, got {operator!r}."
        )
    if isinstance(operator, np.ndarray):
        operator = jnp.asarray(operator)
    if hasattr(operator, "shape") and (len(operator.shape) != 2 or operator.shape[0] != operator.shape[1]):
        raise ValueError(
            f"{name}: the operator {parameter} must be a square matrix, but has shape {operator.shape}."
        )
    return lambda x: operator @ x


def _solve(
    name: str,
    iterate: Callable[..., Any],
    matrix: Any,
    b: Any,
    x0: Any,
    tol: Any,
    atol: Any,
    maxiter: Any,
    inverse: Any,
) -> Any:
    operator = _as_operator(name, "A", matrix)
    precondition = (lambda x: x) if inverse is None else _as_operator(name, "M", inverse)
    b = tree_map(lambda leaf: (x := as_inexact(name, leaf)).astype(x.dtype), b)
    x0 = tree_map(jnp.zeros_like, b) if x0 is None else x0
    if tree_structure(x0) != tree_structure(b):
        raise ValueError(
            f"{name}: x0 and b differ in tree structure: {tree_structure(x0)} vs {tree_structure(b)}."
        )
    guessed, given = ([jnp.shape(leaf) for leaf in tree_leaves(tree)] for tree in (x0, b))
    if guessed != given:
        raise ValueError(f"{name}: arrays in x0 and b must have matching shapes: {guessed} vs {given}.")
    x0 = tree_map(lambda guess, leaf: jnp.asarray(guess, leaf.dtype), x0, b)
    size = sum(leaf.size for leaf in tree_leaves(b))
    if not size:
        return b

    def solve(operator: Operator, b: Any) -> Any:
        allowed = jnp.maximum(jnp.square(tol) * _squared_norm(b), jnp.square(atol))
        return iterate(operator, b, x0, precondition, allowed, 10 * size if maxiter is None else maxiter)

    is_symmetric = name == "cg" and not any(leaf.dtype in dtypes.COMPLEX for leaf in tree_leaves(b))
    return custom_linear_solve(operator, b, solve, solve, symmetric=is_symmetric)


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    """Solve a Hermitian positive definite system by conjugate gradients. Return the solution and None."""
    return _solve("cg", _conjugate_gradients, A, b, x0, tol, atol, maxiter, M), None


def bicgstab(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, None]:
    """Solve a general system by stabilized biconjugate gradients. Return the solution and None."""
    return _solve("bicgstab", _stabilized_biconjugate_gradients, A, b, x0, tol, atol, maxiter, M), None


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    tol: float = 1e-5,
    atol: float = 0.0,
    restart: int = 20,
    maxiter: int | None = None,
    M: Any = None,
    solve_method: str = "batched",
) -> tuple[Any, Array]:
    """Solve a general system in up to `maxiter` cycles. Return the solution, and -1 if it has NaN, else 0.

    A "batched" cycle takes `restart` steps, and an "incremental" one ends as soon as the residual is small.
    """
    require_choice("gmres", "solve_method", solve_method, ("batched", "incremental"))
    if restart < 1:
        raise ValueError(f"gmres: restart must be at least 1, got {restart}.")
    iterate = partial(_restarted, restart=restart, stops_early=solve_method == "incremental")
    x = _solve("gmres", iterate, A, b, x0, tol, atol, maxiter, M)
    return x, jnp.where(_summed(jnp.isnan, x) > 0, -1, 0)
