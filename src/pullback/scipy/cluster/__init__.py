"""Clustering."""

from pullback.scipy.cluster import vq
