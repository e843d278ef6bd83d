"""Activations and other functions for neural networks."""

from pullback.nn import initializers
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
from pullback.nn.attention import dot_product_attention
from pullback.nn.encoding import one_hot
from pullback.nn.normalizers import log_softmax, logmeanexp, logsumexp, softmax, standardize
from pullback.numpy.elementary import tanh

hard_swish, swish = hard_silu, silu
