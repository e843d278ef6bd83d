"""The array library gives the same results for symbolic sizes as for fixed ones, or refuses clearly."""

import os
import re
import zlib

import numpy as np
import pytest
from symbolic_table import BORROWED, OWN, REFUSED

import pullback as pb
import pullback.numpy as jnp
from pullback.errors import InconclusiveDimensionOperation
from pullback.scipy import signal
from pullback.tree import leaves

WHOLE = os.environ.get("PULLBACK_WHOLE_TABLES") == "1"
ERRORS = TypeError, ValueError, IndexError, RuntimeError


def specification(operands, least):
    """The shapes, in a symbol `n` that is 1 at the size `least`."""
    pairs = zip(operands(least), operands(least + 1))
    sizes = [[f"{b - a}*n + {2 * a - b}," for a, b in zip(x.shape, y.shape)] for x, y in pairs]
    return [f"({' '.join(each)})" for each in sizes]


def as_it_is(function, operands):
    return function, operands


def differentiated(function, operands):
    def score(*args):
        floats = [x.ravel() for x in leaves(function(*args)) if jnp.result_type(x).kind in "fc"]
        return sum([((x.real + x.imag) * jnp.cos(jnp.arange(x.size))).sum() for x in floats], 0.0)

    varied = [at for at, x in enumerate(operands(3)) if x.dtype.kind == "f"]
    return pb.grad(score, varied), operands


def batched(function, operands):
    """The batch is symbolic too."""
    return pb.vmap(function), lambda size: [
        np.stack([x * (0.9**member if x.dtype.kind == "f" else 1) for member in range(size)]).astype(x.dtype)
        for x in operands(size)
    ]


def with_fixed_shapes(function, args):
    """The results, or None if the call is wrong for these shapes."""
    try:
        return leaves(function(*map(jnp.asarray, args)))
    except ERRORS:
        return None


def assert_agree(found, expected, size):
    for x, y in zip(leaves(found), map(jnp.asarray, expected), strict=True):
        assert (x.shape, x.dtype) == (y.shape, y.dtype), size
        scale = np.abs(np.asarray(y, complex)[np.isfinite(y)]).max(initial=1) * (x.dtype.kind in "fc")
        np.testing.assert_allclose(x, y, rtol=0, atol=5e-4 * scale, err_msg=f"at the size {size}")


def refusal(function, operands, least):
    """The error from tracing for all sizes from `least` on, or None. Compiling may not refuse."""
    dtypes = [jnp.asarray(x).dtype for x in operands(least)]
    try:
        pb.shapecheck(specification(operands, least), None, dtypes=dtypes)(function)
    except TypeError as error:
        return error.__cause__ or error
    return None


def assert_same_at(sizes, least, function, operands):
    jitted = pb.jit(function, shapes=specification(operands, least))
    for size in sizes:
        args = operands(size)
        if (expected := with_fixed_shapes(function, args)) is not None:
            assert_agree(jitted(*args), expected, size)


def sampled(cases, share):
    """A checksum picks the sample, so that a new row does not change which others run."""
    pairs = [
        pytest.param(case, transform, id=f"{transform.__name__}-{case.name}")
        for transform in (as_it_is, differentiated, batched)
        for case in cases
        # A batch is as long as its members, which would take too long for long ones.
        if transform is not batched or case.least < 50
    ]
    chosen = [pair for pair in pairs if WHOLE or zlib.crc32(pair.id.encode()) % 1000 < 1000 * share]
    return pytest.mark.parametrize(("case", "transform"), chosen)


@sampled(OWN, 0.04)
def test_calls_that_use_their_size(case, transform):
    function, operands = transform(case.function, case.operands)
    if transform is as_it_is:
        function(*map(jnp.asarray, operands(case.least + 4)))
    elif with_fixed_shapes(function, operands(case.least + 4)) is None:
        pytest.skip("fixed shapes do not allow this transformation either")
    assert_same_at([case.least + more for more in (0, 1, 4, 18)], case.least, function, operands)


@pytest.mark.parametrize(
    "call",
    [
        lambda a: jnp.polymul(a[1:, 0], a[0]),
        lambda a: pb.lax.linalg.ormqr(a.T[:, :2][:, : a.shape[0] - 1], a[1:3, 0], a.T),
        lambda a: jnp.isin(a, a[1:]),
        lambda a: pb.grad(lambda y: jnp.interp(jnp.nan, a[:, 0], y))(a[:, 1]),
    ],
    ids=["polymul", "ormqr", "isin", "interp"],
)
def test_special_cases_of_a_size_that_turns_out_least(call):
    operands = lambda size: [np.arange(2, 2 + 3 * size, dtype=np.float32).reshape(size, 3) / 9]
    call(jnp.asarray(*operands(1)))
    assert_same_at([1, 2, 5], 1, call, operands)


@pytest.mark.parametrize("function", [signal.stft, signal.welch])
def test_spectra_refuse_a_batch_that_may_be_empty(function):
    """As in SciPy, their results for no signals have other shapes."""
    with pytest.raises(InconclusiveDimensionOperation):
        pb.jit(lambda x: function(x[1:], nperseg=4), shapes=["(n, 8)"])(np.ones((2, 8), np.float32))


@sampled(BORROWED, 0.01)
def test_calls_of_the_other_tables(case, transform):
    function, operands = transform(case.function, case.operands)
    if with_fixed_shapes(function, operands(case.least + 1)) is None:
        pytest.skip("the call is right for one size only, or does not allow this transformation")
    if any(words in case.name for words in REFUSED) and (error := refusal(function, operands, case.least)):
        assert isinstance(error, InconclusiveDimensionOperation | ValueError)
        assert re.search(r"\bn\b", str(error)), "the message names the symbol"
        return
    least = case.least if refusal(function, operands, 1) else 1
    assert_same_at(sorted({least, least + 1, case.least, case.least + 10}), least, function, operands)
