"""NumPy's functions for arrays that can be differentiated, batched and compiled."""

from pullback.numpy.operators import install_operators

install_operators()
