"""The rules that each transformation asks of a primitive, under the names that JAX gives them."""

from pullback.interpreters import ad, batching, mlir, partial_eval

__all__ = ["ad", "batching", "mlir", "partial_eval"]
