"""Pytrees as single vectors, for optimisers and solvers that want one."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate
from math import prod
from typing import Any

from pullback import lax, numpy
from pullback.core import dtypes
from pullback.core.dtypes import DType
from pullback.core.pytree import PyTreeDef
from pullback.core.types import Shape
from pullback.core.values import Array, as_array
from pullback.transforms.arguments import flatten_arrays

__all__ = ["ravel_pytree"]


@dataclass(frozen=True)
class _Unravel:
    """Equal for trees of equal types, so that as a static argument it does not cause a new compilation."""

    treedef: PyTreeDef
    shapes: tuple[Shape, ...]
    # The vector's dtype and the leaves', if those differ. Otherwise a vector of any dtype is accepted.
    mixed: tuple[DType, tuple[DType, ...]] | None

    def __call__(self, vector: Any) -> Any:
        vector, sizes = as_array(vector), list(map(prod, self.shapes))
        if vector.shape != (sum(sizes),):
            raise ValueError(
                f"ravel_pytree: the unravel function takes a vector of shape {(sum(sizes),)}, but was given "
                f"{vector.aval}. Use vmap for a batch of vectors."
            )
        leaves = [
            lax.slice(vector, (end - size,), (end,)).reshape(shape)
            for shape, size, end in zip(self.shapes, sizes, accumulate(sizes))
        ]
        if self.mixed:
            common, originals = self.mixed
            if vector.dtype != common:
                raise TypeError(
                    f"ravel_pytree: unravel function given array of dtype {vector.dtype}, but expected dtype "
                    f"{common}, from which it restores the leaves' different dtypes. Convert the vector."
                )
            leaves = [
                (leaf if dtype in dtypes.COMPLEX else leaf.real).astype(dtype)
                for leaf, dtype in zip(leaves, originals)
            ]
        return self.treedef.unflatten(leaves)


def ravel_pytree(pytree: Any) -> tuple[Array, Callable[[Any], Any]]:
    """Return the elements of all leaves in one vector, and the function from such a vector back to a tree."""
    leaves, treedef = flatten_arrays(pytree, "ravel_pytree: pytree")
    shapes, originals = tuple([leaf.shape for leaf in leaves]), tuple([leaf.dtype for leaf in leaves])
    if not leaves:
        return numpy.zeros(0, dtypes.FLOAT32), _Unravel(treedef, shapes, None)
    mixed = None
    if len(set(originals)) > 1:
        mixed = numpy.result_type(*originals), originals
        leaves = [leaf.astype(mixed[0]) for leaf in leaves]
    return lax.concatenate([leaf.ravel() for leaf in leaves], 0), _Unravel(treedef, shapes, mixed)
