"""For blackjax."""

from pullback.flatten_util import ravel_pytree

__all__ = ["ravel_pytree"]
