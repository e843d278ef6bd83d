"""A primitive's derivative rules. Reverse mode transposes what the JVP does to tangents."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

from pullback.core.primitive import Primitive, Rule, RuleTable
from pullback.core.types import ShapedArray
from pullback.core.zeros import UndefinedPrimal, Zero, is_undefined_primal
from pullback.primitives.arithmetic import add_any_p as add_jaxvals_p
from pullback.primitives.structure import instantiate_zeros
from pullback.transforms.forward import JVPTrace, JVPTracer

__all__ = [
    "JVPTrace",
    "JVPTracer",
    "UndefinedPrimal",
    "Zero",
    "add_jaxvals_p",
    "add_tangents",
    "defbilinear",
    "defjvp",
    "defjvp2",
    "deflinear",
    "deflinear2",
    "instantiate_zeros",
    "is_undefined_primal",
    "primitive_jvps",
    "primitive_transposes",
    "zeros_like_aval",
]

primitive_jvps = RuleTable("jvp")
primitive_transposes = RuleTable("transpose")


def add_tangents(x: Any, y: Any) -> Any:
    """Return the sum of two tangents, either of which may be `Zero`."""
    return y if type(x) is Zero else x if type(y) is Zero else add_jaxvals_p.bind(x, y)


def zeros_like_aval(aval: ShapedArray) -> Any:
    """Return an array of zeros of this type."""
    return instantiate_zeros(Zero(aval))


def defjvp2(primitive: Primitive, *jvprules: Rule | None) -> None:
    """Set the JVP from one `rule(tangent, result, *primals, **params)` or None for each operand."""
    if primitive.multiple_results:
        raise TypeError(f"defjvp: {primitive} has several results. Write its rule into primitive_jvps.")

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], /, **params: Any) -> tuple[Any, Any]:
        out = primitive.bind(*primals, **params)
        terms = [
            rule(tangent, out, *primals, **params)
            for rule, tangent in zip(jvprules, tangents, strict=False)
            if rule is not None and type(tangent) is not Zero
        ]
        return out, reduce(add_tangents, terms, Zero.from_primal_value(out))

    primitive.jvp = jvp


def _without_result(rule: Rule, tangent: Any, out: Any, /, *primals: Any, **params: Any) -> Any:
    return rule(tangent, *primals, **params)


def defjvp(primitive: Primitive, *jvprules: Rule | None) -> None:
    """Like `defjvp2`, with rules that do not take the result."""
    defjvp2(primitive, *[rule and partial(_without_result, rule) for rule in jvprules])


def deflinear2(primitive: Primitive, transpose_rule: Rule) -> None:
    """Declare a primitive linear in all operands at once. Its rule takes `(cotangent, *args, **params)`."""

    def jvp(primals: Sequence[Any], tangents: Sequence[Any], /, **params: Any) -> tuple[Any, Any]:
        return primitive.bind(*primals, **params), primitive.bind(*map(instantiate_zeros, tangents), **params)

    primitive.jvp, primitive.transpose = jvp, transpose_rule


def deflinear(primitive: Primitive, transpose_rule: Rule) -> None:
    """Like `deflinear2`, with a rule that does not take the operands."""
    deflinear2(primitive, lambda cotangent, /, *operands, **params: transpose_rule(cotangent, **params))


def defbilinear(prim: Primitive, lhs_rule: Rule, rhs_rule: Rule) -> None:
    """Declare a primitive linear in either operand. `rule(cotangent, x, y, **params)` transposes one."""

    def transpose(cotangent: Any, x: Any, y: Any, /, **params: Any) -> list[Any]:
        if is_undefined_primal(x) and is_undefined_primal(y):
            raise TypeError(f"{prim} is not linear in both operands at once, so this cannot be transposed.")
        if is_undefined_primal(x):
            return [lhs_rule(cotangent, x, y, **params), None]
        return [None, rhs_rule(cotangent, x, y, **params)]

    defjvp(
        prim,
        lambda dx, x, y, /, **params: prim.bind(dx, y, **params),
        lambda dy, x, y, /, **params: prim.bind(x, dy, **params),
    )
    prim.transpose = transpose
