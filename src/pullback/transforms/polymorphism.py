"""Functions that are traced and compiled once for all sizes."""

from collections.abc import Sequence
from typing import Any

from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.core.dimensions import Size, is_symbolic, symbols_in
from pullback.core.dtypes import requested_dtype
from pullback.core.errors import InconclusiveDimensionOperation
from pullback.core.primitive import BatchAxis
from pullback.core.pytree import PyTreeDef, broadcast_prefix, tree_flatten
from pullback.core.shape_specs import Argument, SymbolicScope, solve
from pullback.core.staging import StagingTrace, stage
from pullback.core.substitution import jaxpr_at, substituted
from pullback.core.tracing import ambient
from pullback.core.types import ShapedArray, array_type
from pullback.core.values import Array
from pullback.runtime.executable import Binding, checked_executable
from pullback.runtime.platforms import wants_gpu
from pullback.transforms.arguments import (
    FlatFunction,
    Function,
    argument_names,
    check_callable,
    leaf_paths,
    name_of,
    parameter_names,
)
from pullback.transforms.batching import Dims
from pullback.transforms.calls import Call, Params, jit_p


def _by_name(sizes: Binding) -> tuple[tuple[str, Size], ...]:
    return tuple([(symbol.name, value) for symbol, value in sizes])


class PolymorphicCall(Call):
    """Runs `jaxpr` with its symbols bound as `sizes` says.

    Its transformations work on the symbolic program, so they too compile once. In a program that is being
    staged it becomes an ordinary call.
    """

    def result_type(self, *avals: ShapedArray, **params: Any) -> list[ShapedArray]:
        values, jaxpr = dict(_by_name(params["sizes"])), params["jaxpr"]
        return list(substituted(tuple(jaxpr.out_avals), values))

    def impl(self, *args: Array, **params: Any) -> Sequence[Array]:
        return checked_executable(params["jaxpr"], params["sizes"], wants_gpu(args))(*args)

    def _ordinary(self, params: Params) -> Params:
        return {"jaxpr": jaxpr_at(params["jaxpr"], _by_name(params["sizes"])), "name": params["name"]}

    def stage(self, trace: StagingTrace, args: Sequence[Any], params: Params) -> Any:
        return jit_p.bind(*args, **self._ordinary(params))

    def with_sizes(self, eqn: Any, values: Any) -> Params:
        return {"jaxpr": eqn.params["jaxpr"]}  # Its symbols are its own, whatever their names.

    def batch_programs(self, axis: BatchAxis, xs: Sequence[Array], dims: Dims, **params: Any) -> Any:
        if is_symbolic(axis.size):  # Its symbols might have the names of the program's.
            return jit_p.batch_programs(axis, xs, dims, **self._ordinary(params))
        return super().batch_programs(axis, xs, dims, **params)

    def lower(self, k: Builder, out: Any, *operands: Tensor, **params: Any) -> list[Tensor]:
        return k.inline(self._ordinary(params)["jaxpr"], operands)


polymorphic_call_p = PolymorphicCall("polymorphic_call")


def is_staging() -> bool:
    """Tell whether operations end up in a program, rather than being run."""
    trace = ambient.trace
    while hasattr(trace, "parent_trace"):
        trace = trace.parent_trace
    return trace is not ambient.eager


def binding(call: str, arguments: Sequence[Argument], scope: SymbolicScope) -> Binding:
    """Return the value of each symbol in the specified shapes, which the actual ones must fit."""
    values = solve(call, arguments, scope)
    symbols = {
        symbol.name: symbol for each in arguments for size in each.specified for symbol in symbols_in(size)
    }
    return tuple([(symbols[name], values[name]) for name in sorted(values)])


class Specification:
    """The `shapes` of a jitted function: for each parameter a string, None, or a pytree of such."""

    def __init__(self, fun: Function, shapes: Sequence[Any], constraints: Sequence[str]) -> None:
        self.fun, self.shapes, self.scope = fun, _checked("jit", shapes), SymbolicScope(constraints)
        self._arguments: dict[PyTreeDef, list[tuple[str, str | None]]] = {}

    def _texts(self, in_tree: PyTreeDef) -> list[tuple[str, str | None]]:
        """Return the name and the specification of each leaf of `(args, kwargs)`."""
        positional, by_keyword = in_tree.children()
        count, names = len(positional.children()), parameter_names(self.fun)
        if len(self.shapes) > max(count, len(names)):
            raise ValueError(
                f"jit: shapes has {len(self.shapes)} entries, but {name_of(self.fun)} was given {count} "
                "arguments. Give at most one entry for each."
            )
        by_name = dict(zip(names, self.shapes))
        _, keywords = by_keyword.node_data() or (dict, ())
        prefix = (*self.shapes, *[None] * count)[:count], {name: by_name.get(name) for name in keywords}
        try:
            texts = broadcast_prefix(prefix, in_tree, lambda node: node is None)
        except ValueError as error:
            raise ValueError(
                f"jit: shapes does not fit the arguments of {name_of(self.fun)}. {error}"
            ) from None
        return list(zip(argument_names(self.fun, in_tree), texts, strict=True))

    def applied(self, in_tree: PyTreeDef, avals: Sequence[ShapedArray]) -> tuple[list[ShapedArray], Binding]:
        """Return the symbolic types of arguments that have these, and the symbols' values."""
        if in_tree not in self._arguments:
            self._arguments[in_tree] = self._texts(in_tree)
        arguments, symbolic = [], list(avals)
        for position, (name, text) in enumerate(self._arguments[in_tree]):
            if text is not None:
                actual = avals[position].shape
                try:
                    shape = self.scope.shape(text, actual)
                except ValueError as error:
                    raise ValueError(f"{name_of(self.fun)}: for the argument {name}: {error}") from None
                arguments.append(Argument(name, shape, actual))
                symbolic[position] = avals[position].update(shape)
        return symbolic, binding(name_of(self.fun), arguments, self.scope)


def _checked(call: str, shapes: Sequence[Any]) -> Sequence[Any]:
    if not isinstance(shapes, list | tuple) or not all(
        isinstance(leaf, str) for leaf in tree_flatten(shapes)[0]
    ):
        raise TypeError(
            f"{call}: the shapes must be a list with a string, None or a pytree of such for each "
            f'argument, as in [None, "(n, 5)"], but got {shapes!r}.'
        )
    return shapes


def shapecheck(
    in_shapes: Sequence[Any], out_shape: Any, *, dtypes: Any = None, constraints: Sequence[str] = ()
) -> Function:
    """Return a decorator that proves, without running a function, that its result always has `out_shape`.

    Both are written as the `shapes` of `jit`. `dtypes` is one dtype or one for each argument, by default the
    float. The decorator raises `TypeError` if the shape is another, and otherwise returns the function.
    """
    scope = SymbolicScope(constraints)
    texts, in_tree = tree_flatten(tuple(_checked("shapecheck", in_shapes)))
    kinds = broadcast_prefix(
        tuple(dtypes) if isinstance(dtypes, list) else dtypes, in_tree, lambda node: node is None
    )
    avals = [
        array_type(scope.shape(text), requested_dtype(float if dtype is None else dtype, "shapecheck"))
        for text, dtype in zip(texts, kinds, strict=True)
    ]

    def check(fun: Function) -> Function:
        check_callable("shapecheck", fun)
        flat = FlatFunction(fun, in_tree)
        call = f"shapecheck: for arguments of the shapes {list(in_shapes)}, {name_of(fun)}"
        try:
            found = stage(flat, avals).out_avals
        except (TypeError, ValueError, IndexError, InconclusiveDimensionOperation) as error:
            raise TypeError(f"{call} has no result of one shape for all sizes. {error}") from error
        try:
            expected = broadcast_prefix(out_shape, flat.out_tree, lambda node: node is None)
        except ValueError as error:
            raise TypeError(
                f"{call} returns {flat.out_tree}, which {out_shape!r} does not describe. {error}"
            ) from None
        for path, text, aval in zip(leaf_paths(flat.out_tree), expected, found, strict=True):
            if text is not None and not scope.describes(text, aval.shape):
                raise TypeError(
                    f"{call} returns a result{path} of the shape {aval.shape}, not {text}. "
                    "Correct the function or the specification."
                )
        return fun

    return check
