"""Reductions by a function that the user gives."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

import pullback
from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.primitive import Primitive
from pullback.core.pytree import tree_flatten, tree_unflatten
from pullback.core.staging import stage
from pullback.core.values import Array, as_array, constant
from pullback.lax.shapes import as_axes
from pullback.primitives import arithmetic, reductions, structure
from pullback.primitives.base import check_axes, without
from pullback.primitives.elementwise import convert
from pullback.primitives.slicing import concatenate, slice_in_dim
from pullback.primitives.structure import Reduction, broadcast_to, reshape, transpose


class Monoid(NamedTuple):
    """An elementwise primitive that has a reduction of its own."""

    operation: Primitive
    reduction: Reduction

    def identity(self, dtype: DType) -> Array:
        """Return the scalar that the operation leaves other values unchanged with."""
        op = self.reduction.op
        if op in ("min", "max"):
            return constant(dtypes.extremes(dtype)[op == "min"], dtype)
        return constant(~np.zeros((), dtype) if op == "and" else int(op == "mul"), dtype)


_MONOIDS: dict[Primitive, Monoid] = {
    operation: Monoid(operation, reduction)
    for operation, reduction in (
        (arithmetic.add_p, structure.reduce_sum_p),
        (arithmetic.mul_p, reductions.reduce_prod_p),
        (arithmetic.max_p, reductions.reduce_max_p),
        (arithmetic.min_p, reductions.reduce_min_p),
        (arithmetic.and_p, reductions.reduce_and_p),
        (arithmetic.or_p, reductions.reduce_or_p),
        (arithmetic.xor_p, reductions.reduce_xor_p),
    )
}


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
                f"{name}: got operands of shapes {[x.shape for x in self.operands]} and initial values of shapes "
                f"{[x.shape for x in self.initial]}. The operands must have one shape, and the values be scalars."
            )
        self.monoid = self._recognised()
        self.starts_at_identity = self._is_identity(self.initial[0])
        if not self.starts_at_identity:
            self.initial = [self._fitted(*pair) for pair in zip(self.initial, self.operands, strict=True)]

    def _combine(self, *both: Array) -> list[Array]:
        half = len(both) // 2
        result = self.computation(
            tree_unflatten(self.tree, both[:half]), tree_unflatten(self.tree, both[half:])
        )
        leaves, tree = tree_flatten(result)
        results = [as_array(leaf) for leaf in leaves]
        if tree != self.tree or not all(new.aval.matches(old.aval) for new, old in zip(results, both)):
            raise TypeError(
                f"{self.name}: the computation takes {[str(x.aval) for x in both[:half]]} as {self.tree} but "
                f"returns {[str(x.aval) for x in results]} as {tree}. It must return what it takes."
            )
        return results

    def _recognised(self) -> Monoid | None:
        """Return the monoid that the computation is, however it was spelt."""
        if len(self.operands) > 1:
            return None
        jaxpr = stage(self._combine, [self.operands[0].aval.update(())] * 2)
        if len(jaxpr.eqns) != 1:
            return None
        [equation], inputs = jaxpr.eqns, list(jaxpr.invars)
        is_whole = list(equation.invars) in (inputs, inputs[::-1]) and equation.outvars[0] is jaxpr.outvars[0]
        return _MONOIDS.get(equation.primitive) if is_whole else None

    def _is_identity(self, start: Array) -> bool:
        if self.monoid is None or type(start) is not Array:
            return False
        dtype, value = self.operands[0].dtype, start.concrete("array").item()
        # An infinity stands for the extreme of an integer dtype too.
        infinity = {"max": -np.inf, "min": np.inf}.get(self.monoid.reduction.op)
        return value in (self.monoid.identity(dtype).item(), infinity)

    def _fitted(self, start: Array, x: Array) -> Array:
        if start.dtype is not x.dtype and not (
            start.weak_type and dtypes.join((start.dtype, True), (x.dtype, False))[0] is x.dtype
        ):
            raise TypeError(
                f"{self.name}: the initial value {start.aval} does not have the dtype of the operand {x.aval}. "
                "Convert it first."
            )
        return convert(start, x.dtype, start.weak_type)

    def finish(self, totals: Sequence[Array]) -> Any:
        """Combine the initial values with the totals of the elements."""
        if not self.starts_at_identity:
            totals = self._elementwise(
                [broadcast_to(start, totals[0].shape) for start in self.initial], totals
            )
        return tree_unflatten(self.tree, totals)

    def _elementwise(self, left: Sequence[Array], right: Sequence[Array]) -> list[Array]:
        combine = self._combine
        for _ in range(left[0].ndim):
            combine = pullback.vmap(combine)
        return combine(*left, *right)

    def over(self, arrays: Sequence[Array], axes: Sequence[int]) -> Any:
        """Reduce arrays with the operands' dtypes over `axes`."""
        x = arrays[0]
        check_axes(self.name, axes, x.aval)
        length, shape = prod(x.shape[axis] for axis in axes), without(x.shape, axes)
        if length == 0:
            starts = (
                [self.monoid.identity(x.dtype)] if self.monoid and self.starts_at_identity else self.initial
            )
            return tree_unflatten(self.tree, [broadcast_to(start, shape) for start in starts])
        if self.monoid:
            return self.finish([self.monoid.reduction.apply(x, axes=tuple(axes))])
        order = (*sorted(axes), *without(range(x.ndim), axes))
        rows = [reshape(transpose(x, order), (length, prod(shape))) for x in arrays]
        # Pairing neighbours keeps the order of the elements, so the computation need not commute.
        while length > 1:
            paired = length - length % 2
            halves = ([slice_in_dim(x, first, paired, 0, 2) for x in rows] for first in (0, 1))
            totals = self._elementwise(*halves)
            if paired < length:
                totals = [
                    concatenate([total, slice_in_dim(x, paired, length)], 0) for total, x in zip(totals, rows)
                ]
            rows, length = totals, length - paired // 2
        return self.finish([reshape(x, shape) for x in rows])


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
    reducer = Reducer("reduce", operands, init_values, computation)
    return reducer.over(reducer.operands, as_axes(dimensions))
