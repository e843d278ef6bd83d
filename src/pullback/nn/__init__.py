"""Activations and other functions for neural networks."""

import importlib as _importlib
from types import ModuleType as _ModuleType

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


__all__ = [*(name for name in globals() if not name.startswith("_")), "initializers"]


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> _ModuleType:
    # It needs all of `random`, which takes longer to load than a small program does to compile.
    if name != "initializers":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _importlib.import_module(f"{__name__}.{name}")
