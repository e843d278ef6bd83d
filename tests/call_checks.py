"""Holds a table of calls to NumPy's and SciPy's answers: eagerly, compiled, batched and differentiated."""

import os
import random
import re
import warnings
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
import scipy

import pullback
import pullback.numpy as jnp
import pullback.scipy
from pullback.numpy.replay import CALLS_BEFORE_STAGING
from pullback.runtime import hot
from pullback.tree import leaves

_random = np.random.default_rng(0)


def _normal(*shape):
    return _random.normal(size=shape).astype(np.float32)


OPERANDS = {
    "v": _normal(9),
    "w": _normal(4),
    "m": _normal(5, 6),
    "t": _normal(2, 3, 4),
    "long": _normal(2, 700),
    "p": _random.uniform(0.1, 0.9, 9).astype(np.float32),
    "z": _normal(3, 6) + 1j * _normal(3, 6),
    "i": np.int32([3, -1, 7, 3, 0, -1, 3, 12]),
    "j": np.int32([[2, 0, 2, 7], [1, 5, 1, 3], [2, 0, 2, 7]]),
    "u": _random.integers(0, 256, 40, np.uint8),
    "b": np.array([True, False, True, True, False]),
    "n": np.float32([[np.nan, 2, -1, 5], [np.nan] * 4, [4, 0, 1, 8]]),
    "edges": np.float32([0, np.nan, -0.0, np.inf, -np.inf, -np.nan, 1e-42, -3e38, 2.5, 0]),
}
SMOOTH = frozenset({"v", "w", "m", "t", "long", "p"})


@dataclass(frozen=True)
class Call:
    """An expression over `OPERANDS`, and the one that NumPy and SciPy answer, which `=>` sets apart."""

    text: str
    oracle: str

    def __str__(self):
        return self.text

    @property
    def names(self):
        return [name for name in OPERANDS if name in compile(self.text, self.text, "eval").co_names]

    @property
    def operands(self):
        return [OPERANDS[name] for name in self.names]

    def _function(self, text, scope):
        return eval(f"lambda {', '.join(self.names)}: ({text})", scope)

    def ours(self, *args):
        scope = vars(jnp) | {"scipy": pullback.scipy, "lax": pullback.lax}
        return self._function(self.text, scope)(*map(jnp.asarray, args))

    def theirs(self, *args):
        with warnings.catch_warnings(action="ignore"):
            return leaves(self._function(self.oracle, vars(np) | {"scipy": scipy})(*args))


def table(*texts):
    """The calls in some texts, which semicolons and line breaks separate."""
    rows = [row.split("=>") for text in texts for row in re.split("[;\n]", text) if row.strip()]
    return [Call(row[0].strip(), row[-1].strip()) for row in rows]


def each(template, choices):
    return "\n".join(template.replace("{}", choice) for choice in choices.split())


def assert_close(got, expected, tolerance=2e-5):
    for ours, theirs in zip(leaves(got), leaves(expected), strict=True):
        assert isinstance(ours, pullback.Array)
        ours, theirs = np.asarray(ours), np.asarray(theirs)
        assert (ours.shape, ours.dtype.kind) == (theirs.shape, theirs.dtype.kind)
        if ours.dtype.kind in "fc":
            scale = np.median(abs(theirs[np.isfinite(theirs)]).tolist() + [1])
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * scale)
        else:
            np.testing.assert_array_equal(ours, theirs)


def eagerly(call):
    assert_close(call.ours(*call.operands), call.theirs(*call.operands))


def assert_steady(function, calls=CALLS_BEFORE_STAGING + 4):
    """An eager call gives the same bits at first, when it is replayed, and when it is compiled."""
    with mock.patch.multiple(hot, _SECONDS_BEFORE_COMPILING=0, _BRIEFEST_SECONDS=-np.inf):
        first, *later = ([(x.aval, x.tobytes()) for x in leaves(function())] for _ in range(calls))
    assert all(each == first for each in later)


def repeated(call):
    assert_steady(lambda: call.ours(*call.operands))


def on_views(call):
    """The bits of a result do not depend on how the operands lie in memory."""
    transposed = [jnp.asarray(x.T.copy()).T for x in call.operands]
    flipped = [jnp.flip(jnp.asarray(np.flip(x).copy())) for x in call.operands]
    first, *others = (leaves(call.ours(*operands)) for operands in (call.operands, transposed, flipped))
    assert all([x.tobytes() for x in each] == [x.tobytes() for x in first] for each in others)


def compiled(call):
    staged = pullback.jit(call.ours)(*call.operands)
    assert_close(staged, call.theirs(*call.operands))
    assert [x.aval for x in leaves(staged)] == [x.aval for x in leaves(call.ours(*call.operands))]


def batched(call):
    members = [[x, np.flip(x).copy()] for x in call.operands]
    expected = [np.stack(pair) for pair in zip(*[call.theirs(*args) for args in zip(*members)])]
    assert_close(pullback.vmap(call.ours, -1)(*[np.stack(pair, -1) for pair in members]), expected)


def differentiated(call):
    generator, step = np.random.default_rng(1), 1e-7
    point = {name: OPERANDS[name].astype(np.float64) for name in call.names if name in SMOOTH}
    direction = {name: generator.normal(size=x.shape) for name, x in point.items()}

    def score(function, varied):
        results = leaves(function(*[varied.get(name, OPERANDS[name]) for name in call.names]))
        parts = [part for x in results if jnp.result_type(x).kind in "fc" for part in (x.real, 2 * x.imag)]
        return sum([(x * np.cos(np.arange(np.size(x))).reshape(np.shape(x))).sum() for x in parts], 0.0)

    ahead, behind = (
        score(call.theirs, {name: x + sign * step * direction[name] for name, x in point.items()})
        for sign in (1, -1)
    )
    with pullback.enable_x64():
        gradient = pullback.grad(lambda varied: score(call.ours, varied))(point)
    slope = sum(np.vdot(gradient[name], direction[name]) for name in point)
    np.testing.assert_allclose(slope, (ahead - behind) / (2 * step), rtol=1e-5, atol=1e-5)


def checks_of(calls, eager_only=()):
    """Parametrizes a test by `check` and `call`. Unless asked for all, it compiles a seeded third."""
    staged = (
        calls if os.environ.get("PULLBACK_WHOLE_TABLES") else random.Random(0).sample(calls, len(calls) // 3)
    )
    pairs = [
        *[(eagerly, call) for call in (*calls, *eager_only)],
        *[(check, call) for call in staged for check in (repeated, on_views, compiled)],
        *[(batched, call) for call in calls if call.names],
        *[(differentiated, call) for call in calls if call.names and SMOOTH.issuperset(call.names)],
    ]
    return pytest.mark.parametrize(("check", "call"), pairs, ids=lambda x: getattr(x, "__name__", str(x)))


def without_a_row(names, calls, prefix=""):
    """The names that no call uses."""
    text = "\n".join(call.text for call in calls)
    return [name for name in names if not re.search(rf"(?<![\w.]){re.escape(prefix + name)}\(", text)]


def raises(*rows):
    """Parametrizes a test by a `call`, the `error` that it raises, and `words` of the message."""
    cases = [(table(text)[0], error, words) for text, error, words in rows]
    return pytest.mark.parametrize(("call", "error", "words"), cases, ids=[row[0] for row in rows])
