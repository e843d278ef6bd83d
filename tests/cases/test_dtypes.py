"""Promotion, weak types, casts and narrow types."""

import numpy as np
import pytest

import pullback
import pullback.numpy as jnp
from cases.support import both_ways, check, f32
from pullback import lax


def test_float_to_int_casts_saturate():
    """JAX documents clamping; LLVM's plain conversion is undefined out of range."""
    x = f32(-1e10, -2.7, 300.5, 1e10, np.inf)
    top = 2**31 - 1
    check(lambda a: a.astype(jnp.int32), [x], [-top - 1, -2, 300, top, top])
    check(lambda a: a.astype(jnp.uint8), [x], [0, 0, 255, 255, 255])


def test_python_scalars_stay_weak_through_jit():
    half = jnp.ones(2, jnp.float16)
    assert pullback.jit(lambda a, s: a * abs(-s))(half, 2.0).dtype == np.float16
    assert pullback.jit(lambda a, s: a * s)(half, np.float32(2)).dtype == np.float32


def test_weak_scan_carry_settles_through_a_chain():
    """In JAX 0.12.2 weak carry types are resolved in one extra pass, not to a fixed point."""

    def step(carry, x):
        a, b, c = carry
        return (a + x, b + a, c + b), None

    out, _ = lax.scan(step, (0.0, 0.0, 0.0), jnp.ones(4, jnp.float16))
    assert [v.dtype for v in out] == [np.float16] * 3
    assert [float(v) for v in out] == [4, 6, 4]


def test_bfloat16_rounds_after_every_operation():
    """256 + 0.75 is 256 in bfloat16, so the lost part is all of 0.75."""
    for got in both_ways(lambda a, b: b - ((a + b) - a), jnp.bfloat16(256), jnp.bfloat16(0.75)):
        assert float(got) == 0.75


def test_half_precision_reductions_accumulate_widely():
    check(jnp.mean, [np.full(70_000, 3, np.float16)], 3.0)
    assert float(jnp.sum(jnp.ones(2048, jnp.bfloat16))) == 2048


def test_float16_nanmean_of_many_values():
    """In JAX 0.12.2 total and count overflow float16, giving NaN."""
    x = np.full(70_000, 3, np.float16)
    x[5] = np.nan
    check(jnp.nanmean, [x], 3.0)


def test_unsigned_compared_with_signed():
    """In JAX 0.12.2 uint32 is reinterpreted as int32 before comparing."""
    u, s = np.array([3_000_000_000, 1], np.uint32), np.array([5, -1], np.int32)
    check(jnp.greater, [u, s], [True, True])


def test_uint8_against_a_bound_it_cannot_hold():
    """Either the true answer or an OverflowError will do. In JAX 0.12.2 300 wraps to 44 without a word."""
    try:
        check(lambda a: a < 300, [np.array([10, 200], np.uint8)], [True, True])
    except OverflowError:
        pass


def test_int64_input_does_not_lose_its_value_silently():
    """The value does not fit the 32-bit default, so it is refused.

    In JAX 0.12.2 the high bits are dropped without a word.
    """
    with pytest.raises(OverflowError):
        pullback.jit(lambda a: a + 1)(np.array([2**33 + 4]))
