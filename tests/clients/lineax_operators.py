"""lineax: structured and matrix-free operators, iterative and least-squares solvers, and derivatives."""

import jax
import jax.numpy as jnp
import lineax as lx
import numpy as np

jax.config.update("jax_enable_x64", True)
rng = np.random.default_rng(0)
matrix, tall, vector = rng.normal(size=(6, 6)) + 5 * np.eye(6), rng.normal(size=(6, 3)), rng.normal(size=6)
vector = jnp.asarray(vector)


def check(operator, solver, dense):
    found = lx.linear_solve(operator, vector, solver).value
    np.testing.assert_allclose(found, np.linalg.lstsq(dense, vector)[0], atol=1e-7)


bands = [jnp.diag(matrix, offset) for offset in (0, -1, 1)]
check(lx.TridiagonalLinearOperator(*bands), lx.Tridiagonal(), np.triu(np.tril(matrix, 1), -1))
check(lx.MatrixLinearOperator(jnp.triu(matrix), lx.upper_triangular_tag), lx.Triangular(), np.triu(matrix))
for solver in (lx.QR(), lx.SVD(), lx.Normal(lx.Cholesky()), lx.LSMR(1e-10, 1e-10)):
    check(lx.MatrixLinearOperator(jnp.asarray(tall)), solver, tall)
free = lx.FunctionLinearOperator(lambda x: jnp.asarray(matrix) @ x, jax.eval_shape(lambda: vector))
check(free, lx.GMRES(1e-10, 1e-10), matrix)
check(free.T, lx.BiCGStab(1e-10, 1e-10), matrix.T)
jacobian = lx.JacobianLinearOperator(lambda x, _: matrix @ jnp.tanh(x), jnp.zeros(6))
check(jacobian, lx.AutoLinearSolver(well_posed=True), matrix)


def total(shift, solve):
    return solve(matrix + shift * jnp.eye(6), vector).sum()


def with_lineax(matrix, vector):
    return lx.linear_solve(lx.MatrixLinearOperator(matrix), vector).value


shifts = np.array([0.0, 1.5])
curvatures = jax.vmap(jax.hessian(total), (0, None))(shifts, with_lineax)
inverses = np.linalg.inv(matrix + shifts[:, None, None] * np.eye(6))
np.testing.assert_allclose(curvatures, 2 * (inverses @ inverses @ inverses @ np.asarray(vector)).sum(1))

singular = lx.linear_solve(lx.MatrixLinearOperator(jnp.zeros((6, 6))), vector, lx.LU(), throw=False)
assert singular.result == lx.RESULTS.singular
print("ok")
