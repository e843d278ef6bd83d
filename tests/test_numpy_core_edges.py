"""Where the core of `pullback.numpy` parts from NumPy: types, errors, extreme values, and interchange."""

import io
import pickle

import numpy as np
import pytest
from numpy_tables import OPERANDS

import pullback
import pullback.numpy as jnp
from pullback import dtypes, errors
from pullback.numpy.replay import CALLS_BEFORE_STAGING


def run(call):
    arrays = {name: jnp.asarray(x) for name, x in OPERANDS.items()}
    extras = {"h": arrays["m"].astype("float16"), "w": jnp.full(3, 1.5), "key": pullback.random.key(0)}
    return eval(call, vars(jnp) | arrays | extras | {"np": np, "jit": pullback.jit})


# As JAX gives them. A tilde marks a weak type.
TYPES = {
    "~int32": ["array(1)", "add(1, 2)", "full(2, 1)", "where(b, 1, 0)", "b * 2"],
    "~float32": ["asarray(1.0)", "sin(1)", "w * 2", "w @ w", "stack([w, w])", "zeros_like(w)", "pad(w, 1)"],
    "float32": ["array([1.0])", "sum(w)", "mean(i)", "var(z)", "max(w)", "i / j", "linspace(0, 1)", "i * m"],
    "float16": ["h * 2.0", "h * w", "h + i", "sum(h)", "std(h)", "h @ i.T", "array([np.float16(1), 2.0])"],
    "int32": ["sum(b)", "cumsum(b)", "argmax(m)", "arange(3)", "u + i", "array([True, 2])", "m.__round__()"],
    "uint32": ["sum(u)", "cumulative_sum(u[0])", "add.reduce(u)"],
    "uint8": ["u + 1", "cumsum(u)", "sum(u, promote_integers=False)", "einsum('ij->', u)", "trunc(u)"],
    "bfloat16": ["bfloat16(1) * 2.5", "mean(m, dtype=bfloat16)"],
    "bool": ["b + b", "b @ b.T", "diff(b)", "max(b)"],
}


@pytest.mark.parametrize(("call", "expected"), [(call, name) for name in TYPES for call in TYPES[name]])
def test_result_has_the_type(call, expected):
    result = run(call)
    assert "~" * result.weak_type + result.dtype.name == expected


ANSWERS = {
    "result_type(1, u)": np.uint8,
    "result_type(float, 'float16')": np.float16,
    "result_type('int64')": np.int32,
    "promote_types(bfloat16, float16)": np.float32,
    "promote_types('int64', 'int8')": np.int64,
    "promote_types('uint32', 'int32')": np.int32,
    "isdtype(bfloat16, ('bool', 'real floating'))": True,
    "isdtype(bool, 'numeric')": False,
    "issubdtype(bfloat16, floating)": True,
    "finfo(bfloat16).eps": 2.0**-7,
    "iinfo(int8).min": -128,
    "{np.float32: 1}[float32]": 1,
    "np.zeros(1, int8).dtype": np.int8,
    "(isscalar(k), isscalar(v), iscomplexobj([1j]), isrealobj(z))": (True, False, True, False),
    "(shape([[1, 2]]), ndim(t), size(t, (0, 2)), broadcast_shapes((2, 1), 3))": ((1, 2), 3, 8, (2, 3)),
    "(i.item(4), i.tolist(), u.tobytes('F'))": (25, [[12, -2, 3], [0, 25, -35]], b"\1\0\310\5\3\7"),
    "(t.nbytes, h.itemsize, 25 in i, 26 in i)": (96, 2, True, False),
    "[x.tolist() for x in minmax(i, 1, initial=(-9, 20))]": [[-9, -35], [20, 25]],
    "nanargmax(array([[nan, nan], [nan, -inf]]), 1).tolist()": [-1, 1],
    "jit(lambda c: repeat(j[0], c, total_repeat_length=5))(array([0, 2, 1])).tolist()": [3, 3, 2, 2, 2],
    "repeat(j[0], 2, total_repeat_length=3).tolist()": [8, 8, 3],
    "pad(j[0], 1, lambda x, widths, axis, options: x + options['by'], by=1).tolist()": [1, 9, 4, 3, 1],
    "pad(j, {-1: (0, 1)}).tolist()": [[8, 3, 2, 0], [5, 1, 14, 0]],
    "trim_zeros(pad(j, 1)).tolist()": [[8, 3, 2], [5, 1, 14]],
    "[trim_zeros(pad(j, 1), 'f', 1).shape, trim_zeros(zeros(3), 'b').shape]": [(4, 4), (0,)],
    "add.at(j[0], [0, 0], 1, inplace=False).tolist()": [10, 3, 2],
    "negative.at(j[0], array([0, 0, 1]), inplace=False).tolist()": [8, -3, 2],
    "frompyfunc(lambda a, c: 10 * a + c, 2, 1).reduce(j, 1).tolist()": [832, 524],
    "frompyfunc(lambda a, c: 10 * a + c, 2, 1).at(j[0], [1, 1], j[1, :2], inplace=False).tolist()": [
        8,
        351,
        2,
    ],
    "einsum_path('ij,jk,k', s, s, s[0])[0]": [(1, 2), (0, 1)],
    "matmul(u, u.T, preferred_element_type=int32)[0, 0].item()": 40010,
    "log10(array([1e3, 1e9, 1e10])).tolist()": [3, 9, 10],
    "sinc(array([0, 1, -7, inf])).tolist()": [1, 0, 0, 0],
    "signbit(mod(array([-6.0, 6, 0]), array([3, -3, -3]))).tolist()": [False, True, True],
    "floor_divide(array([3.0, -3]), 0).tolist()": [np.inf, -np.inf],
    "round(array([2.0**127, 0.5]), 3).tolist()": [2.0**127, 0.5],
    "hypot(3 * 2.0**100, 2.0**102).item()": 5 * 2.0**100,
    "nanmean(full(70_000, 3, float16)).item()": 3,
    "linalg.norm(full(4, 300, float16)).item()": 600,
    "array([1e10, -1e10, nan]).astype(int32).tolist()": [2**31 - 1, -(2**31), 0],
    "astype(np.array([2**40]), float32).item()": 2**40,
    "m.__array_namespace__().sum is sum": True,
}


@pytest.mark.parametrize("call", ANSWERS)
def test_answer(call):
    assert run(call) == ANSWERS[call]


ERRORS = [
    ("sum([1, 2])", TypeError, "sum requires ndarray.*jnp.asarray"),
    ("m + [1]", TypeError, "unsupported operand.*jnp.asarray"),
    ("m + v", ValueError, "Incompatible shapes"),
    ("key + 1", TypeError, "add does not accept dtypes key"),
    ("sum(m, 2)", ValueError, "sum: axis 2 is out of bounds"),
    ("sum(m, (0, 0))", ValueError, "duplicate value"),
    ("sum(m, out=m)", NotImplementedError, "'out' argument to jnp.sum"),
    ("sum(m, where=i)", ValueError, "boolean array"),
    ("max(m, where=b)", ValueError, "initial"),
    ("max(empty)", ValueError, "zero-size array"),
    ("var(m, ddof=1, correction=1)", ValueError, "simultaneously"),
    ("array([None])", ValueError, "None is not a valid value"),
    ("array([2**40])", OverflowError, "out of bounds"),
    ("array('a')", TypeError, "not a valid JAX type"),
    ("zeros(-1)", TypeError, "negative size"),
    ("jit(zeros)(2)", TypeError, "Shapes must be 1D sequences of concrete values"),
    ("jit(arange)(2)", errors.ConcretizationTypeError, "argument stop of jnp.arange"),
    ("jit(repeat)(v, 2)", errors.ConcretizationTypeError, "total_repeat_length"),
    ("jit(lambda x: x.tolist())(v)", errors.ConcretizationTypeError, r"tolist\(\)"),
    ("m.reshape(4, -1)", TypeError, "cannot reshape"),
    ("broadcast_to(v, (2, 3))", ValueError, "broadcast_to: Incompatible shapes"),
    ("stack([m, v])", ValueError, "same shape"),
    ("concatenate([])", ValueError, "at least one array"),
    ("split(v, 3)", ValueError, "array_split"),
    ("block([[m], m])", ValueError, "different depths"),
    ("pad(m, -1)", ValueError, "negative"),
    ("pad(m, 1, 'edge', constant_values=1)", ValueError, "unsupported keyword"),
    ("pad(empty, 1, 'wrap')", ValueError, "empty axis"),
    ("m @ 2", ValueError, "matmul needs operands with at least one axis"),
    ("m @ m", TypeError, "contracting dimensions"),
    ("einsum('ij,j', m, v)", ValueError, "Size of label 'j'"),
    ("linalg.norm(v, 'fro')", ValueError, "Invalid order"),
    ("gcd(m, 2)", ValueError, "must be integers"),
    ("m.view(complex64)", ValueError, "do not divide"),
    ("m.__setitem__(0, 1)", TypeError, r"x\.at\[index\]\.set"),
    ("iter(k)", TypeError, "0-d array"),
    ("add.at(m, 0, 1)", NotImplementedError, "inplace=False"),
    ("subtract.reduce(empty)", ValueError, "no identity"),
    ("negative.reduce(m)", ValueError, "binary ufuncs"),
    ("vectorize(dot, signature='(a),(a)->()')(m, v)", ValueError, "inconsistent size"),
    ("vectorize(sin, signature='(a)->()')(m)", ValueError, "does not match"),
    ("fromiter([1], int)", NotImplementedError, "np.fromiter"),
]


@pytest.mark.parametrize(("call", "error", "text"), ERRORS, ids=[row[0] for row in ERRORS])
def test_error(call, error, text):
    with pytest.raises(error, match=text):
        run(call)


def test_dropping_imaginary_parts_or_bits_warns():
    with pytest.warns(jnp.ComplexWarning, match="imaginary"):
        run("z.astype(float32)")
    with pytest.warns(UserWarning, match="float64"):
        run("zeros(1, float64)")


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_frexp_and_ldexp_are_exact_for_any_bits(dtype):
    random, info = np.random.default_rng(0), np.finfo(dtype)
    x = np.frombuffer(random.bytes(16000), dtype)
    x = np.concatenate([x[np.isfinite(x)], info.smallest_subnormal * np.arange(9, dtype=dtype)])
    exponents = random.integers(-3 * info.maxexp, 3 * info.maxexp, x.shape, np.int32)
    with pullback.enable_x64(), np.errstate(all="ignore"):
        np.testing.assert_array_equal(jnp.ldexp(x, exponents), np.ldexp(x, exponents))
        np.testing.assert_array_equal(jnp.frexp(x), np.frexp(x))


@pytest.mark.parametrize("seed", range(40))
def test_random_einsum(seed):
    random, sizes = np.random.default_rng(seed), dict(zip("abcde", (2, 3, 1, 4, 2)))
    terms = ["".join(random.choice(list(sizes), random.integers(4))) for _ in range(random.integers(1, 5))]
    output = "".join(
        letter for letter in random.permutation(sorted(set("".join(terms)))) if random.integers(2)
    )
    arrays = [random.integers(-3, 4, [sizes[letter] for letter in term], np.int32) for term in terms]
    formula = f"{','.join(terms)}->{output}"
    np.testing.assert_array_equal(jnp.einsum(formula, *arrays), np.einsum(formula, *arrays), strict=True)


@pytest.mark.parametrize(
    ("function", "x", "first", "second"),
    [
        (jnp.sinc, 0.0, 0, -(np.pi**2) / 3),
        (lambda x: jnp.logaddexp(x, 1.0), 1.0, 0.5, 0.25),
        (lambda x: jnp.logaddexp2(x, 1.0), 1.0, 0.5, np.log(2) / 4),
        (lambda x: jnp.logaddexp(x, -np.inf), 1.0, 1, 0),
        (lambda x: jnp.ldexp(x, 4), 0.0, 16, 0),
        (lambda x: x % 2, 4.0, 1, 0),
        (lambda x: jnp.piecewise(x, [x > 0], [jnp.sqrt, jnp.square]), -1.0, -2, 2),
        (lambda x: jnp.nanvar(jnp.array([x, np.nan, 0])), 2.0, 1, 0.5),
    ],
)
def test_derivatives_at_seams(function, x, first, second):
    got = pullback.grad(function)(x), pullback.grad(pullback.grad(function))(x)
    np.testing.assert_allclose(got, (first, second), rtol=1e-6, atol=1e-7)


def test_replayed_calls_tell_apart_options_that_compare_equal():
    mask = jnp.array([False])
    for _ in range(CALLS_BEFORE_STAGING + 2):
        zeros = [jnp.where(mask, mask, zero) for zero in (0.0, -0.0, 0, False)]
        assert [str(x) for x in zeros] == ["[0.]", "[-0.]", "[0]", "[False]"]
    with pullback.enable_x64():
        assert jnp.where(mask, mask, 0.0).dtype == np.float64


def test_replayed_calls_read_new_values_of_arrays():
    x = jnp.ones((2, 3))
    for count in range(CALLS_BEFORE_STAGING + 3):
        assert (
            jnp.sum(x * count, jnp.int32(count % 2)).tolist() == ([2 * count] * 3, [3 * count] * 2)[count % 2]
        )
        assert jnp.arange(jnp.int32(count)).shape == (count,)


def test_rank_promotion_follows_the_setting_after_many_calls():
    x = jnp.ones((2, 3))
    for _ in range(CALLS_BEFORE_STAGING + 2):
        x + x[0]
        with pullback.numpy_rank_promotion("warn"), pytest.warns(UserWarning, match="rank promotion"):
            x + x[0]
    with pullback.numpy_rank_promotion("raise"), pytest.raises(ValueError, match="rank promotion"):
        x + x[0]


@pytest.mark.parametrize("convert", [jnp.array, jnp.asarray, jnp.from_dlpack, jnp.ravel, jnp.float32])
def test_later_writes_to_the_source_change_nothing(convert):
    source = np.zeros(3, np.float32)
    x = convert(source)
    source[:] = 1
    assert x.tolist() == [0, 0, 0]


def test_exported_memory_cannot_change_the_array():
    x = jnp.zeros(3)
    exported = np.from_dlpack(x)
    assert not np.shares_memory(exported, np.asarray(x))
    assert exported.tolist() == [0, 0, 0]
    with pytest.raises(ValueError, match="WRITEABLE"):
        np.asarray(x).flags.writeable = True


def test_new_arrays_are_tracers_only_while_staging():
    seen = []

    def function(x):
        seen.append(type(jnp.asarray([0])) is pullback.Array)
        return x

    pullback.grad(function)(1.0)
    pullback.jit(function)(1.0)
    assert seen == [True, False]


@pytest.mark.parametrize("dtype", [jnp.int8, jnp.bfloat16, jnp.complex64])
def test_save_and_load(dtype):
    file, x = io.BytesIO(), jnp.arange(3, dtype=dtype)
    jnp.save(file, x)
    file.seek(0)
    loaded = jnp.load(file)
    assert (loaded.aval, loaded.tolist()) == (x.aval, [0, 1, 2])


@pytest.mark.parametrize("thing", [jnp.add, jnp.float32, jnp.bool_, jnp.sum, jnp.sin, jnp.less, jnp.nansum])
def test_pickles_by_name(thing):
    assert pickle.loads(pickle.dumps(thing)) is thing


def test_dtypes_module():
    assert dtypes.result_type(1.0, int, return_weak_type_flag=True) == (np.float32, True)
    assert [dtypes.scalar_type_of(x) for x in (np.uint8(1), jnp.bfloat16(1), True)] == [int, float, bool]
    assert dtypes.itemsize_bits(dtypes.bfloat16) == 16
    assert dtypes.issubdtype(pullback.random.key(0).dtype, dtypes.prng_key)


@pytest.mark.parametrize(
    "wide", [np.int64(2**40 + 5), np.array([2**40 + 5]), np.array([2**63 + 5], np.uint64)]
)
def test_a_wide_integer_wraps_only_in_an_explicit_cast(wide):
    for cast in jnp.asarray, jnp.array, jnp.astype, pullback.lax.convert_element_type:
        assert cast(wide, jnp.int32) == 5
    assert jnp.int32(wide) == jnp.array([np.asarray(wide)], jnp.int32) == 5
    increment = pullback.jit(lambda x: x + 1)
    assert [increment(wide % 8) for _ in range(4)] == [6] * 4
    for narrow in jnp.asarray, jnp.negative, increment, lambda x: jnp.array([np.asarray(x)]):
        with pytest.raises(OverflowError, match="does not fit in u?int32.*jax_enable_x64"):
            narrow(wide)
