"""Values at the edges: NaN, infinity, signed zero, overflow, long sums, branch cuts."""

import numpy as np
import scipy.stats

import pullback
import pullback.numpy as jnp
import pullback.scipy.special as jsp
import pullback.scipy.stats as jst
from cases.support import both_ways, check, f32

inf, nan = np.inf, np.nan


def test_max_and_argmax_see_a_nan_at_any_position():
    """67 columns cover a vector body and its tail."""
    x = np.tile(np.arange(67, dtype=np.float32), (67, 1))
    np.fill_diagonal(x, nan)
    check(lambda a: a.max(axis=1), [x], np.full(67, nan))
    check(lambda a: a.argmax(axis=1), [x], np.arange(67))


def test_zero_times_nan_is_not_folded_away():
    x = f32(nan, inf, 2)
    check(lambda a: 1 + a * 0.0, [x], [nan, nan, 1])
    check(lambda a: a - a, [x], [nan, nan, 0])


def test_additions_keep_their_written_order():
    """Adding and removing 1.5 * 2**23 rounds a float32 to a whole number."""
    x = f32(0.3, 1.6, -2.5, 7.5)
    check(lambda a: (a + 12582912.0) - 12582912.0, [x], np.rint(x))
    check(lambda keep, s: s + -1e30 * (1.0 - keep), [np.float32(1), x], x)


def test_softmax_of_huge_scaled_scores_stays_finite():
    """Fusing the scaling into the subtraction would make x - max(x) positive."""
    x = np.linspace(1e14, 3e14, 48, dtype=np.float32).reshape(3, 16)
    check(lambda a: pullback.nn.softmax(a * 0.3), [x], np.eye(16)[[15, 15, 15]], atol=1e-6)


def test_division_by_a_huge_constant():
    """In JAX 0.12.2 jit multiplies by the reciprocal, which is subnormal and becomes zero."""
    check(lambda a: a / 2e38, [f32(2e38, 1e38)], [1.0, 0.5], rtol=1e-6)


def test_repeated_doubling_and_halving():
    """No step leaves [3, 6].

    In JAX 0.12.2 jit gathers the halvings in one place, so the doublings overflow to inf.
    """

    def chain(x):
        for _ in range(140):
            x = 0.5 * (x + x)
        return x

    check(chain, [np.float32(3)], 3)


def test_long_float32_sum():
    """A plain running total is off by about 1 %."""
    x = np.full(1_500_000, 0.1, np.float32)
    check(jnp.sum, [x], x.sum(dtype=np.float64), rtol=1e-5)


def test_long_float32_mean_down_the_rows():
    x = np.random.default_rng(0).uniform(100, 101, (1_000_000, 3)).astype(np.float32)
    check(lambda a: a.mean(axis=0), [x], x.mean(axis=0, dtype=np.float64), rtol=1e-5)


def test_sine_of_large_arguments():
    """A new vector maths library usually skips the full range reduction."""
    x = np.geomspace(1e4, 3e38, 64).astype(np.float32)
    check(jnp.sin, [x], np.sin(x.astype(np.float64)), atol=1e-6)


def test_powers_of_two_are_exact():
    k = np.arange(-126, 128).astype(np.float32)
    powers = np.ldexp(np.float32(1), k.astype(int))
    check(jnp.log2, [powers], k)
    check(jnp.exp2, [k], powers)


def test_log10_of_powers_of_ten_is_exact():
    """These eleven powers are exact in float32. In JAX 0.12.2 log10(1e9) is 9.000001."""
    check(jnp.log10, [f32(*[10**k for k in range(11)])], np.arange(11))


def test_erf_never_exceeds_one():
    """In JAX 0.12.2 erf reaches 1.0000001."""
    for got in both_ways(jsp.erf, np.linspace(3, 6, 20001, dtype=np.float32)):
        assert got.max() == 1


def test_zero_remainder_has_the_sign_of_the_divisor():
    """In JAX 0.12.2 a zero remainder takes the sign of the dividend."""
    a, b = f32(-6, 6, 0, -7), f32(3, -3, -3, 2)
    for got in both_ways(jnp.remainder, a, b):
        np.testing.assert_array_equal(got, np.remainder(a, b))
        np.testing.assert_array_equal(np.signbit(got), np.signbit(b))


def test_float_floor_division_by_zero():
    check(jnp.floor_divide, [f32(3, -3, 0), f32(0, 0, 0)], [inf, -inf, nan])


def test_shift_by_the_width_or_more():
    """LLVM leaves these shifts undefined; NumPy does not."""
    x, by = np.array([5, -5, 5, -5], np.int32), np.array([31, 32, 33, 200], np.int32)
    check(jnp.left_shift, [x, by], x << by)
    check(jnp.right_shift, [x, by], x >> by)
    check(lambda a: (a << 32) + 1, [x], [1, 1, 1, 1])


def test_signed_overflow_wraps():
    """A compiler told that overflow cannot happen folds a + 1 > a to true."""
    x = np.array([2**31 - 1, -(2**31), 9], np.int32)
    check(lambda a: a + 1 > a, [x], [False, True, True])
    check(lambda a: jnp.abs(a) < 0, [x], [False, True, False])


def test_integer_power_with_a_large_exponent():
    """In JAX 0.12.2 only the low six bits of the exponent are used, so 2**64 is 1."""
    base, exponent = np.array([2, 6, 3, -1], np.int32), np.array([64, 65, 70, 1001], np.int32)
    check(jnp.power, [base, exponent], np.power(base, exponent))


def test_complex_sqrt_on_both_sides_of_the_cut():
    """In JAX 0.12.2 the sign of a zero imaginary part is ignored."""
    z = np.array([complex(-9, 0.0), complex(-9, -0.0)], np.complex64)
    check(jnp.sqrt, [z], [3j, -3j], atol=1e-6)


def test_complex_functions_do_not_overflow_on_the_way():
    z = np.array([3e30 + 4e30j, complex(nan, -inf)], np.complex64)
    check(jnp.abs, [z], [5e30, inf], rtol=1e-6)
    check(jnp.divide, [z[:1], np.array([2e30j], np.complex64)], [2 - 1.5j], rtol=1e-6)
    check(jnp.tan, [np.array([2 + 70j], np.complex64)], [1j], atol=1e-6)


def test_top_percentile_is_the_maximum():
    """In JAX 0.12.2 an infinite end point is multiplied by a zero weight."""
    check(lambda a: jnp.percentile(a, 100), [f32(4, inf, 1)], inf)


def test_nan_with_the_sign_bit_set_sorts_last():
    x = f32(2, np.copysign(nan, -1), -inf, 8, nan, 4)
    check(jnp.sort, [x], np.sort(x))
    check(jnp.nanmedian, [x], 3.0)


def test_densities_at_the_boundary_and_in_the_tail():
    check(lambda a: jst.chi2.logpdf(a, 2.0), [f32(0, 3)], scipy.stats.chi2.logpdf([0, 3], 2), rtol=1e-5)
    check(jst.norm.sf, [f32(8, 11)], scipy.stats.norm.sf([8, 11]), rtol=1e-4)


def test_determinant_of_a_nearly_singular_3x3():
    """The cofactor formula loses every digit here."""
    m = np.full((3, 3), 20000, np.float32) + 3 * np.eye(3, dtype=np.float32)
    check(jnp.linalg.det, [m], 9 * 60003.0, rtol=1e-2)
