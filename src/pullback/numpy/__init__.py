"""NumPy's functions for arrays that can be differentiated, batched and compiled."""

import sys as _sys

from pullback.core.values import Array as _Array
from pullback.numpy import fft as fft
from pullback.numpy import linalg as linalg
from pullback.numpy.arithmetic import *
from pullback.numpy.bessel import *
from pullback.numpy.bitwise import *
from pullback.numpy.comparisons import *
from pullback.numpy.contractions import *
from pullback.numpy.conversion import *
from pullback.numpy.covariance import *
from pullback.numpy.creation import *
from pullback.numpy.cumulative import *
from pullback.numpy.diagonals import *
from pullback.numpy.differences import *
from pullback.numpy.dtype_queries import *
from pullback.numpy.elementary import *
from pullback.numpy.floats import *
from pullback.numpy.grids import *
from pullback.numpy.histograms import *
from pullback.numpy.index_arrays import *
from pullback.numpy.indexing_functions import *
from pullback.numpy.inherited import *
from pullback.numpy.integers import *
from pullback.numpy.interchange import *
from pullback.numpy.joining import *
from pullback.numpy.methods import install_methods as _install_methods
from pullback.numpy.moments import *
from pullback.numpy.namespace_info import *
from pullback.numpy.nan_reductions import *
from pullback.numpy.operators import install_operators as _install_operators
from pullback.numpy.padding import *
from pullback.numpy.polynomials import *
from pullback.numpy.predicates import *
from pullback.numpy.products import *
from pullback.numpy.quantiles import *
from pullback.numpy.ranges import *
from pullback.numpy.reductions import *
from pullback.numpy.repeating import *
from pullback.numpy.scalar_types import *
from pullback.numpy.searching import *
from pullback.numpy.selection import *
from pullback.numpy.sets import *
from pullback.numpy.shapes import *
from pullback.numpy.signals import *
from pullback.numpy.sorting import *
from pullback.numpy.splicing import *
from pullback.numpy.ufuncs import *
from pullback.numpy.vectorization import *

# Second names, from NumPy and from the array API standard.
abs, conj, divide, mod, pow = absolute, conjugate, true_divide, remainder, power
acos, asin, atan, atan2 = arccos, arcsin, arctan, arctan2
acosh, asinh, atanh = arccosh, arcsinh, arctanh
amax, amin, around = max, min, round
bitwise_invert = bitwise_not = invert
bitwise_left_shift, bitwise_right_shift = left_shift, right_shift
bool, ndarray = bool_, _Array
degrees, radians = rad2deg, deg2rad

_install_operators()
_install_methods(_sys.modules[__name__])
