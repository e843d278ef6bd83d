"""Factorizations and solves for stacks of matrices, with no promotion of dtypes or broadcasting."""

from pullback.lax.linalg.banded import *
from pullback.lax.linalg.condensed import *
from pullback.lax.linalg.elimination import *
from pullback.lax.linalg.orthogonal import *
from pullback.lax.linalg.spectra import *
from pullback.lax.linalg.triangular import *
