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
from pullback.random.normals import normal, truncated_normal
from pullback.random.uniforms import bits, uniform
