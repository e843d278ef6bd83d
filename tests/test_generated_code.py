"""The structure of the loops that the compiler makes, and the switch that prints them."""

import numpy as np
import pytest
from transform_checks import assert_close, normal

import pullback
import pullback.numpy as jnp
from pullback import jit, lax
from pullback.backends.cpu import compilation
from pullback.compiler.memory import plan_memory
from pullback.compiler.printing import STAGES
from pullback.compiler.statements import Copy, Loop, Store, Swap, Tile, While, descendants, is_nest


@pytest.fixture
def scheduled(monkeypatch):
    """Gives the function that compiles another, checks its results, and returns its loops."""
    programs = []
    monkeypatch.setattr(
        compilation, "plan_memory", lambda program: programs.append(program) or plan_memory(program)
    )

    def run(function, *args):
        args = list(map(jnp.asarray, args))
        with pullback.disable_jit():
            expected = function(*args)
        with pullback.enable_checks():
            assert_close(jit(function)(*args), expected, 1e-4)
        return programs[-1]

    return run


def of_kind(statements, kind):
    return [statement for statement in descendants(statements) if isinstance(statement, kind)]


def body_of_the_users_loop(program):
    [loop] = [each for each in of_kind(program.body, Loop | While) if not is_nest(each)]
    return loop.body


def layer_norm(x):
    return (x - x.mean(-1, keepdims=True)) * lax.rsqrt(x.var(-1, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    "function",
    [
        pullback.nn.softmax,
        layer_norm,
        lambda x: jnp.tanh(x[::-1] * 2 + x[0]) * x,
        lambda x: (x + 1, jnp.exp(x)),
    ],
    ids=["softmax", "layer norm", "elementwise", "two results"],
)
def test_one_vectorised_nest_with_no_whole_temporary(scheduled, function):
    x = normal(512, 1024)
    program = scheduled(function, x)
    [nest] = program.body
    assert is_nest(nest) and nest.threaded
    assert any(loop.lanes > 1 for loop in of_kind([nest], Loop))
    plan = plan_memory(program)
    assert plan.arena.size + plan.scratch.size < x.nbytes / 10


def test_a_matrix_product_is_made_of_tiles(scheduled):
    assert of_kind(scheduled(lambda x, y: jnp.tanh(x @ y), normal(96, 64), normal(64, 128)).body, Tile)


def test_a_stencil_loop_makes_no_copy(scheduled):
    def step(_, u):
        return u.at[1:-1, 1:-1].set((u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]) / 4)

    u = normal(100, 100)
    program = scheduled(lambda u: lax.fori_loop(0, 7, step, u), u)
    body = body_of_the_users_loop(program)
    assert of_kind(body, Copy) == [body[-1]] and isinstance(body[-1], Swap)  # A swap moves no data.
    assert plan_memory(program).arena.size <= 2 * u.nbytes


ROW_UPDATES = {
    "at": lambda table, at: table.at[at].set(jnp.sin(table[at - 1])),
    "add": lambda table, at: table.at[at].add(table[at - 1]),
    "dynamic_update_slice": lambda table, at: lax.dynamic_update_slice(
        table, table[at - 1][None] + 1, (at, 0)
    ),
    "in a branch": lambda table, at: lax.cond(at % 2, lambda x: x.at[at].set(x[at - 1]), lambda x: x, table),
}


@pytest.mark.parametrize("name", ROW_UPDATES)
def test_a_row_update_in_a_while_loop_touches_only_its_row(scheduled, name):
    def fill(table, rows):
        advance = lambda state: (state[0] + 1, ROW_UPDATES[name](state[1], state[0]))
        return lax.while_loop(lambda state: state[0] < rows, advance, (1, table))[1]

    table = normal(2000, 16)
    program = scheduled(fill, table, 9)
    assert sum(statement.work for statement in body_of_the_users_loop(program)) < table.size / 10
    assert plan_memory(program).arena.size < table.nbytes


def test_invariant_work_leaves_a_loop(scheduled):
    program = scheduled(
        lambda x, y: lax.fori_loop(0, 5, lambda _, x: x * jnp.exp(y), x), normal(100), normal(100)
    )
    inside = {part.op for store in of_kind(body_of_the_users_loop(program), Store) for part in store.parts}
    assert "mul" in inside and "exp" not in inside


@pytest.mark.parametrize("stage", STAGES)
def test_pullback_print_shows_a_stage_even_of_cached_code(stage, monkeypatch, capsys):
    jit(lambda x: x * 3)(normal(40))
    monkeypatch.setenv("PULLBACK_PRINT", stage)
    assert_close(jit(lambda x: x * 3)(normal(40)), 3 * normal(40))
    printed = capsys.readouterr()
    assert {line for line in printed.err.splitlines() if line.startswith("--- ")} == {f"--- {stage} ---"}
    assert "mul" in printed.err and not printed.out


@pytest.mark.parametrize(
    "variable, remedy", [("PULLBACK_PRINT", "scheduled"), ("PULLBACK_CPU", "its own code")]
)
def test_a_bad_setting_is_an_error_that_names_it(variable, remedy, monkeypatch):
    monkeypatch.setenv(variable, "unheard-of")
    with pytest.raises(ValueError, match=f"{variable}.*unheard-of.*{remedy}"):
        jit(lambda x: x * 3)(1.0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_remainders_are_exact(dtype):
    rng = np.random.default_rng(0)
    y = (rng.normal(size=20_000) * 10.0 ** rng.integers(-30, 30, 20_000)).astype(dtype)
    near_multiples = y * np.round(rng.normal(size=y.size) * 10.0 ** rng.integers(0, 8, y.size)).astype(dtype)
    edges = np.array([0.0, -0.0, 1.0, 1e-42, np.inf, -np.inf, np.nan], dtype)
    x = np.concatenate([near_multiples, np.nextafter(near_multiples, 0), np.repeat(edges, 7)])
    y = np.concatenate([y, y, np.tile(edges, 7)])
    with pullback.enable_x64(), np.errstate(invalid="ignore"):
        found, expected = np.asarray(pullback.jit(lax.rem)(x, y)), np.fmod(x, y)
    np.testing.assert_array_equal(found, expected)
    assert (np.signbit(found) == np.signbit(expected))[~np.isnan(expected)].all()
