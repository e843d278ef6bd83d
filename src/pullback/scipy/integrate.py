"""Integration of sampled functions."""

from pullback.numpy.differences import trapezoid

__all__ = ["trapezoid"]
