"""NumPy's linear algebra."""

from pullback.numpy.linalg.norms import *
