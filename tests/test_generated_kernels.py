"""Transforms and products at sizes that reach each plan of the compiler."""

import numpy as np
import pytest
from transform_checks import normal

import pullback
import pullback.numpy as jnp
from pullback import grad, jit, lax

SPECTRA = [
    ("fft", (3, 1024)),  # Folded into a matrix.
    ("fft", (20, 60)),  # Transposed, with the radices 3, 4 and 5.
    ("ifft", (49,)),
    ("rfft", (9, 30)),
    ("rfft", (3, 15)),
    ("rfft", (7, 1)),
    ("irfft", (501,)),
    ("irfft", (2,)),
    ("rfft2", (32, 48)),
    ("irfft2", (12, 33)),
    ("ifftn", (4, 6, 10)),
    ("fft", (2, 22)),  # A factor that is left to SciPy.
]


@pytest.mark.parametrize(("name", "shape"), SPECTRA, ids=str)
def test_generated_transforms_match_numpy(name, shape):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    x = real if name.startswith("r") else real + 1j * imaginary
    with pullback.enable_x64(), pullback.enable_checks():
        found = jit(getattr(jnp.fft, name))(x)
    np.testing.assert_allclose(found, getattr(np.fft, name)(x), rtol=0, atol=1e-12)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32])
def test_tiled_integer_products_wrap_like_numpy(dtype):
    rng = np.random.default_rng(0)
    x, y = (rng.integers(0, 2**31, shape).astype(dtype) for shape in ((37, 70), (70, 45)))
    np.testing.assert_array_equal(jit(jnp.dot)(x, y), x @ y)


def test_the_kernel_gradient_of_a_channels_first_convolution():
    x, kernel, weights = normal(2, 16, 9, 10), normal(8, 16, 3, 3), np.asarray(normal(2, 8, 7, 8))
    found = jit(grad(lambda kernel: (lax.conv(x, kernel, (1, 1), "VALID") * weights).sum()))(kernel)
    windows = np.lib.stride_tricks.sliding_window_view(np.asarray(x), (3, 3), (2, 3))
    np.testing.assert_allclose(found, np.einsum("nchwij,nohw->ocij", windows, weights), atol=1e-3)
