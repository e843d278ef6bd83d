"""Activations, normalizers, one-hot vectors and attention, against NumPy and SciPy."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from lax_checks import assert_close, check_derivatives, check_values, integers, normal
from scipy.special import expit

import pullback as jax
from pullback import nn

softplus = lambda x: np.logaddexp(x, 0)
elu = lambda x, alpha=1, width=1: np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0) / width))
ACTIVATIONS = {
    "celu": elu,
    "elu": elu,
    "gelu": lambda x: x * expit(2 * np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)),
    "exact gelu": lambda x: x * scipy.special.ndtr(x),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "hard_silu": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "hard_tanh": lambda x: np.clip(x, -1, 1),
    "identity": lambda x: x,
    "leaky_relu": lambda x: np.maximum(x, 0.01 * x),
    "log_sigmoid": scipy.special.log_expit,
    "mish": lambda x: x * np.tanh(softplus(x)),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "selu": lambda x: 1.050700987 * elu(x, 1.673263242),
    "sigmoid": expit,
    "silu": lambda x: x * expit(x),
    "soft_sign": lambda x: x / (1 + abs(x)),
    "softplus": softplus,
    "sparse_plus": lambda x: np.where(x > 1, x, np.maximum(x + 1, 0) ** 2 / 4),
    "sparse_sigmoid": lambda x: np.clip(x / 2 + 0.5, 0, 1),
    "squareplus": lambda x: np.exp(np.arcsinh(x / 2)),
    "tanh": np.tanh,
}
POINTS = np.float32([-1e4, -200, -7, -2.5, -0.7, -1e-3, 1e-3, 0.4, 1.5, 4, 7, 200, 1e4])


def activation(name):
    return partial(nn.gelu, approximate=False) if name == "exact gelu" else getattr(nn, name)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(name):
    function = activation(name)
    expected = ACTIVATIONS[name](POINTS.astype(float))
    for run in (function, jax.jit(function), jax.vmap(function)):
        np.testing.assert_allclose(run(POINTS), expected, rtol=2e-5, atol=1e-37)
    check_derivatives(function, POINTS[1:-1], order=2, compiled=False)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_keeps_its_dtype_and_a_finite_slope(name, dtype):
    x = np.array([-200, -50, 0, 50, 200], dtype)
    out, slope = jax.jvp(activation(name), [x], [np.ones_like(x)])
    assert out.dtype == slope.dtype == dtype
    assert np.isfinite(np.float32(slope)).all()
    assert np.isnan(float(activation(name)(dtype(np.nan))))


@pytest.mark.parametrize(
    ("name", "x", "slope"),
    [
        ("relu", 0, 0),
        ("relu6", 6, 0),
        ("leaky_relu", 0, 1),
        ("hard_tanh", 1, 1),
        ("elu", 0, 1),
        ("softplus", 0, 0.5),
        ("log_sigmoid", 0, 0.5),
        ("squareplus", 0, 0.5),
        ("soft_sign", 0, 1),
        ("gelu", 1e30, 1),
    ],
)
def test_slope_at_corners(name, x, slope):
    assert jax.grad(activation(name))(float(x)) == slope


def test_activations_with_parameters():
    operands = normal(3, 4), np.float32([0.2, 0.5, 1.5, 2])
    for function, expected in [
        (nn.leaky_relu, lambda x, slope: np.where(x > 0, x, slope * x)),
        (nn.elu, elu),
        (nn.celu, lambda x, alpha: elu(x, alpha, alpha)),
        (nn.squareplus, lambda x, b: (x + np.sqrt(x * x + b)) / 2),
    ]:
        check_values(function, expected, *operands)
        check_derivatives(function, *operands, compiled=False)
    check_values(partial(nn.glu, axis=0), lambda x: x[:2] * expit(x[2:]), normal(4, 3))


def test_squareplus_neither_overflows_nor_cancels():
    x = np.float32([-1e30, -1e20, -1e6, 1e19, 1e20, 3e38])
    np.testing.assert_allclose(nn.squareplus(x), np.exp(np.arcsinh(x.astype(float) / 2)), 1e-6)


def test_log1mexp_is_accurate_at_both_ends():
    x = np.float32([1e-20, 0.5, 1, 50])
    np.testing.assert_allclose(
        nn.log1mexp(x), [np.log(1e-20), *np.log(1 - np.exp([-0.5, -1])), -np.exp(-50)], 1e-6
    )
    check_derivatives(nn.log1mexp, np.float32([0.1, 1, 800]), order=2)


def test_complex_softplus():
    z = np.complex64([-3 + 1j, 2 - 1j, 300 + 2j])
    check_values(nn.softplus, lambda z: np.log1p(np.exp(z.astype(complex))), z)
    check_derivatives(nn.softplus, z, compiled=False)


def standardized(x, axis):
    return (x - np.nanmean(x, axis, keepdims=True)) / np.sqrt(np.nanvar(x, axis, keepdims=True) + 1e-5)


NORMALIZERS = {
    "softmax": scipy.special.softmax,
    "log_softmax": scipy.special.log_softmax,
    "logsumexp": scipy.special.logsumexp,
    "logmeanexp": lambda x, axis: np.log(np.exp(x).mean(axis)),
    "standardize": standardized,
}


@pytest.mark.parametrize("axis", [-1, (2, 0), None], ids=str)
@pytest.mark.parametrize("name", NORMALIZERS)
def test_normalizer(name, axis):
    function = partial(getattr(nn, name), axis=axis)
    # The offset would overflow exp, and cancel in a variance from raw moments.
    check_values(
        function, lambda x: NORMALIZERS[name](x.astype(float), axis), normal(2, 3, 5) + 100, tolerance=1e-4
    )
    check_derivatives(function, normal(2, 3, 5), order=2, compiled=axis == -1)


@pytest.mark.parametrize("name", NORMALIZERS)
def test_where_leaves_elements_out(name):
    x, mask = normal(3, 4), np.array([True, False, True, True])
    x[:, 1] = np.nan
    function = partial(getattr(nn, name), axis=1, where=mask)
    out = np.asarray(function(x))
    assert_close(out[:, mask] if out.ndim == 2 else out, NORMALIZERS[name](x[:, mask], 1))
    check_derivatives(
        lambda x: function(x)[:, mask] if out.ndim == 2 else function(x), np.nan_to_num(x), compiled=False
    )


@pytest.mark.parametrize(("function", "fill"), [(nn.softmax, 0), (nn.log_softmax, -np.inf)])
def test_a_row_that_is_left_out_whole(function, fill):
    out, pull_back = jax.vjp(partial(function, where=np.zeros(2, bool)), np.ones(2))
    assert_close((out, pull_back(np.ones(2))), (np.full(2, fill), np.zeros(2)))


def test_logsumexp_with_weights():
    function = lambda a, b: nn.logsumexp(a, 1, b, keepdims=True, return_sign=True)
    check_values(function, lambda a, b: scipy.special.logsumexp(a, 1, b, True, True), normal(5, 4), normal(4))
    check_derivatives(lambda a, b: function(a, b)[0], normal(5, 4), np.array([0, 1, -2, 3]))
    assert_close(nn.logsumexp(np.array([1000, np.nan, 1]), b=np.array([0, 0, 1])), 1)
    assert np.isnan(nn.logsumexp(np.ones(2), b=-1))


def test_logsumexp_at_the_extremes():
    x = np.array([[np.inf, 1], [-np.inf, -np.inf], [np.nan, 1], [np.inf, -np.inf]])
    check_values(partial(nn.logsumexp, axis=1), partial(scipy.special.logsumexp, axis=1), x)
    assert nn.logsumexp(np.ones(0)) == -np.inf


def test_standardize_with_given_moments():
    x = np.arange(4.0)
    assert_close(nn.standardize(x, mean=1, variance=3, epsilon=1), (x - 1) / 2)
    assert_close(nn.standardize(x, mean=1), (x - 1) / np.sqrt(2.5))
    assert_close(nn.standardize(x, mean=1, algorithm="stable"), (x - 1) / np.sqrt(1.5))


def test_one_hot_over_a_named_axis():
    mapped = lambda count: jax.vmap(lambda x: nn.one_hot(x, count, axis="i"), axis_name="i")
    assert mapped(3)(np.array([0, 2, 2])).tolist() == [1, 0, 1]
    with pytest.raises(ValueError, match="4 != 3"):
        mapped(4)(np.array([0, 2, 2]))


def test_one_hot():
    expected = lambda x: np.moveaxis(x[..., None] == np.arange(5), -1, 1)
    check_values(lambda x: nn.one_hot(x, 5, axis=1), expected, integers(3, 4) - 2)
    assert np.flatnonzero(nn.one_hot(np.int8(1), 300)).tolist() == [1]
    np.testing.assert_array_equal(
        np.asarray(nn.one_hot([1], 2, dtype=bool)), np.array([[False, True]]), strict=True
    )


def attention(query, key, value, bias, allowed, scale):
    key, value = (np.repeat(x, query.shape[2] // x.shape[2], 2) for x in (key, value))
    logits = np.where(allowed, scale * np.einsum("btnh,bsnh->bnts", query, key) + bias, -np.inf)
    out = np.einsum("bnts,bsnh->btnh", scipy.special.softmax(logits, -1), value)
    return out, scipy.special.logsumexp(logits, -1).swapaxes(1, 2)


ROW, COLUMN = np.ogrid[:5, :6]
LENGTHS = np.array([3, 5])


@pytest.mark.parametrize(
    ("options", "allowed"),
    [
        ({}, True),
        ({"is_causal": True, "scale": 0.3}, COLUMN <= ROW),
        ({"mask": (ROW + COLUMN) % 2 == 0}, (ROW + COLUMN) % 2 == 0),
        ({"local_window_size": (2, 1)}, (COLUMN >= ROW - 2) & (COLUMN <= ROW + 1)),
        ({"local_window_size": 1, "is_causal": True}, (COLUMN >= ROW - 1) & (COLUMN <= ROW)),
        ({"key_value_seq_lengths": LENGTHS}, COLUMN < LENGTHS.reshape(2, 1, 1, 1)),
    ],
)
def test_attention(options, allowed):
    operands = normal(2, 5, 4, 3), normal(2, 6, 2, 3), normal(2, 6, 2, 3, seed=1), normal(4, 5, 6)
    function = partial(nn.dot_product_attention, **options)
    expected = partial(attention, allowed=allowed, scale=options.get("scale", 3**-0.5))
    check_values(partial(function, return_residual=True), expected, *operands)
    check_derivatives(function, *operands, compiled="scale" in options)


def test_attention_without_a_batch_and_beyond_the_query_lengths():
    x = normal(2, 5, 2, 3)
    whole = np.asarray(nn.dot_product_attention(x, x, x))
    assert_close(nn.dot_product_attention(x[0], x[0], x[0]), whole[0])
    cut = nn.dot_product_attention(x, x, x, query_seq_lengths=LENGTHS)
    assert_close(cut, whole * (np.arange(5) < LENGTHS[:, None])[..., None, None])


HEADS = normal(1, 5, 3, 2)


@pytest.mark.parametrize(
    ("compute", "error", "message"),
    [
        (lambda: nn.relu([1.0]), TypeError, "relu requires ndarray"),
        (lambda: nn.glu(np.ones(3)), ValueError, "cannot be halved"),
        (lambda: nn.softmax(np.ones(3), (0, -1)), ValueError, "duplicate"),
        (lambda: nn.softmax(np.ones(3), where=np.ones(3)), ValueError, "softmax: `where` must be"),
        (lambda: nn.standardize(np.ones(3), algorithm="exact"), ValueError, "unknown algorithm"),
        (lambda: nn.one_hot(1, 2, axis="i"), NameError, "unbound axis name"),
        (lambda: jax.jit(nn.one_hot)(1, 2), jax.errors.ConcretizationTypeError, "num_classes"),
        (
            lambda: nn.dot_product_attention(HEADS, HEADS[:, :, :2], HEADS[:, :, :2]),
            ValueError,
            "multiple of K",
        ),
        (lambda: nn.dot_product_attention(HEADS, HEADS, np.float16(HEADS)), ValueError, "one floating-point"),
        (lambda: nn.dot_product_attention(*[HEADS] * 3, np.ones((5, 4))), ValueError, "bias has the shape"),
        (lambda: nn.dot_product_attention(*[HEADS] * 3, mask=np.ones(5)), ValueError, "must be boolean"),
        (lambda: nn.dot_product_attention(*[HEADS] * 3, query_seq_lengths=LENGTHS), ValueError, "each of 1"),
        (
            lambda: nn.dot_product_attention(*[HEADS] * 3, implementation="cudnn"),
            NotImplementedError,
            "cudnn",
        ),
    ],
)
def test_errors(compute, error, message):
    with pytest.raises(error, match=message):
        compute()
