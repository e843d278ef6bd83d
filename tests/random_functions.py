"""More operations of random programs, which reach the primitives that `random_operations.py` does not.

Where a result is not whole, it is scaled and rounded, or is combined so that it is whole but for rounding.
"""

import numpy as np
from random_operations import (
    at_least,
    combines,
    fit,
    indices,
    is_kind,
    moves,
    numeric,
    one_axis,
    operation,
    ordered,
    snapped,
    some_axes,
    sums,
    whole_numbers,
)

import pullback
import pullback.numpy as jnp
from pullback import lax, random
from pullback.ad_checkpoint import checkpoint_name
from pullback.scipy import special

small = operation(lambda x, y, size: 100)

# All of these are smooth and moderate between 0.2 and 0.8.
UNARY = [
    *[getattr(lax, name) for name in """sqrt rsqrt cbrt exp exp2 expm1 log log1p logistic tan asin acos atan
    sinh cosh asinh atanh erf erfc erf_inv lgamma digamma bessel_i0e bessel_i1e""".split()],
    jnp.log2, jnp.log10, special.ndtr, special.log_ndtr, special.erfcx, special.ndtri,
    lambda x: lax.acosh(x + 1),
]  # fmt: skip
BINARY = [lax.pow, lax.atan2, lax.div, jnp.logaddexp, jnp.hypot]
ITERATIVE = [lax.igamma, lax.igammac, lambda x, y: lax.zeta(x + 2, y + 1), lambda x, y: lax.betainc(x, y, x)]


def real(x):
    x = ordered(x)
    return x if x.dtype in (jnp.float32, jnp.float64) else whole_numbers(x).astype(jnp.float32)


def few(x):
    """Return whole numbers from -3 to 3."""
    return real(x) - 7 * jnp.round(lax.stop_gradient(real(x)) / 7)


def inside(x):
    return few(x) / 10 + 0.5


@small
def function(rng, x, y):
    return snapped(2.9137 * rng.choice(UNARY)(inside(x)))


@small
def function_of_two(rng, x, y):
    x, y = inside(x), inside(fit(rng, y, x.shape))
    if x.size < 100 and rng.random() < 0.05:
        return jnp.round(2.9137 * rng.choice(ITERATIVE)(*lax.stop_gradient((x, y))))
    return snapped(2.9137 * rng.choice(BINARY)(x, y))


@operation(lambda x, y, size: 2 * (x + y + 2) ** 2)
def exact(rng, x, y):
    x, y = numeric(x), numeric(fit(rng, y, x.shape))
    choices = [
        jnp.negative,
        jnp.square,
        jnp.conj,
        jnp.copy,
        jnp.imag,
        lambda x: x**2 + y,
        lambda x: x * 0 + y,
    ]
    if not is_kind(x, jnp.complexfloating):
        choices += [jnp.abs, jnp.sign, lambda x: lax.clamp(y, x, y + 2), lambda x: lax.rem(x, y * y + 1)]
        choices += [lambda x: lax.select_n(whole_numbers(y) % 3, x, y, x + y), lambda x: x <= y]
    if is_kind(x, jnp.floating):
        choices += [lambda x: jnp.floor(x / 4), lambda x: jnp.ceil(x / 2), lambda x: jnp.isfinite(x / y)]
        choices += [
            # Its derivative rounds too, which would magnify a last-bit difference in a tangent.
            lambda x: x + lax.stop_gradient(lax.reduce_precision(x, 8, 2) - x),
            lambda x: lax.nextafter(*lax.stop_gradient((x, y))) > x,
        ]
    return rng.choice(choices)(x)


@combines
def bits(rng, x, y):
    x, y = (each if is_kind(each, jnp.integer) else whole_numbers(each) for each in (x, fit(rng, y, x.shape)))
    other = np.dtype(f"{rng.choice('iu')}{rng.choice([1, x.dtype.itemsize])}")
    choices = [lambda x: x & y, lambda x: x | ~y, lambda x: x << y, lambda x: lax.shift_right_logical(x, y)]
    choices += [lax.population_count, lax.clz, lambda x: jnp.bitwise_xor.reduce(x, some_axes(rng, x))]
    choices += [lambda x: lax.bitcast_convert_type(x, other)] * (x.ndim < 4 and x.size < 10_000)
    return rng.choice(choices)(x)


@moves
def signs(rng, x, y):
    x, axis = one_axis(rng, lax.stop_gradient(ordered(numeric(x))))
    unit = jnp.where(x > 0, 1, -1).astype(x.dtype)
    choices = [lambda: unit.prod(axis, x.dtype), lambda: lax.cumprod(unit, axis), lambda: lax.cummin(x, axis)]
    if x.size and is_kind(x, jnp.floating):
        choices.append(
            lambda: lax.reduce_window(
                x, np.array(np.inf, x.dtype), lax.min, [2] * x.ndim, [1] * x.ndim, "SAME"
            )
        )
    return rng.choice(choices)()


@sums
def scatter_otherwise(rng, x, y):
    x, method = at_least(ordered(numeric(x)), 1), rng.choice(["min", "subtract", "multiply"])
    if not x.size:
        return x
    places = indices(rng, y, (min(len(x), 17),), len(x))
    values = fit(rng, ordered(numeric(y)), (len(places), *x.shape[1:]))
    if method == "multiply":
        x, values = lax.stop_gradient((x, jnp.sign(values)))
    return getattr(x.at[places], method)(values)


@operation(lambda x, y, size: max(x, size))
def order(rng, x, y):
    x, axis = one_axis(rng, ordered(numeric(x)))
    count = min(x.shape[-1], rng.choice([1, 3, 20]))
    choices = [
        lambda: jnp.sort(x, axis),
        lambda: jnp.argsort(x, axis, descending=rng.random() < 0.5),
        lambda: lax.top_k(x, count)[0],
        # Zeros of either sign are one value to NumPy's sort, but not to `top_k`.
        lambda: lax.top_k(x + 0, count)[1],
        lambda: jnp.searchsorted(
            jnp.arange(-3, 30, 2).astype(x.dtype).sort(), x, rng.choice(["left", "right"])
        ),
    ]
    return rng.choice(choices)()


@small
def spectrum(rng, x, y):
    x, axis = one_axis(rng, few(x))
    if not 0 < (length := x.shape[axis]) < 300:
        return x
    if rng.random() < 0.5:  # Twice forward reverses a signal.
        return snapped(jnp.fft.fft(jnp.fft.fft(x, axis=axis), axis=axis).real / length)
    return snapped(jnp.fft.irfft(jnp.fft.rfft(x, axis=axis).conj(), length, axis))


def _put_together(rng, a, b):
    """Factor the positive definite `a`, and give it back or solve with it."""
    linalg, fixed = jnp.linalg, lax.stop_gradient(a)
    band = [jnp.diagonal(jnp.roll(fixed, -at, -1), 0, -2, -1) for at in (-1, 0, 1)]
    tridiagonal = jnp.triu(jnp.tril(fixed, 1), -1)
    choices = [
        lambda: linalg.solve(a, a @ b),
        lambda: lax.linalg.triangular_solve(a, jnp.tril(a) @ b, left_side=True, lower=True),
        lambda: (lambda lower: lower @ lower.mT)(linalg.cholesky(a)),
        lambda: jnp.matmul(*linalg.qr(a)),
        lambda: (lambda values, vectors: vectors * values[..., None, :] @ vectors.mT)(*linalg.eigh(fixed)),
        lambda: (lambda u, s, v: u * s[..., None, :] @ v)(*linalg.svd(fixed)),
        lambda: lax.linalg.tridiagonal_solve(*band, tridiagonal @ lax.stop_gradient(b)),
    ]
    return rng.choice(choices)()


@small
def factorization(rng, x, y):
    if rng.random() < 0.7:  # They take long to compile.
        return few(x)
    size, batch = rng.choice([1, 2, 3, 3, 20]), rng.choice([(), (2,), (17,)])
    a, b = (few(fit(rng, each, (*batch, size, size))) for each in (x, y))
    a = jnp.clip(a, -1, 1) if size > 3 else a
    return snapped(_put_together(rng, a + a.mT + (4 * size + 9) * jnp.eye(size, dtype=a.dtype), b))


@small
def noise(rng, x, y):
    key = random.fold_in(random.key(rng.randrange(9)), whole_numbers(fit(rng, y, ())))
    return random.bits(key, x.shape, rng.choice([jnp.uint8, jnp.uint32, jnp.uint64])) % 9


@combines
def wrapped(rng, x, y):
    x = at_least(numeric(x), 1)
    named = lambda body: pullback.vmap(body, axis_name="rows")(x) if len(x) and x.size < 3000 else x
    choices = [
        lambda: pullback.jit(lambda x: checkpoint_name(x + x, "twice"))(x),
        lambda: pullback.pure_callback(np.negative, x, lax.stop_gradient(x), vmap_method="expand_dims"),
        lambda: named(lambda row: lax.ppermute(row, "rows", [(0, len(x) - 1)])),
        lambda: named(lambda row: lax.all_gather(row, "rows")[lax.axis_index("rows") // 2]),
    ]
    return rng.choice(choices)()
