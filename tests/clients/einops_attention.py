"""Causal multi-head attention over image patches in einops, against plain NumPy loops."""

import einops
import jax
import jax.numpy as jnp
import numpy as np

HEADS, WIDTH, PATCH = 4, 8, 4
rng = np.random.default_rng(2)
images = rng.normal(size=(3, 16, 16, 2))
weights = 0.2 * rng.normal(size=(PATCH * PATCH * 2, 3 * HEADS * WIDTH))
probe = rng.normal(size=(3, HEADS * WIDTH))


def attend(weights, images):
    tokens = einops.rearrange(images, "b (r p) (c q) k -> b (r c) (p q k)", p=PATCH, q=PATCH)
    q, k, v = einops.rearrange(tokens @ weights, "b t (s h d) -> s b h t d", s=3, h=HEADS)
    scores = einops.einsum(q, k, "b h i d, b h j d -> b h i j") / WIDTH**0.5
    visible = einops.repeat(jnp.tri(tokens.shape[1], dtype=bool), "i j -> h i j", h=HEADS)
    mixed = einops.einsum(jax.nn.softmax(scores, where=visible), v, "b h i j, b h j d -> b h i d")
    joined, _ = einops.pack([mixed[:, h] for h in range(HEADS)], "b t *")
    return einops.reduce(joined, "b t f -> b f", "mean")


def attend_by_hand(weights):
    out = np.zeros((len(images), HEADS, WIDTH))
    for b, image in enumerate(images):
        corners = [(r, c) for r in range(0, 16, PATCH) for c in range(0, 16, PATCH)]
        tokens = np.stack([image[r : r + PATCH, c : c + PATCH].ravel() for r, c in corners])
        qkv = (tokens @ weights).reshape(len(tokens), 3, HEADS, WIDTH)
        for h in range(HEADS):
            for t in range(len(tokens)):
                share = np.exp(qkv[: t + 1, 1, h] @ qkv[t, 0, h] / WIDTH**0.5)
                out[b, h] += share @ qkv[: t + 1, 2, h] / share.sum() / len(tokens)
    return out.reshape(len(images), -1)


w, x = jnp.asarray(weights), jnp.asarray(images)
expected = attend_by_hand(weights)
one_by_one = jax.vmap(lambda image: attend(w, image[None])[0])
results = [attend(w, x), jax.jit(attend)(w, x), one_by_one(x)]
assert all(isinstance(r, jax.Array) for r in results)
error = max(np.abs(np.asarray(r) - expected).max() for r in results)
assert error < 1e-4, error

gradient = jax.jit(jax.grad(lambda w: jnp.vdot(attend(w, x), probe)))(w)
step = 1e-6 * rng.normal(size=weights.shape)
change = np.vdot(attend_by_hand(weights + step) - attend_by_hand(weights - step), probe) / 2
assert abs(np.vdot(np.asarray(gradient), step) / change - 1) < 1e-3
print(f"ok {error:.2e}")
