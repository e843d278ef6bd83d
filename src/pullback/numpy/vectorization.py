"""Applying a function of small arrays to large ones, by `vmap`."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from pullback.core import dtypes
from pullback.core.types import Shape
from pullback.core.values import Array, ArrayLike, typeof
from pullback.numpy import shapes
from pullback.numpy.arguments import as_axis, new_shape, static_integers
from pullback.numpy.conversion import asarray
from pullback.numpy.promotion import as_operand, broadcast_shapes, check_rank_promotion
from pullback.primitives.structure import iota, reshape
from pullback.transforms.batching import vmap

__all__ = ["apply_along_axis", "apply_over_axes", "fromfunction", "vectorize"]

_GROUPS = r"\((\w+(,\w+)*)?\)(,\((\w+(,\w+)*)?\))*"


class _Signature(NamedTuple):
    """The names of the last axes of each argument and each result."""

    text: str
    inputs: list[list[str]]
    outputs: list[list[str]]

    @staticmethod
    def parse(text: str) -> "_Signature":
        compact = "".join(text.split())
        if not re.fullmatch(f"({_GROUPS})?->{_GROUPS}", compact):
            raise ValueError(
                f"vectorize: {text!r} is not a valid gufunc signature. Write it like '(n,m),(m)->(n)'."
            )
        inputs, outputs = (
            [re.findall(r"\w+", group) for group in re.findall(r"\(.*?\)", side)]
            for side in compact.split("->")
        )
        return _Signature(text, inputs, outputs)

    def record(self, sizes: dict[str, int], names: list[str], shape: Shape, is_result: bool) -> None:
        """Note the sizes of an array's named axes, which must agree with those noted before."""
        if len(shape) < len(names) or (is_result and len(shape) > len(names)):
            role = "output" if is_result else "input"
            raise ValueError(
                f"vectorize: an {role} of shape {shape} does not match {names} in {self.text!r}."
            )
        for name, size in zip(names, shape[len(shape) - len(names) :]):
            if sizes.setdefault(name, size) != size:
                raise ValueError(
                    f"vectorize: inconsistent size for core dimension {name!r} of {self.text!r}: "
                    f"{size} and {sizes[name]}."
                )

    def check_results(self, sizes: dict[str, int], results: Any) -> None:
        """Raise unless the results for one set of arguments have the axes that are promised."""
        several = results if isinstance(results, tuple) else (results,)
        if len(several) != len(self.outputs):
            raise TypeError(
                f"vectorize: {self.text!r} promises {len(self.outputs)} results, got {len(several)}."
            )
        for names, result in zip(self.outputs, several):
            self.record(sizes, names, typeof(result).shape, True)


def _mapped(function: Callable[..., Any], arrays: Sequence[Array], ranks: Sequence[int]) -> Any:
    """Apply `function` to the last `ranks` axes of the arrays, and broadcast the others."""
    loops = [x.shape[: x.ndim - rank] for x, rank in zip(arrays, ranks)]
    shape = broadcast_shapes(*loops)
    if len({len(loop) for loop in loops} - {0}) > 1:
        check_rank_promotion("vectorize", loops)
    loops = [(1,) * (len(shape) - len(loop)) + loop for loop in loops]
    # An axis of size 1 is left unmapped rather than repeated, so that work on it is done once.
    for axis in reversed(range(len(shape))):
        function = vmap(function, tuple(0 if loop[axis] == shape[axis] else None for loop in loops))
    kept = [tuple(size for size, whole in zip(loop, shape) if size == whole) for loop in loops]
    return function(
        *[reshape(x, sizes + x.shape[x.ndim - rank :]) for x, sizes, rank in zip(arrays, kept, ranks)]
    )


def vectorize(
    pyfunc: Callable[..., Any], *, excluded: Collection[int | str] = frozenset(), signature: str | None = None
) -> Callable[..., Any]:
    """Make a function of scalars, or of the axes that `signature` names, broadcast over further axes.

    Arguments whose position or name is in `excluded` are passed on as they are.
    """
    if not all(isinstance(key, int | str) for key in excluded):
        raise TypeError(f"vectorize: excluded holds positions and names of arguments, got {excluded!r}.")
    if any(isinstance(key, int) and key < 0 for key in excluded):
        raise ValueError(f"vectorize: excluded={excluded!r} contains negative numbers. Count from the front.")
    parsed = None if signature is None else _Signature.parse(signature)

    @functools.wraps(pyfunc)
    def vectorized(*args: Any, **kwargs: Any) -> Any:
        given: dict[Any, Any] = dict(enumerate(args)) | kwargs
        keys = [key for key in given if key not in excluded]
        cores = [[] for _ in keys] if parsed is None else parsed.inputs
        if len(cores) != len(keys):
            raise TypeError(f"vectorize: {signature!r} takes {len(cores)} arguments, got {len(keys)}.")
        if any(given[key] is None and names for key, names in zip(keys, cores)):
            raise ValueError(f"vectorize: None cannot stand for an argument with axes in {signature!r}.")
        names_of = {key: names for key, names in zip(keys, cores) if given[key] is not None}
        arrays, sizes = [asarray(given[key]) for key in names_of], dict[str, int]()
        if parsed is not None:
            for x, names in zip(arrays, names_of.values()):
                parsed.record(sizes, names, x.shape, False)

        def once(*parts: Array) -> Any:
            values = given | dict(zip(names_of, parts))
            results = pyfunc(
                *[values[at] for at in range(len(args))], **{name: values[name] for name in kwargs}
            )
            if parsed is not None:
                parsed.check_results(sizes, results)
            return results

        return _mapped(once, arrays, [len(names) for names in names_of.values()])

    return vectorized


def apply_along_axis(func1d: Callable[..., Any], axis: int, arr: ArrayLike, *args: Any, **kwargs: Any) -> Any:
    """Apply a function to each vector along an axis. The axes of its result take that axis's place."""
    x = as_operand("apply_along_axis", arr, 2)
    axis = as_axis("apply_along_axis", axis, x.ndim)
    function: Callable[[Array], Any] = lambda vector: func1d(vector, *args, **kwargs)
    for _ in range(x.ndim - axis - 1):
        function = vmap(function, -1, -1)
    for _ in range(axis):
        function = vmap(function)
    return function(x)


def apply_over_axes(func: Callable[..., Array], a: ArrayLike, axes: Sequence[int]) -> Array:
    """Call `func(a, axis)` for each axis in turn. An axis that it drops is put back with size 1."""
    x = as_operand("apply_over_axes", a, 1)
    for axis in static_integers("apply_over_axes", "axes", axes):
        result = func(x, axis)
        if x.ndim - result.ndim not in (0, 1):
            raise ValueError(
                f"apply_over_axes: func made {result.aval} of {x.aval}. It may drop only one axis."
            )
        x = result if result.ndim == x.ndim else shapes.expand_dims(result, axis)
    return x


def fromfunction(function: Callable[..., Any], shape: Any, *, dtype: Any = float, **kwargs: Any) -> Any:
    """Return the values of a function of scalar indices at every position of a shape."""
    sizes, dtype = new_shape("fromfunction", shape), dtypes.requested_dtype(dtype, "fromfunction")
    mapped: Callable[..., Any] = functools.partial(function, **kwargs)
    for axis in reversed(range(len(sizes))):
        mapped = vmap(mapped, tuple(0 if at == axis else None for at in range(len(sizes))))
    return mapped(*[iota(dtype, (size,), 0) for size in sizes])
