"""The debugging switches must point at the user's code and not cry wolf."""

import re
import traceback

import pytest

import pullback
import pullback.numpy as jnp
from cases.support import f32
from pullback import lax


def test_debug_nans_leads_to_the_function_that_made_the_nan():
    """The name may be in a frame, the message or a note; a quoted call does not count.

    In JAX 0.12.2 the whole scan is blamed.
    """

    def guilty_logarithm(v):
        return jnp.log(v - 2)

    fun = pullback.jit(lambda x: lax.scan(lambda c, _: (guilty_logarithm(c), None), x, length=2)[0])
    with pullback.debug_nans(True), pytest.raises(FloatingPointError) as caught:
        fun(1.0).block_until_ready()
    assert re.search(r"guilty_logarithm(?!\()", "".join(traceback.format_exception(caught.value)))


def test_debug_nans_ignores_a_library_placeholder():
    with pullback.debug_nans(True), pullback.disable_jit():
        assert jnp.median(f32(9, 1, 4)) == 4
