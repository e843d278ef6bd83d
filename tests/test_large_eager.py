"""Eager operations on large arrays, which run as native kernels that take their sizes as arguments."""

import tracemalloc

import numpy as np
import pytest
from call_checks import assert_steady

import pullback
import pullback.numpy as jnp
from pullback.backends.cpu import buffers, compilation, sized
from pullback.numpy.replay import CALLS_BEFORE_STAGING
from pullback.runtime import eager, hot, large

FLOATS = ["float32", "float64"]
NUMBERS = [*FLOATS, "int32", "complex64"]
ALL = [*NUMBERS, "bool"]
# No extent is a multiple of a vector or of a block.
SHAPE = (131, 5, 103)


@pytest.fixture(autouse=True)
def every_dtype():
    with pullback.enable_x64():
        yield


def calls_of(monkeypatch, name, *modules):
    """Return the list that gains an entry at each call of the function `name` of these modules."""
    calls, function = [], getattr(modules[0], name)
    for module in modules:
        monkeypatch.setattr(module, name, lambda *args: calls.append(args) or function(*args))
    return calls


@pytest.fixture
def kernel_calls(monkeypatch):
    """Each kernel gets a fresh result, so that allocations show that the native route was taken."""
    return calls_of(monkeypatch, "allocate", buffers)


def sample(shape, dtype, seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    values = {"bool": real > 0, "int32": real * 100, "complex64": real + 1j * imaginary}
    return values.get(dtype, real).astype(dtype)


def check(function, *arrays):
    """Compare `function(module, *arrays)` with NumPy, which works in double precision."""
    found = function(jnp, *map(jnp.asarray, arrays))
    usual = function(np, *arrays)
    assert (found.shape, found.dtype) == (usual.shape, usual.dtype)
    if usual.dtype.kind in "bi":
        np.testing.assert_array_equal(found, usual)
    else:
        expected = function(np, *[x.astype(np.result_type(x, np.float64)) for x in arrays])
        tolerance = 100 * np.finfo(usual.dtype).eps * abs(expected).max()
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


OPERANDS = {
    "same shape": lambda x, y: (x, y),
    "row": lambda x, y: (x, y[0, 0]),
    "column": lambda x, y: (x, y[:, :, :1]),
    "middle": lambda x, y: (y[:1, :, :1], x),
    "scalar": lambda x, y: (x, y[1, 2, 3]),
    "outer": lambda x, y: (x[:, :1], y[:1]),
    "transposed": lambda x, y: (x.T, y.reshape(x.T.shape)),
    "both transposed": lambda x, y: (x.transpose(1, 2, 0), y.transpose(1, 2, 0)),
    "reversed": lambda x, y: (x[::-1], y[:, :, ::-1]),
    "shifted": lambda x, y: (x[:, :, 1:], y[:, :, :-1]),
}


@pytest.mark.parametrize("dtype", ALL)
@pytest.mark.parametrize("operands", OPERANDS)
def test_elementwise_operands_in_any_layout(operands, dtype, kernel_calls):
    x, y = sample(SHAPE, dtype), sample(SHAPE, dtype, 1)
    check(lambda module, x, y: module.multiply(*OPERANDS[operands](x, y)), x, y)
    assert kernel_calls


FORMULAS = {
    "exp": (lambda module, x, y: module.exp(x), [*FLOATS, "complex64"]),
    "abs": (lambda module, x, y: module.abs(x), NUMBERS),
    "comparison": (lambda module, x, y: x < y, [*FLOATS, "int32", "bool"]),
    "where": (lambda module, x, y: module.where(x.real > 0, x, y), ALL),
    "conversion": (lambda module, x, y: x.astype("int16"), [*FLOATS, "int32", "bool"]),
    "floor division": (lambda module, x, y: x // (y | 1), ["int32"]),
}


@pytest.mark.parametrize("name, dtype", [(name, each) for name in FORMULAS for each in FORMULAS[name][1]])
def test_elementwise_functions(name, dtype, kernel_calls):
    check(FORMULAS[name][0], sample(SHAPE, dtype), sample(SHAPE[1:], dtype))
    assert kernel_calls


@pytest.mark.parametrize("axis", [0, 1, 2, (0, 1), (1, 2), (0, 2), None], ids=str)
@pytest.mark.parametrize(
    "name, dtype",
    [
        *[("sum", each) for each in ALL],
        ("max", "float32"),
        ("min", "int32"),
        ("any", "bool"),
        ("all", "bool"),
    ],
)
def test_reductions(name, dtype, axis, kernel_calls):
    x = sample(SHAPE, dtype)
    if name in ("any", "all"):  # With even odds, every long reduction would give the same answer.
        x = (sample(SHAPE, "float32") > 2.7) ^ (name == "all")
    check(lambda module, x: getattr(module, name)(x, axis), x)
    check(lambda module, x: getattr(module, name)(x.T[::-1], axis), x)
    assert kernel_calls or axis == (0, 2)  # NumPy reduces axes that are not neighbours.


@pytest.mark.parametrize("axis", [0, 1])
def test_a_maximum_keeps_nan(axis):
    x = sample((17, 4100), "float32")
    x[3, -1] = x[-1, 0] = np.nan
    np.testing.assert_array_equal(jnp.max(jnp.asarray(x), axis), x.max(axis))


# Rows, terms and columns.
PRODUCTS = [
    (97, 83, 71),
    (1, 800, 701),
    (701, 800, 1),
    (2, 600, 501),
    (501, 600, 3),
    (800, 1, 701),
    (5, 20_001, 7),
    (19, 2049, 33),
]


@pytest.mark.parametrize("dtype", ALL)
@pytest.mark.parametrize("rows, terms, columns", PRODUCTS)
def test_matrix_products(rows, terms, columns, dtype, kernel_calls):
    x, y = sample((rows, terms), dtype), sample((terms, columns), dtype, 1)
    check(lambda module, x, y: x @ y, x, y)
    check(lambda module, x, y: x.T @ y.T, x.T.copy(), y.T.copy())
    check(lambda module, x, y: x[::-1] @ y[::-1], x, y)
    assert kernel_calls or dtype not in FLOATS


REPEATED = {
    "softmax": pullback.nn.softmax,
    "gelu": pullback.nn.gelu,
    "logsumexp": lambda x: pullback.nn.logsumexp(x, 0),
    "var": lambda x: jnp.var(x, 1),
    "norm": jnp.linalg.norm,
    "product": lambda x: x @ x.T,
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", REPEATED)
def test_replayed_calls_give_the_bits_of_the_first(name, dtype):
    x = jnp.asarray(sample((263, 257), dtype))
    assert len({np.asarray(REPEATED[name](x)).tobytes() for _ in range(CALLS_BEFORE_STAGING + 2)}) == 1


COMPILED_ONCE_HOT = {
    "gather": lambda x, at: x.at[at * 400].get(mode="fill"),
    "scatter": lambda x, at: x.at[at].set(x),
    "scatter-add": lambda x, at: x.at[at].add(x),
    "pad": lambda x, at: jnp.pad(x, 3),
}


@pytest.mark.parametrize("name", COMPILED_ONCE_HOT)
def test_calls_that_become_compiled_give_the_bits_of_the_first(name, monkeypatch):
    compiled = calls_of(monkeypatch, "Code", hot)
    eager._plan.cache_clear()
    x, at = jnp.asarray(sample((70_001,), "float32")), jnp.asarray(sample((70_001,), "int32"))
    assert_steady(lambda: COMPILED_ONCE_HOT[name](x, at), 4)
    assert name in [eqn.primitive.name for [jaxpr] in compiled for eqn in jaxpr.eqns]


@pytest.mark.parametrize("count", [1000, 70_001, 140_001])
def test_a_search_of_an_unsorted_table_keeps_its_answer(count):
    table, values = (jnp.asarray(sample((size,), "float32")) for size in (100, count))
    assert_steady(lambda: jnp.searchsorted(table, values))
    expected = np.searchsorted(np.sort(table), values)
    np.testing.assert_array_equal(jnp.searchsorted(jnp.sort(table), values), expected)


def test_broadcasts_are_never_written_out(monkeypatch):
    monkeypatch.setattr(hot, "_SECONDS_BEFORE_COMPILING", 0)
    row, matrix, columns = jnp.arange(3000.0), jnp.eye(100), jnp.ones((300, 100, 1))
    tracemalloc.start()
    for _ in range(CALLS_BEFORE_STAGING + 4):
        assert jnp.broadcast_to(row, (3000, 3000)).shape == (3000, 3000)
        assert (jnp.broadcast_to(matrix, (300, 100, 100)) @ columns).shape == columns.shape
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5e6 and 0 in jnp.broadcast_to(row, (3000, 3000))._contents.strides


def test_a_replayed_call_returns_its_argument_with_its_placement():
    x = pullback.device_put(jnp.ones((3, 2)), pullback.devices()[-1])
    assert all(jnp.reshape(x, x.shape).committed for _ in range(CALLS_BEFORE_STAGING + 2))


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
@pytest.mark.parametrize("shape", [(50, 70), (300, 301)])
def test_passing_a_view_to_jit_changes_no_later_result(dtype, shape):
    work = lambda x: [each.tobytes() for each in (x.sum(0), x.prod(1), x @ x[0], jnp.expm1(x), x * x, abs(x))]
    x = jnp.asarray(sample(shape, dtype))
    for view in x.T, x[::-1, ::-1], x[:, ::2], jnp.broadcast_to(x[0], shape):
        before = work(view)
        pullback.jit(jnp.negative)(view)
        assert work(view) == before


def test_a_second_shape_compiles_nothing(monkeypatch):
    def work(*shape):
        x = jnp.asarray(sample(shape, "float32"))
        return jnp.tanh(x) + x[0], x.sum(0), x.max(1), x @ x.T

    loaded = calls_of(monkeypatch, "Loaded", compilation, sized)
    large._kernel.cache_clear()
    work(300, 301)
    assert loaded
    loaded.clear()
    work(347, 290)
    assert not loaded
