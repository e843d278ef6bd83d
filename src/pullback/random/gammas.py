"""The gamma distribution and those that are made of it."""

from collections.abc import Sequence
from functools import partial
from math import nan, prod
from typing import Any

from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike, constant
from pullback.lax.special.incomplete_gamma import log_sample_slope_p, sample_slope_p
from pullback.nn.normalizers import softmax
from pullback.numpy.promotion import as_operand
from pullback.primitives.arithmetic import max_p
from pullback.primitives.elementary import exp_p, log_p, logistic_p, rsqrt_p, sqrt_p
from pullback.primitives.elementwise import bitcast, select, stop_gradient_p
from pullback.primitives.special import polynomial
from pullback.primitives.structure import broadcast_to, reduce_sum, reshape
from pullback.random.arguments import (
    Draw,
    by_method,
    compiled,
    fitted,
    parameter,
    sample,
    sample_dtype,
    sample_shape,
    single_key,
)
from pullback.random.continuous import exponential_draw
from pullback.random.normals import normal_draw
from pullback.random.streams import split_key, subkeys, unstacked
from pullback.random.uniforms import float_info, random_signs, unit_floats
from pullback.transforms.batching import vmap
from pullback.transforms.control_flow import while_loop
from pullback.transforms.custom_jvp import custom_jvp

# The approximate method draws with a shape raised by this much, and lowers it again with uniform numbers.
_RAISE = 4
# Cornish and Fisher's expansion of (x / a)**(1/3): for each power of a**-0.5, a polynomial in a normal z.
_CUBE_ROOT_TERMS = (
    (1, 0),
    (0, 1 / 3),
    (-1 / 9, 0),
    (0, 1 / 108, 0, -1 / 324),
    (-7 / 1215, 0, 4 / 1215, 0, 1 / 1215),
    (0, -5 / 2592, 0, -5 / 2916, 0, -1 / 7776),
    (121 / 76545, 0, 134 / 76545, 0, 2 / 5103, 0, 1 / 229635),
)


def _one_gamma(logarithmic: bool, key: Array, a: Array) -> Array:
    """The method of Marsaglia and Tsang (2000), in their notation, for one key and one shape."""
    dtype, small = a.dtype, a < 1
    d = select(small, a + 1, a) - 1 / 3
    c = 1 / 3 / sqrt_p.apply(d)
    key, lowering_key = subkeys(key, 2)

    def next_normal(state: tuple[Array, Array]) -> tuple[Array, Array]:
        key, used = subkeys(state[0], 2)
        return key, normal_draw(used, (), dtype)

    def attempt(state: tuple[Array, ...]) -> tuple[Array, ...]:
        key, normal_key, uniform_key = subkeys(state[0], 3)
        x = while_loop(lambda inner: 1 + c * inner[1] <= 0, next_normal, next_normal((normal_key, a)))[1]
        v, u, square = (1 + c * x) ** 3, unit_floats(uniform_key, (), dtype), x * x
        # NaN fails both comparisons, and so ends the loop.
        outside = log_p.apply(u) >= square / 2 + d * (1 - v + log_p.apply(v))
        return key, v, (u >= 1 - 0.0331 * square * square) & outside

    v = while_loop(lambda state: state[2], attempt, (key, a, constant(True, dtypes.BOOL)))[1]
    # A shape below 1 was raised by 1, and a uniform number to the power 1 / a takes that back.
    waiting = exponential_draw(lowering_key, (), dtype)
    lowering = select(small & (waiting > 0), -waiting / a, 0)
    if logarithmic:
        return select(a < 0, nan, log_p.apply(d) + log_p.apply(v) + lowering)
    return select(a < 0, nan, d * v * select(small, (1 - unit_floats(lowering_key, (), dtype)) ** (1 / a), 1))


@partial(custom_jvp, nondiff_argnums=(0,))
def _reparameterised(logarithmic: bool, a: Array, x: Array) -> Array:
    """Return the sample `x`, which moves with its shape `a` so as to keep its place in the distribution."""
    return x


@_reparameterised.defjvp
def _implicit_jvp(
    logarithmic: bool, primals: Sequence[Array], tangents: Sequence[Array]
) -> tuple[Array, Array]:
    x = _reparameterised(logarithmic, *primals)
    return x, tangents[0] * (log_sample_slope_p if logarithmic else sample_slope_p).apply(primals[0], x)


def _exact(key: Array, shape: Shape, dtype: DType, a: Any, logarithmic: bool = False) -> Array:
    a, size = broadcast_to(fitted(a, dtype, len(shape)), shape), prod(shape)
    keys = split_key(key if key.dtype is dtypes.KEY else bitcast(key, dtypes.KEY), (size,))
    x = vmap(partial(_one_gamma, logarithmic))(keys, reshape(stop_gradient_p.apply(a), (size,)))
    return _reparameterised(logarithmic, a, reshape(x, shape))  # type: ignore[no-any-return]


def _approximate_log(key: Array, shape: Shape, dtype: DType, a: Any) -> Array:
    a, (normal_key, lowering_key) = fitted(a, dtype, len(shape)), subkeys(key, 2)
    z = normal_draw(normal_key, shape, dtype)
    root = polynomial(rsqrt_p.apply(a + _RAISE), [polynomial(z, terms) for terms in _CUBE_ROOT_TERMS])
    total = log_p.apply(a + _RAISE) + 3 * log_p.apply(
        max_p.apply(root, constant(float_info(dtype).tiny, dtype))
    )
    for step, waiting in enumerate(unstacked(exponential_draw(lowering_key, (_RAISE, *shape), dtype))):
        total = total - waiting / (a + step)
    return select(a < 0, nan, total)


_LOGARITHMS: dict[str, Draw] = {"exact": partial(_exact, logarithmic=True), "approximate": _approximate_log}


def _beta_draw(logarithm: Draw, key: Array, shape: Shape, dtype: DType, a: Any, b: Any) -> Array:
    # Small shapes give gamma numbers that underflow, but not their logarithms.
    first, second = subkeys(key, 2)
    return logistic_p.apply(logarithm(first, shape, dtype, a) - logarithm(second, shape, dtype, b))


def _chisquare_draw(logarithm: Draw, key: Array, shape: Shape, dtype: DType, df: Any) -> Array:
    return 2 * exp_p.apply(logarithm(key, shape, dtype, fitted(df, dtype, len(shape)) / 2))


_GAMMA = {
    "exact": compiled(_exact),
    "approximate": compiled(lambda *args: exp_p.apply(_approximate_log(*args))),
}
_LOGGAMMA = {method: compiled(draw) for method, draw in _LOGARITHMS.items()}
_BETA = {method: compiled(partial(_beta_draw, draw)) for method, draw in _LOGARITHMS.items()}
_CHISQUARE = {method: compiled(partial(_chisquare_draw, draw)) for method, draw in _LOGARITHMS.items()}


@compiled
def _dirichlet(key: Array, shape: Shape, dtype: DType, alpha: Array) -> Array:
    return softmax(_exact(key, shape, dtype, alpha, logarithmic=True), -1)


@compiled
def _f(key: Array, shape: Shape, dtype: DType, *degrees: Any) -> Array:
    top, bottom = (fitted(df, dtype, len(shape)) for df in degrees)
    first, second = subkeys(key, 2)
    ratio = exp_p.apply(
        _exact(second, shape, dtype, top / 2, True) - _exact(first, shape, dtype, bottom / 2, True)
    )
    return ratio * (bottom / top)


@compiled
def _t(key: Array, shape: Shape, dtype: DType, df: Any) -> Array:
    half, (first, second) = fitted(df, dtype, len(shape)) / 2, subkeys(key, 2)
    return normal_draw(first, shape, dtype) * sqrt_p.apply(half / _exact(second, shape, dtype, half))


def _log_power_and_sign(key: Array, shape: Shape, dtype: DType, p: Array) -> tuple[Array, Array]:
    """Return `p log|x|` and the sign of a generalised normal number x. The power may underflow."""
    first, second = subkeys(key, 2)
    return _exact(first, shape, dtype, 1 / p, logarithmic=True), random_signs(second, shape, dtype)


@compiled
def _generalized_normal(key: Array, shape: Shape, dtype: DType, p: Any) -> Array:
    p = fitted(p, dtype, len(shape))
    logarithm, sign = _log_power_and_sign(key, shape, dtype, p)
    return sign * exp_p.apply(logarithm / p)


@compiled
def _ball(key: Array, shape: Shape, dtype: DType, p: Any) -> Array:
    """The method of Barthe, Guédon, Mendelson and Naor (2005)."""
    p, (first, second) = fitted(p, dtype, len(shape)), subkeys(key, 2)
    logarithm, sign = _log_power_and_sign(first, shape, dtype, p)
    total = reduce_sum(exp_p.apply(logarithm), [len(shape) - 1]) + exponential_draw(second, shape[:-1], dtype)
    return sign * exp_p.apply((logarithm - log_p.apply(total)[..., None]) / p)


def gamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    method: str = "exact",
    out_sharding: object = None,
) -> Array:
    """Return gamma numbers of shape parameter `a` and scale 1, which can be differentiated by `a`.

    The method "approximate" has no loop. Its quantiles are within 0.1 % up to three standard deviations.
    """
    return sample("gamma", by_method("gamma", method, _GAMMA), key, shape, sample_dtype("gamma", dtype), a)


def loggamma(
    key: ArrayLike,
    a: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    method: str = "exact",
    out_sharding: object = None,
) -> Array:
    """Return the logarithms of gamma numbers, which stay finite for a tiny `a`."""
    name = "loggamma"
    return sample(name, by_method(name, method, _LOGGAMMA), key, shape, sample_dtype(name, dtype), a)


def beta(
    key: ArrayLike,
    a: ArrayLike,
    b: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    method: str = "exact",
    out_sharding: object = None,
) -> Array:
    """Return numbers with a density proportional to `x**(a - 1) * (1 - x)**(b - 1)`."""
    return sample("beta", by_method("beta", method, _BETA), key, shape, sample_dtype("beta", dtype), a, b)


def chisquare(
    key: ArrayLike,
    df: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    method: str = "exact",
    out_sharding: object = None,
) -> Array:
    """Return chi-squared numbers with `df` degrees of freedom."""
    name = "chisquare"
    return sample(name, by_method(name, method, _CHISQUARE), key, shape, sample_dtype(name, dtype), df)


def dirichlet(
    key: ArrayLike, alpha: ArrayLike, shape: Any = None, dtype: Any = None, *, out_sharding: object = None
) -> Array:
    """Return points of the simplex, with concentrations along the last axis. `shape` is that of the rest."""
    name = "dirichlet"
    alpha = as_operand(name, alpha, 1)
    if not alpha.ndim:
        raise ValueError(
            f"{name} requires alpha.ndim >= 1, but alpha is a scalar. Pass one for each component."
        )
    shape = sample_shape(name, shape, alpha.shape[:-1]) + alpha.shape[-1:]
    return _dirichlet(single_key(name, key), shape, sample_dtype(name, dtype), alpha)


def f(
    key: ArrayLike,
    dfnum: ArrayLike,
    dfden: ArrayLike,
    shape: Any = None,
    dtype: Any = None,
    *,
    out_sharding: object = None,
) -> Array:
    """Return ratios of two chi-squared numbers, each divided by its degrees of freedom."""
    return sample("f", _f, key, shape, sample_dtype("f", dtype), dfnum, dfden)


def t(
    key: ArrayLike, df: ArrayLike, shape: Any = None, dtype: Any = None, *, out_sharding: object = None
) -> Array:
    """Return numbers from Student's distribution with `df` degrees of freedom."""
    return sample("t", _t, key, shape, sample_dtype("t", dtype), df)


def generalized_normal(
    key: ArrayLike, p: ArrayLike, shape: Any = (), dtype: Any = None, *, out_sharding: object = None
) -> Array:
    """Return numbers with a density proportional to `exp(-abs(x)**p)`."""
    name = "generalized_normal"
    return sample(name, _generalized_normal, key, shape, sample_dtype(name, dtype), p)


def ball(
    key: ArrayLike,
    d: int,
    p: ArrayLike = 2,
    shape: Any = (),
    dtype: Any = None,
    *,
    out_sharding: object = None,
) -> Array:
    """Return points drawn uniformly from the unit ball of the `p`-norm, along a last axis of size `d`."""
    shape = sample_shape("ball", shape) + sample_shape("ball", (d,))
    return sample("ball", _ball, key, shape, sample_dtype("ball", dtype), parameter("ball", p, 2))
