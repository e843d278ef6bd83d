"""chex: test variants, fake transformations, dimension names, and value assertions in loops and batches."""

import unittest

import chex
import jax
import jax.numpy as jnp
import numpy as np


class Variants(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True, without_device=True)
    def test_power(self):
        power = self.variant(lambda x, n: x**n, static_argnums=1)
        chex.assert_trees_all_close(power(np.arange(3.0), 2), np.array([0.0, 1, 4]))


outcome = unittest.TestResult()
unittest.defaultTestLoader.loadTestsFromTestCase(Variants).run(outcome)
assert outcome.testsRun == 4 and outcome.wasSuccessful(), outcome.errors + outcome.failures

dims = chex.Dimensions(B=4, T=3)
x = jnp.arange(12.0).reshape(dims["BT"])
with chex.fake_pmap_and_jit():
    shares = jax.pmap(lambda row: row / jax.lax.psum(row, "devices"), "devices")(x)
    assert jax.jit(lambda value: float(value))(2.0) == 2
np.testing.assert_allclose(shares, x / np.sum(x, 0), rtol=1e-6)
chex.assert_shape(jax.pmap(jnp.sum)(x[:1]), (1,))
chex.assert_tree_is_on_device(x, platform="cpu")
chex.assert_tree_is_on_host(jax.device_get(x))
chex.assert_numerical_grads(jnp.tanh, (x / 10,), order=2)


def logarithms(row):
    def step(total, value):
        chex.assert_tree_all_finite(jnp.log(value))
        return total + jnp.log(value), None

    return jax.lax.scan(step, 0.0, row)[0]


checked = chex.chexify(jax.jit(jax.vmap(logarithms)), async_check=False)
np.testing.assert_allclose(checked(x + 1), np.log(np.asarray(x) + 1).sum(1), rtol=1e-6)
with unittest.TestCase().assertRaisesRegex(AssertionError, "non-finite"):
    checked(x)
chex.block_until_chexify_assertions_complete()
print("ok")
