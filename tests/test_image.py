"""Resampling, against the matrix of weights that each method's definition gives."""

import numpy as np
import pytest
from scipy.interpolate import CubicHermiteSpline

import pullback
from pullback import image


def cubic(slope):
    spline = CubicHermiteSpline([0, 1, 2], [1, 0, 0], [0, slope, 0])
    return lambda distance: np.where(distance < 2, spline(distance), 0)


def lanczos(radius):
    return lambda distance: np.sinc(distance) * np.sinc(distance / radius) * (distance < radius)


KERNELS = {
    "bilinear": lambda distance: np.interp(distance, [0, 1], [1, 0]),
    "bicubic": cubic(-0.5),
    "cubic-pytorch": cubic(-0.5),
    "lanczos3": lanczos(3),
    "lanczos5": lanczos(5),
}
METHODS = [*KERNELS, "area"]
PICTURE = np.random.default_rng(0).normal(size=(2, 41, 7, 3)).astype(np.float32)


def matrix(method, antialias, size, count, scale, shift=0):
    centres, pixels = (np.arange(count)[:, None] + 0.5 - shift) / scale, np.arange(size) + 0.5
    if method == "cubic-pytorch" and not antialias:
        beyond = np.arange(-50, size + 50)
        return cubic(-0.75)(abs(centres - beyond - 0.5)) @ np.eye(size)[beyond.clip(0, size - 1)]
    if method == "area":
        weights = np.diff(np.arange(size + 1).clip(centres - 0.5 / scale, centres + 0.5 / scale))
    else:
        weights = KERNELS[method](abs(centres - pixels) * (min(scale, 1) if antialias else 1))
    inside = (centres >= 0) & (centres <= size)
    return np.divide(weights, weights.sum(1, keepdims=True), out=np.zeros_like(weights), where=inside)


def applied(rows, columns):
    return np.einsum("yh,xw,nhwc->nyxc", rows, columns, PICTURE)


@pytest.mark.parametrize("size", [(29, 10), (3, 7), (50, 1)], ids=str)
@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_resize_and_its_transpose(method, antialias, size):
    rows, columns = (matrix(method, antialias, old, new, new / old) for old, new in zip((41, 7), size))
    out, pull_back = pullback.vjp(lambda x: image.resize(x, (2, *size, 3), method, antialias), PICTURE)
    np.testing.assert_allclose(out, applied(rows, columns), atol=5e-5)
    np.testing.assert_allclose(
        pull_back(out)[0], np.einsum("yh,xw,nyxc->nhwc", rows, columns, out), atol=2e-4
    )


@pytest.mark.parametrize("method", [*METHODS, "nearest"])
def test_resize_compiled_and_batched(method):
    compiled = pullback.jit(pullback.vmap(lambda x: image.resize(x, (12, 9, 3), method)))
    np.testing.assert_allclose(compiled(PICTURE), image.resize(PICTURE, (2, 12, 9, 3), method), atol=1e-5)


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_scale_and_translate_with_its_derivative(method, antialias):
    def ours(motion):
        return image.scale_and_translate(
            PICTURE, (2, 30, 12, 3), (1, 2), motion[:2], motion[2:], method, antialias
        )

    def expected(motion):
        return applied(
            matrix(method, antialias, 41, 30, *motion[::2]), matrix(method, antialias, 7, 12, *motion[1::2])
        )

    motion, direction = np.array([0.6131, 1.3177, 2.2, -1.4]), np.array([0.1, -0.2, 1, 0.5])
    np.testing.assert_allclose(pullback.jit(ours)(motion), expected(motion), atol=5e-5)
    slope = (expected(motion + 1e-7 * direction) - expected(motion - 1e-7 * direction)) / 2e-7
    np.testing.assert_allclose(pullback.jvp(ours, [motion], [direction])[1], slope, atol=2e-3)


@pytest.mark.parametrize(
    ("dtype", "method", "result", "expected"),
    [
        ("uint8", "nearest", "uint8", [0, 0, 8, 8]),
        ("uint8", "linear", "float32", [0, 2, 6, 8]),
        ("float16", image.ResizeMethod.LINEAR, "float16", [0, 2, 6, 8]),
        ("complex64", "linear", "complex64", [0, 2, 6, 8]),
    ],
)
def test_dtypes(dtype, method, result, expected):
    out = image.resize(np.array([0, 8], dtype), (4,), method)
    assert (out.dtype, out.tolist()) == (result, expected)
    assert image.resize(np.array([0, 8], dtype), (0,), method).aval == out[:0].aval


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: image.resize(PICTURE, (4, 4), "linear"), "each dimension"),
        (lambda: image.resize(PICTURE, PICTURE.shape, "box"), "Unknown resize method"),
        (lambda: image.resize(PICTURE[:0], PICTURE.shape, "linear"), "no pixels"),
        (lambda: image.scale_and_translate(PICTURE, PICTURE.shape, [1], [1], [0], "nearest"), "nearest"),
        (lambda: image.scale_and_translate(PICTURE, (2, 5, 5, 3), [1], [1], [0], "linear"), "no other axis"),
    ],
)
def test_refuses(call, words):
    with pytest.raises(ValueError, match=words):
        call()
