"""The Krylov solvers against direct solves and SciPy's iterates."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse.linalg
from linalg_table import draw

import pullback
import pullback.numpy as jnp
from pullback import grad, jit, vmap
from pullback.scipy.sparse.linalg import bicgstab, cg, gmres

SOLVERS = {
    "cg": cg,
    "bicgstab": bicgstab,
    "gmres-batched": partial(gmres, restart=5),
    "gmres-incremental": partial(gmres, solve_method="incremental"),
}
each_solver = pytest.mark.parametrize("name", SOLVERS)


@pytest.fixture(autouse=True)
def every_dtype():
    with pullback.enable_x64(True):
        yield


def system(name, dtype="float64", size=12):
    rng = np.random.default_rng(0)
    kinds = "definite" if name == "cg" else "dominant", "vector"
    return [draw(kind, size, rng, "complex" in dtype).astype(dtype) for kind in kinds]


@each_solver
@pytest.mark.parametrize(("dtype", "tol"), [("float32", 1e-5), ("complex128", 1e-11)])
def test_preconditioned_solution_meets_the_tolerance(name, dtype, tol):
    a, b = system(name, dtype)
    # The scale of a preconditioner must not affect when the iteration stops.
    jacobi = np.diag(1e-6 / np.diag(a).real).astype(dtype)
    x, info = SOLVERS[name](a, b, b, tol=tol, M=jacobi)
    assert x.dtype == dtype and info == (0 if "gmres" in name else None)
    assert np.linalg.norm(a @ np.asarray(x) - b) <= 1.5 * tol * np.linalg.norm(b)


@pytest.mark.parametrize(("name", "options"), [("cg", {}), ("bicgstab", {}), ("gmres", {"restart": 3})])
def test_early_iterates_are_those_of_scipy(name, options):
    a, b = system(name)
    expected = getattr(scipy.sparse.linalg, name)(a, b, maxiter=2, rtol=0, **options)[0]
    solver = getattr(pullback.scipy.sparse.linalg, name)
    np.testing.assert_allclose(solver(a, b, maxiter=2, tol=0, **options)[0], expected, 1e-9)


@each_solver
def test_pytrees_of_mixed_dtypes(name):
    b = {"u": jnp.ones((2, 2), "float32"), "v": (3.0 + 1j, jnp.arange(2))}
    x = SOLVERS[name](lambda x: {"u": 2 * x["u"], "v": (4 * x["v"][0], 5 * x["v"][1])}, b)[0]
    assert x["u"].dtype == "float32"
    np.testing.assert_allclose(
        [*x["u"].ravel(), x["v"][0], *x["v"][1]], [0.5] * 4 + [0.75 + 0.25j, 0, 0.2], 1e-4
    )


@each_solver
def test_a_batch_with_an_exact_a_zero_and_a_nan_member(name):
    rights = np.array([[1.0, 2, 3], [0, 0, 0], [1, np.nan, 1]])
    x, info = jit(vmap(lambda b: SOLVERS[name](lambda x: 2 * x, b, tol=0)))(rights)
    np.testing.assert_allclose(x[:2], rights[:2] / 2, 1e-14)
    assert np.isnan(x[2, 1]) and (info is None or list(info) == [0, 0, -1])


@each_solver
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradient_is_that_of_a_direct_solve(name, dtype):
    def gradient(solve):
        return grad(lambda a, b: jnp.sum(abs(solve(a, b) - 1) ** 2), (0, 1))

    a, b = system(name, dtype, 6)
    found = jit(gradient(lambda a, b: SOLVERS[name](lambda x: a @ x, b, tol=1e-12)[0]))(a, b)
    for x, y in zip(found, gradient(jnp.linalg.solve)(a, b)):
        np.testing.assert_allclose(x, y, 1e-8, 1e-10)


def test_a_good_guess_is_kept():
    a, b = system("cg")
    np.testing.assert_array_equal(cg(a, b, b, atol=1e3)[0], b)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: cg(np.ones((3, 2)), np.ones(3)), ValueError, "square matrix"),
        (lambda: cg(3, np.ones(3)), TypeError, "function or a matrix"),
        (lambda: bicgstab(np.eye(3), np.ones(3), np.ones(2)), ValueError, "matching shapes"),
        (lambda: gmres(np.eye(3), np.ones(3), (np.ones(3),)), ValueError, "tree structure"),
        (lambda: gmres(np.eye(3), np.ones(3), solve_method="qr"), ValueError, "solve_method='qr'"),
        (lambda: gmres(np.eye(3), np.ones(3), restart=0), ValueError, "at least 1"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
