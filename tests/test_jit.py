"""`jit`: its arguments, its caches, and the specialised path that repeated calls take."""

import collections
import dataclasses
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from transform_checks import assert_close, normal

import pullback
import pullback.numpy as jnp
from pullback import grad, jit, tree, vmap

# By this many calls a signature is served by its specialised path.
WARM = 4
Point = collections.namedtuple("Point", "x y")


@partial(pullback.tree_util.register_dataclass, data_fields=["value"], meta_fields=["power"])
@dataclasses.dataclass
class Power:
    value: object
    power: int


def counted(function, **options):
    traces = []

    def traced(*args, **kwargs):
        traces.append(None)
        return function(*args, **kwargs)

    return jit(traced, **options), traces


def test_a_function_is_traced_once_for_each_signature():
    double, traces = counted(lambda x: tree.map(lambda leaf: leaf * 2, x))
    signatures = [
        1.0,
        1,
        jnp.float32(1),
        jnp.ones(2),
        jnp.ones(3),
        jnp.ones(2, int),
        (1.0,),
        [1.0],
        {"a": 1.0},
    ]
    for argument in signatures * WARM:
        assert_close(double(argument), tree.map(lambda leaf: leaf * 2, argument))
    assert len(traces) == len(signatures)
    double(np.ones(2)), double(np.float32(3)), grad(double)(2.0), vmap(double)(jnp.ones((5, 2)))
    assert len(traces) == len(signatures)


def test_settings_and_cleared_caches_cause_a_new_trace():
    double, traces = counted(lambda x: x * 2)
    assert [double(1.0).dtype for _ in range(WARM)] == [np.float32] * WARM
    with pullback.enable_x64():
        assert double(1.0).dtype == np.float64
    with pullback.disable_jit():
        assert type(double(1.0)) is float
    for clear in (double.clear_cache, pullback.clear_caches):
        clear()
        assert double(1.0) == 2
    assert len(traces) == 5


STRIDED = normal(4, 6)[::2, ::2]
ARGUMENTS = [
    1.5, -0.0, 1e300, 3, -(2**31), True, 1 + 2j, np.float32(2), np.float64(2), np.int8(2),
    np.array(2, np.float32), normal(2, 3), normal(3, 2).T, STRIDED, normal(2, 3).astype(float), normal(3, 2),
    normal(6), np.ones((2, 3), int), np.broadcast_to(np.float32(1), (2, 3)), jnp.asarray(normal(3, 2)).T,
    jnp.asarray(normal(2, 3)), jnp.float32(2), jnp.broadcast_to(2.0, (2, 3)), jnp.asarray(2.0),
    normal(2, 3).view(np.int32), np.ones((2, 3), bool),
]  # fmt: skip


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("function", [lambda x: x + x, lambda x: x], ids=["computed", "forwarded"])
def test_the_specialised_path_tells_all_arguments_apart(function):
    compiled = jit(function)
    for usual in ARGUMENTS:
        for other in ARGUMENTS:
            for _ in range(WARM):
                compiled(usual)
            found, expected = compiled(other), function(jnp.asarray(other))
            assert isinstance(found, pullback.Array) and found.aval == expected.aval
            assert np.asarray(found).tobytes() == np.asarray(expected).tobytes()


@pytest.mark.parametrize("number", [2**31, -(2**31) - 1, 2**70])
def test_an_integer_that_does_not_fit_is_refused_on_the_specialised_path(number):
    increment = jit(lambda x: x + 1)
    assert [increment(1) for _ in range(WARM)] == [2] * WARM
    with pytest.raises(OverflowError):
        increment(number)


@pytest.mark.parametrize("function", [lambda x: x, lambda x: x.reshape(-1), lambda x: x.T])
def test_results_do_not_change_with_a_numpy_argument(function):
    compiled = jit(function)
    for _ in range(WARM):
        x = np.ones((2, 3), np.float32)
        result = compiled(x)
        x[:] = 0
        assert result.min() == 1


def test_a_captured_numpy_array_is_copied_when_traced():
    table = np.arange(3.0, dtype=np.float32)
    shifted = jit(lambda x: x + table)
    shifted(1.0)
    table[:] = 0
    assert_close(shifted(1.0), np.arange(1.0, 4))


def test_kept_results_survive_later_calls():
    fill = jit(lambda x: jnp.full(100_000, x))
    rows = [fill(float(value))[::2] for value in range(40)]
    assert [float(row[-1]) for row in rows] == list(range(40))


def test_the_specialised_path_tells_trees_apart():
    trees = [
        (1.0, 2.0), [1.0, 2.0], Point(1.0, 2.0), (1.0, (2.0,)), (1.0, None), (1.0, 2.0, 3.0),
        {"a": 1.0, "b": 2.0}, {"b": 1.0, "a": 2.0}, {"a": 1.0, "c": 2.0}, {"a": 1.0},
        collections.OrderedDict(b=1.0, a=2.0), Power(2.0, 2), Power(2.0, 3), None, (), 1.0,
    ]  # fmt: skip
    function = lambda x: (x, x.value**x.power if isinstance(x, Power) else tree.leaves(x))
    compiled = jit(function)
    for usual in trees:
        for other in trees:
            for _ in range(WARM):
                compiled(usual)
            assert_close(compiled(other), function(other))


@pytest.mark.parametrize("options", [{"static_argnums": 1}, {"static_argnames": "mode"}])
def test_static_arguments_by_position_and_by_name(options):
    @partial(jit, **options)
    def describe(x, mode="default", *, shift=0):
        return x * len(repr(mode)) + shift

    for mode in [1, True, 1.0, "a", (1, 2), (1, 22), None, (), abs, jnp.float32]:
        for _ in range(WARM):
            assert describe(1, mode) == len(repr(mode))
    for mode in [1, True, (1, 2), None]:
        for _ in range(WARM):
            assert describe(x=1, mode=mode, shift=2) == len(repr(mode)) + 2
    assert describe(1) == len("'default'")


@pytest.mark.parametrize("zeros", [(0.0, -0.0), (-0.0, 0.0)], ids=str)
@pytest.mark.parametrize(
    "wrap", [float, np.float64, np.float32, complex, lambda x: (x, "a")], ids=lambda wrap: repr(wrap(0.0))
)
def test_static_zeros_of_either_sign_do_not_share_a_program(wrap, zeros):
    def divide(x, by):
        return x / (by[0] if isinstance(by, tuple) else by).real

    by_position, by_name = jit(divide, static_argnums=1), jit(divide, static_argnames="by")
    for zero in zeros * 2:
        for _ in range(WARM):
            assert by_position(1.0, wrap(zero)) == by_name(1.0, by=wrap(zero)) == np.copysign(np.inf, zero)


def test_equal_static_arguments_share_a_trace():
    scale, traces = counted(lambda x, factors: x * factors[0], static_argnums=-1)
    assert [scale(2, (factor, "a")) for factor in (3, 3, 3, 4, 3)] == [6, 6, 6, 8, 6]
    assert len(traces) == 2


@dataclasses.dataclass(frozen=True)
class Scaler:
    factor: float

    @partial(jit, static_argnums=0)
    def apply(self, x):
        """Scale `x`."""
        return self.factor * x


@jit
def cube(x):
    return x**3


def test_methods():
    assert [Scaler(factor).apply(2.0) for factor in (1, 1, 1, 3)] == [2, 2, 2, 6]
    assert jit(Scaler(4).apply)(2.0) == Scaler.apply(Scaler(4), 2.0) == 8
    assert (Scaler.apply.__name__, Scaler.apply.__doc__) == ("apply", "Scale `x`.")


def test_pickling():
    again = lambda function: pickle.loads(pickle.dumps(function))
    assert again(cube) is cube
    assert again(Scaler.apply) is Scaler.apply
    assert again(Scaler(3).apply)(2.0) == 6
    assert again(jit(jnp.sum, static_argnames="axis"))(jnp.ones((2, 3)), axis=1)[0] == 3


def test_closures_over_tracers_are_not_cached():
    cell = []
    scaled = jit(lambda x: x * cell[-1])

    def outer(factor):
        cell.append(factor)
        return scaled(2.0) ** 2

    assert [grad(outer)(factor) for factor in (1.0, 2.0, 3.0)] == [8, 16, 24]


def test_a_dropped_function_frees_what_it_captured():
    def make():
        captured = Scaler(2.0)
        compiled = jit(lambda x: pullback.lax.fori_loop(0, 2, lambda _, x: x * captured.factor, x))
        assert [compiled(1.0) for _ in range(WARM)] == [4] * WARM
        return weakref.ref(captured)

    reference = make()
    gc.collect()
    assert reference() is None


def test_threads_call_one_function_at_once():
    function = lambda x: jnp.tanh(x @ x.T).sum(0)
    compiled, inputs = jit(function), [normal(150 + seed % 2, 200, seed=seed) / 10 for seed in range(24)]
    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(compiled, inputs)), [np.tanh(x @ x.T).sum(0) for x in inputs], 1e-3)


def test_shapes_and_programs_without_running():
    function = lambda x, n: {"y": jnp.tile(x, n)}
    shape = jit(function, static_argnums=1).eval_shape(pullback.ShapeDtypeStruct((10**9,), np.int8), 2)["y"]
    assert (shape.shape, shape.dtype) == ((2 * 10**9,), np.int8)
    jaxpr = pullback.make_jaxpr(lambda x: jnp.sin(cube(x)))(1.0)
    assert [eqn.primitive.name for eqn in jaxpr.eqns] == ["jit", "sin"]
