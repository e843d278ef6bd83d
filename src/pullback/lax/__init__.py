"""Thin wrappers over the primitives, with no promotion of dtypes or ranks."""
