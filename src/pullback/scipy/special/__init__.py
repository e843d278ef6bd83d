"""Special functions, as in `scipy.special`."""

from pullback.scipy.special.bessel import *
from pullback.scipy.special.error_functions import *
from pullback.scipy.special.gamma_functions import *
from pullback.scipy.special.harmonics import *
from pullback.scipy.special.hypergeometric import *
from pullback.scipy.special.integrals import *
from pullback.scipy.special.logarithms import *
