"""Resampling of images."""

from pullback.image.kernels import ResizeMethod
from pullback.image.resampling import resize, scale_and_translate
