"""`x[index]` and `x.at[index]` against NumPy, eagerly and under each transformation."""

import operator
import warnings

import numpy as np
import pytest
from index_expressions import examples, split_index, updated
from numpy.testing import assert_allclose, assert_array_equal

import pullback
import pullback.numpy as jnp
from pullback.core.errors import NonConcreteBooleanIndexError

UPDATES = {
    "set": lambda old, new: new,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "min": min,
    "max": max,
}
BOTH_WAYS = pytest.mark.parametrize("run", [lambda f: f, lambda f: pullback.jit(f)], ids=["eager", "jit"])


def same(got, want, context=""):
    assert_array_equal(np.asarray(got), want, err_msg=str(context), strict=True)


def f32(*values):
    return np.array(values, np.float32)


def powers_of_two(rng, shape):
    """Values that broadcast to `shape`, and with which arithmetic is exact."""
    return (2.0 ** rng.integers(-1, 2, shape[rng.integers(len(shape) + 1) :])).astype(np.float32)


def test_reads_match_numpy():
    for x, index, _ in examples(0, 1000):
        arrays, rebuild = split_index(index)
        array = jnp.asarray(x)
        same(array[index], x[index], index)
        same(array[rebuild(map(jnp.asarray, arrays))], x[index], index)


def test_updates_match_a_loop():
    rng = np.random.default_rng(1)
    for x, index, selected in examples(1, 300):
        values = powers_of_two(rng, selected.shape)
        for method, combine in UPDATES.items():
            update, want = getattr(jnp.asarray(x).at[index], method), updated(x, selected, values, combine)
            same(update(jnp.asarray(values)), want, (method, index))
            same(update(values, mode="drop"), want, (method, index))
            same(update(values, mode="clip"), want, (method, index))


def test_compiled_reads_and_updates_match_numpy():
    rng = np.random.default_rng(2)
    for x, index, selected in examples(2, 60):
        arrays, rebuild = split_index(index)
        values = powers_of_two(rng, selected.shape)

        def everything(x, arrays, values, rebuild=rebuild):
            at = x.at[rebuild(arrays)]
            return x[rebuild(arrays)], at.get(mode="fill"), [getattr(at, name)(values) for name in UPDATES]

        clipped, filled, results = pullback.jit(everything)(x, arrays, values)
        same(clipped, x[index], index)
        same(filled, x[index], index)
        for got, (method, combine) in zip(results, UPDATES.items(), strict=True):
            same(got, updated(x, selected, values, combine), (method, index))


def test_gradient_of_a_read_adds_up_the_cotangents():
    rng = np.random.default_rng(3)
    for x, index, selected in examples(3, 300):
        weights = rng.integers(1, 9, selected.shape).astype(np.float32)
        got = pullback.grad(lambda x, index=index, weights=weights: (x[index] * weights).sum())(x)
        same(got, updated(np.zeros_like(x), selected, weights, operator.add), index)


@pytest.mark.parametrize("method", UPDATES)
def test_derivatives_of_updates_match_differences(method):
    rng = np.random.default_rng(4)
    for x, index, selected in examples(4, 60):
        unique = len(set(selected.flat)) == selected.size
        if method in ("multiply", "divide") and not unique:
            continue  # These have a derivative only where no index is repeated.
        values = np.asarray(rng.uniform(1, x.size + 1, selected.shape), np.float32)
        dx, dvalues, weights = (np.asarray(rng.normal(size=y.shape), np.float32) for y in (x, values, x))

        def update(x, values, index=index, unique=unique):
            return getattr(x.at[index], method)(values, unique_indices=unique)

        ahead, behind = (
            updated(x + step * dx, selected, values + step * dvalues, UPDATES[method])
            for step in np.float64([1e-6, -1e-6])
        )
        want = (ahead - behind) / 2e-6
        assert_allclose(
            pullback.jvp(update, (x, values), (dx, dvalues))[1], want, 1e-4, 1e-4, err_msg=str(index)
        )
        x_bar, values_bar = pullback.vjp(update, x, values)[1](weights)
        assert_allclose(np.vdot(x_bar, dx) + np.vdot(values_bar, dvalues), np.vdot(weights, want), 1e-3, 1e-2)


def test_vmap_matches_a_loop():
    rng = np.random.default_rng(5)
    for x, index, selected in examples(5, 150):
        arrays, rebuild = split_index(index)
        members = [x, rng.normal(size=selected.shape).astype(np.float32), *arrays]
        axes = [None if rng.random() < 0.4 else int(rng.integers(y.ndim + 1)) for y in members]
        axes[0] = 0 if set(axes) == {None} else axes[0]
        others = [y if axis is None else y // 2 for y, axis in zip(members, axes, strict=True)]
        stacks = [
            y if at is None else np.stack([y, z], at) for y, z, at in zip(members, others, axes, strict=True)
        ]

        def everything(x, values, *arrays, rebuild=rebuild):
            at = jnp.asarray(x).at[rebuild(arrays)]
            return at.get(), at.get(mode="fill"), at.set(values), at.add(values)

        results = pullback.vmap(everything, tuple(axes))(*stacks)
        for number, (y, values, *parts) in enumerate([members, others]):
            places = np.asarray(np.arange(y.size).reshape(y.shape)[rebuild(parts)])
            wants = [y.ravel()[places]] * 2 + [updated(y, places, values, UPDATES[m]) for m in ("set", "add")]
            for got, want in zip(results, wants, strict=True):
                same(np.asarray(got)[number], want, (index, axes))


@BOTH_WAYS
@pytest.mark.parametrize(
    ("function", "want"),
    [
        (lambda x, i: x[i], [30, 30, 30, 10, 10]),
        (lambda x, i: x.at[i].get(mode="fill"), [np.nan, np.nan, 30, np.nan, np.nan]),
        (lambda x, i: x.at[i].get(mode="fill", fill_value=7), [7, 7, 30, 7, 7]),
        (lambda x, i: x.at[i].get(wrap_negative_indices=False), [30, 30, 10, 10, 10]),
        (lambda x, i: x.at[i].add(1), [10, 20, 31]),
        (lambda x, i: x.at[i].add(1, mode="clip"), [12, 20, 33]),
        (lambda x, i: x.at[i].add(1, mode="promise_in_bounds"), [10, 20, 31]),
        (lambda x, i: x.at[i].add(1, wrap_negative_indices=False), [10, 20, 30]),
        (lambda x, i: x.at[i].divide(2), [10, 20, 15]),
        (lambda x, i: x.at[i].power(2), [10, 20, 900]),
        (lambda x, i: x.at[i[0]].set(0), [10, 20, 30]),
        (lambda x, i: x[i[0]], 30),
        (lambda x, i: x.at[9].set(0, mode="drop"), [10, 20, 30]),
        (lambda x, i: x.at[-9].set(0, mode="clip"), [0, 20, 30]),
        (lambda x, i: x.at[-1].get(mode="fill", wrap_negative_indices=False), np.nan),
        (lambda x, i: x[np.array([2**32, -(2**32) + 1])], [30, 10]),
        (lambda x, i: x[np.array([2**64 - 2], np.uint64)], [30]),
    ],
)
def test_indices_out_of_bounds(run, function, want):
    far = np.array([2**31 - 1, 3, -1, -4, -(2**31)], np.int32)
    assert_allclose(run(function)(jnp.asarray(f32(10, 20, 30)), jnp.asarray(far)), want, rtol=1e-6)


@BOTH_WAYS
@pytest.mark.parametrize(("dtype", "fill"), [("int8", -128), ("uint16", 65535), ("bool", True)])
def test_default_fill_values(run, dtype, fill):
    got = run(lambda x, i: x.at[i].get(mode="fill"))(jnp.zeros(2, dtype), jnp.asarray([1, 2]))
    same(got, np.array([0, fill], dtype))


@BOTH_WAYS
def test_narrow_indices_reach_along_a_long_axis(run):
    x, i = np.arange(500, dtype=np.int32), np.array([-1, -128, 127], np.int8)
    same(run(lambda x, i: x[i])(jnp.asarray(x), jnp.asarray(i)), x[i])
    assert run(lambda x, i: x.at[i].set(-5))(jnp.asarray(x), np.uint8(201))[201] == -5


@BOTH_WAYS
def test_repeated_indices_compound(run):
    x, i = jnp.asarray(f32(2, 3, -4)), jnp.asarray([0, 1, 0, 0])
    assert_allclose(run(lambda x, i: x.at[i].power(2))(x, i), [256, 9, -4], rtol=1e-6)
    same(run(lambda x, i: x.at[i].apply(lambda y: 2 * y + 1))(x, i), f32(23, 7, -4))
    same(run(lambda x: x.at[::-2].apply(jnp.negative))(x), f32(-2, 3, 4))


def test_apply_is_differentiable():
    got = pullback.grad(lambda x: x.at[1:].apply(jnp.square).sum())(f32(2, 3, 4))
    same(got, f32(1, 6, 8))
    got = pullback.jvp(lambda x: x.at[np.array([0, 0])].apply(jnp.square), (f32(2, 3),), (f32(1, 1),))[1]
    same(got, f32(32, 1))


def test_ties_share_the_derivative_of_an_extremum():
    x_bar, values_bar = pullback.grad(lambda x, v: x.at[np.array([0, 0, 1])].max(v).sum(), (0, 1))(
        f32(1, 5), f32(3, 3, 5)
    )
    same(x_bar, f32(0, 0.5))
    same(values_bar, f32(0.5, 0.5, 0.5))


@BOTH_WAYS
def test_an_update_reads_its_values_from_the_old_array(run):
    x = jnp.arange(40)
    same(run(lambda x: (x * 1).at[1:].set(x[:-1]))(x), np.maximum(np.arange(40, dtype=np.int32) - 1, 0))
    same(x, np.arange(40, dtype=np.int32))


def test_a_later_change_to_a_numpy_index_or_value_has_no_effect():
    index, values = np.array([0, 1]), f32(7, 8)
    read, written = jnp.arange(2.0)[index], jnp.zeros(2).at[:].set(values)
    index[:], values[:] = 0, 0
    same(read, f32(0, 1))
    same(written, f32(7, 8))


@pytest.mark.parametrize(
    ("method", "want"), [("set", 1), ("add", 4), ("multiply", 4), ("power", 5), ("min", 1)]
)
def test_an_unsafe_cast_warns_and_spares_the_other_elements(method, want):
    with pytest.warns(
        FutureWarning, match="cannot safely cast value from dtype=float32 to dtype=int32"
    ) as seen:
        got = getattr(jnp.asarray([3, 2**24 + 1]).at[0], method)(1.5)
    same(got, np.array([want, 2**24 + 1], np.int32))
    assert seen[0].filename == __file__


def test_safe_casts_keep_the_type_in_silence():
    weak = jnp.broadcast_to(1.0, (2,))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert jnp.zeros(2, "float16").at[0].set(1.5).dtype == np.float16
        assert jnp.zeros(2).at[0].add(np.int32(1)).dtype == np.float32
        assert weak.at[0].set(np.float32(2)).weak_type
        assert weak[jnp.asarray([0])].weak_type
        same(jnp.zeros(1, "uint8").at[0].set(-1), np.array([255], np.uint8))
        same(jnp.arange(3).at[1].divide(2), f32(0, 0.5, 2))


@BOTH_WAYS
def test_lists_inside_an_index_may_hold_tracers(run):
    x = np.arange(6, dtype=np.int32).reshape(2, 3)
    same(run(lambda x, j: x[:, [j, 0]])(jnp.asarray(x), jnp.asarray(2)), x[:, [2, 0]])
    same(run(lambda x: x[:, []])(jnp.asarray(x)), x[:, []])


@BOTH_WAYS
def test_keys_are_read_and_replaced_like_numbers(run):
    keys = pullback.random.split(pullback.random.key(0), 3)
    got = run(lambda keys, i: keys.at[0].set(keys[2])[i])(keys, jnp.asarray([0, 1]))
    same(pullback.random.key_data(got), np.asarray(pullback.random.key_data(keys))[[2, 1]])


@BOTH_WAYS
@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x[2], IndexError, "index 2 is out of bounds for axis 0 with size 2"),
        (lambda x: x.at[0, -4].set(1), IndexError, "index -4 is out of bounds for axis 1"),
        (lambda x: x[0, 0, 0], IndexError, "Too many indices"),
        (lambda x: x[..., ...], IndexError, "single ellipsis"),
        (lambda x: x[[0, 1]], TypeError, "non-tuple sequence"),
        (lambda x: x[0.5], TypeError, "integer or boolean"),
        (lambda x: x["a"], TypeError, "string"),
        (lambda x: x[::0], ValueError, "step"),
        (lambda x: x[np.ones(3, bool)], IndexError, "boolean index did not match"),
        (lambda x: x[np.zeros(2, int), np.zeros(3, int)], ValueError, "broadcasting"),
        (lambda x: x[:0][np.zeros(1, int)], IndexError, "has none"),
        (lambda x: x.at[0].set(jnp.ones(2)), ValueError, r"shape \(2,\) for a selection of shape \(3,\)"),
        (lambda x: x.at[0].set(jnp.ones((1, 3))), ValueError, "broadcasting"),
        (lambda x: x.at[0].set(1, mode="raise"), ValueError, "Unknown gather mode"),
        (lambda x: x.at[0].get(mode="fill", fill_value=np.ones(2)), ValueError, "must be a scalar"),
    ],
)
def test_bad_indices_are_explained(run, function, error, message):
    with pytest.raises(error, match=message):
        run(function)(jnp.zeros((2, 3)))


def test_traced_masks_and_slice_ends_are_explained():
    with pytest.raises(NonConcreteBooleanIndexError, match=r"jnp\.where"):
        pullback.jit(lambda x: x[x > 0])(jnp.zeros(3))
    with pytest.raises(IndexError, match="dynamic_slice"):
        pullback.jit(lambda x, n: x[:n])(jnp.zeros(3), 2)


@pytest.mark.parametrize("index", [np.s_[1:-1, 1:-1], np.s_[::-2, 3], np.s_[2, None, 1::3]])
def test_static_indices_need_no_gather_and_no_array_constant(index):
    program = pullback.make_jaxpr(lambda x: x.at[index].add(x[index]))(np.zeros((9, 9), np.float32))
    names = [equation.primitive.name for equation in program.eqns]
    assert names.count("scatter-add") == 1
    assert "gather" not in names
    assert not program.consts
