"""Streaming mean and variance guarded by chex: shapes, trace counts, value checks under jit."""

import chex
import jax
import jax.numpy as jnp
import numpy as np


@chex.dataclass(frozen=True)
class Moments:
    count: chex.Array
    mean: chex.Array
    squares: chex.Array


def merge(seen, batch):
    chex.assert_rank(batch, 2)
    chex.assert_shape(batch, (None, seen.mean.shape[0]))
    chex.assert_type(batch, float)
    size = batch.shape[0]
    total = seen.count + size
    shift = batch.mean(0) - seen.mean
    merged = Moments(
        count=total,
        mean=seen.mean + shift * size / total,
        squares=seen.squares + size * batch.var(0) + shift**2 * seen.count * size / total,
    )
    chex.assert_trees_all_equal_shapes_and_dtypes(seen, merged)
    return merged


def rejected(job):
    try:
        job()
    except AssertionError:
        return True
    return False


data = np.random.default_rng(1).gamma(3.0, 2.0, size=(20, 50, 4)).astype(np.float32)
empty = Moments(count=jnp.zeros(()), mean=jnp.zeros(4), squares=jnp.zeros(4))

traced_once = jax.jit(chex.assert_max_traces(merge, n=1))
seen = empty
for batch in data:
    seen = traced_once(seen, batch)
assert rejected(lambda: traced_once(seen, data[0, :7])), "a new shape must retrace"
assert rejected(lambda: jax.jit(merge)(seen, data[0, :, :3])), "wrong width must be refused"

with chex.fake_jit():
    unjitted, _ = jax.lax.scan(lambda m, b: (jax.jit(merge)(m, b), None), empty, data)
chex.assert_trees_all_close(seen, unjitted, rtol=1e-4)


@jax.jit
def log_scale(moments):
    out = 0.5 * jnp.log(moments.squares / moments.count)
    chex.assert_tree_all_finite(out)
    return out


checked = chex.chexify(log_scale, async_check=False)
scale = np.exp(checked(seen))
assert rejected(lambda: checked(empty)), "0/0 must be caught inside the compiled function"

flat = data.reshape(-1, 4).astype(np.float64)
error = max(np.abs(seen.mean - flat.mean(0)).max(), np.abs(scale - flat.std(0)).max())
assert error < 1e-4, error
print(f"ok {error:.2e}")
