"""einops: packing, shape parsing, the array API, and the flax layers, under vmap and grad."""

import einops
import einops.array_api
import jax
import jax.numpy as jnp
import numpy as np
from einops.layers.flax import EinMix, Reduce

images = np.random.default_rng(0).normal(size=(2, 4, 6, 3)).astype(np.float32)
token = np.ones((2, 3), np.float32)
assert einops.parse_shape(jnp.asarray(images), "batch _ width _") == {"batch": 2, "width": 6}


@jax.jit
def round_trip(token, images):
    packed, shapes = einops.pack([token, images], "batch * channel")
    return einops.unpack(2 * packed, shapes, "batch * channel")


for found, given in zip(round_trip(token, images), (token, images), strict=True):
    np.testing.assert_array_equal(found, 2 * given)

pattern = "b (h 2) (w 3) c -> b c h w"
for reduction in ("min", "max", "prod", "mean"):
    found = einops.array_api.reduce(jnp.asarray(images), pattern, reduction)
    np.testing.assert_allclose(found, einops.reduce(images, pattern, reduction), rtol=1e-5)

slopes = jax.vmap(jax.grad(lambda image: einops.repeat(image, "... c -> c ... 5").sum()))(images)
np.testing.assert_array_equal(slopes, np.full_like(images, 5))

pooled = Reduce("b h w c -> b c", "mean").apply({}, jnp.asarray(images))
mix = EinMix("b c -> b d", weight_shape="c d", bias_shape="d", sizes={"c": 3, "d": 5})
variables = mix.init(jax.random.key(0), pooled)
expected = images.mean((1, 2)) @ variables["params"]["weight"] + variables["params"]["bias"]
np.testing.assert_allclose(jax.jit(mix.apply)(variables, pooled), expected, atol=1e-6)
print("ok")
