"""Functions to typeset, each with its arguments."""

import numpy as np

import pullback as jax
import pullback.numpy as jnp
from pullback import lax, nn

_generator = np.random.default_rng(0)


def floats(*shape):
    return _generator.uniform(-1.5, 1.5, shape).astype(np.float32)


x, y, v, s = floats(4), floats(4), floats(3), np.float32(0.7)
W, A, B = floats(3, 4), floats(4, 4), floats(2, 3, 4)
k = np.array([2, 0, 2], np.int32)
TABLE = floats(3, 4)


def mlp(params, x, y):
    hidden = jnp.tanh(x @ params["W"] + params["b"])
    return jnp.mean((hidden @ params["v"] - y) ** 2)


def attention(Q, K, V):
    return nn.softmax(Q @ K.T / jnp.sqrt(4.0)) @ V


def gaussian(x, mu, sigma):
    return jnp.sum(-0.5 * ((x - mu) / sigma) ** 2 - jnp.log(sigma) - 0.5 * np.log(2 * np.pi))


def cross_entropy(z, label):
    return -jnp.take_along_axis(nn.log_softmax(z), label[:, None], 1).mean()


def layer_norm(x, gamma, beta):
    return gamma * (x - x.mean()) * lax.rsqrt(x.var() + 1e-5) + beta


def rosenbrock(x):
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rnn(W, x):
    return lax.scan(lambda h, x: (jnp.tanh(W @ h + x), h.sum()), jnp.zeros(4), x)


def newton(a):
    return lax.while_loop(lambda r: abs(r * r - a) > 1e-4, lambda r: (r + a / r) / 2, a)


def nested_loops(x):
    inner = lambda i, total: lax.fori_loop(0, i + 1, lambda j, t: t * 0.9 + x[i] * x[j], total)
    return lax.fori_loop(0, 4, inner, 0.0)


@jax.custom_vjp
def halved_slope(x):
    return jnp.sin(x)


halved_slope.defvjp(lambda x: (jnp.sin(x), x), lambda x, g: (0.5 * g * jnp.cos(x),))


def convolution(**options):
    options = {"window_strides": (1,), "padding": "VALID"} | options
    return lambda x, w: lax.conv_general_dilated(x, w, **options)


def pooling(start, op, padding):
    return lambda x: lax.reduce_window(x, start, op, (2, 2), (1, 2), padding)


# These are differentiated too, by their first argument.
SMOOTH = {
    "matvec": (lambda W, x: W @ x, W, x),
    "quadratic": (lambda x, A: x @ A @ x, x, A),
    "powers_of_a_matrix": (lambda A: A @ A @ A.T, A),
    "batched_product": (lambda B, A: jnp.einsum("bij,jk->kbi", B, A), B, A),
    "outer": (lambda x, v: x[:, None] * v - v / x[:, None], x, v),
    "trace": (lambda A: jnp.trace(A @ A) + jnp.diag(A) + jnp.tril(A).sum(0), A),
    "mlp": (mlp, {"W": floats(4, 2), "b": floats(2), "v": floats(2)}, W, v),
    "attention": (attention, W, floats(2, 4), floats(2, 3)),
    "gaussian": (gaussian, x, s, s),
    "cross_entropy": (cross_entropy, W, k),
    "layer_norm": (layer_norm, x, y, y),
    "rosenbrock": (rosenbrock, x),
    "logsumexp": (lambda x: nn.logsumexp(x), x),
    "norm": (lambda x: jnp.linalg.norm(x), x),
    "relu": (lambda x, W: nn.relu(W @ x), x, W),
    "hinge": (lambda x, W: jnp.maximum(1 - W @ x, 0), x, W),
    "ties": (lambda x: jnp.maximum(x, 0) + jnp.minimum(x, 1), np.float32([-1, 0, 1, 2])),
    "softplus": (lambda x: nn.softplus(x), x),
    "activations": (lambda x: nn.gelu(x) + nn.silu(x) - nn.elu(x), x),
    "where": (lambda x, y: jnp.where(x > y, x**2, -y), x, y),
    "guarded_root": (lambda x: jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0), x),
    "logic": (lambda x, y: jnp.where((x > 0) & ~(y < x) | ((x < -1) ^ (y > 0)), x, 2 * y), x, y),
    "signs": (lambda x, y: -(x - y) - (-x) * (y - (x + 1)) / -(y**2 + 1) - 2 * (x + y), x, y),
    "powers": (lambda x, y: abs(x) ** y + 2**x + (x**2) ** 1.5 + x**-2 + x / 0.3 + jnp.cbrt(x), x, y),
    "elementary": (lambda x: jnp.arctan2(x, 2) * jnp.expm1(x) - jnp.log1p(x * x) + lax.erf(x), x),
    "inverses": (lambda x: jnp.arcsin(x / 2) + jnp.arcsinh(x) + jnp.exp2(x) + jnp.cos(np.pi * x), x),
    "clip": (lambda x: jnp.clip(x, -0.5, 0.5) + lax.clamp(-1.0, x, 1.0) + jnp.round(x) + x % 0.4, x),
    "extremes": (lambda W: W.max(0) * W.min() + W.prod(0) + W.argmax(0), W),
    "running": (lambda W: jnp.cumsum(W, 1) + lax.cumprod(W, 0, reverse=True) + lax.cummax(W, 1), W),
    "slices": (lambda W: W[::2, 1:] - W[:0:-1, :3] * W[-1, 0], W),
    "roll": (lambda x: jnp.roll(x, 1) - 2 * x + jnp.roll(x, -1), x),
    "concatenate": (lambda x, v: jnp.concatenate([x, v**2, jnp.ones(1), x[:0]]), x, v),
    "stack": (lambda s: jnp.stack([jnp.cos(s), jnp.sin(s), s]), s),
    "pad": (lambda W: lax.pad(W, 2.0, [(1, -1, 0), (1, 2, 1)]), W),
    "reshape": (lambda B: B.reshape(6, 4).T.reshape(2, 1, 12), B),
    "flat_sum": (lambda W: W.ravel() @ W.T.ravel(), W),
    "gather": (lambda A, k: A[k] * A[k, k][:, None], A, k),
    "known_indices": (lambda x: x[np.array([-1, 0, 9])] + x[jnp.arange(3) - 1], x),
    "clipped": (lambda x, k: x.at[3 * k - 2].get(mode="clip"), x, k),
    "scatter_add": (lambda v, x, k: x.at[k].add(v), v, x, k),
    "scatter_rows": (lambda W, A, k: A.at[k].subtract(W) ** 2, W, A, k),
    "scatter_set": (lambda W, A, k: A.at[k].set(W), W, A, k),
    "scatter_max": (lambda v, x, k: x.at[k].max(v) + x.at[k].min(v), v, x, k),
    "scatter_product": (lambda x, v, k: x.at[k].multiply(v), x, v, k),
    "set_slice": (lambda x, s: x.at[1:3].set(s).at[0].add(x[3]), x, s),
    "segments": (lambda v, k: jax.ops.segment_sum(v, k - 1, 2), v, k),
    "dynamic": (lambda x, n: lax.dynamic_update_slice(x, lax.dynamic_slice(x, [n], [2]) ** 2, [n + 1]), x, 1),
    "convolve": (lambda x, v: jnp.convolve(x, v, "same"), x, v),
    "convolution": (convolution(), floats(2, 2, 5), floats(3, 2, 2)),
    "dilated": (
        convolution(window_strides=(2,), padding=[(1, 2)], lhs_dilation=(2,), rhs_dilation=(3,)),
        floats(1, 2, 4),
        floats(2, 2, 2),
    ),
    "feature_groups": (convolution(feature_group_count=2), floats(1, 4, 3), floats(4, 2, 2)),
    "batch_groups": (convolution(batch_group_count=2), floats(4, 1, 3), floats(4, 1, 2)),
    "max_pool": (pooling(-np.inf, lax.max, "SAME"), W),
    "sum_pool": (pooling(0.0, lax.add, "VALID"), W),
    "rnn": (rnn, A, W),
    "reversed_scan": (lambda x: lax.scan(lambda c, x: (c * x + 1, c), 1.0, x, reverse=True), x),
    "fori": (lambda x: lax.fori_loop(1, 4, lambda i, total: total * x[i - 1] + i, 1.0), x),
    "map": (lambda W: lax.map(lambda row: jnp.sin(row) / row.sum(), W), W),
    "cond": (lambda x, s: lax.cond(s > 0, lambda: x * x.sum(), lambda: jnp.exp(x)), x, s),
    "switch": (lambda x, n: lax.switch(n, [jnp.sin, jnp.cos, jnp.exp], x), x, 1),
    "vmap": (jax.vmap(lambda w, x: jnp.tanh(w @ x), (0, None)), W, x),
    "inlined": (lambda x: jax.checkpoint(jax.jit(lambda x: halved_slope(x) ** 2))(x), x),
    "constants": (lambda x: TABLE @ x + np.float32([1, 0.5, 3]), x),
    "sort": (lambda x: jnp.sort(x**2) * jax.scipy.special.gammaln(x + 2), x),
    "solve": (lambda A, x: jnp.linalg.solve(A, x), A, x),
    "cholesky_in_a_loop": (
        lambda B: lax.map(lambda W: jnp.linalg.cholesky(W @ W.T + jnp.eye(3)), B),
        B,
    ),
    "complex": (lambda x, y: abs(jnp.exp(1j * x) * jnp.conj(x + 2j * y)) + (x * (1 - 1j)).imag, x, y),
}

OTHERS = {
    "filled": (lambda x, k: x.at[3 * k - 2].get(mode="fill", fill_value=7), x, k),
    "flooring": (lambda x, y: (x // y, x % y, x // 0.3), x, y),
    "newton": (newton, np.float32(2)),
    "batched_newton": (jax.vmap(newton), np.float32([2, 30])),
    "nested_loops": (nested_loops, x),
    "empty_scan": (lambda x: lax.scan(lambda c, x: (c + x, c), 1.0, x[:0]), x),
    "hessian": (jax.hessian(lambda x: jnp.sum(x**3) + x.sum() ** 2), x),
    "softmax_jacobian": (jax.jacfwd(nn.softmax), x),
    "matrix_jacobian": (jax.jacrev(lambda W, x: jnp.tanh(W @ x)), W, x),
    "integers": (lambda k: ((k - 3) // 2, (k - 3) % 2, lax.div(k - 3, 2), k << 2 & 12), k),
    "narrow": (lambda k: ((k - 1).astype(jnp.uint8) * 3, (100 * k).astype(jnp.int8)), k),
    "conversions": (lambda x: ((3 * x).astype(int), x.astype(bool), (x > 0).any(), (x > 0).sum()), x),
    "not_finite": (lambda x: jnp.where(jnp.isnan(x), 0, x), np.float32([1, np.nan])),
    "masked": (lambda A: nn.softmax(jnp.where(jnp.tri(4, dtype=bool), A, -jnp.inf)), A),
    "one_hot": (lambda k, W: nn.one_hot(k, 3) @ W, k, W),
    "many_axes": (lambda x: (x * x).sum(-1), floats(*[2] * 10)),
    "eigenvalues": (lambda A: jnp.linalg.eigh(A + A.T)[0], A),
}


def gradient_of(function):
    """Return the gradient of a sum of the results, weighted so that no symmetry hides a mistake."""

    def total(*args):
        leaves = jax.tree.leaves(function(*args))
        return sum(jnp.sum(jnp.sin(leaf)) for leaf in leaves)

    return jax.grad(total)
