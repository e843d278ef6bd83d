"""NumPy's linear algebra."""

from pullback.numpy.linalg.decompositions import *
from pullback.numpy.linalg.determinants import *
from pullback.numpy.linalg.norms import *
from pullback.numpy.linalg.products import *
from pullback.numpy.linalg.solves import *
