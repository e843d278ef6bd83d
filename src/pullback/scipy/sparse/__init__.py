"""Solvers for matrices that are known only by their products."""

from pullback.scipy.sparse import linalg as linalg
