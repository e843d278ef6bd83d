"""Geometry in space."""

from pullback.scipy.spatial import transform
