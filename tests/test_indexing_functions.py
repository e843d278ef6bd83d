"""NumPy's indexing functions and the segment reductions, against NumPy, eagerly and compiled."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback
import pullback.numpy as jnp
from pullback import ops
from pullback.core.errors import ConcretizationTypeError

CUBE = np.random.default_rng(0).permutation(24).reshape(2, 3, 4).astype(np.float32)
MATRIX, VECTOR = CUBE[0], CUBE[0, 0]
BOTH_WAYS = pytest.mark.parametrize("run", [lambda f: f, lambda f: pullback.jit(f)], ids=["eager", "jit"])


def ints(*values):
    return np.array(values, np.int32)


def mutated(xp, name, x, *args, **options):
    """Call a function that NumPy applies in place."""
    if xp is jnp:
        return getattr(jnp, name)(x, *args, **options, inplace=False)
    x = x.copy()
    getattr(np, name)(x, *args, **options)
    return x


def agree(got, want):
    assert isinstance(got, tuple) == isinstance(want, tuple)
    for ours, theirs in zip(got, want, strict=True) if isinstance(got, tuple) else [(got, want)]:
        theirs = np.asarray(theirs)
        assert_array_equal(ours, theirs.astype(theirs.dtype.name.replace("64", "32")), strict=True)


def is_affine(function, *args):
    return args and args[0].dtype == np.float32 and not isinstance(function(np, *args), tuple)


# Each row is a function of the namespace and of arrays, which may be traced, followed by the arrays.
TRACEABLE = [
    (lambda xp, x, i: xp.take(x, i), CUBE, ints([0, -1], [23, 5])),
    (lambda xp, x, i: xp.take(x, i, 1), CUBE, ints([0, -1], [2, 2])),
    (lambda xp, x, i: xp.take(x, i, -1), CUBE, np.int8(-2)),
    (lambda xp, x, i: xp.take(x, i, 2, mode="clip"), CUBE, ints(-1, 9)),
    (lambda xp, x, i: xp.take(x, i, mode="wrap"), np.arange(300), np.int8([-1, 127])),
    (lambda xp, x, i: xp.take(x, i, 0), CUBE[:0], ints()),
    (lambda xp, x, i: xp.take_along_axis(x, i, 1), CUBE, CUBE.argsort(1)),
    (lambda xp, x, i: xp.take_along_axis(x, i, -1), CUBE, ints([[3, -1]])),
    (lambda xp, x, i: xp.take_along_axis(x, i, 2), CUBE[:1], CUBE.argsort(2)[:, :1]),
    (lambda xp, x, i: xp.take_along_axis(x, i, None), CUBE, ints(20, 1)),
    (lambda xp, x, i: mutated(xp, "put_along_axis", x, i, -1.0, 1), CUBE, CUBE.argmax(1, keepdims=True)),
    (lambda xp, x, i, v: mutated(xp, "put_along_axis", x, i, v, 0), MATRIX, ints([-1]), VECTOR),
    (lambda xp, x, i, v: mutated(xp, "put", x, i, v), MATRIX, ints([0, -1], [5, 0]), VECTOR[:3]),
    (lambda xp, x, i: mutated(xp, "put", x, i, -1.0, mode="clip"), MATRIX, ints(-3, 99)),
    (lambda xp, x, i: mutated(xp, "put", x, i, -1.0, mode="wrap"), MATRIX, ints(-3, 99)),
    (lambda xp, x, v: mutated(xp, "place", x, x > 7, -v), CUBE, VECTOR[:3]),
    (lambda xp, x, v: mutated(xp, "fill_diagonal", x, -v), MATRIX, VECTOR[:2]),
    (lambda xp, x, v: mutated(xp, "fill_diagonal", x, -v, wrap=True), CUBE.reshape(8, 3), VECTOR),
    (lambda xp, x: mutated(xp, "fill_diagonal", x, -1.0), CUBE[:2, :2, :2]),
    (lambda xp, i, x: xp.choose(i, [x, -x[0], x[:, :1]], mode="clip"), ints(-1, 1, 2, 7), MATRIX),
    (lambda xp, i, x: xp.choose(i, x, mode="wrap"), ints([-1], [4]), MATRIX),
    (lambda xp, x: xp.delete(x, -2, 1), CUBE),
    (lambda xp, x: xp.delete(x, np.s_[::3]), CUBE),
    (lambda xp, x: xp.delete(x, np.s_[:], 0), CUBE),
    (lambda xp, x: xp.delete(x, ints(3, -1, 0), 2), CUBE),
    (lambda xp, x: xp.delete(x, np.array([True, False, True]), 0), MATRIX),
    (lambda xp, x, i: xp.insert(x, i, -1.0, 1), CUBE, np.int32(-1)),
    (lambda xp, x, i, v: xp.insert(x, i, -v, 1), MATRIX, np.int32(2), VECTOR[:3]),
    (lambda xp, x, i, v: xp.insert(x, i, -v, 1), MATRIX, ints(2), VECTOR[:3]),
    (lambda xp, x, i, v: xp.insert(x, i, -v), MATRIX, ints(12, 3, -12, 3), VECTOR),
    (lambda xp, x, v: xp.insert(x, np.s_[::2], -v, 0), MATRIX, VECTOR),
    (lambda xp, i: xp.unravel_index(i, (2, 3, 4)), ints([0, 23], [7, 12])),
    (lambda xp, i, j: xp.ravel_multi_index((i, j), (3, 4), "clip"), ints([-1], [5]), ints(1, 9)),
    (lambda xp, i, j: xp.ravel_multi_index((i, j), (3, 4), "wrap", "F"), ints([-1], [5]), ints(1, 9)),
    (lambda xp, i, j: xp.ix_(i, j, np.array([True, False, True])), ints(0, 1), ints()),
    (lambda xp: xp.indices((2, 3)),),
    (lambda xp: xp.indices((2, 1, 3), np.float32, sparse=True),),
    (lambda xp: xp.diag_indices(3, 3),),
    (lambda xp, x: xp.diag_indices_from(x), MATRIX[:, :3]),
    (lambda xp: xp.tril_indices(3, -1, 5),),
    (lambda xp: xp.triu_indices(4, 1),),
    (lambda xp, x: xp.tril_indices_from(x, 1) + xp.triu_indices_from(x, -1), MATRIX),
]
SIZED_BY_CONTENTS = [
    (lambda xp, x: xp.nonzero(x % 3), CUBE),
    (lambda xp, x: xp.nonzero(x), CUBE[:, :0]),
    (lambda xp, x: xp.flatnonzero(x > 15), CUBE),
    (lambda xp, x: xp.argwhere(x > 15), CUBE),
    (lambda xp, x: xp.argwhere(x), np.float32(np.nan)),
    (lambda xp, c, x: xp.compress(c, x, 2), ints(1, 0, 2), CUBE),
    (lambda xp, c, x: xp.compress(c, x, 0), ints(0, 1, 0), CUBE),
    (lambda xp, x: xp.extract(x > 15, x), CUBE),
    (lambda xp, i: xp.bincount(i, minlength=7), ints(4, 1, 1)),
    (lambda xp, i, w: xp.bincount(i, w), ints(4, 1, 1, 0), VECTOR),
    (lambda xp, i, x: xp.choose(i, x), ints(0, 2, 1, 1), MATRIX),
    (lambda xp, i: xp.ravel_multi_index(tuple(i), (3, 4)), ints([0, 2], [3, 1])),
]


@BOTH_WAYS
@pytest.mark.parametrize("row", TRACEABLE)
def test_function_matches_numpy(run, row):
    function, *args = row
    agree(run(lambda *xs: function(jnp, *xs))(*map(jnp.asarray, args)), function(np, *args))


@pytest.mark.parametrize("row", SIZED_BY_CONTENTS)
def test_function_that_needs_contents_matches_numpy(row):
    function, *args = row
    agree(function(jnp, *map(jnp.asarray, args)), function(np, *args))
    with pytest.raises(ConcretizationTypeError):
        pullback.jit(lambda *xs: function(jnp, *xs))(*args)


@pytest.mark.parametrize("row", [row for row in TRACEABLE if is_affine(*row)])
def test_derivatives_of_affine_functions(row):
    function, x, *others = row
    step = np.random.default_rng(1).integers(1, 8, x.shape).astype(np.float32) / 16
    change = function(np, x - step, *others) - function(np, x, *others)
    weights = np.arange(change.size, dtype=np.float32).reshape(change.shape)
    gradient = pullback.grad(lambda x: (function(jnp, x, *others) * weights).sum())(x - step / 2)
    assert np.vdot(gradient, -step) == np.vdot(weights, change)


@BOTH_WAYS
@pytest.mark.parametrize(
    ("function", "want"),
    [
        (lambda i: jnp.take(ints(7, 8, 9), i - 5, fill_value=0), ints(0, 7, 0, 0)),
        (lambda i: jnp.take_along_axis(ints(7, 8, 9), i, 0, "clip"), ints(7, 9, 9, 7)),
        (lambda i: jnp.take_along_axis(ints(7, 8, 9), i, 0, "one_hot"), ints(7, 9, 0, 7)),
        (
            lambda i: jnp.take_along_axis(ints(7, 8), -i, 0, fill_value=1, wrap_negative_indices=False),
            ints(7, 1, 1, 7),
        ),
        (lambda i: jnp.nonzero(i, size=1), (ints(1),)),
        (
            lambda i: jnp.nonzero(i.reshape(2, 2), size=3, fill_value=(-1, -2)),
            (ints(0, 1, -1), ints(1, 0, -2)),
        ),
        (lambda i: jnp.nonzero(i[:0], size=2, fill_value=5), (ints(5, 5),)),
        (lambda i: jnp.flatnonzero(i, size=6), ints(1, 2, 0, 0, 0, 0)),
        (lambda i: jnp.argwhere(i, size=3, fill_value=-1), ints([1], [2], [-1])),
        (lambda i: jnp.compress(i, MATRIX, 1, size=3, fill_value=-1), np.c_[MATRIX[:, 1:3], [-1] * 3]),
        (lambda i: jnp.extract(i == 0, VECTOR, size=1), VECTOR[:1]),
        (lambda i: jnp.bincount(i - 1, length=3), ints(2, 1, 0)),
        (lambda i: jnp.delete(VECTOR, i[:2], assume_unique_indices=True), VECTOR[1::2]),
        (lambda i: jnp.insert(ints(1, 2), i[1:] - 3, i[1:]), ints(0, 1, 2, 2, 9)),
        (lambda i: jnp.put(ints(1, 1, 1), i, 5, inplace=False), ints(5, 1, 5)),
        (
            lambda i: jnp.unravel_index(ints(-7, -1, 5, 6) + i[0], (2, 3)),
            (ints(0, 1, 1, 1), ints(0, 2, 2, 2)),
        ),
        (lambda i: jnp.mask_indices(2, jnp.triu, size=4), (ints(0, 0, 1, 0), ints(0, 1, 1, 0))),
    ],
)
def test_static_sizes_and_bounds_modes(run, function, want):
    agree(run(function)(jnp.asarray(ints(0, 2, 9, 0))), want)


@BOTH_WAYS
@pytest.mark.parametrize("bucket_size", [None, 4])
@pytest.mark.parametrize(
    ("function", "reduce", "empty"),
    [
        (ops.segment_sum, np.sum, 0),
        (ops.segment_prod, np.prod, 1),
        (ops.segment_min, np.min, np.inf),
        (ops.segment_max, np.max, -np.inf),
    ],
)
def test_segment_reductions(run, bucket_size, function, reduce, empty):
    data, ids = CUBE.reshape(6, 4), ints(2, 0, -1, 2, 4, 2)
    want = np.stack([reduce(data[ids == segment], 0, initial=empty) for segment in range(4)])
    agree(run(lambda x, i: function(x, i, 4, bucket_size=bucket_size))(data, ids), want)
    assert function(data, ids).shape == (5, 4)


def test_segment_sum_under_grad_and_vmap():
    ids = ints([1, 0, 1, 5], [0, 0, -1, 1])
    gradient = pullback.grad(lambda x, i: (ops.segment_sum(x, i, 2) * ints(3, 7)).sum())
    assert_allclose(pullback.vmap(gradient, (None, 0))(VECTOR, ids), [[7, 3, 7, 0], [3, 3, 0, 7]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: jnp.take(VECTOR, [1]), TypeError, "take requires ndarray"),
        (lambda: jnp.take(VECTOR, 1.0), ValueError, "take: indices must have an integer type"),
        (lambda: jnp.take(VECTOR, 1, mode="raise"), NotImplementedError, "take: the mode"),
        (lambda: jnp.take(VECTOR, 1, out=VECTOR), NotImplementedError, "'out'"),
        (lambda: jnp.take(VECTOR[:0], 0), IndexError, "empty axis"),
        (lambda: jnp.take_along_axis(MATRIX, ints(0), 0), ValueError, "same number of dimensions"),
        (lambda: jnp.put(VECTOR, 0, 1), ValueError, "inplace=False"),
        (lambda: jnp.place(VECTOR, ints(1), 1, inplace=False), ValueError, "place: got the mask"),
        (lambda: jnp.fill_diagonal(CUBE, 1, inplace=False), ValueError, "equal length"),
        (lambda: jnp.choose(ints(3), MATRIX), ValueError, "invalid entry in choice array"),
        (lambda: jnp.compress(ints(0, 0, 1), CUBE, 0), ValueError, "out of bounds"),
        (lambda: jnp.delete(VECTOR, 4), ValueError, "out of bounds"),
        (lambda: jnp.delete(VECTOR, ints(4)), IndexError, "out of bounds"),
        (lambda: jnp.insert(VECTOR, ints(0, 1), VECTOR), ValueError, "broadcast"),
        (lambda: jnp.bincount(VECTOR), TypeError, "bincount: indices must have an integer type"),
        (lambda: jnp.nonzero(1), ValueError, "0d arrays"),
        (lambda: jnp.nonzero(VECTOR, size=-1), ValueError, "nonzero: size must be non-negative"),
        (lambda: jnp.ravel_multi_index((3, 0), (3, 4)), ValueError, "invalid entry in coordinates array"),
        (lambda: jnp.ravel_multi_index((0, 0), (2**20, 2**20)), ValueError, "cannot hold"),
        (lambda: ops.segment_sum(VECTOR, ints(0, 1), 2), ValueError, "one for each row"),
        (
            lambda: pullback.jit(ops.segment_sum)(VECTOR, ints(0, 1, 1, 1)),
            ConcretizationTypeError,
            "num_segments",
        ),
    ],
)
def test_bad_arguments_are_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()
