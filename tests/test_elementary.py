"""The elementary functions against mpmath and NumPy: accuracy, edge values and branch cuts."""

import itertools

import ml_dtypes
import mpmath
import numpy as np
import pytest
import scipy.special
from expression_interpreter import evaluate

from pullback.compiler import scalar
from pullback.compiler.elementary import halves

inf, nan = np.inf, np.nan
ULP_BOUND = 3.5
REALS = pytest.mark.parametrize("dtype", [np.float32, np.float64])
COMPLEXES = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
HALVES = pytest.mark.parametrize("half", [np.float16, ml_dtypes.bfloat16])

# The function in NumPy and in mpmath, and the interval in which it does most of its work.
UNARY = {
    "exp": (np.exp, mpmath.exp, (-110, 90)),
    "exp2": (np.exp2, lambda x: 2**x, (-152, 130)),
    "expm1": (np.expm1, mpmath.expm1, (-2, 2)),
    "log": (np.log, mpmath.log, (0.3, 3)),
    "log2": (np.log2, lambda x: mpmath.log(x, 2), (0.3, 3)),
    "log10": (np.log10, mpmath.log10, (0.3, 3)),
    "log1p": (np.log1p, mpmath.log1p, (-1, 2)),
    "logistic": (lambda x: np.exp(-np.logaddexp(0, -x)), mpmath.sigmoid, (-20, 20)),
    "tanh": (np.tanh, mpmath.tanh, (-4, 4)),
    "sinh": (np.sinh, mpmath.sinh, (-3, 3)),
    "cosh": (np.cosh, mpmath.cosh, (-3, 3)),
    "sin": (np.sin, mpmath.sin, (-100, 100)),
    "cos": (np.cos, mpmath.cos, (-100, 100)),
    "tan": (np.tan, mpmath.tan, (-100, 100)),
    "asin": (np.arcsin, mpmath.asin, (-1, 1)),
    "acos": (np.arccos, mpmath.acos, (-1, 1)),
    "atan": (np.arctan, mpmath.atan, (-3, 3)),
    "asinh": (np.arcsinh, mpmath.asinh, (-3, 3)),
    "acosh": (np.arccosh, mpmath.acosh, (1, 3)),
    "atanh": (np.arctanh, mpmath.atanh, (-1, 1)),
    "cbrt": (np.cbrt, lambda x: mpmath.sign(x) * mpmath.cbrt(abs(x)), (-9, 9)),
    "rsqrt": (lambda x: 1 / np.sqrt(x), lambda x: 1 / mpmath.sqrt(x), (0, 4)),
    "erf": (scipy.special.erf, mpmath.erf, (-6, 6)),
    "erfc": (scipy.special.erfc, lambda x: mpmath.erfc(max(min(x, 30), -30)), (-3, 28)),
    "erf_inv": (lambda x: np.copysign(scipy.special.erfinv(x), x), mpmath.erfinv, (-1, 1)),
}
BINARY = {"pow": (np.power, mpmath.power), "atan2": (np.arctan2, mpmath.atan2)}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def log_uniform(generator, low, high, count):
    return np.exp2(generator.uniform(low, high, count)) * generator.choice([-1, 1], count)


def any_magnitude(generator, dtype, count):
    info = np.finfo(dtype)
    return log_uniform(generator, info.minexp - info.nmant, info.maxexp, count)


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1 - info.epsneg,
        1,
        1 + info.eps,
        2,
        3,
        info.max,
        inf,
    ]
    return np.array([*sizes, *(-np.array(sizes)), nan], dtype)


def pairs(values):
    return np.array(list(itertools.product(values, repeat=2)), values.dtype).T.copy()


def assert_accurate(name, functions, *arguments):
    """Check signs and values that are not finite against NumPy, and the rest in ULP."""
    rough, exact = functions
    got = evaluate(name, *arguments)
    dtype, info = got.dtype, np.finfo(got.dtype)
    wide = rough(*[x.astype(np.float64) for x in arguments])
    expected = wide.astype(dtype)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(expected))
    np.testing.assert_array_equal(np.signbit(got[~np.isnan(got)]), np.signbit(expected[~np.isnan(got)]))
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~finite], expected[~finite])
    spacing = np.maximum(
        np.ldexp(float(info.eps), np.frexp(wide)[1] - 1) * (wide != 0), info.smallest_subnormal
    )
    errors = np.where(finite, np.abs(got - wide) / spacing, 0)
    if dtype == np.float64:
        regular = finite & np.all([np.isfinite(x) for x in arguments], axis=0)
        with mpmath.workprec(100):
            for k in np.flatnonzero(regular & np.all([x != 0 for x in arguments], axis=0)):
                if wide[k] != 0 or got[k] != 0:
                    truth = exact(*[mpmath.mpf(float(x[k])) for x in arguments])
                    errors[k] = abs(truth - float(got[k])) / float(spacing[k])
    worst = errors.argmax()
    assert errors[worst] <= ULP_BOUND, f"{name}{[x[worst] for x in arguments]} is {errors[worst]:.2f} ULP off"


def sample_count(dtype):
    return 10_000 if dtype == np.float32 else 200


@REALS
@pytest.mark.parametrize("name", UNARY)
def test_unary_function_is_accurate(name, dtype):
    *functions, interval = UNARY[name]
    generator, count, info = np.random.default_rng(0), sample_count(dtype), np.finfo(dtype)
    overflow = info.maxexp * (1 if name == "exp2" else np.log(2))
    groups = [
        generator.uniform(*interval, 2 * count),
        any_magnitude(generator, dtype, count),
        log_uniform(generator, -30, 30, count),
        1 + log_uniform(generator, -info.nmant, 0, count // 2),
        generator.uniform(overflow - 2, overflow + 2, count // 4),
        -generator.uniform(overflow - 2, overflow + info.nmant + 2, count // 4),
        edges(dtype),
    ]
    assert_accurate(name, functions, np.concatenate(groups).astype(dtype))


@REALS
@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_circular_function_beside_multiples_of_half_pi(name, dtype):
    multiples = np.rint(log_uniform(np.random.default_rng(1), 0, np.finfo(dtype).nmant, sample_count(dtype)))
    if dtype == np.float32:
        multiples = np.append(multiples, np.arange(2**17))
    assert_accurate(name, UNARY[name][:2], (multiples * (np.pi / 2)).astype(dtype))


@REALS
@pytest.mark.parametrize("name", BINARY)
def test_binary_function_is_accurate(name, dtype):
    generator, count = np.random.default_rng(2), sample_count(dtype)
    assert_accurate(name, BINARY[name], *pairs(edges(dtype)))
    assert_accurate(name, BINARY[name], *generator.uniform(-9, 9, (2, count)).astype(dtype))
    assert_accurate(name, BINARY[name], *any_magnitude(generator, dtype, (2, count)).astype(dtype))


@REALS
def test_pow_is_accurate_up_to_overflow(dtype):
    generator, count, info = np.random.default_rng(3), sample_count(dtype), np.finfo(dtype)
    x = np.abs(np.concatenate([generator.uniform(0.5, 2, count), any_magnitude(generator, dtype, count)]))
    y = generator.uniform(info.minexp - info.nmant - 2, info.maxexp + 2, 2 * count) / np.log2(x)
    assert_accurate("pow", BINARY["pow"], x.astype(dtype), y.astype(dtype))
    assert_accurate("pow", BINARY["pow"], -x.astype(dtype), np.rint(y).astype(dtype))


@REALS
def test_results_that_a_float_can_hold_are_exact(dtype):
    info = np.finfo(dtype)
    powers = np.arange(info.minexp - info.nmant, info.maxexp)
    twos, whole = np.ldexp(dtype(1), powers), np.arange(1, 250, dtype=dtype)
    np.testing.assert_array_equal(evaluate("exp2", powers.astype(dtype)), twos)
    np.testing.assert_array_equal(evaluate("log2", twos), powers)
    np.testing.assert_array_equal(evaluate("log10", np.array([10**k for k in range(11)], dtype)), range(11))
    np.testing.assert_array_equal(evaluate("cbrt", whole * whole * whole), whole)
    for k in (1, 2, 3):
        np.testing.assert_array_equal(evaluate("pow", whole, np.full_like(whole, k)), whole.astype(int) ** k)
    for name, value in {"exp": 1, "cos": 1, "cosh": 1, "erfc": 1, "logistic": 0.5}.items():
        assert evaluate(name, np.zeros(1, dtype)) == value


@REALS
@pytest.mark.parametrize("name", ["erf", "tanh", "logistic", "sin", "cos"])
def test_bounded_function_reaches_one_and_never_exceeds_it(name, dtype):
    x = np.append(np.linspace(0, 50, 20_001), np.pi / 2).astype(dtype)
    assert evaluate(name, x).max() == 1


@REALS
def test_scale_overflows_and_underflows_like_ldexp(dtype):
    powers = np.arange(-4000, 4001)
    x = log_uniform(np.random.default_rng(4), -20, 20, len(powers)).astype(dtype)
    np.testing.assert_array_equal(evaluate("scale", x, powers.astype(dtype)), np.ldexp(x, powers))


def assert_same_bits(got, expected):
    unsigned, number = f"u{got.dtype.itemsize}", ~np.isnan(expected)
    np.testing.assert_array_equal(~np.isnan(got), number)
    np.testing.assert_array_equal(got[number].view(unsigned), expected[number].view(unsigned))


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_nextafter(dtype):
    x, toward = pairs(edges(dtype))
    expected = np.where(x == toward, toward, np.nextafter(x, toward))
    assert_same_bits(evaluate(scalar.REAL_DEFINITIONS["nextafter"], x, toward), expected)


@HALVES
def test_every_half_widens_exactly(half):
    x = np.arange(2**16, dtype=np.uint16).view(half)
    assert_same_bits(evaluate(halves.widen, x), x.astype(np.float32))


@REALS
@HALVES
def test_narrowing_rounds_once_to_nearest_even(half, dtype):
    narrow = lambda x: evaluate(lambda value: halves.narrow(value, np.dtype(half)), x)
    bits = np.arange(np.array(inf, half).view(np.uint16), dtype=np.uint16)
    below, above = bits.view(half), (bits + 1).view(half)
    values = below.astype(np.float64)
    gaps = np.diff(values)
    ties = (values + np.append(gaps, gaps[-1]) / 2).astype(dtype)
    for x, expected in [
        (values.astype(dtype), below),
        (np.nextafter(ties, dtype(0)), below),
        (np.nextafter(ties, dtype(inf)), above),
        (ties, np.where(bits % 2 == 0, below, above)),
    ]:
        assert_same_bits(narrow(x), expected)
        assert_same_bits(narrow(-x), -expected)
    unsigned = f"u{np.dtype(dtype).itemsize}"
    odd_nans = np.array([np.array(inf, dtype).view(unsigned) + 1, np.iinfo(unsigned).max], unsigned).view(
        dtype
    )
    x = np.concatenate([edges(dtype), odd_nans])
    assert_same_bits(narrow(x), x.astype(half))


def complex_from(x, y, dtype):
    z = np.empty(len(x), dtype)
    z.real, z.imag = x, y
    return z


def complex_samples(dtype, seed, count=2000):
    """Moderate values, those near 1 and i, and those of any magnitude."""
    generator = np.random.default_rng(seed)
    near_one = np.array([1 + log_uniform(generator, -20, 0, count), log_uniform(generator, -40, 0, count)])
    groups = [
        generator.uniform(-4, 4, (2, count)),
        log_uniform(generator, -12, 7, (2, count)),
        any_magnitude(generator, dtype, (2, count)),
        near_one,
        near_one[::-1],
    ]
    return complex_from(*np.concatenate(groups, axis=1), dtype)


def assert_close_in_norm(got, expected, arguments, ulps=8):
    info = np.finfo(got.dtype)
    size = np.maximum(np.abs(expected.real), np.abs(expected.imag))
    errors = np.abs(got - expected) / np.maximum(size * info.eps, info.smallest_subnormal)
    errors = np.where(size < info.max * 0.999, np.nan_to_num(errors, nan=inf), 0)
    worst = errors.argmax()
    assert errors[worst] <= ulps, f"{[z[worst] for z in arguments]}: {got[worst]}, not {expected[worst]}"


NUMPY_COMPLEX = {
    name: getattr(np, name)
    for name in "abs sqrt exp log sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()
}


@COMPLEXES
@pytest.mark.parametrize("name", NUMPY_COMPLEX)
def test_complex_function_is_accurate(name, dtype):
    z = complex_samples(dtype, 5)
    assert_close_in_norm(evaluate(name, z), NUMPY_COMPLEX[name](z.astype(np.complex128)), [z])


@COMPLEXES
@pytest.mark.parametrize("name", NUMPY_COMPLEX)
def test_complex_function_on_the_axes_and_cuts(name, dtype):
    z = complex_from(*pairs(np.array([0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 1e30, -1e30, inf, -inf])), dtype)
    # An infinite angle has no sine, and C libraries differ on what to return for it.
    if name in ("exp", "sinh", "cosh", "tanh", "sin", "cos", "tan"):
        z = z[np.isfinite(z.real if name in ("sin", "cos", "tan") else z.imag)]
    got, expected = evaluate(name, z), NUMPY_COMPLEX[name](z.astype(np.complex128))
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(got), part(expected).astype(part(got).dtype), rtol=1e-5, atol=1e-37)
        np.testing.assert_array_equal(np.signbit(part(got)), np.signbit(part(expected)))


MPMATH_COMPLEX = {
    "rsqrt": lambda z: 1 / mpmath.sqrt(z),
    "exp2": lambda z: 2**z,
    "expm1": mpmath.expm1,
    "log1p": mpmath.log1p,
    "logistic": mpmath.sigmoid,
    "pow": mpmath.power,
    "atan2": lambda y, x: -1j * mpmath.log((x + 1j * y) / mpmath.sqrt(x * x + y * y)),
}


@COMPLEXES
@pytest.mark.parametrize("name", MPMATH_COMPLEX)
def test_composed_complex_function_matches_mpmath(name, dtype):
    generator, binary = np.random.default_rng(6), name in BINARY
    draw = lambda: log_uniform(generator, -1 if binary else -20, 1.3, 200)
    arguments = [complex_from(draw(), draw(), dtype) for _ in range(1 + binary)]
    with mpmath.workprec(120):
        expected = [
            complex(MPMATH_COMPLEX[name](*map(mpmath.mpc, map(complex, row)))) for row in zip(*arguments)
        ]
    assert_close_in_norm(evaluate(name, *arguments), np.array(expected), arguments, 16 if binary else 8)


@COMPLEXES
def test_complex_powers_of_zero_and_to_zero(dtype):
    z, w = np.array([[0, 0, 0, nan, 2j], [0, 2, 1 + 1j, 0, 0]], dtype)
    np.testing.assert_array_equal(evaluate("pow", z, w), [1, 0, 0, 1, 1])


@COMPLEXES
def test_complex_division_has_no_spurious_overflow(dtype):
    info = np.finfo(np.finfo(dtype).dtype)
    extremes = complex_from(
        *pairs(np.array([info.max, -info.max / 3, 1, 7 * info.smallest_subnormal])), dtype
    )
    z, w = np.concatenate([[complex_samples(dtype, seed, 100) for seed in (7, 8)], pairs(extremes)], axis=1)
    with mpmath.workprec(120):
        expected = [complex(mpmath.mpc(complex(a)) / complex(b)) for a, b in zip(z, w)]
    assert_close_in_norm(evaluate("div", z, w), np.array(expected), [z, w], 4)
    z, w = np.array([[1 - 2j, 0, 3j], [0, 0, inf]], dtype)
    np.testing.assert_array_equal(evaluate("div", z, w).view(info.dtype), (z / w).view(info.dtype))


@COMPLEXES
def test_complex_arithmetic_and_order(dtype):
    z, w = pairs(complex_from(*pairs(np.array([-2.0, 0, 3])), dtype))
    operations = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
    operations |= {"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal}
    for name, expected in operations.items():
        np.testing.assert_array_equal(evaluate(name, z, w), expected(z, w), name)
    np.testing.assert_array_equal(evaluate("neg", z), -z)
    np.testing.assert_array_equal(evaluate("fma", z, w, z), z * w + z)
    z, w = np.array([[complex(1, nan), 2], [2, complex(1, nan)]], dtype)
    assert np.isnan(evaluate("min", z, w)).all() and np.isnan(evaluate("max", z, w)).all()


@COMPLEXES
def test_a_number_times_its_conjugate_is_real(dtype):
    z = complex_from(*np.random.default_rng(9).normal(size=(2, 100)), dtype)
    assert not evaluate("mul", z, z.conj()).imag.any()
