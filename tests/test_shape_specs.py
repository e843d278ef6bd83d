"""The parser of shape specifications and constraints, against Python's own arithmetic."""

import itertools
import random

import pytest

from pullback.core.dimensions import evaluate
from pullback.core.shape_specs import LONGEST_SPECIFICATION, MOST_CONSTRAINTS, Argument, SymbolicScope, solve

FUNCTIONS = {"min": min, "max": max, "floordiv": int.__floordiv__, "mod": int.__mod__}


def shape_at(text, like=None, **values):
    return tuple(evaluate(size, values) for size in SymbolicScope().shape(text, like))


def by_python(text, values):
    return eval(text.replace("^", "**"), {"__builtins__": FUNCTIONS}, values)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ()),
        ("()", ()),
        ("n", (7,)),
        ("(n)", (7,)),
        ("(n, m,)", (7, 3)),
        (" n ,\n\t0 ", (7, 0)),
        ("(2*n + m, 5)", (17, 5)),
        ("(n + 1) * (m - 1)", (16,)),
        ("-m + n, +n", (4, 7)),
        ("n^2, 2*m**3, n^0", (49, 54, 1)),
        ("n // m, n % m, floordiv(n, 2), mod(n, 4)", (2, 1, 3, 3)),
        ("min(n, m), max(m, 5)", (3, 5)),
        ("lambda, in, None, min, _x1", (11, 12, 13, 14, 15)),
    ],
)
def test_specification(text, expected):
    names = {"lambda": 11, "in": 12, "None": 13, "min": 14, "_x1": 15}
    assert shape_at(text, n=7, m=3, **names) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [("_, n, _", (2, 7, 4)), ("...", (2, 3, 4)), ("n, ...", (7, 3, 4)), ("(_, _, n, ...)", (2, 3, 7))],
)
def test_placeholders(text, expected):
    assert shape_at(text, (2, 3, 4), n=7) == expected


UNREADABLE = [
    *["n m", "2n", "n,,m", "(n", "n)", "n), (m", "(n, m), k", "n +", "1.5", "1e3", "0x10", "1_0", "n / 2"],
    *["n.real", "n[0]", "'n'", "n # m", "é", "n\0", "*n", "n < m", "n << 1", "n^m", "n^-1", "_ + 1"],
    *[
        "..., n",
        "max(n)",
        "max(n, m, k)",
        "max(n, m=1)",
        "abs(n, m)",
        "__import__(os, sys)",
        "max(n, m)(n, m)",
    ],
]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *[(text, "cannot be read") for text in UNREADABLE],
        ("-1", "negative"),
        ("-n", "negative"),
        ("n // 0", "divides by zero"),
        ("n % (m - m)", "divides by zero"),
        ("_, n", "no shape to fill it from"),
        ("n, ...", "no shape to fill it from"),
    ],
)
def test_bad_specification(text, cause):
    with pytest.raises(ValueError, match=cause) as error:
        SymbolicScope().shape(text)
    assert repr(text) in str(error.value)


@pytest.mark.parametrize("text", ["n", "n, m, k", "n, m, k, ..."])
def test_specification_of_another_rank(text):
    with pytest.raises(ValueError, match=r"the shape \(2, 3\) has 2"):
        SymbolicScope().shape(text, (2, 3))


def test_specification_that_is_no_string():
    with pytest.raises(TypeError, match="is a string"):
        SymbolicScope().shape(["n"])


def total(letter, count):
    return " + ".join(f"{letter}{number}" for number in range(count))


@pytest.mark.parametrize(
    ("within", "beyond", "cause"),
    [
        ("n" * LONGEST_SPECIFICATION, "n" * (LONGEST_SPECIFICATION + 1), "longer than 2000"),
        ("-" * 100 + "n", "-" * 102 + "n", "nests more than 100"),
        ("(" * 100 + "n" + ")" * 100, "(" * 900 + "n" + ")" * 900, "cannot be read"),
        ("n" + "+1" * 100, "n" + "+1" * 900, "nests more than 100"),
        ("n^8", "n^9", "degree above 8"),
        ("n^4 * m^4", "n^4 * m^5", "degree above 8"),
        (str(2**63 - 1), str(2**63), "63 bits"),
        ("(2^8)^7", "(((2^8)^8)^8)^8", "63 bits"),
        (total("a", 16), total("a", 17), "more than 16 symbols"),
        (f"({total('a', 8)})*({total('b', 8)})", f"({total('a', 8)})*({total('b', 8)}) + 1", "64 terms"),
    ],
    ids=lambda text: text[:12],
)
def test_limit(within, beyond, cause):
    assert len(SymbolicScope().shape(within)) == 1
    with pytest.raises(ValueError, match=cause):
        SymbolicScope().shape(beyond)


@pytest.mark.parametrize(
    ("constraints", "cause"),
    [
        (["n"], "must compare two sizes"),
        (["n != 2"], "cannot be read"),
        (["1 <= n <= 4"], "must compare two sizes"),
        (["n = 2"], "cannot be read"),
        (["n <= 0"], "cannot hold"),
        (["n >= 5", "n <= 4"], "cannot hold"),
        (["n > m", "m > n"], "cannot hold"),
        (["n == 0"], "cannot hold"),
        (["mod(n, 2) == 0"], 'write "n == 2\\*k"'),
        (["n == n + 1"], "is not supported"),
        (["n == m", "m == 2*k"], "is not supported"),
        ([f"a{at} <= b{at}" for at in range(11)], "more than 1024 cases"),
        ("n >= 2", "a sequence of up to 32"),
        (["n >= 2"] * (MOST_CONSTRAINTS + 1), "a sequence of up to 32"),
    ],
)
def test_bad_constraints(constraints, cause):
    with pytest.raises(ValueError, match=cause):
        SymbolicScope(constraints)


def test_ten_constraints_between_symbols_are_within_the_limit():
    scope = SymbolicScope([f"a{at} <= b{at}" for at in range(10)])
    assert scope.size("max(a9, b9)") == scope.size("b9")


def test_a_size_whose_proofs_would_take_minutes():
    scope = SymbolicScope([f"{y} <= {k}*{x} + 50" for x, y in ("ab", "ac", "bc") for k in range(2, 9)])
    with pytest.raises(ValueError, match="more than 1024 cases"):
        scope.shape("mod((c - 3)^2, max(c, b)^2)")


def expression(rng, depth, names="abc"):
    if not depth or rng.random() < 0.15:
        return rng.choice([*names, *names, "1", "2", "3", "7"])
    forms = ["{} + {}", "{} - {}", "({}) * ({})", "({}) // ({})", "mod({}, {})", "min({}, {})", "max({}, {})"]
    form = rng.choice([*forms, "({})^2", "-({})"])
    return form.format(*[expression(rng, depth - 1, names) for _ in range(form.count("{}"))])


def is_clear(error):
    return str(error).startswith(("The shape specification", "The constraint"))


@pytest.mark.parametrize("seed", range(3))
def test_random_expression_means_what_it_does_in_python(seed):
    rng, compared = random.Random(seed), 0
    for _ in range(100):
        text = expression(rng, rng.randint(1, 4))
        try:
            size = SymbolicScope().size(text)
        except ValueError as error:
            assert is_clear(error), text
            continue
        # Stored functions hold their sizes as this text.
        assert SymbolicScope().size(str(size)) == size, text
        for _ in range(4):
            values = {name: rng.randint(1, 9) for name in "abc"}
            try:
                expected = by_python(text, values)
            except ZeroDivisionError:
                continue
            assert evaluate(size, values) == expected, (text, values)
            compared += 1
    assert compared > 300


@pytest.mark.parametrize("seed", range(3))
def test_random_constraints_accept_just_the_sizes_that_obey_them(seed):
    rng, verdicts = random.Random(seed), set()
    for _ in range(25):
        constraints = [
            f"{expression(rng, 1)} {rng.choice(['>=', '<=', '>', '<'])} {expression(rng, 1)}"
            for _ in range(rng.randint(1, 3))
        ]
        try:
            scope = SymbolicScope(constraints)
        except ValueError as error:
            assert is_clear(error), constraints
            scope = None
        for sizes in itertools.product([1, 2, 5], repeat=3):
            is_accepted = scope is not None
            try:
                if scope is not None:
                    solve("f", [Argument("x", scope.shape("a, b, c"), sizes)], scope)
            except ValueError as error:
                assert "do not obey the constraint" in str(error)
                is_accepted = False
            values = dict(zip("abc", sizes))
            assert is_accepted == all(by_python(text, values) for text in constraints), (constraints, sizes)
            verdicts.add(is_accepted)
    assert verdicts == {False, True}


@pytest.mark.parametrize("seed", range(3))
def test_garbled_text_is_read_or_gets_a_clear_error(seed):
    rng, outcomes = random.Random(seed), set()
    pieces = [*"()(),,+-*/%^<>=._ \n\0\\'[é09n", "**", "//", "...", "max(", "if", "1e9", "9" * 30, ">=", "=="]
    for _ in range(500):
        parts = list(expression(rng, 2) + rng.choice(["", ", ", " >= ", " == "]) + expression(rng, 1))
        for _ in range(rng.randint(0, 3)):
            at = rng.randrange(len(parts) + 1)
            parts[at : at + rng.randint(0, 1)] = [rng.choice(pieces) * rng.choice([1, 1, 1, 2, 300])]
        for read in SymbolicScope().shape, lambda text: SymbolicScope([text]):
            try:
                read("".join(parts))
                outcomes.add("read")
            except ValueError as error:
                assert is_clear(error), parts
                outcomes.add("refused")
    assert outcomes == {"read", "refused"}
