"""Random numbers from explicit keys."""

from pullback.random.binomials import binomial, multinomial
from pullback.random.continuous import (
    cauchy,
    double_sided_maxwell,
    exponential,
    gumbel,
    laplace,
    logistic,
    lognormal,
    maxwell,
    pareto,
    rayleigh,
    triangular,
    wald,
    weibull_min,
)
from pullback.random.discrete import bernoulli, categorical, geometric, rademacher, randint
from pullback.random.gammas import (
    ball,
    beta,
    chisquare,
    dirichlet,
    f,
    gamma,
    generalized_normal,
    loggamma,
    t,
)
from pullback.random.keys import (
    Key,
    PRNGKey,
    clone,
    fold_in,
    key,
    key_data,
    key_dtype,
    key_impl,
    split,
    wrap_key_data,
)
from pullback.random.matrices import multivariate_normal, orthogonal
from pullback.random.normals import normal, truncated_normal
from pullback.random.poissons import poisson
from pullback.random.shuffling import choice, permutation
from pullback.random.uniforms import bits, uniform
