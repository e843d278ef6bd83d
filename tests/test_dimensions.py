"""Symbolic sizes compute and compare as the integers that they stand for."""

import operator
import pickle
import random
from math import gcd

import numpy as np
import pytest

from pullback.core.dimensions import (
    LARGEST_SYMBOL,
    Symbol,
    at_most,
    common_divisor,
    dimension,
    divide,
    evaluate,
    is_equal,
    is_symbolic,
    larger,
    linear_parts,
    smaller,
    symbols_in,
    typical,
)
from pullback.errors import InconclusiveDimensionOperation

a, b = dimension(Symbol("a")), dimension(Symbol("b", (3,), (40,)))
c = dimension(Symbol("c", (1, b - 2), (2 * b,)))
SYMBOLS = {"a": a, "b": b, "c": c}
# Proofs go wrong at the ends of a range, so most points lie there.
POINTS = [
    {"a": first, "b": second, "c": third}
    for first in (1, 2, 3, 7, 12, LARGEST_SYMBOL)
    for second in (3, 4, 11, 40)
    for third in (second - 2, second + 1, 2 * second)
]
SEEDS = pytest.mark.parametrize("seed", range(2))

# Each operation on sizes, and the same on integers.
OPERATIONS = [
    *[(each, each) for each in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)],
    *[(each, each) for each in (lambda x, y: -(-x // y), lambda x, y: x**2 - y, lambda x, y: abs(x - y))],
    (smaller, min),
    (larger, max),
]


def drawn(generator, depth):
    """A random size, and what the same steps give on integers at each of the points."""
    if depth == 0:
        name = generator.choice([*SYMBOLS, "a", None, None])
        number = generator.randint(-4, 9)
        return SYMBOLS.get(name, number), [point.get(name, number) for point in POINTS]
    (x, xs), (y, ys) = drawn(generator, depth - 1), drawn(generator, generator.randrange(depth))
    on_sizes, on_integers = generator.choice(OPERATIONS)
    try:
        expected = list(map(on_integers, xs, ys))
    except ZeroDivisionError:
        return x, xs
    return on_sizes(x, y), expected


def sizes(seed, count, depth):
    generator = random.Random(seed)
    return [drawn(generator, depth) for _ in range(count)]


def pairs(seed, count, depth):
    return zip(sizes(2 * seed, count, depth), sizes(2 * seed + 1, count, depth))


def values(size):
    return [evaluate(size, point) for point in POINTS]


@SEEDS
def test_arithmetic_is_that_of_integers(seed):
    for size, expected in sizes(seed, 70, 3):
        assert values(size) == expected, size


@SEEDS
def test_equal_polynomials_have_one_form(seed):
    for ((x, _), (y, _)), (z, _) in zip(pairs(seed, 50, 2), sizes(-1 - seed, 50, 1)):
        spellings = [(x + y, y + x), ((x * y) * z, x * (z * y)), (x * (y + z), x * y + z * x), (x + y - y, x)]
        for first, second in spellings:
            assert first == second and hash(first) == hash(second) and repr(first) == repr(second)
        assert type(x - x) is int and x + 1 != x


@SEEDS
@pytest.mark.parametrize("compare", [operator.lt, operator.le, operator.gt, operator.ge, is_equal])
def test_a_comparison_holds_everywhere_or_raises(compare, seed):
    on_integers, decided = operator.eq if compare is is_equal else compare, 0
    for (x, xs), (y, ys) in pairs(seed, 60, 2):
        try:
            answer = compare(x, y)
        except InconclusiveDimensionOperation:
            continue
        assert set(map(on_integers, xs, ys)) == {answer}, (x, y)
        decided += is_symbolic(x, y)
    assert decided >= 5


@SEEDS
def test_no_bound_is_proved_that_a_point_breaks(seed):
    for size, expected in sizes(seed, 70, 3):
        assert not at_most(min(expected) + 1, size) and not at_most(size, max(expected) - 1), size


@SEEDS
def test_quotients_and_divisors(seed):
    for (x, xs), (y, ys) in pairs(seed, 50, 2):
        if 0 in ys:
            continue
        quotient, rest = divide(x, y)
        assert quotient * y + rest == x and divide(x * y, y) == (x, 0)
        assert list(zip(*map(values, divmod(x, y)))) == list(map(divmod, xs, ys)), (x, y)
        for divisor, greatest in zip(values(common_divisor(x, y)), map(gcd, xs, ys)):
            assert divisor > 0 and greatest % divisor == 0, (x, y)


@SEEDS
def test_a_size_may_replace_a_symbol(seed):
    for size, _ in sizes(seed, 20, 2):
        expected = [evaluate(size, point | {"a": 2 * point["b"] + 1}) for point in POINTS]
        assert values(evaluate(size, {"a": 2 * b + 1})) == expected, size


@SEEDS
def test_text_and_pickles_keep_a_size(seed):
    for size, expected in sizes(seed, 20, 3):
        code = compile(repr(size), "size", "eval")
        assert [eval(code, {"floordiv": operator.floordiv}, point) for point in POINTS] == expected
        assert pickle.loads(pickle.dumps(size)) == size


@pytest.mark.parametrize(
    ("x", "y"),
    [
        (1, a),
        (a, a * a),
        (a + b - 1, a * b),
        (c, 80),
        (b, c + 2),
        (a // 2, a - 1),
        (a, (a + 7) // 8 * 8),
        (0, a % b),
        (a % b, b - 1),
        (smaller(a, b), b),
        (a, larger(a, b)),
        (0, abs(a - b)),
    ],
    ids=str,
)
def test_facts_that_shapes_need_are_proved(x, y):
    assert at_most(x, y) and all(map(operator.le, values(x), values(y)))


def test_usual_spellings_of_a_size_are_equal():
    assert -(-a // 4) == (a + 3) // 4 and a // 2 // 3 == a // 6 and (6 * a + 2) // 4 == (3 * a + 1) // 2
    assert (2 * a * b + b) // b == 2 * a + 1 and (4 * a + 3) % 2 == 1
    assert smaller(a, b) == smaller(b, a) and smaller(a, b) + larger(a, b) == a + b
    assert a + np.int32(2) == np.int64(2) + a == a + 2


def test_the_parts_of_a_size():
    assert linear_parts(3 * a * b + a - b, Symbol("a")) == (3 * b + 1, -b)
    assert {symbol.name for symbol in symbols_in(larger(a // 2, c))} == {"a", "c"}
    assert [typical(size, 100) for size in (7, a, b, c, a // b)] == [7, 100, 40, 80, 2]


@pytest.mark.parametrize("use", [int, float, range, lambda size: [0, 1][size], lambda size: min(5, size)])
def test_python_cannot_use_an_unknown_value(use):
    with pytest.raises(InconclusiveDimensionOperation, match="symbolic dimension"):
        use(a - 1)
