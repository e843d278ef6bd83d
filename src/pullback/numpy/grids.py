"""Grids of coordinates, and the objects that build arrays from slices."""

from collections.abc import Sequence
from typing import Any

from pullback.core import dtypes
from pullback.core.config import override
from pullback.core.tracing import concrete_or_error
from pullback.core.values import Array, ArrayLike
from pullback.numpy import joining, ranges, shapes
from pullback.numpy.conversion import asarray
from pullback.numpy.promotion import as_operand, promote_dtypes
from pullback.primitives.structure import broadcast_in_dim, reshape

__all__ = ["c_", "meshgrid", "mgrid", "ogrid", "r_"]


def meshgrid(
    *xi: ArrayLike, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    """Spread each vector of coordinates along an axis of its own. "xy" exchanges the first two axes."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}.")
    vectors = [as_operand("meshgrid", x, at) for at, x in enumerate(xi)]
    if any(x.ndim != 1 for x in vectors):
        raise ValueError(
            f"meshgrid: arguments must be 1D, got shapes {[x.shape for x in vectors]}. Ravel them."
        )
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    return tuple(
        broadcast_in_dim(
            x, [1 if sparse and other != at else vectors[other].size for other in axes], [axes[at]]
        )
        for at, x in enumerate(vectors)
    )


def _points(name: str, span: slice) -> Array:
    """Return a slice's numbers. An imaginary step gives their count instead, and includes the end."""
    start, stop, step = (
        concrete_or_error(None, x, f"a slice in jnp.{name}") for x in (span.start, span.stop, span.step)
    )
    start = 0 if start is None else start
    if isinstance(step, complex) or getattr(step, "dtype", None) in dtypes.COMPLEX:
        return ranges.linspace(start, stop, int(abs(step)))  # type: ignore[no-any-return]
    return ranges.arange(start, stop, step)


def _alike(arrays: Sequence[Array]) -> list[Array]:
    """Promote even under strict promotion, as the user chose none of these dtypes."""
    with override("numpy_dtype_promotion", "standard"):
        return promote_dtypes("mgrid", *arrays)


class _Grid:
    """Index this with slices to get their coordinates: stacked and dense, or as a list of sparse arrays."""

    def __init__(self, name: str, sparse: bool) -> None:
        self._name, self._sparse = name, sparse

    def __getitem__(self, key: slice | tuple[slice, ...]) -> Any:
        if isinstance(key, slice):
            return _points(self._name, key)
        if not key:
            return [] if self._sparse else ranges.arange(0)
        vectors = _alike([_points(self._name, span) for span in key])
        grids = meshgrid(*vectors, sparse=self._sparse, indexing="ij")
        return list(grids) if self._sparse else joining.stack(grids)


class _Concatenator:
    """Index this with arrays and slices to join them.

    A leading string "axis,ndmin,position" chooses the axis, the least rank, and where the axes of an array of
    lower rank go; "r" and "c" make a row and a column of a vector.
    """

    def __init__(self, name: str, axis: int, rank: int, position: int) -> None:
        self._name, self._defaults = name, [axis, rank, position]

    def __getitem__(self, key: Any) -> Array:
        items = list(key) if isinstance(key, tuple) else [key]
        directive = items.pop(0) if items and isinstance(items[0], str) else None
        axis, rank, position = self._options(directive)
        parts = []
        for item in items:
            if isinstance(item, str):
                raise ValueError(f"jnp.{self._name}: the directive {item!r} must come first.")
            x = _points(self._name, item) if isinstance(item, slice) else asarray(item)
            missing = max(rank - x.ndim, 0)
            before = position % (missing + 1)
            parts.append(reshape(x, (1,) * before + x.shape + (1,) * (missing - before)))
        result = joining.concatenate(parts, axis)
        if directive in ("r", "c") and result.ndim == 1:
            return shapes.expand_dims(result, int(directive == "c"))
        return result

    def _options(self, directive: str | None) -> list[int]:
        words = [] if directive is None or directive in ("r", "c") else directive.split(",")
        if len(words) > 3 or not all(word.strip().removeprefix("-").isdigit() for word in words):
            raise ValueError(
                f"jnp.{self._name}: could not understand directive {directive!r}. Write 'axis,ndmin'."
            )
        return [*map(int, words), *self._defaults[len(words) :]]


mgrid, ogrid = _Grid("mgrid", sparse=False), _Grid("ogrid", sparse=True)
r_, c_ = _Concatenator("r_", 0, 1, -1), _Concatenator("c_", -1, 2, 0)
