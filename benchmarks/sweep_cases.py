"""The calls that sweep.py times. A parameter's name says what it receives: see `operand`.

A case that needs only a shape takes it from integers, so that it has no gradient to time.
Primitives are reached through their public functions, which both packages have. The library functions are
those that most of 15 JAX libraries call, with the commonest operations of numerical scripts.
"""

from collections.abc import Callable
from operator import attrgetter

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.special
import numpy as np
from jax import lax, random

LARGEST_FACTORED_SIDE = 48  # Factorisations are cubic, and would take most of the sweep's time.


def operand(name: str, side: int, rng: np.random.Generator) -> np.ndarray:
    """Return the argument for a parameter of this name."""
    match name:
        case "x" | "y" | "w":
            return rng.uniform(0.1, 0.9, (side, side)).astype(np.float32)
        case "u" | "v":
            return np.sort(rng.uniform(0.1, 0.9, side)).astype(np.float32)
        case "i" | "j":
            return rng.integers(1, 8, (side, side), dtype=np.int32)
        case "p" | "q":
            return rng.random((side, side)) < 0.5
        case "z":
            return operand("x", side, rng) + 1j * operand("y", side, rng)
        case "rows":
            return rng.permutation(side).astype(np.int32)
        case "a" | "b":
            root = operand("x", min(side, LARGEST_FACTORED_SIDE), rng) - 0.5
            return root @ root.T + np.eye(len(root), dtype=np.float32)
        case "key":
            return rng.integers(0, 2**32, 2, dtype=np.uint32)
    raise ValueError(f"A sweep case has the parameter {name!r}, which `operand` does not know. Add it there.")


CASES: dict[str, tuple[Callable, list[str]]] = {}


def _family(module: str, names: str, parameters: str, *constants: object, **keywords: object) -> None:
    for name in names.split():
        function = attrgetter(f"{module}.{name}")(jax)
        call = lambda *arrays, function=function: function(*arrays, *constants, **keywords)
        CASES[f"{module}.{name}"] = call, parameters.split()


def _calls(module: str, **calls: Callable) -> None:
    for name, call in calls.items():
        CASES[f"{module}.{name}"] = call, list(call.__code__.co_varnames[: call.__code__.co_argcount])


_family("lax", "neg abs sign square floor ceil round is_finite sqrt rsqrt cbrt exp exp2 expm1 log", "x")
_family("lax", "log1p logistic sin cos tan asin acos atan sinh cosh tanh asinh atanh erf erfc erf_inv", "x")
_family("lax", "lgamma digamma bessel_i0e bessel_i1e stop_gradient sort", "x")
_family("lax", "add sub mul div rem max min pow atan2 nextafter eq ne lt le gt ge complex dot", "x y")
_family("lax", "igamma igammac", "u v")
_family("lax", "bitwise_not population_count clz", "i")
_family("lax", "bitwise_and bitwise_or bitwise_xor", "i j")
_family("lax", "shift_left shift_right_logical shift_right_arithmetic", "i j")
_family("lax", "real imag conj", "z")
_family("lax", "cumsum cumprod cummax cummin", "x", 1)
_family("lax", "integer_pow top_k", "x", 3)
_family("lax", "argmax argmin", "x", 1, np.int32)
_family("lax", "reduce_sum reduce_prod reduce_max reduce_min rev", "x", (0,))
_family("lax", "reduce_and reduce_or reduce_xor", "i", (0,))
_family("lax", "convert_element_type bitcast_convert_type", "x", np.int32)
_family("lax", "transpose", "x", (1, 0))
_family("lax", "reduce_precision", "x", 5, 10)
_family("lax", "select_n", "p x y")
_family("lax", "clamp", "x y w")
_family("lax.linalg", "cholesky lu qr eigh svd eig schur hessenberg tridiagonal", "a")
_family("lax.linalg", "triangular_solve", "a b")
_calls(
    "lax",
    acosh=lambda x: lax.acosh(x + 1),
    zeta=lambda u, v: lax.zeta(u + 1, v),
    polygamma=lambda v: lax.polygamma(1.0, v),
    betainc=lambda u, v: lax.betainc(u, u, v),
    broadcast_in_dim=lambda v: lax.broadcast_in_dim(v, (len(v), len(v)), (0,)),
    reshape=lambda x: lax.reshape(x, (x.size,)),
    squeeze=lambda x: lax.squeeze(x[:1], (0,)),
    iota=lambda i: lax.broadcasted_iota(np.float32, i.shape, 1),
    slice=lambda x: lax.slice(x, (1, 1), x.shape, (1, 2)),
    pad=lambda x: lax.pad(x, 0.0, [(1, 2, 0), (2, 1, 1)]),
    concatenate=lambda x, y: lax.concatenate([x, y], 1),
    dynamic_slice=lambda x, rows: lax.dynamic_slice_in_dim(x, rows[0], len(x) // 2),
    dynamic_update_slice=lambda x, v, rows: lax.dynamic_update_index_in_dim(x, v, rows[0], 0),
    gather=lambda x, rows: x[rows],
    scatter=lambda x, y, rows: x.at[rows].set(y),
    scatter_add=lambda x, y, rows: x.at[rows].add(y),
    scatter_sub=lambda x, y, rows: x.at[rows].subtract(y),
    scatter_mul=lambda x, y, rows: x.at[rows].multiply(y, unique_indices=True),
    scatter_min=lambda x, y, rows: x.at[rows].min(y),
    scatter_max=lambda x, y, rows: x.at[rows].max(y),
    fft=lambda z: jnp.fft.fft(z),
    conv=lambda x, y: lax.conv(x[None, None], y[None, None, :3, :3], (1, 1), "SAME"),
    reduce_window_sum=lambda x: lax.reduce_window(x, 0.0, lax.add, (3, 3), (1, 1), "SAME"),
    reduce_window_max=lambda x: lax.reduce_window(x, -np.inf, lax.max, (2, 2), (2, 2), "VALID"),
    reduce_window_min=lambda x: lax.reduce_window(x, np.inf, lax.min, (2, 2), (2, 2), "VALID"),
    tridiagonal_solve=lambda v, x: lax.linalg.tridiagonal_solve(v.at[0].set(0), v + 2, v.at[-1].set(0), x),
)

_family("numpy", "array zeros_like ones_like abs sqrt exp log log2 log10 log1p sin cos tanh square", "x")
_family("numpy", "sign floor round isfinite isnan isinf nan_to_num transpose diag trace tril flip", "x")
_family("numpy", "sum diff sort argsort cov linalg.norm fft.rfft", "x")
_family("numpy", "mean max min prod std var median argmin argmax cumsum", "x", axis=1)
_family("numpy", "add maximum minimum power logaddexp isclose dot matmul tensordot", "x y")
_family("numpy", "any all logical_not count_nonzero", "p")
_family("numpy", "logical_and logical_or", "p q")
_family("numpy", "expand_dims repeat tile roll pad full_like", "x", 2)
_family("numpy", "moveaxis swapaxes", "x", 0, 1)
_family("numpy", "where", "p x y")
_family("numpy", "clip", "x", 0.3, 0.7)
_family("numpy", "split", "x", 2)
_family("numpy", "reshape", "x", -1)
_family("numpy", "take", "x rows", axis=1)
_family("numpy", "take_along_axis", "x i", axis=1)
_family("numpy", "outer", "u v")
_family("numpy", "searchsorted", "v x")
_family("numpy", "interp", "x u v")
_family("numpy.linalg", "cholesky eigh inv slogdet", "a")
_family("numpy.linalg", "solve", "a b")
_family("nn", "relu sigmoid softmax log_softmax softplus log_sigmoid gelu logsumexp", "x")
_family("nn", "one_hot", "i", 8)
_family("scipy.special", "ndtr log_ndtr ndtri", "x")
_family("scipy.linalg", "solve_triangular", "a b")
_family("random", "split", "key")
_family("random", "fold_in", "key", 7)
_family("random", "permutation categorical bernoulli", "key x")
_calls(
    "numpy",
    concatenate=lambda x, y: jnp.concatenate([x, y]),
    stack=lambda x, y: jnp.stack([x, y], axis=-1),
    einsum=lambda x, y: jnp.einsum("ij,ij->i", x, y),
    broadcast_to=lambda v: jnp.broadcast_to(v, (len(v), len(v))),
    zeros=lambda i: jnp.zeros(i.shape),
    arange=lambda i: jnp.arange(i.size),
    linspace=lambda i: jnp.linspace(0, 1, i.size),
    eye=lambda i: jnp.eye(len(i)),
)
_calls(
    "random",
    normal=lambda key, i: random.normal(key, i.shape),
    uniform=lambda key, i: random.uniform(key, i.shape),
    randint=lambda key, i: random.randint(key, i.shape, 0, 100),
)
