"""Gather, scatter, updates in place, and arrays without elements."""

import numpy as np
import pytest

import pullback
import pullback.numpy as jnp
from cases.support import check, f32
from pullback import lax


def test_narrow_index_types_on_a_long_axis():
    x = np.arange(1500, dtype=np.int32).reshape(500, 3)
    check(lambda a, i: a[i, 0], [x, np.uint8(201)], 603)
    check(lambda a, j: a[450, j], [x, np.int8(2)], 1352)
    check(lambda a, i: a[i, 0], [x, np.array([-1, -128, 127], np.int8)], x[[-1, -128, 127], 0])


def test_int8_indices_under_a_large_vmap():
    table = np.arange(600, dtype=np.float32).reshape(300, 2)
    check(pullback.vmap(jnp.take), [table, np.ones(300, np.int8)], table[:, 1])


def test_out_of_range_reads_clamp_or_fill():
    """The documented behaviour, with indices far enough out to fault if unchecked."""
    x, i = f32(10, 20, 30), np.array([2**31 - 1, 3, -1, -(2**31)], np.int32)
    check(lambda a, i: a[i], [x, i], [30, 30, 30, 10])
    check(lambda a, i: a.at[i].get(mode="fill", fill_value=-1), [x, i], [-1, -1, 30, -1])


def test_negative_indices_wrap_once_and_the_rest_are_dropped():
    i = np.array([-1, -4, 3, 0, 0, 2**31 - 1], np.int32)
    check(lambda i: jnp.zeros(3).at[i].add(1.0, mode="drop"), [i], [2, 0, 1])
    check(lambda i: pullback.ops.segment_sum(jnp.ones(6), i, 3), [i], [2, 0, 0])


def test_update_from_an_overlapping_slice_of_itself():
    """Writing in place while reading would give a running count."""
    check(lambda a: (a * 1).at[1:].set(a[:-1] + 1), [np.zeros(40, np.int32)], [0] + [1] * 39)

    def three_shifts(a):
        return lax.fori_loop(0, 3, lambda _, c: c.at[1:].set(c[:-1]), a)

    check(three_shifts, [np.arange(40)], np.maximum(np.arange(40) - 3, 0))


def test_old_value_stays_readable_after_an_update():
    def fun(a, j):
        before = a + 1
        after = before.at[:, j].set(-before[:, j])
        return jnp.stack([before, after, after.T])

    x = np.arange(16, dtype=np.int32).reshape(4, 4)
    after = (x + 1) * [1, -1, 1, 1]
    check(fun, [x, 1], np.stack([x + 1, after, after.T]))


def test_padding_read_through_nested_scans_is_zero():
    def blocks(a):
        padded = jnp.pad(a, ((0, 2), (0, 0)))

        def outer(_, row):
            block = lax.dynamic_slice(padded, (5 * row, 0), (7, 6))
            return None, lax.map(lambda col: lax.dynamic_slice(block, (0, 3 * col), (7, 3)), jnp.arange(2))

        return lax.scan(outer, None, jnp.arange(4))[1]

    x = np.arange(1, 121, dtype=np.float32).reshape(20, 6)
    p = np.pad(x, ((0, 2), (0, 0)))
    check(blocks, [x], [[p[5 * r : 5 * r + 7, 3 * c : 3 * c + 3] for c in range(2)] for r in range(4)])


def test_arrays_without_elements():
    none = np.zeros(0, np.int32)
    check(lambda a, i: a[i], [f32(), none], f32())
    check(lambda i: jnp.bincount(i, length=3), [none], [0, 0, 0])
    check(jnp.matmul, [np.ones((2, 0), np.float32), np.ones((0, 3), np.float32)], np.zeros((2, 3)))
    check(pullback.grad(jnp.prod), [f32()], f32())


def test_a_literal_index_out_of_range_is_an_error():
    """The size is known, so this is always a mistake; mode= still asks for clamping.

    In JAX 0.12.2 the last element is returned without a word.
    """
    x = jnp.arange(3.0)
    for fun in (lambda a: a[10], pullback.jit(lambda a: a[10]), lambda a: a.at[-4].set(1.0)):
        with pytest.raises(IndexError):
            fun(x)
    assert x.at[10].get(mode="clip") == 2
