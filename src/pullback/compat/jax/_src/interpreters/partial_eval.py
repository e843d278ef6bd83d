"""For PennyLane, which imports this name whether or not it captures programs."""

from pullback.compat.unsupported import refusing


class TracingEqn:
    """An equation that is being recorded by hand."""

    __new__ = refusing("PennyLane's program capture", "Leave qml.capture disabled.")
