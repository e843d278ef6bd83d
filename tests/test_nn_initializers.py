"""Initializers: their distributions, and samples that JAX 0.12.2 draws from the same key."""

import numpy as np
import pytest
from lax_checks import assert_close

import pullback as jax
from pullback.nn import initializers

KEY = jax.random.key(1)
# A kernel with 3 x 40 inputs for each output, and 3 x 160 outputs for each input.
SHAPE = (3, 40, 160)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize(
    ("init", "variance"),
    [
        (initializers.normal(0.5), 0.25),
        (initializers.lecun_normal(), 1 / 120),
        (initializers.lecun_uniform(batch_axis=0), 1 / 40),
        (initializers.he_normal(2, 1), 2 / 480),
        (initializers.he_uniform((0, 1), 2), 2 / 120),
        (initializers.glorot_normal(), 1 / 300),
        (initializers.glorot_uniform(0, (1, 2)), 2 / 6403),
        (initializers.variance_scaling(3, "fan_out", "normal"), 3 / 480),
        (initializers.variance_scaling(1, "fan_geo_avg", "uniform"), 1 / 240),
    ],
)
def test_mean_and_variance(init, variance, dtype):
    weights = np.asarray(init(KEY, SHAPE, dtype))
    assert (weights.shape, weights.dtype) == (SHAPE, dtype)
    assert abs(weights.mean()) < 0.03 * np.sqrt(variance)
    assert weights.var() == pytest.approx(variance, rel=0.04)


@pytest.mark.parametrize(
    ("init", "ends"),
    [(initializers.uniform(3), (0, 3)), (initializers.truncated_normal(3, lower=-0.5, upper=1), (-1.5, 3))],
)
def test_range(init, ends):
    weights = np.asarray(init(KEY, SHAPE))
    assert (weights.min(), weights.max()) == pytest.approx(ends, abs=0.01)


def test_a_wide_layer_in_float16_keeps_its_spread():
    weights = initializers.variance_scaling(1e-6, "fan_in", "uniform")(KEY, SHAPE, np.float16)
    assert np.float64(weights).var() == pytest.approx(1e-6 / 120, rel=0.04)


@pytest.mark.parametrize(
    ("init", "dtype", "expected"),
    [
        (initializers.lecun_normal(), None, [-0.04835987, 0.02653148, -0.04258383]),
        (initializers.lecun_normal(), np.complex64, [-0.2694268 + 0.18647172j, -0.14778782 - 0.04688733j]),
        (initializers.he_uniform(0, 1), None, [-0.06722474, 0.03697447, -0.05924351]),
        (initializers.he_uniform(0, 1), np.complex64, [-0.30823946 + 0.2133342j, -0.20657158 - 0.06553713j]),
        (initializers.orthogonal(), None, [-0.04111624, 0.04665127, -0.02735159]),
        (initializers.orthogonal(2.0, 0), None, [-0.07427287, 0.6091742, -0.13963029]),
    ],
)
def test_samples_are_those_of_jax(init, dtype, expected):
    draw = lambda key: init(key, (4, 3, 5), dtype)[0, 0, : len(expected)]
    for run in (draw, jax.jit(draw)):
        assert_close(run(KEY), np.array(expected))


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
@pytest.mark.parametrize(("shape", "axis"), [((2, 3, 4), -1), ((3, 8), 1), ((2, 3, 4), 1)])
def test_orthogonal(shape, axis, dtype):
    weights = np.asarray(initializers.orthogonal(2, axis)(KEY, shape, dtype))
    matrix = np.moveaxis(weights, axis, 0).reshape(shape[axis], -1)
    assert_close(np.linalg.svd(matrix, compute_uv=False), np.full(min(matrix.shape), 2))


def test_delta_orthogonal():
    expected = np.zeros((3, 4, 2, 5))
    expected[1, 1] = initializers.orthogonal(2)(KEY, (2, 5))
    assert_close(initializers.delta_orthogonal(2)(KEY, expected.shape), expected)


def test_constants_and_default_dtypes():
    for weights, expected in [
        (initializers.zeros(KEY, 2), np.float32([0, 0])),
        (initializers.ones(KEY, (1,), np.int8), np.int8([1])),
        (initializers.constant(np.arange(2), np.float16)(KEY, (1, 2)), np.float16([[0, 1]])),
        (initializers.lecun_normal()(KEY, (0, 3)), np.zeros((0, 3), np.float32)),
    ]:
        np.testing.assert_array_equal(np.asarray(weights), expected, strict=True)


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda: initializers.variance_scaling(1, "fan", "normal"), "invalid mode 'fan'"),
        (lambda: initializers.lecun_normal()(KEY, (3,)), "lack one of the axes in_axis=-2"),
        (lambda: initializers.orthogonal()(KEY, (3,)), "at least 2 axes"),
        (lambda: initializers.delta_orthogonal()(KEY, (3, 4, 2)), "at least as many outputs"),
    ],
)
def test_errors(compute, message):
    with pytest.raises(ValueError, match=message):
        compute()
