"""`scipy.optimize.minimize`, on problems whose minima are known."""

import numpy as np
import pytest

import pullback
from pullback import jit, vmap
from pullback import numpy as jnp
from pullback.scipy.optimize import minimize

LIMITED = "l-bfgs-experimental-do-not-rely-on-this"


def rosenbrock(x, floor=0.0):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2) + floor


@pytest.mark.parametrize("method", ["BFGS", LIMITED])
@pytest.mark.parametrize("wide", [False, True])
def test_rosenbrock(method, wide):
    with pullback.enable_x64(wide):
        result = minimize(rosenbrock, jnp.zeros(5), (3.0 * wide,), method=method, tol=1e-6 if wide else 1e-3)
    assert result.success and result.status == 0 and result.nit < result.nfev < 100
    np.testing.assert_allclose(result.x, 1, atol=1e-3)
    np.testing.assert_allclose(result.fun, 3 * wide, atol=1e-6)


def test_a_batch_of_problems_with_a_barrier():
    barrier = lambda x, target: jnp.sum(x - target * jnp.log(x))
    targets = np.array([[0.01, 2], [5, 300], [1, 1]], np.float32)
    result = jit(vmap(lambda target: minimize(barrier, jnp.ones(2), (target,), method="BFGS")))(targets)
    assert result.success.all() and result.nit[2] == 0
    np.testing.assert_allclose(result.x, targets, 1e-4)


def test_the_inverse_hessian_of_a_parabola():
    result = minimize(lambda x: 2 * jnp.sum((x - 3) ** 2), np.zeros(1), method="BFGS")
    np.testing.assert_allclose(result.hess_inv, [[0.25]], 1e-5)


@pytest.mark.parametrize(
    ("objective", "options", "status"),
    [(rosenbrock, {"maxiter": 2}, 1), (lambda x: jnp.sum(x) * np.nan, {}, 3), (jnp.sum, {}, 5)],
)
def test_failures_have_a_status(objective, options, status):
    result = minimize(objective, jnp.zeros(2), method="BFGS", options=options)
    assert not result.success and result.status == status and np.isfinite(result.x).all()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"method": "CG"}, ValueError, "'CG' is not recognized"),
        ({"options": {"xtol": 1}}, TypeError, "no options .'xtol'"),
        ({"args": 1.0}, TypeError, "args must be a tuple"),
        ({"x0": np.zeros((2, 2))}, ValueError, "Pass a vector"),
    ],
)
def test_errors_name_the_call(changes, error, message):
    with pytest.raises(error, match=f"minimize: .*{message}"):
        minimize(rosenbrock, **{"x0": np.zeros(2), "method": "BFGS", **changes})
