"""The weights with which each pixel of a resampled axis draws on the old pixels."""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from functools import partial
from math import ceil
from typing import NamedTuple

import pullback.numpy as jnp
from pullback.core.values import Array

# Weights that add up to less than this are the tails of a kernel alone, and are not scaled up to 1.
_LEAST_TOTAL = 1000 * 2.0**-23


class ResizeMethod(Enum):
    """A way to resample. `CUBIC_PYTORCH` is `CUBIC` with antialiasing, and PyTorch's filter without."""

    NEAREST = 0
    LINEAR = 1
    LANCZOS3 = 2
    LANCZOS5 = 3
    CUBIC = 4
    CUBIC_PYTORCH = 5
    AREA = 6

    @staticmethod
    def from_string(s: str) -> ResizeMethod:
        """Return the method that has the name `s`, such as "bilinear"."""
        if s not in _NAMES:
            raise ValueError(f"Unknown resize method {s!r}. Choose one of {', '.join(_NAMES)}.")
        return _NAMES[s]


_NAMES = {
    name: method
    for method, names in {
        ResizeMethod.NEAREST: "nearest",
        ResizeMethod.LINEAR: "linear bilinear trilinear triangle",
        ResizeMethod.LANCZOS3: "lanczos3",
        ResizeMethod.LANCZOS5: "lanczos5",
        ResizeMethod.CUBIC: "cubic bicubic tricubic",
        ResizeMethod.CUBIC_PYTORCH: "cubic-pytorch bicubic-pytorch",
        ResizeMethod.AREA: "area",
    }.items()
    for name in names.split()
}


def _triangle(distance: Array) -> Array:
    return 1 - distance


def _lanczos(radius: int, distance: Array) -> Array:
    return jnp.sinc(distance) * jnp.sinc(distance / radius)


def _cubic(slope: float, distance: Array) -> Array:
    """Keys's piecewise cubic (1981), which has the given slope where it crosses 0 at distance 1."""
    near = (distance - 1) * ((slope + 2) * distance * distance - distance - 1)
    far = slope * (distance - 1) * (distance - 2) ** 2
    return jnp.where(distance < 1, near, far)  # type: ignore[no-any-return]


# Each kernel's radius, and its values within it.
_KERNELS: dict[ResizeMethod, tuple[int, Callable[[Array], Array]]] = {
    ResizeMethod.LINEAR: (1, _triangle),
    ResizeMethod.LANCZOS3: (3, partial(_lanczos, 3)),
    ResizeMethod.LANCZOS5: (5, partial(_lanczos, 5)),
    ResizeMethod.CUBIC: (2, partial(_cubic, -0.5)),
    ResizeMethod.CUBIC_PYTORCH: (2, partial(_cubic, -0.5)),
}


class Filter(NamedTuple):
    """A method for an axis of `size` old pixels, centred on the integers. New ones lie `step` apart."""

    method: ResizeMethod
    antialias: bool
    size: int
    step: Array

    @property
    def _repeats_edges(self) -> bool:
        return self.method is ResizeMethod.CUBIC_PYTORCH and not self.antialias

    @property
    def _stretch(self) -> Array:
        return jnp.maximum(abs(self.step), 1) if self.antialias else jnp.ones_like(self.step)

    def centres(self, count: int, shift: Array | float = 0) -> Array:
        """Return where the new pixels lie, once the picture has moved by `shift` of them."""
        return (jnp.arange(count, dtype=self.step.dtype) + 0.5 - shift) * self.step - 0.5

    def reach(self) -> float:
        """Return the distance from which old pixels have no weight. `step` must be known."""
        if self.method is ResizeMethod.AREA:
            return (abs(float(self.step)) + 1) / 2
        return _KERNELS[self.method][0] * float(self._stretch)

    def taps(self) -> int:
        """Return how many old pixels can be within reach of a new one."""
        return min(ceil(2 * self.reach()), self.size)

    def weights(self, centres: Array, pixels: Array) -> Array:
        """Return the weights for a column of `centres` of rows of old `pixels`, all that are in reach."""
        if self._repeats_edges:
            return self._with_repeated_edges(centres, pixels)
        if self.method is ResizeMethod.AREA:
            half = abs(self.step) / 2
            overlap = jnp.minimum(centres + half, pixels + 0.5) - jnp.maximum(centres - half, pixels - 0.5)
            raw = jnp.maximum(overlap, 0) / jnp.minimum(2 * half, 1)
        else:
            (radius, kernel), distance = _KERNELS[self.method], abs(centres - pixels) / self._stretch
            raw = jnp.where(distance < radius, kernel(distance), 0)
        total = raw.sum(1, keepdims=True)
        is_seen = (centres >= -0.5) & (centres <= self.size - 0.5) & (abs(total) > _LEAST_TOTAL)
        return jnp.where(is_seen, raw / jnp.where(is_seen, total, 1), 0)  # type: ignore[no-any-return]

    def _with_repeated_edges(self, centres: Array, pixels: Array) -> Array:
        neighbours = [jnp.floor(centres) + offset for offset in (-1, 0, 1, 2)]
        first, *others = [
            jnp.where(jnp.clip(each, 0, self.size - 1) == pixels, _cubic(-0.75, abs(centres - each)), 0)
            for each in neighbours
        ]
        return sum(others, first)  # type: ignore[no-any-return]
