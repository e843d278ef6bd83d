"""Convolutions, against sums written out in NumPy and against SciPy."""

from functools import partial
from itertools import product

import ml_dtypes
import numpy as np
import pytest
import scipy.signal
from lax_checks import assert_close, check_derivatives, check_values, integers, normal

import pullback as jax
from pullback import lax


def spread(x, gaps):
    out = np.zeros((*x.shape[:2], *[(size - 1) * gap + 1 for size, gap in zip(x.shape[2:], gaps)]), x.dtype)
    out[(..., *[slice(None, None, gap) for gap in gaps])] = x
    return out


def reference(x, kernel, strides, padding, lhs_dilation, rhs_dilation, feature_groups=1, batch_groups=1):
    """The definition, one position at a time, with batch or outputs first and features second."""
    x = np.pad(spread(x, lhs_dilation), [(0, 0), (0, 0), *np.maximum(padding, 0)])
    x = x[(..., *[slice(max(-low, 0), high if high < 0 else None) for low, high in padding])]
    kernel = spread(kernel, rhs_dilation)
    counts = [
        max((size - span) // step + 1, 0) for size, span, step in zip(x.shape[2:], kernel.shape[2:], strides)
    ]
    shares = np.split(x, batch_groups, 0) if batch_groups > 1 else np.split(x, feature_groups, 1)
    out = np.zeros((len(shares[0]), len(kernel), *counts), np.result_type(x, float))
    for output, position in product(range(len(kernel)), np.ndindex(*counts)):
        window = [
            slice(at * step, at * step + span) for at, step, span in zip(position, strides, kernel.shape[2:])
        ]
        terms = shares[output * len(shares) // len(kernel)][(..., *window)] * kernel[output]
        out[(slice(None), output, *position)] = terms.sum(tuple(range(1, x.ndim)))
    return out


def random_convolution(seed):
    """Return a convolution with every option drawn at random, its reference, and operands for the two."""
    generator = np.random.default_rng(seed)
    rank = 1 + seed % 2 + (seed % 7 == 0)
    draw = lambda low, high: generator.integers(low, high + 1, rank).tolist()
    strides, lhs_dilation, rhs_dilation = draw(1, 3), draw(1, 2), draw(1, 2)
    padding = list(zip(draw(-1, 3), draw(-1, 3)))
    feature_groups, batch_groups = [(1, 1), (2, 1), (1, 2)][seed % 3]
    specs = lax.ConvDimensionNumbers(*[tuple(generator.permutation(rank + 2).tolist()) for _ in range(3)])
    x = normal(2 * batch_groups, 3 * feature_groups, *draw(4, 6)).transpose(np.argsort(specs.lhs_spec))
    kernel = normal(4, 3, *draw(1, 3)).transpose(np.argsort(specs.rhs_spec))
    options = strides, padding, lhs_dilation, rhs_dilation

    def function(x, kernel):
        return lax.conv_general_dilated(x, kernel, *options, specs, feature_groups, batch_groups)

    def expected(x, kernel):
        operands = x.transpose(specs.lhs_spec), kernel.transpose(specs.rhs_spec)
        return reference(*operands, *options, feature_groups, batch_groups).transpose(
            np.argsort(specs.out_spec)
        )

    return function, expected, x, kernel


@pytest.mark.parametrize("seed", range(18))
def test_every_option_together(seed):
    function, expected, *operands = random_convolution(seed)
    check_values(function, expected, *operands)
    check_derivatives(function, *operands)


@pytest.mark.parametrize(("shape", "size"), [((6000,), (301,)), ((130, 90), (7, 9))])
def test_large_correlation_matches_scipy(shape, size):
    x, kernel = normal(*shape), normal(*size)
    function = lambda x, kernel: lax.conv(x, kernel, (1,) * len(size), "SAME")
    expected = scipy.signal.correlate(x.astype(float), kernel, "same")[None, None]
    for run in (function, jax.jit(function)):
        assert_close(run(x[None, None], kernel[None, None]), expected, 1e-4)


@pytest.mark.parametrize(
    ("dtype", "preferred", "tolerance"),
    [
        (np.int8, np.int32, 0),
        (np.complex64, None, 1e-5),
        (ml_dtypes.bfloat16, None, 1e-2),
        (np.float16, np.float32, 1e-5),
    ],
)
def test_dtypes(dtype, preferred, tolerance):
    x, kernel = (
        10 * integers(2, 3, size, dtype=dtype) if dtype is np.int8 else normal(2, 3, size, dtype=dtype)
        for size in (7, 3)
    )
    function = partial(lax.conv, window_strides=(2,), padding="VALID", preferred_element_type=preferred)
    wide = complex if dtype is np.complex64 else float
    expected = lambda x, kernel: reference(x.astype(wide), kernel.astype(wide), (2,), [(0, 0)], (1,), (1,))
    check_values(function, expected, x, kernel, tolerance=tolerance)
    assert function(x, kernel).dtype == (preferred or dtype)


@pytest.mark.parametrize(
    ("x", "kernel", "out"),
    [((0, 2, 5), (3, 2, 2), (0, 3, 4)), ((1, 0, 5), (3, 0, 2), (1, 3, 4)), ((1, 2, 2), (3, 2, 4), (1, 3, 0))],
)
def test_empty_operands_give_zeros(x, kernel, out):
    function = lambda x, kernel: lax.conv(x, kernel, (1,), "VALID")
    check_values(function, lambda *_: np.zeros(out), normal(*x), normal(*kernel))
    check_derivatives(function, normal(*x), normal(*kernel))


@pytest.mark.parametrize("padding", ["SAME", "VALID", [(1, 2)]])
@pytest.mark.parametrize(("size", "stride", "gap"), [(3, 2, 1), (4, 3, 2), (2, 1, 1), (5, 2, 1)])
def test_conv_transpose_is_the_transpose(size, stride, gap, padding):
    y, kernel = normal(2, 5, 4), normal(size, 3, 4)
    out = lax.conv_transpose(
        y, kernel, (stride,), padding, (gap,), transpose_kernel=True, use_consistent_padding=True
    )
    forward = lambda x: lax.conv_general_dilated(
        x, kernel, (stride,), padding, None, (gap,), ("NHC", "HIO", "NHC")
    )
    assert_close(out, jax.vjp(forward, out)[1](y))


def test_conv_transpose_spreads_each_element():
    x, kernel = np.array([1.0, 10.0]).reshape(1, 2, 1), np.array([1.0, 2.0, 3.0]).reshape(3, 1, 1)
    assert_close(lax.conv_transpose(x, kernel, (2,), "VALID")[0, :, 0], np.array([3, 2, 31, 20, 10]))
    assert_close(lax.conv_transpose(x, kernel, (2,), [(1, 0)])[0, :, 0], np.array([2, 31]))


def test_patches_and_local_convolutions():
    x, kernel, layout = normal(2, 6, 5, 3), normal(2, 3, 3, 4), ("NHWC", "HWIO", "NHWC")
    window = {
        "window_strides": (2, 1),
        "padding": "SAME",
        "rhs_dilation": (1, 2),
        "dimension_numbers": layout,
    }
    expected = lax.conv_general_dilated(x, kernel, **window)
    matrix = kernel.transpose(2, 0, 1, 3).reshape(18, 4)
    assert_close(np.asarray(lax.conv_general_dilated_patches(x, (2, 3), **window)) @ matrix, expected)
    gains = normal(3, 5, 1)
    local = lax.conv_general_dilated_local(x, gains[..., None] * matrix, filter_shape=(2, 3), **window)
    assert_close(local, gains * expected)


@pytest.mark.parametrize("padding", ["SAME", "VALID", [(1, 0), (2, 2)]])
def test_shape_functions_predict_the_results(padding):
    x, kernel, layout = normal(2, 7, 6, 3), normal(3, 2, 3, 4), ("NHWC", "HWIO", "NCHW")
    shapes = x.shape, kernel.shape, (2, 3), padding, layout
    assert (
        lax.conv_general_shape_tuple(*shapes)
        == lax.conv_general_dilated(x, kernel, (2, 3), padding, None, None, layout).shape
    )
    assert (
        lax.conv_transpose_shape_tuple(*shapes)
        == lax.conv_transpose(x, kernel, (2, 3), padding, None, layout).shape
    )


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"rhs": normal(4, 2, 3)}, ValueError, "has 3 features, but the kernel"),
        ({"rhs": integers(4, 3, 3)}, TypeError, "same dtypes"),
        ({"rhs": normal(4, 3)}, TypeError, "must have one rank"),
        ({"window_strides": (1, 1)}, ValueError, "for 1 spatial axes"),
        ({"window_strides": (0,)}, TypeError, "must be positive"),
        ({"lhs_dilation": (2,)}, ValueError, "use conv_transpose"),
        ({"padding": "FULL"}, RuntimeError, "Unrecognized padding"),
        ({"batch_group_count": 4}, ValueError, "do not divide"),
        ({"dimension_numbers": ("NCH", "OIW", "NCH")}, TypeError, "'NCH' must have each of N, C, W"),
    ],
)
def test_errors(changes, error, message):
    arguments = {"lhs": normal(2, 3, 7), "rhs": normal(4, 3, 3), "window_strides": (1,), "padding": "SAME"}
    with pytest.raises(error, match=message):
        lax.conv_general_dilated(**arguments | changes)
