"""Dense linear algebra against NumPy and SciPy: eagerly, compiled, batched and differentiated."""

import inspect
import os

import numpy as np
import pytest
import scipy.linalg
from linalg_table import CONSTANTS, MODULES, ROWS, draw

import pullback
import pullback.numpy as jnp
from pullback import jit, jvp, vjp, vmap
from pullback.tree_util import tree_leaves

WHOLE = os.environ.get("PULLBACK_WHOLE_TABLES") == "1"
DTYPES = ["float32", "float64", "complex64", "complex128"]
# From 9 rows on, compiled code calls LAPACK.
SIZES = [1, 2, 3, 5, 9]


@pytest.fixture(autouse=True)
def every_dtype():
    with pullback.enable_x64(True):
        yield


def variants(rows, dtypes, share):
    """All combinations of a row, a dtype and a size, or a seeded share of them."""
    every = [
        pytest.param(row, dtype, size, id=f"{row.name}-{ROWS.index(row)}-{dtype}-{size}")
        for row in rows
        for dtype in dtypes
        for size in SIZES
        if not (row.real_only and "complex" in dtype)
    ]
    return [
        each for each, lot in zip(every, np.random.default_rng(0).random(len(every))) if WHOLE or lot < share
    ]


def operands(row, dtype, size, seed=0):
    rng = np.random.default_rng([seed, size])
    return [draw(kind, size, rng, "complex" in dtype).astype(dtype) for kind in row.operands.split()]


def expected(row, values):
    return tree_leaves(row.expected(*[x.astype(np.result_type(x, float)) for x in values]))


def assert_matches(results, wanted, dtype):
    precision = np.finfo(dtype)
    for x, y in zip(tree_leaves(results), map(np.asarray, wanted), strict=True):
        assert x.shape == y.shape
        if y.dtype.kind in "fc":
            assert np.finfo(x.dtype).dtype == precision.dtype
        np.testing.assert_allclose(x, y, 0, 300 * precision.eps * abs(y).max(initial=1), equal_nan=False)


@pytest.mark.parametrize(("row", "dtype", "size"), variants(ROWS, DTYPES, 0.35))
def test_eager(row, dtype, size):
    values = operands(row, dtype, size)
    arrays = [jnp.array(x) for x in values]
    assert_matches(row.ours(*arrays), expected(row, values), dtype)
    assert all((x == y).all() for x, y in zip(arrays, values))


@pytest.mark.parametrize(("row", "dtype", "size"), variants(ROWS, DTYPES, 0.015))
def test_compiled_alone_and_batched(row, dtype, size):
    members = [operands(row, dtype, size, seed) for seed in range(3)]
    stacks = [np.stack(column) for column in zip(*members)]
    alone, batched = jit(lambda one, many: (row.ours(*one), vmap(row.ours)(*many)))(members[0], stacks)
    wanted = [expected(row, values) for values in members]
    assert_matches(alone, wanted[0], dtype)
    assert_matches(batched, [np.stack(column) for column in zip(*wanted)], dtype)


@pytest.mark.parametrize(
    ("row", "dtype", "size"), variants([row for row in ROWS if row.differentiable], DTYPES[1::2], 0.2)
)
def test_derivatives(row, dtype, size):
    def function(*xs):
        return [x for x in tree_leaves(row.ours(*xs)) if x.dtype.kind in "fc"]

    primals, tangents = ([jnp.array(x) for x in operands(row, dtype, size, seed)] for seed in (0, 1))
    slopes = jvp(function, primals, tangents)[1]
    ahead, behind = (function(*[x + step * dx for x, dx in zip(primals, tangents)]) for step in (1e-6, -1e-6))
    for slope, x, y in zip(slopes, ahead, behind, strict=True):
        np.testing.assert_allclose(
            slope, (x - y) / 2e-6, 0, 1e-6 * abs(np.asarray(slope)).max(initial=1), False
        )
    weights = [
        jnp.cos(jnp.arange(x.size)).reshape(x.shape) * (1 + 2j if x.dtype.kind == "c" else 1) for x in slopes
    ]
    pulled = vjp(function, *primals)[1](weights)
    forward, backward = (
        sum((x * y).sum().real for x, y in pairs) for pairs in (zip(slopes, weights), zip(tangents, pulled))
    )
    np.testing.assert_allclose(forward, backward, 1e-9, 1e-9, False)


@pytest.mark.parametrize(("name", "args"), CONSTANTS)
def test_constant_matrices(name, args):
    np.testing.assert_allclose(
        getattr(MODULES["scipy"], name)(*args), getattr(scipy.linalg, name)(*args), 1e-14, 1e-14
    )


def test_every_function_has_a_row():
    public = {
        f"{prefix}.{name}"
        for prefix, module in MODULES.items()
        for name, value in vars(module).items()
        if inspect.isfunction(value) and not name.startswith("_")
    }
    assert public == {row.name for row in ROWS} | {f"scipy.{name}" for name, _ in CONSTANTS}
