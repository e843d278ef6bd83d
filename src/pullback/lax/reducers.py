"""Reductions by a function that the user gives."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

import numpy as np

from pullback.core import dtypes
from pullback.core.dimensions import is_symbolic
from pullback.core.pytree import tree_flatten, tree_unflatten
from pullback.core.staging import stage
from pullback.core.values import Array, as_array
from pullback.lax import elementwise
from pullback.lax.reductions import identity_of, reduced
from pullback.lax.shapes import as_axes
from pullback.primitives import arithmetic, reductions, structure
from pullback.primitives.base import check_axes, without
from pullback.primitives.elementwise import convert, select
from pullback.primitives.slicing import concatenate, slice_in_dim
from pullback.primitives.structure import Reduction, broadcast_to, reshape, transpose
from pullback.transforms.batching import vmap
from pullback.transforms.control_flow import scan

# The operations that have a reduction of their own.
_KNOWN = (
    (elementwise.add, arithmetic.add_p, structure.reduce_sum_p),
    (elementwise.mul, arithmetic.mul_p, reductions.reduce_prod_p),
    (elementwise.max, arithmetic.max_p, reductions.reduce_max_p),
    (elementwise.min, arithmetic.min_p, reductions.reduce_min_p),
    (elementwise.bitwise_and, arithmetic.and_p, reductions.reduce_and_p),
    (elementwise.bitwise_or, arithmetic.or_p, reductions.reduce_or_p),
    (elementwise.bitwise_xor, arithmetic.xor_p, reductions.reduce_xor_p),
)


class Reducer:
    """The checked arguments of a reduction by a user's function."""

    def __init__(
        self, name: str, operands: Any, initial: Any, computation: Callable[[Any, Any], Any]
    ) -> None:
        self.name, self.computation = name, computation
        (leaves, self.tree), (starts, initial_tree) = tree_flatten(operands), tree_flatten(initial)
        if initial_tree != self.tree or not leaves:
            raise ValueError(
                f"{name}: the operands are {self.tree} but the initial values {initial_tree}. "
                "Give at least one operand, and one initial value for each."
            )
        self.operands, self.initial = [as_array(x) for x in leaves], [as_array(x) for x in starts]
        if len({x.shape for x in self.operands}) > 1 or any(start.shape for start in self.initial):
            raise ValueError(
                f"{name}: got operands of shapes {[x.shape for x in self.operands]} and initial values of "
                f"shapes {[x.shape for x in self.initial]}. Give operands of one shape, and scalar values."
            )
        # The primitive that does the same as the computation, if there is one.
        self.reduction = self._recognised() if len(leaves) == 1 else None
        self._starts_at_identity = self._is_identity(self.initial[0])
        if not self._starts_at_identity:
            self.initial = [self._fitted(*pair) for pair in zip(self.initial, self.operands, strict=True)]

    def _combine(self, *both: Array) -> list[Array]:
        left, right = both[: len(both) // 2], both[len(both) // 2 :]
        leaves, tree = tree_flatten(
            self.computation(*(tree_unflatten(self.tree, xs) for xs in (left, right)))
        )
        results = [as_array(leaf) for leaf in leaves]
        if tree != self.tree or not all(new.aval.matches(old.aval) for new, old in zip(results, left)):
            raise TypeError(
                f"{self.name}: the computation takes {[str(x.aval) for x in left]} as {self.tree} but "
                f"returns {[str(x.aval) for x in results]} as {tree}. It must return what it takes."
            )
        return results

    def _recognised(self) -> Reduction | None:
        for function, _, reduction in _KNOWN:
            if function is self.computation:
                return reduction
        jaxpr = stage(self._combine, [self.operands[0].aval.update(())] * 2)
        if len(jaxpr.eqns) != 1:
            return None
        [equation], inputs = jaxpr.eqns, list(jaxpr.invars)
        if list(equation.invars) not in (inputs, inputs[::-1]) or equation.outvars[0] is not jaxpr.outvars[0]:
            return None
        return next(
            (reduction for _, operation, reduction in _KNOWN if operation is equation.primitive), None
        )

    def _is_identity(self, start: Array) -> bool:
        if self.reduction is None or type(start) is not Array:
            return False
        # An infinity stands for the extreme of an integer dtype too.
        infinity = {"max": -np.inf, "min": np.inf}.get(self.reduction.op)
        return start.concrete("array").item() in (
            identity_of(self.reduction, self.operands[0].dtype),
            infinity,
        )

    def _fitted(self, start: Array, x: Array) -> Array:
        if start.dtype is not x.dtype and not (
            start.weak_type and dtypes.join((start.dtype, True), (x.dtype, False))[0] is x.dtype
        ):
            raise TypeError(
                f"{self.name}: the initial value {start.aval} does not have the dtype of the operand "
                f"{x.aval}. Convert it first."
            )
        return convert(start, x.dtype, start.weak_type)

    def _elementwise(self, left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        combine = self._combine
        for _ in range(0 if self.reduction else left[0].ndim):
            combine = vmap(combine)
        return combine(*left, *right)

    def finish(self, totals: Sequence[Array], present: Array | None = None) -> Any:
        """Combine the initial values with the totals of the elements, where `present` says there were any."""
        if not self._starts_at_identity:
            starts = [broadcast_to(start, totals[0].shape) for start in self.initial]
            totals = self._elementwise(starts, totals)
            if present is not None:
                totals = [select(present, total, start) for total, start in zip(totals, starts)]
        return tree_unflatten(self.tree, totals)

    def _paired(self, left: list[Array], right: list[Array]) -> list[Array]:
        """Combine two lists of arrays. An array beyond the operands' number says which elements count."""
        count = len(self.operands)
        totals = self._elementwise(left[:count], right[:count])
        if len(left) == count:
            return totals
        has_left, has_right = left[-1], right[-1]
        totals = [select(has_right, select(has_left, both, y), x) for both, x, y in zip(totals, left, right)]
        return [*totals, has_left | has_right]

    def over(self, arrays: Sequence[Array], axes: Sequence[int], present: Array | None = None) -> Any:
        """Reduce arrays of the operands' dtypes over `axes`, leaving out elements that are not `present`."""
        x = arrays[0]
        check_axes(self.name, axes, x.aval)
        if self.reduction:
            return self.finish([reduced(self.reduction, x, tuple(axes))])
        length, shape = prod(x.shape[axis] for axis in axes), without(x.shape, axes)
        if length == 0:
            return tree_unflatten(self.tree, [broadcast_to(start, shape) for start in self.initial])
        order = (*sorted(axes), *without(range(x.ndim), axes))
        rows = [*arrays] if present is None else [*arrays, present]
        rows = [reshape(transpose(x, order), (length, prod(shape))) for x in rows]
        if is_symbolic(length):
            first, rest = [x[0] for x in rows], [x[1:] for x in rows]
            rows, length = scan(lambda total, row: (self._paired(total, row), None), first, rest)[0], 1
        # Pairing neighbours keeps the order of the elements, so the computation need not commute.
        while length > 1:
            paired = length - length % 2
            totals = self._paired(*([slice_in_dim(x, first, paired, 0, 2) for x in rows] for first in (0, 1)))
            if paired < length:
                totals = [concatenate([y, slice_in_dim(x, paired, length)], 0) for y, x in zip(totals, rows)]
            rows, length = totals, length - paired // 2
        totals = [reshape(x, shape) for x in rows]
        return self.finish(totals[: len(arrays)], *totals[len(arrays) :])


def reduce(
    operands: Any,
    init_values: Any,
    computation: Callable[[Any, Any], Any],
    dimensions: Sequence[int],
    out_sharding: object = None,
) -> Any:
    """Return an array, or a pytree of arrays of one shape, combined over `dimensions`.

    `computation` takes two scalars, or two such pytrees of scalars, and must be associative.
    """
    reducer, axes = Reducer("reduce", operands, init_values, computation), as_axes(dimensions)
    return reducer.over(reducer.operands, axes) if axes else tree_unflatten(reducer.tree, reducer.operands)
