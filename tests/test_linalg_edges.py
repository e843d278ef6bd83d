"""Linear algebra on singular, empty, huge and malformed input, and the routes that only some calls take."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
from call_checks import assert_steady
from linalg_table import ROWS, draw

import pullback
import pullback.numpy as jnp
import pullback.scipy.linalg as sla
from pullback import grad, hessian, jit, lax, vmap
from pullback.numpy import linalg as la
from pullback.runtime import hot
from pullback.tree_util import tree_leaves

RNG = np.random.default_rng(0)
A, TALL, V = (np.random.default_rng(1).normal(size=shape).astype("f") for shape in [(3, 3), (3, 2), 3])


def both(function, *args):
    return function(*args), jit(function)(*args)


@pytest.mark.parametrize("size", [3, 9])
@pytest.mark.parametrize("pivot", [-1, 0])
def test_cholesky_fails_with_a_triangle_of_nan_for_that_member_alone(size, pivot):
    stack = np.stack([np.eye(size, dtype="f")] * 2)
    stack[1, size // 2, size // 2] = pivot
    for factors in both(la.cholesky, stack):
        np.testing.assert_array_equal(factors, [np.eye(size), np.where(np.tri(size), np.nan, 0)])


@pytest.mark.parametrize("function", [la.eig, la.eigh, la.svd, la.svdvals, la.pinv, sla.schur, sla.expm])
def test_a_member_that_is_not_finite_gives_nan(function):
    stack = np.stack([A + A.T] * 3)
    stack[1, 1, 0], stack[2, 2, 2] = np.nan, np.inf
    for results in both(function, stack):
        for x in map(np.asarray, tree_leaves(results)):
            assert np.isfinite(x[0]).all() and np.isnan(x[1:]).all()


@pytest.mark.parametrize("size", [2, 3, 10])
def test_singular_matrices(size):
    def results(a):
        return la.solve(a, jnp.arange(size) + 1.0), la.det(a), la.slogdet(a), la.cond(a, 1), la.matrix_rank(a)

    for solution, determinant, logarithm, condition, rank in both(results, np.ones((size, size), "f")):
        assert not np.isfinite(solution).all()
        assert (determinant, *logarithm, condition, rank) == (0, 0, -np.inf, np.inf, 1)


def test_a_singular_tridiagonal_system_gives_nan_unless_perturbed():
    zeros, d = np.zeros(3, "f"), np.float32([0, 1, 2])
    assert np.isnan(lax.linalg.tridiagonal_solve(zeros, d, zeros, TALL)).all()
    solution = lax.linalg.tridiagonal_solve(zeros, d, zeros, TALL, perturb_singular=True)
    np.testing.assert_allclose(solution, TALL / np.float32([[2**-22], [1], [2]]), 1e-6)


def cofactors(a):
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(len(a))] for i in range(len(a))]
    return np.linalg.det(minors) * (-1) ** np.add.outer(range(len(a)), range(len(a)))


@pytest.mark.parametrize(
    "a",
    [
        np.diag([0.0, 2, 3, 4]),
        np.eye(4, k=1),
        np.zeros((4, 4)),
        np.eye(3, k=-1),
        np.ones((3, 3)),
        np.eye(10, k=1),
    ],
)
def test_gradient_of_a_singular_determinant(a):
    for gradient in both(grad(la.det), a):
        np.testing.assert_allclose(gradient, cofactors(a), atol=1e-6)


@pytest.mark.parametrize(
    "function",
    [
        lambda a: la.solve(a, a[0] ** 2).sum(),
        lambda a: sla.solve(a @ a.T, a[0], assume_a="pos").sum(),
        lambda a: la.slogdet(a)[1],
        lambda a: la.pinv(a[:, :3]).sum(),
        lambda a: (la.eigh(a)[1][0] ** 2 * jnp.arange(4)).sum(),
        lambda a: (la.svd(a)[0][0] ** 2 * jnp.arange(4)).sum(),
        la.det,
    ],
)
def test_second_derivatives(function):
    a, direction = (draw("square", 4, np.random.default_rng(seed), False) for seed in (0, 1))
    with pullback.enable_x64(True):
        estimate = (grad(function)(a + 1e-6 * direction) - grad(function)(a - 1e-6 * direction)) / 2e-6
        np.testing.assert_allclose(np.tensordot(hessian(function)(a), direction), estimate, 1e-5, 1e-6)


def test_derivatives_where_singular_values_coincide():
    for function, expected in [
        (la.pinv, -A),
        (lambda a: sla.polar(a)[0], (A - A.T) / 2),
        (sla.expm, np.e * A),
    ]:
        np.testing.assert_allclose(pullback.jvp(function, (jnp.eye(3),), (A,))[1], expected, atol=1e-5)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_unrolled_factorizations_neither_overflow_nor_vanish(scale):
    (q, r), inverse = jit(lambda a: (la.qr(a), la.inv(a)))(A * scale)
    np.testing.assert_allclose(q @ r / scale, A, atol=1e-5)
    np.testing.assert_allclose(inverse * scale, np.linalg.inv(A), 1e-4)


@pytest.mark.parametrize(("count", "size"), [(67, 12), (1030, 3), (2, 40)])
def test_long_stacks_and_large_matrices(count, size):
    a = (RNG.normal(size=(count, size, size)) / 4 + np.roll(np.eye(size), 1, 0) * size).astype("f")

    def function(library, a):
        return library.solve(a, a[..., :2] ** 2 / size), library.inv(a), library.cholesky(a @ a.mT)

    for results in both(lambda a: function(la, a), jnp.asarray(a)):
        for x, y in zip(results, function(np.linalg, a)):
            np.testing.assert_allclose(x, y, 1e-4, 1e-4)


def test_gradient_through_solves_in_a_scan():
    def total(loop, a):
        def step(x, b):
            return la.solve(a + jnp.diag(x * x), b), la.slogdet(a + jnp.outer(x, x))[1]

        return loop(step, jnp.ones(3), TALL.T)[1].sum()

    def in_python(step, x, bs):
        return None, jnp.stack([step(x, bs[0])[1], step(step(x, bs[0])[0], bs[1])[1]])

    np.testing.assert_allclose(
        jit(grad(lambda a: total(lax.scan, a)))(A), grad(lambda a: total(in_python, a))(A), 1e-3
    )


def test_one_matrix_is_factored_once_for_a_batch_of_vectors():
    jaxpr = pullback.make_jaxpr(vmap(lambda b: la.solve(A, b)))(np.ones((7, 3), "f"))
    assert [eqn.invars[1].aval.shape for eqn in jaxpr.eqns if eqn.primitive.name == "lu_solve"] == [(3, 3)]


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0), (3, 0), (0, 3)])
def test_empty_matrices(shape):
    def results(library, a):
        found = [library.qr(a, "complete"), library.qr(a), library.svd(a), library.pinv(a)]
        if shape[-1] == shape[-2]:
            found += [
                f(a) for f in (library.inv, library.det, library.slogdet, library.cholesky, library.eigh)
            ]
            found += [library.solve(a, a), library.eigvals(a)]
        return tree_leaves(found)

    a = np.zeros(shape, "f")
    for found in both(lambda a: results(la, a), a):
        for x, y in zip(found, results(np.linalg, a), strict=True):
            assert x.shape == y.shape and (np.asarray(x) == y).all()


def test_pivots_out_of_range_are_clamped():
    for size in (3, 12):
        pivots = np.int32([10**9, -5, *range(2, size)])
        for order in both(lambda pivots: lax.linalg.lu_pivots_to_permutation(pivots, len(pivots)), pivots):
            assert list(order) == [1, size - 1, *range(2, size - 1), 0]


@pytest.mark.parametrize("row", [row for row in ROWS if row.differentiable][::3], ids=lambda row: row.name)
def test_a_repeated_eager_call_gives_the_same_bits(row):
    arrays = [jnp.asarray(draw(kind, 4, RNG, False)) for kind in row.operands.split()]
    assert_steady(lambda: row.ours(*arrays))


@pytest.mark.parametrize(("function", "size"), [(la.inv, 23), (lax.linalg.lu, 29)])
def test_a_hot_factorization_is_compiled(function, size):
    x = jnp.asarray(RNG.normal(size=(size, size)).astype("f"))
    with mock.patch.object(hot, "Code", wraps=hot.Code) as compiler:
        assert_steady(lambda: function(x))
    assert compiler.called


def test_matrix_functions_at_their_limits():
    assert np.isnan(sla.expm(A * 1e7)).all() and np.isnan(sla.expm(A * 100, max_squarings=1)).all()
    assert np.isnan(sla.solve_sylvester(A, -A, A)).all()
    np.testing.assert_array_equal(sla.sqrtm(jnp.diag(jnp.array([0, 0, 4]))), np.diag([0, 0, 2]))
    assert not np.isfinite(sla.sqrtm(jnp.eye(2, k=1))).all()
    assert sla.funm(A, jnp.exp, disp=False)[1] < 1e-5
    rough = sla.polar(A, max_iterations=1)[0]
    assert abs(rough - scipy.linalg.polar(A)[0]).max() > 1e-3


def test_integers_are_promoted_and_halves_are_widened():
    assert la.inv(np.eye(2, dtype=int)).dtype == la.eigh(np.eye(2, dtype=bool))[0].dtype == np.float32
    assert (
        la.det(A.astype("e")).dtype == sla.solve_triangular(A.astype("e"), V.astype("e")).dtype == np.float16
    )


def test_residuals_as_numpy_gives_them():
    assert la.lstsq(TALL, V, numpy_resid=True)[1].shape == (1,)
    assert la.lstsq(TALL.T, V[:2], numpy_resid=True)[1].shape == (0,)


def test_deprecated_calls_warn():
    with pytest.warns(FutureWarning, match="batched 1D solves"):
        assert sla.solve_triangular(np.stack([A] * 2), TALL.T).shape == (2, 3)
    with pytest.warns(DeprecationWarning, match="reduced"):
        assert la.qr(TALL, "full").Q.shape == (3, 2)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: la.cholesky(TALL), ValueError, r"cholesky must have shape \[..., n, n\]"),
        (lambda: la.inv(V), ValueError, "inv must have shape"),
        (lambda: la.solve(A, V[:2]), ValueError, "needs 3 rows"),
        (lambda: la.solve(A[None], np.ones((4, 3))), ValueError, "stack of vectors"),
        (lambda: la.svd(V), TypeError, "rank at least 2"),
        (lambda: la.inv(A.astype("e")), TypeError, "does not accept dtype float16"),
        (lambda: la.qr(A, "thin"), ValueError, "mode 'thin'"),
        (lambda: la.eigh(A, "X"), ValueError, "UPLO"),
        (lambda: la.slogdet(A, method="svd"), ValueError, "method 'svd'"),
        (lambda: la.pinv(A, 1, rcond=1), ValueError, "only one"),
        (lambda: la.matrix_power(TALL, 2), TypeError, "square"),
        (lambda: la.lstsq(A, V[:2]), ValueError, "Leading dimensions"),
        (lambda: la.cond(TALL, 1), ValueError, "p=1"),
        (lambda: la.multi_dot([TALL, A]), ValueError, "inner size"),
        (lambda: la.cross(V[:2], V[:2]), ValueError, "3-dimensional"),
        (lambda: la.tensorinv(A), ValueError, "ind=2"),
        (lambda: lax.linalg.triangular_solve(A[None], np.stack([A, A])), ValueError, "batch dimensions"),
        (lambda: lax.linalg.triangular_solve(A, TALL), ValueError, "as many columns"),
        (lambda: lax.linalg.householder_product(TALL.T, V[:2]), ValueError, "no more columns"),
        (lambda: lax.linalg.schur(A, sort_eig_vals=True), NotImplementedError, "cannot sort"),
        (lambda: grad(lambda a: la.eig(a)[1].real.sum())(A), NotImplementedError, "enable_eigvec_derivs"),
        (lambda: grad(lambda a: la.svd(a)[0].sum())(TALL), NotImplementedError, "full_matrices=False"),
        (
            lambda: jit(la.cholesky).lower(pullback.ShapeDtypeStruct((50000, 50000), "f")).compile(),
            ValueError,
            "32-bit",
        ),
        (lambda: sla.solve(A, V, assume_a="banded"), ValueError, "assume_a='banded'"),
        (lambda: sla.eigh_tridiagonal(V, V), ValueError, "one element shorter"),
        (lambda: sla.eigh_tridiagonal(V, V[1:], select="v"), NotImplementedError, "select='i'"),
        (lambda: sla.solve_sylvester(A, A, TALL), ValueError, "m x n"),
        (lambda: sla.block_diag(A[None]), ValueError, "at most 2"),
        (lambda: sla.hadamard(3), ValueError, "power of 2"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_lapack_loads_without_scipy_linalg_and_leaves_it_importable():
    program = """
import sys, pullback.numpy as jnp
assert jnp.linalg.svdvals(jnp.eye(2))[0] == 1 and "scipy.linalg" not in sys.modules
import scipy.linalg.cython_lapack
assert scipy.linalg.cython_lapack.__pyx_capi__ and scipy.linalg.det([[2.0]]) == 2
"""
    subprocess.run([sys.executable, "-c", program], check=True)
