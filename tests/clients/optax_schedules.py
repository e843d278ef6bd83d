"""optax: masks, accumulation, injected hyperparameters, L-BFGS with a line search, projections and losses."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import scipy.optimize
import scipy.special


def rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


solver = optax.lbfgs()
value_and_grad = optax.value_and_grad_from_state(rosenbrock)


def step(carry):
    x, state = carry
    value, grad = value_and_grad(x, state=state)
    updates, state = solver.update(grad, state, x, value=value, grad=grad, value_fn=rosenbrock)
    return optax.apply_updates(x, updates), state


def unfinished(carry):
    count, grad = (optax.tree.get(carry[1], name) for name in ("count", "grad"))
    return (count == 0) | ((count < 200) & (optax.tree.norm(grad) > 1e-4))


start = jnp.zeros(6)
minimum, _ = jax.lax.while_loop(unfinished, step, (start, solver.init(start)))
np.testing.assert_allclose(minimum, 1, atol=1e-3)

params = {"frozen": jnp.ones(2), "trained": jnp.ones(2)}
sgd = optax.inject_hyperparams(optax.sgd)(learning_rate=optax.piecewise_constant_schedule(0.5, {1: 0.1}))
partitioned = optax.partition(
    {"frozen": optax.set_to_zero(), "trained": sgd}, {name: name for name in params}
)
optimizer = optax.apply_if_finite(optax.MultiSteps(partitioned, every_k_schedule=2), 3)
state = optimizer.init(params)
for slope in (1.0, np.nan, 3.0, 10.0, 30.0):
    updates, state = jax.jit(optimizer.update)(optax.tree.full_like(params, slope), state, params)
    params = optax.apply_updates(params, updates)
np.testing.assert_allclose(params["trained"], 1 - 0.5 * 2 - 0.05 * 20, rtol=1e-6)
assert params["frozen"].tolist() == [1, 1] and state.total_notfinite == 1

projected = optax.projections.projection_simplex(jnp.array([0.9, 0.5, -1.0]))
np.testing.assert_allclose(projected, [0.7, 0.3, 0], atol=1e-6)

costs = np.random.default_rng(0).random((6, 6))
rows, columns = optax.assignment.hungarian_algorithm(jnp.asarray(costs))
np.testing.assert_allclose(
    costs[rows, columns].sum(), costs[scipy.optimize.linear_sum_assignment(costs)].sum()
)

# Over two frames, the label 1 is spelled 11, 1- or -1.
logits = np.array([[0.3, 1.0], [0.5, -0.2]])
loss = optax.ctc_loss(logits[None], jnp.zeros((1, 2)), jnp.array([[1]]), jnp.zeros((1, 1)))
np.testing.assert_allclose(loss, -np.log(1 - scipy.special.softmax(logits, 1)[:, 0].prod()), rtol=1e-5)
print("ok")
