"""How a user's primitive is compiled. There is no MLIR: a rule is traced, on ordinary arrays."""

import weakref
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from pullback.core.primitive import Primitive, Rule, as_list
from pullback.core.types import ShapedArray
from pullback.core.values import Array
from pullback.transforms.arguments import Function
from pullback.transforms.callbacks import io_callback, pure_callback

__all__ = ["LoweringRuleContext", "emit_python_callback", "lower_fun", "register_lowering"]

_have_cpu_rule: weakref.WeakSet[Primitive] = weakref.WeakSet()


class LoweringRuleContext:
    """The equation that a rule is asked to lower."""

    def __init__(self, primitive: Primitive, avals_in: Sequence[ShapedArray], params: dict[str, Any]) -> None:
        self.primitive, self.avals_in, self._params = primitive, avals_in, params

    @cached_property
    def avals_out(self) -> Sequence[ShapedArray]:
        return as_list(self.primitive, self.primitive.abstract_eval(*self.avals_in, **self._params)[0])

    @property
    def module_context(self) -> "LoweringRuleContext":
        return self

    def add_keepalive(self, keepalive: object) -> None:
        """Do nothing: compiled code holds its own callbacks."""


def emit_python_callback(
    ctx: LoweringRuleContext,
    callback: Function,
    token: None,
    operands: Sequence[Array],
    operand_avals: Sequence[ShapedArray],
    result_avals: Sequence[ShapedArray],
    *,
    has_side_effect: bool,
    sharding: object = None,
) -> tuple[Sequence[Array], None, None]:
    """Call Python from a lowering rule. Return the results, and None for the token and the keepalive."""
    call = io_callback if has_side_effect else pure_callback
    return call(callback, list(result_avals), *operands), None, None


def lower_fun(fun: Function, multiple_results: bool = True) -> Rule:
    """Return the rule that compiles `fun(*operands, **params)` in a primitive's place."""

    def rule(context: LoweringRuleContext, /, *operands: Array, **params: Any) -> Any:
        result = fun(*operands, **params)
        if multiple_results and not isinstance(result, tuple | list):
            raise TypeError(
                f"lower_fun: the function for {context.primitive} returned a {type(result).__name__}, not a "
                "sequence of results. Pass multiple_results=False."
            )
        return result if multiple_results else [result]

    return rule


def register_lowering(
    prim: Primitive, rule: Rule, platform: str | None = None, inline: bool = True, cacheable: bool = True
) -> None:
    """Compile `prim` as `rule(context, *operands, **params)`, which returns a sequence of results.

    A rule for "cpu" goes before one for every platform. A rule for another platform is never needed.
    """
    if platform == "cpu":
        _have_cpu_rule.add(prim)
    elif platform is not None or prim in _have_cpu_rule:
        return

    def expand(*operands: Array, **params: Any) -> Any:
        results = rule(LoweringRuleContext(prim, [x.aval for x in operands], params), *operands, **params)
        if prim.multiple_results:
            return results
        if len(results) != 1:
            raise TypeError(f"The lowering of {prim} gave {len(results)} results, but the primitive has one.")
        return results[0]

    prim.lower, prim.expand = None, expand
