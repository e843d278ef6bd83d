"""Scaled dot-product attention."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike
from pullback.nn.normalizers import logsumexp, softmax
from pullback.numpy.promotion import as_operand
from pullback.primitives.dot import dot_general
from pullback.primitives.elementwise import convert, select, stop_gradient_p
from pullback.primitives.structure import iota, reshape, transpose

_NAME = "dot_product_attention"
# Masked logits get this share of the most negative float. Being finite, a row without keys gives no NaN.
_MASKED_SHARE = 0.7


def _four_axes(role: str, x: ArrayLike) -> Array:
    array = as_operand(_NAME, x)
    if array.ndim > 4:
        raise ValueError(f"{_NAME}: {role} is {array.aval}, with more than 4 axes. Merge its batch axes.")
    return reshape(array, (1,) * (4 - array.ndim) + array.shape)


def _check_operands(query: Array, key: Array, value: Array) -> None:
    (batch, _, heads, width), (_, length, key_heads, _) = query.shape, key.shape
    if (
        key.shape != (batch, length, key_heads, width)
        or value.shape[:3] != key.shape[:3]
        or heads % key_heads
    ):
        raise ValueError(
            f"{_NAME}: query {query.shape}, key {key.shape} and value {value.shape} do not fit. Their shapes "
            "must be (B, T, N, H), (B, S, K, H) and (B, S, K, H), where N must be a multiple of K."
        )
    if not query.dtype == key.dtype == value.dtype or query.dtype not in dtypes.FLOATING:
        raise ValueError(
            f"{_NAME}: query, key and value are {query.dtype}, {key.dtype} and {value.dtype}. "
            "Convert them to one floating-point dtype."
        )


def _fitted(role: str, x: ArrayLike, shape: Shape) -> Array:
    array = _four_axes(role, x)
    if any(size not in (1, wanted) for size, wanted in zip(array.shape, shape)):
        raise ValueError(
            f"{_NAME}: {role} has the shape {array.shape}. It must broadcast to "
            f"(batch, heads, queries, keys), which is {shape}."
        )
    if role == "mask" and array.dtype is not dtypes.BOOL:
        raise ValueError(f"{_NAME}: mask must be boolean, got {array.dtype}. Pass additive masks as bias.")
    return array


def _lengths(role: str, lengths: ArrayLike, batch: int) -> Array:
    array = as_operand(_NAME, lengths)
    if array.shape != (batch,) or array.dtype not in dtypes.INTEGER:
        raise ValueError(f"{_NAME}: {role} is {array.aval}. Pass one integer for each of {batch} sequences.")
    return reshape(array, (batch, 1, 1, 1))


def dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    bias: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    *,
    scale: float | None = None,
    is_causal: bool = False,
    query_seq_lengths: ArrayLike | None = None,
    key_value_seq_lengths: ArrayLike | None = None,
    local_window_size: int | tuple[int, int] | None = None,
    implementation: str | None = None,
    return_residual: bool = False,
) -> Any:
    """Return `softmax(scale * query @ key.T + bias) @ value` for each head.

    The operands' axes are (batch, position, head, feature), and the batch may be left out. Consecutive query
    heads share a key head if there are fewer of those. `scale` defaults to `1 / sqrt(features)`.
    A query sees the keys that `mask`, `is_causal`, the lengths and `local_window_size` (so many before and
    after it) all allow. With `return_residual`, also return the logits' `logsumexp`, without a derivative.
    """
    if implementation not in (None, "xla"):
        raise NotImplementedError(f"{_NAME}: there is no implementation {implementation!r}. Leave it out.")
    leading = 4 - as_operand(_NAME, query).ndim
    q, k, v = _four_axes("query", query), _four_axes("key", key), _four_axes("value", value)
    _check_operands(q, k, v)
    (batch, queries, heads, width), (_, keys, key_heads, _) = q.shape, k.shape
    shape, grouped = (batch, heads, queries, keys), (batch, key_heads, heads // key_heads, queries)

    working = dtypes.FLOAT64 if q.dtype is dtypes.FLOAT64 else dtypes.FLOAT32
    q = reshape(transpose(q, (0, 2, 1, 3)), (*grouped, width))
    logits = reshape(dot_general(q, k, (((4,), (3,)), ((0, 1), (0, 2))), working), shape)
    logits = convert(logits * (width**-0.5 if scale is None else scale), working)
    if bias is not None:
        logits = logits + convert(_fitted("bias", bias, shape), working)

    row, column = iota(dtypes.INT32, (1, 1, queries, 1), 2), iota(dtypes.INT32, (1, 1, 1, keys), 3)
    allowed = [] if mask is None else [_fitted("mask", mask, shape)]
    if is_causal:
        allowed.append(column <= row)
    if local_window_size is not None:
        window: Any = local_window_size
        before, after = window if isinstance(window, tuple | list) else (window, window)
        allowed += [row - column <= before, column - row <= after]
    if key_value_seq_lengths is not None:
        allowed.append(column < _lengths("key_value_seq_lengths", key_value_seq_lengths, batch))
    if query_seq_lengths is not None:
        allowed.append(row < _lengths("query_seq_lengths", query_seq_lengths, batch))
    if allowed:
        logits = select(reduce(operator.and_, allowed), logits, _MASKED_SHARE * float(np.finfo(working).min))

    weights = reshape(convert(softmax(logits), v.dtype), (*grouped, keys))
    out = reshape(dot_general(weights, v, (((4,), (1,)), ((0, 1), (0, 2)))), (*shape[:3], v.shape[3]))
    if query_seq_lengths is not None:
        out = select(allowed[-1], out, 0)
    out = transpose(out, (0, 2, 1, 3))
    out = reshape(out, out.shape[leading:])
    if not return_residual:
        return out
    residual = convert(transpose(logsumexp(stop_gradient_p.apply(logits), -1), (0, 2, 1)), out.dtype)
    return out, reshape(residual, residual.shape[leading:])
