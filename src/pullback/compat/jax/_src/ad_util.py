"""For lineax."""

from pullback.primitives.elementwise import stop_gradient_p

__all__ = ["stop_gradient_p"]
