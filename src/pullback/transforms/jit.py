"""`jit`: traces a function once for each signature, and calls the compiled code with little overhead."""

from __future__ import annotations

import inspect
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial, update_wrapper
from operator import itemgetter
from types import MethodType
from typing import Any, NamedTuple

import numpy as np

from pullback.core import dtypes
from pullback.core.config import settings
from pullback.core.jaxpr import Jaxpr, eval_jaxpr
from pullback.core.pytree import PyTreeDef, tree_flatten, tree_map
from pullback.core.staging import hoist_tracers
from pullback.core.tracebacks import hide_frames, hiding_frames
from pullback.core.tracing import NamedAxis, Tracer, ambient, ambient_set
from pullback.core.tree_codegen import specialised_flatten, specialised_unflatten
from pullback.core.types import ShapedArray
from pullback.core.values import Array, to_user
from pullback.runtime.checking.instrumenting import has_users_lines
from pullback.runtime.executable import Binding, checked_executable, executable_of, is_compiled
from pullback.runtime.platforms import is_gpu, is_gpu_default, wants_gpu
from pullback.transforms.arguments import (
    Function,
    abstract_value,
    argument_names,
    as_arrays,
    as_positions,
    call_plainly,
    check_callable,
    forget_traces,
    like,
    name_of,
    remember,
    trace_function,
)
from pullback.transforms.calls import jit_p
from pullback.transforms.placement import placed
from pullback.transforms.polymorphism import (
    Specification,
    is_staging,
    polymorphic_call_p,
)
from pullback.transforms.recompilation import log_reason
from pullback.transforms.stages import ArgInfo, Lowered, Traced, shapes_of

# What a specialised call returns for arguments of another signature.
_MISS = object()
# Generating a specialised call costs as much as a hundred general ones, so it waits for this many.
_CALLS_BEFORE_SPECIALISING = 2


class _Statics(NamedTuple):
    """The static arguments of a call, as (position or name, kind, value). Calling it puts them back."""

    entries: tuple[tuple[int | str, Hashable, Any], ...]

    def __call__(self, function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        args = list(args)
        for place, _, value in self.entries:
            (kwargs if isinstance(place, str) else args)[place] = value  # type: ignore[index]
        return function(*args, **kwargs)


def _exact_kind(value: Any) -> type | tuple[object, ...]:
    """Return what tells apart equal static values that compute differently: 1 and True, 0.0 and -0.0."""
    if isinstance(value, float | complex | np.inexact):
        return type(value), repr(value)
    return (type(value), *map(_exact_kind, value)) if isinstance(value, tuple) else type(value)


class Signature(NamedTuple):
    """The arguments of a call, taken apart."""

    leaves: list[Any]
    in_tree: PyTreeDef
    call: Any


def _numbers_and_names(
    fun: Function, numbers: Any, names: Any, role: str
) -> tuple[tuple[int, ...], frozenset[str]]:
    """Return the positions and the names of some arguments. Either may be inferred from the other."""
    positions = as_positions(numbers)
    keywords = frozenset([names] if isinstance(names, str) else names or ())
    if not positions and not keywords:
        return positions, keywords
    try:
        parameters = list(inspect.signature(fun).parameters.values())
    except (TypeError, ValueError):
        return positions, keywords
    kinds = {parameter.kind for parameter in parameters}
    positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    if inspect.Parameter.VAR_POSITIONAL not in kinds and not all(
        -len(positional) <= position < len(positional) for position in positions
    ):
        raise ValueError(
            f"jit: {role}_argnums={positions}, but {name_of(fun)} accepts only {len(positional)} positional "
            "arguments."
        )
    if inspect.Parameter.VAR_KEYWORD not in kinds and (
        absent := keywords - {each.name for each in parameters}
    ):
        raise ValueError(f"jit: {role}_argnames has {sorted(absent)}, which {name_of(fun)} does not take.")
    if numbers is None:
        positions = tuple(at for at, each in enumerate(positional) if each.name in keywords)
    if names is None:
        keywords = frozenset(each.name for at, each in enumerate(positional) if at in positions)
    return positions, keywords


class Tracing:
    """A function together with which of its arguments are static."""

    # Whether it runs on the GPU, unless that is left to its arguments and the settings.
    on_gpu: bool | None = None

    def __init__(
        self,
        name: str,
        fun: Function,
        static_argnums: Any = None,
        static_argnames: Any = None,
        by_identity: bool = False,
        specification: Specification | None = None,
    ) -> None:
        check_callable(name, fun)
        # With `by_identity`, a static argument that has no hash is accepted, and the function is traced anew.
        self.name, self.fun, self.by_identity, self.specification = name, fun, by_identity, specification
        self.positions, self.keywords = _numbers_and_names(fun, static_argnums, static_argnames, "static")

    def static_places(self, args: Sequence[Any], kwargs: dict[str, Any]) -> list[int | str]:
        """Return the positions and then the names of the static arguments that a call has."""
        positions = sorted({at % len(args) for at in self.positions if -len(args) <= at < len(args)})
        return [*positions, *sorted(self.keywords.intersection(kwargs))]

    def signature(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Signature:
        """Take the arguments apart."""
        if not self.positions and not self.keywords:
            return Signature(*tree_flatten((args, kwargs)), call_plainly)
        args, kwargs, entries = list(args), dict(kwargs), []
        for place in self.static_places(args, kwargs):
            holder: Any = kwargs if isinstance(place, str) else args
            value, holder[place] = holder[place], None
            try:
                hash(value)
            except TypeError as error:
                if self.by_identity:
                    entries.append((place, _exact_kind(value), value))
                    continue
                raise ValueError(
                    f"Non-hashable static arguments are not supported: argument {place!r} of "
                    f"{name_of(self.fun)} has the type {type(value).__name__}. Static arguments are keys of "
                    "the compilation cache, so pass a tuple or another hashable value, or do not make this "
                    "argument static."
                ) from error
            entries.append((place, _exact_kind(value), value))
        return Signature(*tree_flatten((tuple(args), kwargs)), _Statics(tuple(entries)))

    def arrays(self, signature: Signature) -> list[Array]:
        """Return the leaves as arrays."""

        def describe(at: int) -> str:
            return f"The argument {argument_names(self.fun, signature.in_tree)[at]} of {name_of(self.fun)}"

        return as_arrays(signature.leaves, describe)

    def trace(self, signature: Signature, avals: Sequence[ShapedArray]) -> tuple[Jaxpr, PyTreeDef]:
        """Return the function's jaxpr and the structure of its result."""
        return trace_function(self.name, self.fun, signature.in_tree, avals, signature.call)

    def generalised(
        self, signature: Signature, avals: list[ShapedArray]
    ) -> tuple[list[ShapedArray], Binding]:
        """Return the types to trace with, and the values of their symbols."""
        if self.specification is None:
            return avals, ()
        symbolic, sizes = self.specification.applied(signature.in_tree, avals)
        # An enclosing program is compiled for its own sizes, which make better code.
        return (avals, ()) if is_staging() else (symbolic, sizes)

    def trace_abstractly(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Jaxpr, PyTreeDef]:
        """Like `trace`, for arguments that may be anything with a shape and a dtype."""
        signature = self.signature(args, kwargs)
        avals = list(map(abstract_value, signature.leaves))
        self.generalised(signature, avals)  # The arguments must fit a specification here too.
        return self.trace(signature, avals)


class _Entry:
    """The compiled code for one signature."""

    def __init__(self, jaxpr: Jaxpr, out_tree: PyTreeDef, sizes: Binding, on_gpu: bool) -> None:
        self.executable = checked_executable(jaxpr, sizes, on_gpu) if sizes else executable_of(jaxpr, on_gpu)
        self.out_tree, self.calls = out_tree, 0
        # A specialised call neither converts its results nor looks where its arguments were placed.
        has_float0 = any(aval.dtype is dtypes.float0 for aval in jaxpr.out_avals)
        self.is_general = has_float0 or on_gpu or is_gpu_default()
        self.specialised: Callable[[Any], Any] = _never


def _never(arguments: Any) -> Any:
    return _MISS


def _picker(places: Sequence[int]) -> Callable[[Any], Any]:
    return itemgetter(*places) if len(places) > 1 else lambda items: tuple([items[at] for at in places])


def _specialise(
    tracing: Tracing, entry: _Entry, args: Sequence[Any], kwargs: dict[str, Any]
) -> Callable[[Any], Any]:
    """Return a function of `(args, kwargs)` that serves just the signature of these."""
    marked: Any = list(args), dict(kwargs)
    places = tracing.static_places(args, kwargs)
    expected = tuple([marked[isinstance(place, str)][place] for place in places])
    for place in places:
        marked[isinstance(place, str)][place] = _MISS
    leaves, treedef = tree_flatten((tuple(marked[0]), marked[1]))
    flatten, unflatten = specialised_flatten(treedef), specialised_unflatten(entry.out_tree)
    run, trace_key = entry.executable.native, settings.trace_key
    if places:
        statics = _picker([at for at, leaf in enumerate(leaves) if leaf is _MISS])
        dynamics = _picker([at for at, leaf in enumerate(leaves) if leaf is not _MISS])
        flatten_all, types = flatten, list(map(_exact_kind, expected))
        kind = type if all(isinstance(each, type) for each in types) else _exact_kind

        def flatten(arguments: Any) -> Any:
            if (leaves := flatten_all(arguments)) is not None:
                found = statics(leaves)
                if list(map(kind, found)) == types and found == expected:
                    return dynamics(leaves)
            return None

    def call(arguments: Any) -> Any:
        # The native code checks the type of each leaf, and returns None if one differs.
        if settings.trace_key is trace_key and (leaves := flatten(arguments)) is not None:
            if (results := run(*leaves)) is not None:
                return unflatten(results)
        return _MISS

    return call


_jitted: weakref.WeakSet[PjitFunction] = weakref.WeakSet()


class PjitFunction:
    """A jitted function. Libraries recognise one by the name of this class."""

    __slots__ = ("__dict__", "__weakref__", "_donated", "_entries", "_inline", "_recent", "_tracing")

    def __init__(self, tracing: Tracing, inline: bool, donated: frozenset[int | str] = frozenset()) -> None:
        update_wrapper(self, tracing.fun, updated=("__dict__",) if inspect.isfunction(tracing.fun) else ())
        self._tracing, self._inline, self._donated = tracing, inline, donated
        self._entries: dict[Hashable, _Entry] = {}
        self._recent: Callable[[Any], Any] = _never
        _jitted.add(self)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if ambient.trace is _EAGER and (result := self._recent((args, kwargs))) is not _MISS:
                return result
            tracing = self._tracing
            if settings.disable_jit:
                return tracing.fun(*args, **kwargs)
            signature = tracing.signature(args, kwargs)
            arrays = tracing.arrays(signature)
            avals = [array.aval for array in arrays]
            is_eager = ambient.trace is _EAGER
            on_gpu = is_eager and (wants_gpu(arrays) if tracing.on_gpu is None else tracing.on_gpu)
            key = (settings.trace_key, signature.call, signature.in_tree, on_gpu, *avals)
            if not is_eager or (entry := self._entries.get(key)) is None:
                avals, sizes = tracing.generalised(signature, avals)
                jaxpr, out_tree = tracing.trace(signature, avals)
                # The eager trace checks the library's own programs.
                is_librarys = settings.is_checked and not has_users_lines(jaxpr)
                if not is_eager or is_librarys or any(isinstance(const, Tracer) for const in jaxpr.consts):
                    return out_tree.unflatten(map(to_user, self._bind(jaxpr, arrays, sizes)))
                if settings.log_compiles and not is_compiled(jaxpr):
                    log_reason(tracing.fun, self._entries, key)
                entry = _Entry(jaxpr, out_tree, sizes, on_gpu)
                remember(self._entries, key, entry)
            results = entry.executable(*arrays)
            if entry.is_general:
                return entry.out_tree.unflatten(map(to_user, results))
            entry.calls += 1
            if entry.calls == _CALLS_BEFORE_SPECIALISING:
                entry.specialised = _specialise(tracing, entry, args, kwargs)
            self._recent = entry.specialised
            return entry.out_tree.unflatten(results)
        except Exception as error:
            hide_frames(error)
            raise

    def _bind(self, jaxpr: Jaxpr, arrays: Sequence[Array], sizes: Binding) -> Any:
        if self._inline and not sizes and hasattr(ambient.trace, "eqns"):
            return eval_jaxpr(jaxpr, jaxpr.consts, *arrays)
        jaxpr, tracers = hoist_tracers(jaxpr)
        call = partial(polymorphic_call_p.bind, sizes=sizes) if sizes else jit_p.bind
        return call(*tracers, *arrays, jaxpr=jaxpr, name=name_of(self._tracing.fun))

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @property
    def __signature__(self) -> inspect.Signature:
        # Without it, `__get__` makes `inspect.getfullargspec` take this for a method written in C.
        return inspect.signature(self._tracing.fun)

    def __reduce__(self) -> Any:
        found: object = inspect.getmodule(self._tracing.fun)
        name = getattr(self, "__qualname__", "")
        for part in name.split("."):
            found = getattr(found, part, None)
        parts = self._tracing, self._inline, self._donated
        return name if found is self else (PjitFunction, parts)

    def __repr__(self) -> str:
        return f"<PjitFunction of {self._tracing.fun!r}>"

    @hiding_frames
    def trace(self, /, *args: Any, **kwargs: Any) -> Traced:
        """Return the program for arguments like these, which need only have shapes and dtypes."""
        jaxpr, out_tree = self._tracing.trace_abstractly(args, kwargs)
        static = self._tracing.static_places(args, kwargs)

        def info(argument: Any, *places: int | str) -> Any:
            is_donated = not self._donated.isdisjoint(places)
            return tree_map(lambda leaf: ArgInfo(abstract_value(leaf), is_donated), argument)

        args_info = (
            tuple([info(arg, at, at - len(args)) for at, arg in enumerate(args) if at not in static]),
            {name: info(arg, name) for name, arg in kwargs.items() if name not in static},
        )
        arrays = [x for x in tree_flatten((args, kwargs))[0] if isinstance(x, Array)]
        on_gpu = wants_gpu(arrays) if self._tracing.on_gpu is None else self._tracing.on_gpu
        return Traced(name_of(self._tracing.fun), jaxpr, args_info, out_tree, on_gpu)

    @hiding_frames
    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered:
        """Like `trace`, and ready to be shown or compiled."""
        return self.trace(*args, **kwargs).lower()

    @hiding_frames
    def eval_shape(self, /, *args: Any, **kwargs: Any) -> Any:
        """Return the shapes and dtypes of the result without computing it."""
        jaxpr, out_tree = self._tracing.trace_abstractly(args, kwargs)
        return shapes_of(out_tree, jaxpr.out_avals)

    def clear_cache(self) -> None:
        """Forget this function's traces and compiled code."""
        self._entries.clear()
        self._recent = _never
        forget_traces(self._tracing.fun)

    def _cache_size(self) -> int:
        return len(self._entries)


class _PlacingPjitFunction(PjitFunction):
    """A jitted function whose results report `out_shardings`."""

    __slots__ = ("out_shardings",)
    out_shardings: Any

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return placed("jit", super().__call__(*args, **kwargs), self.out_shardings)
        except Exception as error:
            hide_frames(error)
            raise


_EAGER = ambient.eager


def jit(
    fun: Function | None = None,
    /,
    *,
    in_shardings: Any = None,
    out_shardings: Any = None,
    static_argnums: int | Sequence[int] | None = None,
    static_argnames: str | Iterable[str] | None = None,
    donate_argnums: int | Sequence[int] | None = None,
    donate_argnames: str | Iterable[str] | None = None,
    keep_unused: bool = False,
    device: Any = None,
    backend: str | None = None,
    inline: bool = False,
    shapes: Sequence[Any] | None = None,
    constraints: Sequence[str] = (),
) -> Any:
    """Return `fun` compiled to machine code, anew for each combination of argument types and static values.

    With `shapes`, such as `[None, "(n, 5)"]`, one compilation serves all sizes of the named dimensions that
    obey `constraints`, such as `["n >= 2"]`. Donation is a permission that is not used: donated arrays stay
    valid. The arguments that place data change no value.
    """
    if fun is None:
        return partial(jit, **{name: value for name, value in locals().items() if name != "fun"})
    if constraints and shapes is None:
        raise ValueError(
            'jit: constraints are on the symbols of `shapes`, which is missing. Add it, as shapes=["(n,)"].'
        )
    specification = None if shapes is None else Specification(fun, shapes, constraints)
    tracing = Tracing("jit", fun, static_argnums, static_argnames, specification=specification)
    if platform := backend or getattr(device, "platform", None):
        tracing.on_gpu = is_gpu("jit", platform)
    donated, donated_names = _numbers_and_names(fun, donate_argnums, donate_argnames, "donate")
    if both := set(donated) & set(tracing.positions):
        raise ValueError(
            f"jit: the arguments {sorted(both)} are both static and donated. Choose one for each."
        )
    if not tree_flatten(out_shardings)[0]:
        return PjitFunction(tracing, inline, donated_names.union(donated))
    placing = _PlacingPjitFunction(tracing, inline, donated_names.union(donated))
    placing.out_shardings = out_shardings
    return placing


def clear_caches() -> None:
    """Forget all traces and compiled code that this process holds."""
    for function in list(_jitted):
        function.clear_cache()
    forget_traces()


def make_jaxpr(
    fun: Function,
    static_argnums: int | Iterable[int] = (),
    axis_env: Sequence[tuple[Hashable, int]] | None = None,
    return_shape: bool = False,
) -> Any:
    """Return the function that gives the jaxpr of `fun` for example arguments."""
    tracing = Tracing("make_jaxpr", fun, static_argnums, ())

    @like(fun)
    @hiding_frames
    def traced(*args: Any, **kwargs: Any) -> Any:
        with ambient_set(axes=(*ambient.axes, *[NamedAxis(*axis) for axis in axis_env or ()])):
            jaxpr, out_tree = tracing.trace_abstractly(args, kwargs)
        return (jaxpr, shapes_of(out_tree, jaxpr.out_avals)) if return_shape else jaxpr

    return traced


@hiding_frames
def eval_shape(fun: Function, /, *args: Any, **kwargs: Any) -> Any:
    """Return the shapes and dtypes of `fun(*args, **kwargs)` without computing it."""
    jaxpr, out_tree = Tracing("eval_shape", fun).trace_abstractly(args, kwargs)
    return shapes_of(out_tree, jaxpr.out_avals)
