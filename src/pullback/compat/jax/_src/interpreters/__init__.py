"""For PennyLane."""
