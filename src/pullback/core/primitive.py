"""Primitives: the operations that traces interpret, and the rules that each may supply."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, MutableMapping, Sequence
from typing import Any, NamedTuple, TypeVar

from pullback.core.tracing import TraceTag, ambient
from pullback.core.types import ShapedArray
from pullback.core.values import Array, Value, as_array

Rule = Callable[..., Any]
RuleT = TypeVar("RuleT", bound=Rule)
PrimitiveT = TypeVar("PrimitiveT", bound="Primitive")


class Effect:
    """Something that an equation does besides computing its results, so that it is never dead code."""

    # Whether the steps of a loop must have it in their order.
    is_ordered = True


no_effects: frozenset[Effect] = frozenset()


class BatchAxis(NamedTuple):
    """The axis that one `vmap` maps over."""

    name: Hashable
    size: int
    tag: TraceTag
    # While the rule of a recorded `custom_vjp` runs: which of its inexact results all members share.
    shared_results: tuple[bool, ...] = ()


class Primitive:
    """An operation. A subclass defines its rules as methods; `def_impl` and the rule tables assign them.

    Every rule also takes the equation's params by keyword.
    """

    multiple_results = False
    # Whether `batch` is called even if no operand is batched, as a rule that reads the axis name needs.
    always_batches = False
    # Whether a library does the work eagerly. Compiled code then calls that where lowering needs the value
    # of a symbolic size.
    calls_library = False
    # Whether `result_type` says over which mesh axes the results vary. Others vary wherever an operand does.
    declares_varying = False

    # (*avals) -> aval or avals
    result_type: Any = None
    # (*NumPy arrays) -> NumPy arrays. Without it or `impl`, an eager call compiles the primitive.
    evaluate: Any = None
    # (*arrays) -> arrays: an eager implementation in terms of other primitives.
    impl: Any = None
    # (primals, tangents) -> (primal out, tangent out), where tangents may be `Zero`.
    jvp: Any = None
    # (cotangent, *operands) -> a cotangent or None for each operand.
    transpose: Any = None
    # (axis, operands, batch dimensions) -> (out, its batch dimension), where None means unbatched.
    batch: Any = None
    # (builder, out type, *tensors) -> tensors of the loop IR.
    lower: Any = None
    # (*arrays) -> arrays: a definition in other primitives, which is traced in place of `lower`.
    expand: Any = None
    # The last four are for primitives that contain programs.
    # (trace, operands, params) -> out: records the primitive in a staging trace.
    stage: Any = None
    # (trace, operands, params) -> out: runs the known part and stages the rest.
    partial_eval: Any = None
    # (equation, used results) -> the equation without what the used results do not need.
    prune: Any = None
    # (*parts) -> parts: applies a primitive that runs on devices to this process's parts of its operands.
    on_parts: Any = None

    def __init__(self, name: str) -> None:
        self.name = name

    def bind(self, *args: Any, **params: Any) -> Any:
        """Apply the primitive under the current trace."""
        for arg in args:
            if not isinstance(arg, Value):
                return ambient.trace.process_primitive(self, tuple(map(as_array, args)), params)
        return ambient.trace.process_primitive(self, args, params)

    def apply(self, *args: Array, **params: Any) -> Array:
        """Like `bind`, for operands that are already arrays and a primitive with one result."""
        return ambient.trace.process_primitive(self, args, params)  # type: ignore[no-any-return]

    def abstract_eval(self, *avals: ShapedArray, **params: Any) -> tuple[Any, frozenset[Effect]]:
        """Return the type of the result and the effects."""
        if self.result_type is None:
            raise self.missing("Abstract evaluation", "def_abstract_eval")
        return self.result_type(*avals, **params), self.effects(params)

    def effects(self, params: dict[str, Any]) -> frozenset[Effect]:
        """Return the effects of an equation with these params."""
        return no_effects

    def get_bind_params(self, params: dict[str, Any]) -> dict[str, Any]:
        """Return the keyword arguments with which `bind` repeats a recorded equation."""
        return params

    def def_impl(self, impl: RuleT) -> RuleT:
        """Set the eager implementation."""
        self.impl = impl
        return impl

    def def_abstract_eval(self, abstract_eval: RuleT) -> RuleT:
        """Set the type rule."""
        self.result_type = abstract_eval
        return abstract_eval

    def def_effectful_abstract_eval(self, abstract_eval: RuleT) -> RuleT:
        """Set a type rule that also returns the effects."""
        vars(self)["abstract_eval"] = abstract_eval
        return abstract_eval

    def missing(self, rule: str, remedy: str) -> NotImplementedError:
        """Return the error for a rule that this primitive lacks."""
        return NotImplementedError(f"{rule} for '{self.name}' not implemented. Supply it with {remedy}.")

    def __repr__(self) -> str:
        return self.name


builtin_primitives: dict[str, Primitive] = {}


def builtin(primitive: PrimitiveT) -> PrimitiveT:
    """Record one of pullback's own primitives under its name."""
    builtin_primitives[primitive.name] = primitive
    return primitive


class RuleTable(MutableMapping[Primitive, Rule]):
    """One rule of every primitive, as a mapping that writes through to the primitives."""

    def __init__(self, rule: str) -> None:
        self._rule = rule

    def __getitem__(self, primitive: Primitive) -> Rule:
        rule: Rule | None = getattr(primitive, self._rule)
        if rule is None:
            raise KeyError(primitive)
        return rule

    def __setitem__(self, primitive: Primitive, rule: Rule) -> None:
        setattr(primitive, self._rule, rule)

    def __delitem__(self, primitive: Primitive) -> None:
        setattr(primitive, self._rule, None)

    def __iter__(self) -> Iterator[Primitive]:
        return (primitive for primitive in builtin_primitives.values() if primitive in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def as_list(primitive: Primitive, results: Any) -> Sequence[Any]:
    """Return a primitive's results as a sequence, whether it has one or several."""
    return results if primitive.multiple_results else (results,)
