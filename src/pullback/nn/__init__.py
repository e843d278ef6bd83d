"""Activations and other functions for neural networks."""

from pullback.nn.activations import (
    celu,
    elu,
    gelu,
    glu,
    hard_sigmoid,
    hard_silu,
    hard_tanh,
    identity,
    leaky_relu,
    log1mexp,
    log_sigmoid,
    mish,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    soft_sign,
    softplus,
    sparse_plus,
    sparse_sigmoid,
    squareplus,
)
from pullback.nn.encoding import one_hot
from pullback.nn.normalizers import log_softmax, logmeanexp, logsumexp, softmax, standardize

hard_swish, swish = hard_silu, silu
