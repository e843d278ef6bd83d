"""The Threefry-2x32 block function with 20 rounds.

It is defined in Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (SC 2011).
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.compiler import scalar
from pullback.compiler.builder import Builder, Indices
from pullback.compiler.expression import Expr
from pullback.compiler.graph import Tensor
from pullback.core.dtypes import UINT32, UINT64, DType
from pullback.core.primitive import builtin
from pullback.core.types import ShapedArray
from pullback.core.values import Array
from pullback.core.zeros import Zero
from pullback.primitives.elementwise import Elementwise

_ROUNDS = 20
_ROUNDS_BETWEEN_INJECTIONS = 4
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA


def _encrypted(first_key: Any, second_key: Any, x: Any, y: Any) -> tuple[Any, Any]:
    """Encrypt the block (x, y). The words are NumPy arrays or expressions, of dtype uint32."""
    schedule = first_key, second_key, first_key ^ second_key ^ _KEY_PARITY
    x, y = x + first_key, y + second_key
    for done in range(_ROUNDS):
        rotation = _ROTATIONS[done % len(_ROTATIONS)]
        x = x + y
        y = ((y << rotation) | (y >> (32 - rotation))) ^ x
        injection, pending = divmod(done + 1, _ROUNDS_BETWEEN_INJECTIONS)
        if not pending:
            x, y = x + schedule[injection % 3], y + (schedule[(injection + 1) % 3] + injection)
    return x, y


def _side_by_side(high: Expr, low: Expr) -> Expr:
    return scalar.convert(high, UINT64) << 32 | scalar.convert(low, UINT64)


class Threefry(Elementwise):
    """Takes the two words of a key and the two of a counter, and gives the two of the encrypted counter."""

    multiple_results = True
    accepted = frozenset({UINT32})

    def result_type(self, *avals: ShapedArray, **params: Any) -> Any:
        return [super().result_type(*avals).strip_weak_type()] * 2

    def evaluate(self, *words: NDArray[Any]) -> tuple[Any, Any]:
        return _encrypted(*words)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], **params: Any) -> tuple[Any, Any]:
        words = self.bind(*primals)
        return words, [Zero.from_primal_value(word) for word in words]

    def lower(self, k: Builder, out: Any, *words: Tensor, **params: Any) -> Any:
        # One formula holds both words, so that the rounds run once although the results part ways.
        def block(at: Indices) -> Expr:
            return _side_by_side(*_encrypted(*[word[at] for word in words]))

        both = k.compute(out[0].shape, block)
        return [
            k.compute(both.shape, lambda at: scalar.convert(both[at] >> 32, UINT32)),
            k.compute(both.shape, lambda at: scalar.convert(both[at], UINT32)),
        ]


class ThreefryWord(Elementwise):
    """Like `Threefry`, but the result is one word, which lets a whole draw fuse into one loop.

    As uint32 it is the xor of the two words. As uint64 it holds both, the first in its upper half.
    """

    accepted = frozenset({UINT32})

    def result_type(self, *avals: ShapedArray, **params: Any) -> ShapedArray:
        dtype: DType = self.require(params["dtype"], (UINT32, UINT64))
        return super().result_type(*avals).update(dtype=dtype, weak_type=False)

    def evaluate(self, *words: NDArray[Any], dtype: DType) -> Any:
        first, second = _encrypted(*words)
        return first ^ second if dtype is UINT32 else first.astype(np.uint64) << 32 | second

    def element(self, *words: Expr, **params: Any) -> Expr:
        first, second = _encrypted(*words)
        return first ^ second if params["dtype"] is UINT32 else _side_by_side(first, second)


threefry2x32_p = builtin(Threefry("threefry2x32"))
threefry_word_p = builtin(ThreefryWord("threefry_word"))
