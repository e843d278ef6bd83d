"""Turns users' functions on pytrees into functions on flat lists of arrays, and into jaxprs."""

import inspect
import operator
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial, wraps
from typing import Any

from pullback.core.config import settings
from pullback.core.jaxpr import DebugInfo, Jaxpr
from pullback.core.pytree import PyTreeDef, keystr, tree_flatten, tree_flatten_with_path
from pullback.core.staging import stage
from pullback.core.tracing import Trace, Tracer, ambient
from pullback.core.types import ShapedArray, ShapeDtypeStruct
from pullback.core.values import Array, Value, as_array, is_array_like, typeof

Function = Callable[..., Any]

# Signatures remembered for one function. Beyond this the oldest is traced and compiled again when it returns.
MOST_SIGNATURES = 256


def name_of(function: Any) -> str:
    """Return what messages call a function."""
    while isinstance(function, partial):
        function = function.func
    return getattr(function, "__name__", None) or type(function).__name__


def check_callable(transformation: str, function: Any) -> None:
    """Raise unless `function` can be transformed."""
    if not callable(function):
        raise TypeError(
            f"{transformation}: Expected a callable value, got {function!r}. "
            "Pass the function, not its result."
        )


def like(function: Any) -> Callable[[Function], Any]:
    """Return a decorator that gives a transformed function the name and signature of the original."""
    return wraps(function, updated=("__dict__",) if inspect.isfunction(function) else ())


def leaf_paths(treedef: PyTreeDef) -> list[str]:
    """Return the path of each leaf, as text."""
    return [
        keystr(path) for path, _ in tree_flatten_with_path(treedef.unflatten(range(treedef.num_leaves)))[0]
    ]


class _WithoutContents(Tracer):
    """A `ShapeDtypeStruct` in a traced program, which can be looked at by `eval_shape` but never run."""

    __slots__ = ()

    def __init__(self, struct: ShapeDtypeStruct) -> None:
        self._trace, self.aval = Trace(), typeof(struct)

    def escape_error(self) -> Exception:
        return TypeError(f"A ShapeDtypeStruct of {self.aval} has no contents to compute with. Pass an array.")


def as_arrays(leaves: Iterable[Any], describe: Callable[[int], str]) -> list[Array]:
    """Return the leaves as arrays. `describe(position)` names one that is none in the error."""
    arrays: list[Any] = []
    for leaf in leaves:
        if not isinstance(leaf, Value):
            if type(leaf) is ShapeDtypeStruct and ambient.trace is not ambient.eager:
                leaf = _WithoutContents(leaf)
            elif not is_array_like(leaf):
                kind = f"dtype {leaf.dtype}" if hasattr(leaf, "dtype") else f"type {type(leaf).__name__}"
                raise TypeError(
                    f"{describe(len(arrays))} has the {kind}, which is not a valid JAX type. Only arrays, "
                    "scalars and pytrees of them can be traced; close over other values or make them "
                    "static, as with static_argnums of jit. jax.tree_util.register_dataclass makes a class "
                    "a pytree."
                )
            leaf = as_array(leaf)
        arrays.append(leaf)
    return arrays


def abstract_value(x: Any) -> ShapedArray:
    """Return the type of an array, or of any object with a shape and a dtype."""
    if isinstance(x, ShapedArray):
        return x
    if not isinstance(x, Value) and hasattr(x, "shape") and hasattr(x, "dtype"):
        return typeof(ShapeDtypeStruct(x.shape, x.dtype, weak_type=getattr(x, "weak_type", False)))
    return typeof(x)


def flatten_arrays(tree: Any, what: str) -> tuple[list[Array], PyTreeDef]:
    """Return the leaves of `tree` as arrays, and its structure. `what` names the tree in errors."""
    leaves, treedef = tree_flatten(tree)
    return as_arrays(leaves, lambda position: what + leaf_paths(treedef)[position]), treedef


class FlatFunction:
    """A function as one from the leaves of its arguments to those of its result, whose structure it keeps."""

    out_tree: PyTreeDef
    aux: Any

    def __init__(self, function: Function, in_tree: PyTreeDef, has_aux: bool = False, name: str = "") -> None:
        self.function, self.in_tree, self.has_aux = function, in_tree, has_aux
        self.name = name or name_of(function)

    def __call__(self, *leaves: Any) -> list[Array]:
        result = self.function(*self.in_tree.unflatten(leaves))
        if self.has_aux:
            if not isinstance(result, tuple | list) or len(result) != 2:
                found = result.aval if isinstance(result, Value) else type(result).__name__
                raise TypeError(
                    f"With has_aux=True, {self.name} must return a pair (result, aux), but it "
                    f"returned {found}. Return a pair, or leave has_aux out."
                )
            result, self.aux = result
        arrays, self.out_tree = flatten_arrays(result, f"The result of {self.name}")
        return arrays


def as_positions(numbers: int | Iterable[int] | None) -> tuple[int, ...]:
    """Return one argument number, several or none as a tuple."""
    if numbers is None:
        return ()
    return (
        tuple(map(operator.index, numbers)) if isinstance(numbers, Iterable) else (operator.index(numbers),)
    )


def with_others_fixed(
    function: Function, positions: Sequence[int], args: Sequence[Any], kwargs: dict[str, Any]
) -> Function:
    """Return the function of the arguments at `positions` alone."""

    def narrowed(*chosen: Any) -> Any:
        complete = list(args)
        for position, value in zip(positions, chosen, strict=True):
            complete[position] = value
        return function(*complete, **kwargs)

    narrowed.__name__ = name_of(function)
    return narrowed


def parameter_names(function: Any) -> list[str]:
    """Return the names of the parameters that can be given by position, if they can be found."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def argument_names(function: Any, in_tree: PyTreeDef) -> list[str]:
    """Return a name for each leaf of the pair of positional and keyword arguments."""
    positional, by_keyword = in_tree.children()
    known = parameter_names(function)
    names = [
        (known[at] if at < len(known) else f"args[{at}]") + path
        for at, argument in enumerate(positional.children())
        for path in leaf_paths(argument)
    ]
    keywords = by_keyword.unflatten(range(by_keyword.num_leaves))
    return names + [
        key + path for key, tree in keywords.items() for path in leaf_paths(tree_flatten(tree)[1])
    ]


def call_plainly(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call `function`."""
    return function(*args, **kwargs)


Traced = tuple[Jaxpr, PyTreeDef]
_traced: weakref.WeakKeyDictionary[Any, dict[Hashable, Traced]] = weakref.WeakKeyDictionary()


def trace_function(
    transformation: str,
    function: Function,
    in_tree: PyTreeDef,
    avals: Sequence[ShapedArray],
    call: Function = call_plainly,
) -> Traced:
    """Return the jaxpr of `call(function, args, kwargs)` and the structure of its result.

    `in_tree` is the structure of `(args, kwargs)`. A function is traced once for each signature and lives no
    longer for it. The jaxpr's consts may be tracers.
    """
    try:
        kind = hash(call), call
        signatures, reference = _traced.setdefault(function, {}), weakref.ref(function)
    except TypeError:  # It cannot be hashed or weakly referred to.
        kind, signatures, reference = None, {}, lambda: function  # type: ignore[assignment]
    key = (settings.trace_key, ambient.axes, ambient.fold_constants, kind, in_tree, *avals)
    if (traced := signatures.get(key)) is None:
        flat = FlatFunction(partial(call, function), in_tree, name=name_of(function))
        debug_info = DebugInfo(
            transformation, name_of(function), lambda: argument_names(reference(), in_tree)
        )
        traced = stage(flat, avals, debug_info), flat.out_tree
        if not any(isinstance(const, Tracer) for const in traced[0].consts):
            remember(signatures, key, traced)
    return traced


def remember(signatures: dict[Hashable, Any], key: Hashable, value: Any) -> None:
    """Add an entry to a function's bounded table of signatures."""
    if len(signatures) >= MOST_SIGNATURES:
        signatures.pop(next(iter(signatures)), None)
    signatures[key] = value


def forget_traces(function: Function | None = None) -> None:
    """Forget the jaxprs of one function or of all, and with them the code compiled from them."""
    for known in list(_traced):
        if function is None or known is function:
            _traced.pop(known, None)
