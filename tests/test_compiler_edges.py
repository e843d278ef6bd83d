"""Programs at the limits of the compiler's folding, its index arithmetic and its sizes, against NumPy."""

import numpy as np
import pytest

import pullback
import pullback.numpy as jnp
from pullback import jit, lax

SPECIAL = np.array([0.0, -0.0, 1.0, -2.5, np.inf, -np.inf, np.nan, 1e-42, 3e38] * 5, np.float32)
EXTREME = np.array([0, 1, -1, 44, 45, -45, -46, 2**31 - 1, -(2**31)], np.int32)
count = lambda dtype, size=300: lax.iota(dtype, size)

# Each is a function of SPECIAL and EXTREME.
PROGRAMS = {
    "neutral elements": lambda x, i: (x + 0.0, x - 0.0, 0.0 - x, x * 0.0, x * 1.0, x / 1.0, x - x, x * -1.0),
    "powers of two": lambda x, i: (x / 2.0**-120, x / 2.0**126, x / 0.5 * 0.5, x / 3.0, x / 0.0),
    "tests of itself": lambda x, i: (x == x, x <= x, jnp.where(x > x, 1, 2), jnp.maximum(x, np.nan)),
    "nan in extremes": lambda x, i: (x.max(), x.reshape(9, 5).min(0), x.argmax(), lax.cummax(x[2:])),
    "counters that wrap": lambda x, i: (count(np.int8), count(np.uint8) + 9, count(np.int32) * 2**30 > 0),
    "counters below zero": lambda x, i: (count(np.uint32) - 5 < 9, (count(np.int32) - 150) // 7),
    "narrowed counters": lambda x, i: (
        count(np.int32).astype(np.int8).astype(np.int32) < 0,
        (count(np.int32) - 9).astype(np.uint32).astype(np.float32),
        x[count(np.int32).astype(np.int8)],
        x[(count(np.int32) - 9).astype(np.uint8)],
    ),
    "counters as floats": lambda x, i: (
        count(jnp.bfloat16, 600),
        count(np.float16, 3000),
        count(np.complex64),
    ),
    "wild indices": lambda x, i: (x[i], x.at[i].get(mode="fill"), x[i + 1], x[i * 3], x[i.astype(np.uint32)]),
    "wild updates": lambda x, i: (x.at[i].set(7), x.at[i].add(1, mode="clip"), x.at[i[-2]].set(7)),
    "wild windows": lambda x, i: lax.map(
        lambda at: (lax.dynamic_slice(x, [at + 1], [17]), lax.dynamic_update_slice(x, x[:17], [at])), i
    ),
    "wild divisions": lambda x, i: (
        lax.div(i[:, None], i[None]),
        lax.rem(i[:, None], i[None]),
        i[:, None] << i,
        i // -1,
    ),
    "saturation": lambda x, i: [
        x.astype(dtype) for dtype in (np.int8, np.int32, np.uint32, bool, np.float16)
    ],
    "constants": lambda x, i: (
        jnp.float32(3e38) * 10,
        jnp.int32(2**31 - 1) + 1,
        -jnp.zeros(3),
        ~jnp.uint8(1),
    ),
    "padding that is not read": lambda x, i: (
        jnp.pad(x, 20)[:20] * 2,
        jnp.pad(x, 20, constant_values=1)[65:].sum(),
    ),
    "padded windows": lambda x, i: jnp.convolve(x[:6], np.ones(3, np.float32)),
    "masked lanes": lambda x, i: ((1 / x[2:4].repeat(9)).max(), (1 / (count(np.float32, 19) - 19)).min()),
    "one result twice": lambda x, i: (y := x + 1, y, x, x, y[::-1][::-1], x.reshape(5, 9).reshape(-1)),
    "rotating carries": lambda x, i: lax.fori_loop(0, 5, lambda _, s: (s[1], s[2], s[0][::-1]), (x, x, -x)),
    "one value in two carries": lambda x, i: lax.fori_loop(
        0, 3, lambda at, s: (y := s[0].at[at].set(s[1][at + 1]), y), (x, x)
    ),
    "an old carry beside its update": lambda x, i: lax.fori_loop(
        0, 3, lambda at, s: (s[0].at[at].set(9), s[0]), (x, x)
    ),
    "an index read from the updated array": lambda x, i: (lambda y: y.at[y % 9].add(y))(i % 7),
    "a start read from the updated array": lambda x, i: (
        lambda y: lax.dynamic_update_slice(y, jnp.arange(20, 45), [y[3]])
    )(jnp.cumsum(x > 0)),
    "a checkpoint's argument updated twice": lambda x, i: pullback.grad(
        lambda x: (
            pullback.checkpoint(lambda y: (y.at[0].set(2) * y).sum())(y := jnp.cumsum(x))
            + (y.at[1].set(3) ** 2).sum()
        )
    )(count(np.float32, 20)),
}


def bits(x):
    x = np.asarray(x)
    return x.dtype, x.shape, np.where(x != x, np.zeros_like(x), x).tobytes(), (x != x).tobytes()


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_code_gives_the_bits_of_eager_code(name):
    args = jnp.asarray(SPECIAL), jnp.asarray(EXTREME)
    with pullback.disable_jit():
        expected = pullback.tree.leaves(PROGRAMS[name](*args))
    with pullback.enable_checks():
        found = pullback.tree.leaves(jit(PROGRAMS[name])(*args))
    for at, (x, y) in enumerate(zip(found, expected, strict=True)):
        assert bits(x) == bits(y), f"result {at} is {x}, not {y}"


@pytest.mark.parametrize("dtype", ["uint64", "int64", "bfloat16", "float64", "complex64", "bool"])
def test_captured_constants_keep_all_their_bits(dtype):
    with pullback.enable_x64():
        value = jnp.asarray(np.array(2**63 - 1, np.uint64).astype(jnp.dtype(dtype)))
        constants = [value, jnp.broadcast_to(value, (3, 2)), jnp.stack([value, value])]
        assert list(map(bits, jit(lambda: constants)())) == list(map(bits, constants))


STEPS = {
    "arithmetic": lambda x: x * 3 + 1,
    "views": lambda x: jnp.roll(x, 1).reshape(4, 6).T.ravel(),
    "stencils": lambda x: jnp.pad(x[2:] + x[:-2], 1, constant_values=1),
    "updates": lambda x: x.at[3].add(x[4]),
}


@pytest.mark.parametrize("name", STEPS)
def test_long_chains(name):
    def chain(x):
        for _ in range(1500 if name == "arithmetic" else 60):
            x = STEPS[name](x)
        return x

    assert bits(jit(chain)(jnp.arange(24))) == bits(chain(jnp.arange(24)))


def test_many_arguments_and_results():
    numbers = jit(lambda *xs: [x + y for x, y in zip(xs, xs[1:])])(*range(600))
    assert list(map(int, numbers)) == list(range(1, 1199, 2))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8", "int16", "int32", "bool"])
def test_a_narrowing_store_of_one_last_lane_leaves_its_neighbour_alone(dtype):
    def function(x, y):
        return y.at[:, :33].set((x * 3).astype(dtype))

    with pullback.enable_x64():
        x, y = (
            np.arange(66, dtype="i8" if dtype == "int32" else "f").reshape(2, 33) % 9,
            jnp.ones((2, 400), dtype),
        )
        np.testing.assert_array_equal(
            pullback.jit(function)(x, y).astype(float), function(x, y).astype(float)
        )
