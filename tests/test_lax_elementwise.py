"""Elementwise operations and conversions, against NumPy, SciPy and exact fractions."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import scipy.special
from lax_checks import assert_close, check_derivatives, check_values, integers, normal

import pullback as jax
from pullback import lax

FRACTIONS = np.array([0.1, 0.35, 0.8], np.float32)
SAME_NAME = (
    "abs sign square floor ceil sqrt cbrt exp exp2 expm1 log log2 log1p sin cos tan sinh cosh tanh reciprocal"
)
UNARY = {name: getattr(np, name) for name in SAME_NAME.split()} | {
    "neg": np.negative,
    "is_finite": np.isfinite,
    "rsqrt": lambda x: x**-0.5,
    "logistic": scipy.special.expit,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
    "erf": scipy.special.erf,
    "erfc": scipy.special.erfc,
    "erf_inv": scipy.special.erfinv,
}
ON_FLOATS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rem": np.fmod,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "atan2": np.arctan2,
    "nextafter": np.nextafter,
    "complex": lambda x, y: x + 1j * y,
}
ON_INTEGERS = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right_arithmetic": np.right_shift,
    "shift_right_logical": lambda x, y: (x.view(np.uint32) >> y.view(np.uint32)).view(np.int32),
}


@pytest.mark.parametrize("name", UNARY)
def test_unary(name):
    x = FRACTIONS + (name == "acosh")
    assert_close(getattr(lax, name)(x), UNARY[name](x))
    assert getattr(lax, name).__name__ == name


@pytest.mark.parametrize("name", ON_FLOATS | ON_INTEGERS)
def test_binary(name):
    x, y = (FRACTIONS[:, None], normal(1, 4)) if name in ON_FLOATS else (integers(9, 1) - 4, integers(1, 9))
    assert_close(getattr(lax, name)(x, y), (ON_FLOATS | ON_INTEGERS)[name](x, y))


def test_log2():
    powers = np.arange(-149, 128)
    check_values(lax.log2, np.log2, np.ldexp(np.float32(1), powers), tolerance=0)
    check_values(lax.log2, np.log2, normal(5, dtype=np.complex64))
    check_derivatives(lax.log2, FRACTIONS)


@pytest.mark.parametrize(
    ("compute", "expected"),
    [
        (lambda: lax.round(np.array([0.5, -2.5, 0.49999997])), np.float32([1, -3, 0])),
        (lambda: lax.round(np.array([0.5, -2.5]), lax.RoundingMethod.TO_NEAREST_EVEN), np.float32([0, -2])),
        (lambda: lax.clamp(0, np.array([-1, 2, 9]), np.array([5, 1, 5])), np.int32([0, 1, 5])),
        (lambda: lax.select(np.array([True, False]), np.ones(2), np.zeros(2)), np.float32([1, 0])),
        (lambda: lax.select_n(np.array([2, 0]), *np.arange(6).reshape(3, 2)), np.int32([4, 1])),
        (lambda: lax.mul(np.int8(100), np.int8(100), out_dtype=np.int32), np.int32(10000)),
        (lambda: lax.pow(np.float32(-2), np.int32(3)), np.float32(-8)),
        (lambda: lax.integer_pow(np.float32(2), -2), np.float32(0.25)),
        (lambda: lax.conj(np.float32(2)), np.complex64(2)),
        (lambda: lax.imag(lax.conj(1 + 2j)), np.float32(-2)),
        (lambda: lax.clz(lax.bitwise_not(np.int8([-2, 0]))), np.int8([7, 0])),
        (lambda: lax.population_count(np.int16(-1)), np.int16(16)),
        (lambda: lax.convert_element_type(np.array([2**40]), np.float32), np.float32([2**40])),
        (lambda: lax.convert_element_type(2**70, float), np.float32(2**70)),
        (lambda: lax.convert_element_type(np.array([-1.5, 300, np.nan]), np.uint8), np.uint8([0, 255, 0])),
        (lambda: lax.bitcast_convert_type(np.float32(1), np.uint8), np.uint8([0, 0, 128, 63])),
        (lambda: lax.bitcast_convert_type(np.array([True]), bool), np.array([True])),
        (lambda: lax.full((2,), 2**32 - 1, np.uint32), np.uint32([2**32 - 1] * 2)),
        (lambda: lax.full_like(np.int8([1, 2]), 2.5, shape=(1,)), np.int8([2])),
        (lambda: lax.broadcasted_iota(float, (2, 2), 0), np.float32([[0, 0], [1, 1]])),
        (lambda: lax.iota(np.uint8, 3), np.uint8([0, 1, 2])),
        (lambda: lax.optimization_barrier({"x": np.int8(3)})["x"], np.int8(3)),
        (lambda: lax.platform_dependent(np.int8(3), cpu=lax.neg, default=lax.abs), np.int8(-3)),
        (lambda: jax.grad(lambda x: x * lax.stop_gradient([x])[0])(3.0), np.float32(3)),
    ],
)
def test_exact_results(compute, expected):
    np.testing.assert_array_equal(np.asarray(compute()), expected, strict=True)


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e5m2])
def test_reduce_precision_rounds_as_a_conversion_does(narrow):
    info = ml_dtypes.finfo(narrow)
    bits = np.random.default_rng(0).integers(0, 2**32, 4000, np.uint32)
    x = np.concatenate([bits, bits >> 12 << 12, bits >> 15 << 15, bits >> 20 << 20]).view(np.float32)
    x = x[~np.isnan(x)]
    x = x[(abs(x) >= float(info.tiny)) | (abs(x) < float(info.smallest_subnormal) / 2)]
    with np.errstate(over="ignore"):
        expected = lambda x: x.astype(narrow).astype(np.float32)
        check_values(lambda x: lax.reduce_precision(x, info.nexp, info.nmant), expected, x, tolerance=0)


def test_reduce_precision_flushes_subnormals_and_may_drop_the_mantissa():
    x = np.float32([3e-5, 1.5, 3, 0.75, 2.5, np.nan, -np.inf])
    function = lambda x: lax.reduce_precision(x, 5, 0)
    for run in (function, jax.jit(function)):
        assert_close(run(x), np.float32([0, 2, 2, 0.5, 2, np.nan, -np.inf]), 0)
    assert jax.grad(lambda x: 1.1 * function(x))(1.0) == 1


def test_fma_rounds_once():
    def expected(a, b, c):
        exact = [Fraction(float(x)) * Fraction(float(y)) + Fraction(float(z)) for x, y, z in zip(a, b, c)]
        return np.float32([float(value) for value in exact])

    a, b = normal(20), normal(20, seed=1)
    check_values(lax.fma, expected, a, b, -a * b, tolerance=0)
    check_derivatives(lax.fma, a, b, a)


def test_primitives_are_attributes():
    assert lax.add_p.bind(1, 2) == 3
    assert lax.scatter_add_p.name == "scatter-add"
    assert "reduce_window_max_p" in dir(lax)
    assert not hasattr(lax, "missing_p")


@pytest.mark.parametrize(
    ("compute", "error", "message"),
    [
        (lambda: lax.add(1, 2.0), TypeError, "same dtypes"),
        (lambda: lax.sqrt(2), TypeError, "does not accept dtype int32"),
        (lambda: lax.exp(1.0, accuracy="high"), NotImplementedError, "lax.exp: `accuracy`"),
        (lambda: lax.select(True, np.ones(2), 1.0), TypeError, "Use jnp.where"),
        (lambda: lax.select_n(True, 1, 2, 3), TypeError, "among 3 cases"),
        (lambda: lax.clamp(np.ones(1), np.ones(2), 2.0), TypeError, "use jnp.clip"),
        (lambda: lax.full((2,), np.ones(2)), TypeError, "scalar fill_value"),
        (lambda: lax.reduce_precision(1.0, 0, 3), ValueError, "no format has 0 exponent"),
        (lambda: lax.platform_dependent(tpu=int), NotImplementedError, "Add `cpu` or `default`"),
    ],
)
def test_errors(compute, error, message):
    with pytest.raises(error, match=message):
        compute()
