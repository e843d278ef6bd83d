"""Ridge regression with optax: minibatch Adam, then L-BFGS, against the normal equations."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

ROWS, COLS, PENALTY = 512, 12, 0.05
rng = np.random.default_rng(0)
X = rng.normal(size=(ROWS, COLS)).astype(np.float32)
Y = (X @ rng.normal(size=COLS) + 0.7 + 0.1 * rng.normal(size=ROWS)).astype(np.float32)


def objective(params, x, y):
    fit = optax.l2_loss(x @ params["slope"] + params["offset"], y).mean()
    return fit + 0.5 * PENALTY * jnp.sum(params["slope"] ** 2)


def distance_to_optimum(params):
    design = np.c_[X, np.ones(ROWS)].astype(np.float64)
    lhs = design.T @ design / ROWS + np.diag([PENALTY] * COLS + [0.0])
    best = np.linalg.solve(lhs, design.T @ Y / ROWS)
    return np.abs(np.r_[params["slope"], params["offset"]] - best).max()


schedule = optax.warmup_cosine_decay_schedule(0.0, 0.1, warmup_steps=20, decay_steps=600)
adam = optax.chain(optax.clip_by_global_norm(2.0), optax.adam(schedule))


@jax.jit
def adam_step(params, state, key):
    rows = jax.random.choice(key, ROWS, (64,), replace=False)
    grads = jax.grad(objective)(params, jnp.asarray(X)[rows], jnp.asarray(Y)[rows])
    updates, state = adam.update(grads, state, params)
    return optax.apply_updates(params, updates), state


params = {"slope": jnp.zeros(COLS), "offset": jnp.zeros(())}
state = adam.init(params)
for key in jax.random.split(jax.random.key(0), 600):
    params, state = adam_step(params, state, key)
assert distance_to_optimum(params) < 0.05, distance_to_optimum(params)

lbfgs = optax.lbfgs()


def full(params):
    return objective(params, X, Y)


@jax.jit
def lbfgs_step(params, state):
    value, grads = optax.value_and_grad_from_state(full)(params, state=state)
    updates, state = lbfgs.update(grads, state, params, value=value, grad=grads, value_fn=full)
    return optax.apply_updates(params, updates), state


state = lbfgs.init(params)
for _ in range(10):
    params, state = lbfgs_step(params, state)
error = distance_to_optimum(params)
assert error < 1e-3, error
print(f"ok {error:.2e}")
