"""The slices, gathers and scatters of `lax`, against loops over single elements."""

import operator
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback
from pullback import lax

CUBE = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
BOTH_WAYS = pytest.mark.parametrize("run", [lambda f: f, lambda f: pullback.jit(f)], ids=["eager", "jit"])
SCATTERS = {
    lax.scatter: lambda old, new: new,
    lax.scatter_add: operator.add,
    lax.scatter_sub: operator.sub,
    lax.scatter_mul: operator.mul,
    lax.scatter_min: min,
    lax.scatter_max: max,
}


def same(got, want, context=""):
    assert_array_equal(np.asarray(got), want, err_msg=str(context), strict=True)


class Layout(NamedTuple):
    """A random choice of dimension numbers, with shapes that suit them."""

    shape: tuple
    sizes: tuple
    points: tuple
    numbers: tuple
    data: tuple

    @staticmethod
    def random(rng):
        shape = tuple(map(int, rng.integers(1, 5, rng.integers(1, 4))))
        roles = rng.choice(["window", "window", "collapsed", "batch"], len(shape))
        window, collapsed, batch = (
            np.flatnonzero(roles == r).tolist() for r in ("window", "collapsed", "batch")
        )
        sizes = tuple(int(rng.integers(1, size + 1)) if at in window else 1 for at, size in enumerate(shape))
        mapped = [int(axis) for axis in rng.permutation(window + collapsed) if rng.random() < 0.7]
        extents = [shape[axis] for axis in batch] + rng.integers(1, 4, rng.integers(3)).tolist()
        order = rng.permutation(len(extents)).tolist()
        points = tuple(extents[at] for at in order)
        dims = sorted(rng.permutation(len(points) + len(window))[: len(window)].tolist())
        data = list(points)
        for dim, axis in zip(dims, window, strict=True):
            data.insert(dim, sizes[axis])
        numbers = dims, collapsed, mapped, batch, [order.index(at) for at in range(len(batch))]
        return Layout(shape, sizes, points, tuple(map(tuple, numbers)), tuple(data))

    def arrays(self, rng):
        """Return an operand, indices of which some are out of bounds, and updates."""
        x, updates = (np.asarray(rng.integers(-2, 3, shape), np.float32) for shape in (self.shape, self.data))
        return x, rng.integers(-1, 4, (*self.points, len(self.numbers[2])), np.int32), updates

    def pairs(self, indices, mode):
        """Yield each place in the data with its place in the operand, unless its window is dropped."""
        dims, collapsed, mapped, batch, partners = self.numbers
        window = [axis for axis in range(len(self.shape)) if axis not in collapsed + batch]
        for point in np.ndindex(self.points):
            wanted = np.zeros(len(self.shape), int)
            wanted[list(mapped)], wanted[list(batch)] = indices[point], [point[at] for at in partners]
            start = np.clip(wanted, 0, np.subtract(self.shape, self.sizes))
            for offset in np.ndindex(self.sizes) if mode == "clip" or (start == wanted).all() else ():
                place = list(point)
                for dim, axis in zip(dims, window, strict=True):
                    place.insert(dim, offset[axis])
                yield tuple(place), tuple(start + offset)

    def gathered(self, x, indices, mode, fill=-9):
        out = np.full(self.data, fill, x.dtype)
        for place, position in self.pairs(indices, mode):
            out[place] = x[position]
        return out

    def scattered(self, x, indices, updates, mode, combine):
        out = x.copy()
        for place, position in self.pairs(indices, mode):
            out[position] = combine(out[position], updates[place])
        return out

    def gather(self, x, indices, mode):
        return lax.gather(
            x, indices, lax.GatherDimensionNumbers(*self.numbers), self.sizes, mode=mode, fill_value=-9
        )

    def scatter(self, function, x, indices, updates, mode):
        return function(x, indices, updates, lax.ScatterDimensionNumbers(*self.numbers), mode=mode)

    def results(self, x, indices, updates, mode):
        return [
            self.gather(x, indices, mode),
            *[self.scatter(f, x, indices, updates, mode) for f in SCATTERS],
        ]

    def expected(self, x, indices, updates, mode):
        scattered = [self.scattered(x, indices, updates, mode, combine) for combine in SCATTERS.values()]
        return [self.gathered(x, indices, mode), *scattered]


def layouts(seed, count):
    rng = np.random.default_rng(seed)
    return [(Layout.random(rng), ["clip", "fill"][number % 2], rng) for number in range(count)]


@pytest.mark.parametrize(("compiled", "count"), [(False, 200), (True, 40)])
def test_gather_and_scatters_match_loops(compiled, count):
    for layout, mode, rng in layouts(count, count):
        arrays = layout.arrays(rng)
        results = pullback.jit(layout.results, static_argnums=3) if compiled else layout.results
        for got, want in zip(results(*arrays, mode), layout.expected(*arrays, mode), strict=True):
            same(got, want, (layout, mode))


def test_vmap_matches_loops():
    for layout, mode, rng in layouts(1, 100):
        first, second = layout.arrays(rng), layout.arrays(rng)
        mapped = rng.integers(1, 8)
        axes = [int(rng.integers(x.ndim + 1)) if mapped >> at & 1 else None for at, x in enumerate(first)]
        second = [x if at is None else y for x, y, at in zip(first, second, axes, strict=True)]
        stacks = [
            x if at is None else np.stack([x, y], at) for x, y, at in zip(first, second, axes, strict=True)
        ]
        results = pullback.vmap(lambda *xs, layout=layout, mode=mode: layout.results(*xs, mode), tuple(axes))(
            *stacks
        )
        for got, *wants in zip(
            results, layout.expected(*first, mode), layout.expected(*second, mode), strict=True
        ):
            same(got, np.stack(wants), (layout, mode, axes))


def test_transposes_are_adjoint():
    for layout, mode, rng in layouts(2, 150):
        (x, indices, updates), (weights, _, cotangent) = layout.arrays(rng), layout.arrays(rng)

        def linear(x, updates, layout=layout, indices=indices, mode=mode):
            scattered = [layout.scatter(f, x, indices, updates, mode) for f in list(SCATTERS)[:3]]
            return [layout.gather(x, indices, mode), *scattered]

        outputs = [layout.gathered(x, indices, mode, 0), *layout.expected(x, indices, updates, mode)[1:4]]
        cotangents = [cotangent, weights, 3 * weights, 9 * weights]
        x_bar, updates_bar = pullback.vjp(linear, x, updates)[1](cotangents)
        want = sum(map(np.vdot, outputs, cotangents))
        assert np.vdot(x_bar, x) + np.vdot(updates_bar, updates) == want, (layout, mode)


def test_scatter_apply_matches_a_loop():
    for layout, mode, rng in layouts(3, 12):
        x, indices, updates = layout.arrays(rng)
        numbers = lax.ScatterDimensionNumbers(*layout.numbers)
        got = lax.scatter_apply(x, indices, lambda y: 2 * y + 1, numbers, update_shape=layout.data, mode=mode)
        same(got, layout.scattered(x, indices, updates, mode, lambda old, _: 2 * old + 1), (layout, mode))


@BOTH_WAYS
@pytest.mark.parametrize(
    ("function", "index"),
    [
        (lambda x, i: lax.slice(x, (0, 1, 0), (2, 4, 5), (1, 2, 3)), np.s_[:2, 1::2, ::3]),
        (lambda x, i: lax.slice_in_dim(x, -3, None, 2, axis=-1), np.s_[..., -3::2]),
        (lambda x, i: lax.index_in_dim(x, -1, 1, keepdims=False), np.s_[:, -1]),
        (lambda x, i: lax.dynamic_slice(x, (i, -i, 9), (1, 2, 3)), np.s_[2:, 2:, 2:]),
        (lambda x, i: lax.dynamic_slice(x, np.array([1, -9, 1]), (1, 2, 0)), np.s_[1:2, :2, :0]),
        (
            lambda x, i: lax.dynamic_slice_in_dim(x, lax.neg(i), 2, 2, allow_negative_indices=False),
            np.s_[..., :2],
        ),
        (lambda x, i: lax.dynamic_index_in_dim(x, i, -2, keepdims=False), np.s_[:, 2]),
        (lambda x, i: lax.index_take(x, np.array([[4, 0], [-1, 7]]), (0, 2)), np.s_[[1, 0], :, [4, 2]]),
    ],
)
def test_slices(run, function, index):
    same(run(function)(CUBE, np.array(2)), CUBE[index])


@BOTH_WAYS
@pytest.mark.parametrize(
    ("function", "index"),
    [
        (lambda x, y, i: lax.dynamic_update_slice(x, y, (i, -i, 1)), np.s_[1:, 2:3, 1:3]),
        (lambda x, y, i: lax.dynamic_update_slice_in_dim(x, y, i, 1), np.s_[:2, 1:]),
        (lambda x, y, i: lax.dynamic_update_index_in_dim(x, y, -i, -1), np.s_[..., 3]),
    ],
)
def test_dynamic_updates(run, function, index):
    want = CUBE.copy()
    want[index] *= -1
    same(run(function)(CUBE, -CUBE[index], np.int32(2)), want)


@pytest.mark.parametrize("axes", [(0, None), (2, None), (None, 0), (1, 0)])
def test_dynamic_slices_under_vmap_and_grad(axes):
    def moved(x, i):
        return lax.dynamic_update_slice(x, 2 * lax.dynamic_slice(x, (i, 1), (2, 2)), (0, i))

    def gradient(x, i):
        return pullback.grad(lambda x: (moved(x, i) ** 2).sum())(x)

    matrices = CUBE if axes[0] is not None else CUBE[[0, 0, 0]]
    starts = np.int32([0, 1, 7] if axes[1] == 0 else [1, 1, 1])
    wants = []
    for x, i in zip(matrices, starts, strict=True):
        source, want = np.s_[min(i, 2) : min(i, 2) + 2, 1:3], 2 * x
        want[:2, min(i, 3) : min(i, 3) + 2] = 0
        want[source] += 8 * x[source]
        wants.append(want)
    x = matrices[0] if axes[0] is None else np.moveaxis(matrices, 0, axes[0])
    same(pullback.vmap(gradient, axes)(x, starts if axes[1] == 0 else starts[0]), np.stack(wants))


ROWS = ((1, 2), (0,), (0,))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: lax.slice(CUBE, (0, 0, 0), (1, 1, 9)), TypeError, "do not fit"),
        (lambda: lax.index_in_dim(CUBE, 3), IndexError, "index 3 is out of bounds"),
        (lambda: lax.dynamic_slice(CUBE, (0, 0), (1, 1, 1)), ValueError, "3 start indices"),
        (lambda: lax.dynamic_slice(CUBE, (0, 0, 0.5), (1, 1, 1)), TypeError, "one integer scalar"),
        (lambda: lax.dynamic_slice(CUBE, (0, 0, 0), (1, 1, 9)), TypeError, "does not fit"),
        (lambda: lax.dynamic_index_in_dim(CUBE, -1, allow_negative_indices=False), ValueError, "negative"),
        (lambda: lax.dynamic_update_slice(CUBE, CUBE > 0, (0, 0, 0)), TypeError, "same dtypes"),
        (lambda: lax.gather(CUBE, np.zeros((2, 2), int), ROWS, (1, 4, 5)), TypeError, "start_index_map"),
        (lambda: lax.gather(CUBE, np.zeros((2, 1), int), ROWS, (2, 4, 5)), TypeError, "slice_sizes"),
        (lambda: lax.gather(CUBE, np.zeros((2, 1)), ROWS, (1, 4, 5)), ValueError, "integer type"),
        (lambda: lax.scatter(CUBE, np.zeros((2, 1), int), CUBE, ROWS), TypeError, "do not suit"),
    ],
)
def test_bad_arguments_are_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()
