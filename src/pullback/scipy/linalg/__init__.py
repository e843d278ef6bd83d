"""SciPy's linear algebra.

Arrays never change and are never checked for NaN, so `overwrite_*` and `check_finite` have no effect.
"""

from pullback.scipy.linalg.decompositions import *
from pullback.scipy.linalg.matrix_functions import *
from pullback.scipy.linalg.schur_methods import *
from pullback.scipy.linalg.solves import *
from pullback.scipy.linalg.special_matrices import *
