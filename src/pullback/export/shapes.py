"""Makes and examines the symbolic shapes that a function is exported for."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from math import inf
from typing import Any

from pullback.core.dimensions import (
    LARGEST_SYMBOL,
    Dimension,
    Size,
    Symbol,
    at_most,
    dimension,
    evaluate,
    is_symbolic,
    symbols_in,
)
from pullback.core.pytree import broadcast_prefix, tree_flatten
from pullback.core.shape_specs import SymbolicScope, scope_of
from pullback.core.types import Shape, ShapeDtypeStruct, as_shape
from pullback.transforms.arguments import abstract_value

_FARTHEST_BOUND = 2**61

# JAX's programs reach a size's scope this way, to make further sizes in it.
Dimension.scope = property(lambda size: scope_of("scope", [size]))  # type: ignore[attr-defined]


def _chosen_scope(call: str, constraints: Sequence[str], scope: SymbolicScope | None) -> SymbolicScope:
    if scope is not None and constraints:
        raise ValueError(
            f"{call}: Cannot specify both a `scope` and `constraints`. Give the constraints to the scope."
        )
    return SymbolicScope(constraints) if scope is None else scope


def symbolic_shape(
    shape_spec: str | None,
    *,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
    like: Sequence[int | None] | None = None,
) -> Shape:
    """Return the shape that a text such as "batch, 2*n + 1" spells.

    `_` takes one size from `like`, and a last `...` all the rest, as None does for the whole shape.
    """
    text = "..." if shape_spec is None else shape_spec
    shape = as_shape(_chosen_scope("symbolic_shape", constraints, scope).shape(text, like))
    for axis, (size, known) in enumerate(zip(shape, () if like is None else like)):
        if known is not None and not is_symbolic(size, known) and size != known:
            raise ValueError(
                f"symbolic_shape: {text!r} has the size {size} in dimension {axis}, where the shape that it "
                f"describes has {known}. Write _ to take the size from there."
            )
    return shape


def symbolic_args_specs(
    args: Any, shapes_specs: Any, constraints: Sequence[str] = (), scope: SymbolicScope | None = None
) -> Any:
    """Return `args` as `ShapeDtypeStruct`s, with the shapes that a prefix tree of texts and Nones spells."""
    scope = _chosen_scope("symbolic_args_specs", constraints, scope)
    leaves, treedef = tree_flatten(args)
    if isinstance(args, tuple) and isinstance(shapes_specs, list):
        shapes_specs = tuple(shapes_specs)
    try:
        texts = broadcast_prefix(shapes_specs, treedef, lambda node: node is None)
    except ValueError as error:
        raise ValueError(f"symbolic_args_specs: shapes_specs does not fit args. {error}") from None
    return treedef.unflatten(
        ShapeDtypeStruct(symbolic_shape(text, scope=scope, like=aval.shape), aval.dtype)
        for text, aval in zip(texts, map(abstract_value, leaves), strict=True)
    )


def is_symbolic_dim(p: Size) -> bool:
    """Tell whether a size is known only when the function is called."""
    return is_symbolic(p)


def symbolic_dim_bounds(dimension: Size) -> tuple[float, float]:
    """Return the tightest bounds of a size that can be proved, which may be infinite."""
    size = _unlimited(*as_shape([dimension]))
    return (_least(size), -_least(-size)) if is_symbolic(size) else (size, size)


def _least(size: Size) -> float:
    candidates = range(-_FARTHEST_BOUND, _FARTHEST_BOUND)
    proved = bisect_left(candidates, True, key=lambda bound: not at_most(bound, size))
    return candidates[proved - 1] if proved else -inf


def _unlimited(size: Size) -> Size:
    """Return the size in symbols that lack the limit which the compiler sets for all."""
    return evaluate(size, {symbol.name: _unlimited_symbol(symbol) for symbol in symbols_in(size)})


@lru_cache(maxsize=256)
def _unlimited_symbol(symbol: Symbol) -> Size:
    upper = [_unlimited(bound) for bound in symbol.upper if bound != LARGEST_SYMBOL]
    return dimension(Symbol(symbol.name, tuple(map(_unlimited, symbol.lower)), tuple(upper)))
