"""Probability distributions, each a module of functions, and statistics of samples."""

from pullback.scipy.stats import dirichlet, multinomial, multivariate_normal
from pullback.scipy.stats.continuous import *
from pullback.scipy.stats.discrete import *
from pullback.scipy.stats.kernel_density import *
from pullback.scipy.stats.summaries import *
