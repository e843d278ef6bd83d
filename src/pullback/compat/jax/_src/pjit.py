"""For PennyLane."""

from pullback.transforms.calls import jit_p

__all__ = ["jit_p"]
