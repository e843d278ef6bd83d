"""Minimisation of a scalar function."""

from pullback.scipy.optimize.quasi_newton import OptimizeResults, minimize
