"""The steps of `jit` one at a time: tracing, lowering to the loop IR, and compiling."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from pullback.compiler.printing import STAGES, captured
from pullback.core.dtypes import DType
from pullback.core.errors import JaxRuntimeError
from pullback.core.jaxpr import Jaxpr
from pullback.core.pytree import PyTreeDef, tree_flatten, tree_map
from pullback.core.staging import hoist_tracers
from pullback.core.substitution import unknowns_of
from pullback.core.tracing import Tracer
from pullback.core.types import Shape, ShapedArray, ShapeDtypeStruct
from pullback.core.values import Array, to_user
from pullback.runtime.executable import Code, executable_of
from pullback.runtime.gpu import GpuCode
from pullback.transforms.arguments import as_arrays, leaf_paths
from pullback.transforms.calls import jit_p

CompilerOptions = dict[str, str | bool]


def shapes_of(treedef: PyTreeDef, avals: Sequence[ShapedArray]) -> Any:
    """Return the tree of `ShapeDtypeStruct`s with these types."""
    return treedef.unflatten(
        ShapeDtypeStruct(aval.shape, aval.dtype, weak_type=aval.weak_type) for aval in avals
    )


@dataclass(frozen=True)
class ArgInfo:
    """The type of one leaf of the arguments, and whether the caller gives it up."""

    _aval: ShapedArray
    donated: bool

    @property
    def shape(self) -> Shape:
        return self._aval.shape

    @property
    def dtype(self) -> DType:
        return self._aval.dtype


class _Stage:
    """`args_info` is the pair of positional and keyword arguments, without the static ones."""

    def __init__(
        self, fun_name: str, jaxpr: Jaxpr, args_info: Any, out_tree: PyTreeDef, on_gpu: bool
    ) -> None:
        self._on_gpu = on_gpu
        self.fun_name, self.jaxpr, self.args_info, self.out_tree = fun_name, jaxpr, args_info, out_tree
        self._infos, self.in_tree = tree_flatten(args_info)

    @property
    def in_avals(self) -> Any:
        return tree_map(lambda info: info._aval, self.args_info)

    @property
    def out_info(self) -> Any:
        return shapes_of(self.out_tree, self.jaxpr.out_avals)

    @property
    def donate_argnums(self) -> tuple[int, ...]:
        return tuple([position for position, info in enumerate(self._infos) if info.donated])

    def _arrays(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Array]:
        leaves, in_tree = tree_flatten((args, kwargs))
        if in_tree != self.in_tree:
            raise TypeError(
                f"Function compiled with input pytree does not match the input pytree it was called with: "
                f"{self.fun_name} takes (args, kwargs) like {self.in_tree}, but was given {in_tree}. "
                "Pass each argument as it was passed for tracing, and leave out the static ones."
            )

        def describe(position: int) -> str:
            path = leaf_paths(in_tree)[position]
            return f"{'args' if path.startswith('[0]') else 'kwargs'}{path[3:]} of {self.fun_name}"

        arrays = as_arrays(leaves, describe)
        for position, (array, info) in enumerate(zip(arrays, self._infos, strict=True)):
            if not array.aval.matches(info._aval):
                raise TypeError(
                    "Argument types differ from the types for which this computation was compiled: "
                    f"{describe(position)} was {info._aval} and is now {array.aval}. Convert it, or call the "
                    "jitted function, which compiles for each type that it meets."
                )
        return arrays

    def _text(self, stage: str) -> str:
        if stage not in STAGES:
            raise ValueError(f"as_text: pullback has no dialect {stage!r}. Choose among {', '.join(STAGES)}.")
        with captured(stage) as texts:  # The caches keep only machine code, so this compiles again.
            if self._on_gpu:
                GpuCode(self.jaxpr)
            else:
                Code(self.jaxpr, unknowns_of(self.jaxpr))
        return "\n".join(texts)

    def cost_analysis(self) -> None:
        """Return None, by which JAX's interface says that the compiler gives no estimate."""


class Compiled(_Stage):
    """Machine code for one signature. Call it without the static arguments."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        executable_of(self.jaxpr, self._on_gpu)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        arrays = self._arrays(args, kwargs)
        if any(isinstance(array, Tracer) for array in arrays):
            raise TypeError(
                "Cannot apply JAX transformations to a function lowered and compiled for a particular "
                f"signature. Transform the jitted {self.fun_name} instead."
            )
        return self.out_tree.unflatten(map(to_user, executable_of(self.jaxpr, self._on_gpu)(*arrays)))

    def as_text(self, dialect: str | None = None) -> str:
        """Return the loops as they run, or another of the stages that `PULLBACK_PRINT` knows."""
        return self._text(dialect or "scheduled")


class Lowered(_Stage):
    """A program that closes over no traced value, and so can be compiled."""

    def as_text(self, dialect: str | None = None, *, debug_info: bool = False) -> str:
        """Return the loop IR before any pass, for the GPU its PTX, or a stage that `PULLBACK_PRINT` knows."""
        return self._text(dialect or ("assembly" if self._on_gpu else "graph"))

    def compile(self, compiler_options: CompilerOptions | None = None) -> Compiled:
        """Return the machine code, which calls of the jitted function share."""
        if compiler_options:
            raise JaxRuntimeError(
                f"compile: No such compile option: {', '.join(map(repr, compiler_options))}. "
                "pullback takes none of XLA's options; leave them out."
            )
        return Compiled(self.fun_name, self.jaxpr, self.args_info, self.out_tree, self._on_gpu)


class Traced(_Stage):
    """A function's jaxpr for one signature. It can be called, without static arguments, and transformed."""

    @property
    def out_avals(self) -> Any:
        return self.out_tree.unflatten(self.jaxpr.out_avals)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        jaxpr, tracers = hoist_tracers(self.jaxpr)
        results = jit_p.bind(*tracers, *self._arrays(args, kwargs), jaxpr=jaxpr, name=self.fun_name)
        return self.out_tree.unflatten(map(to_user, results))

    def lower(self, *, lowering_platforms: Sequence[str] | None = None) -> Lowered:
        """Return the program, ready to be shown or compiled."""
        platforms = {"cuda" if each == "gpu" else each for each in lowering_platforms or ()}
        if len(platforms) > 1 or platforms - {"cpu", "cuda"}:
            raise ValueError(
                f"lower: lowering_platforms is {lowering_platforms}. Name either 'cpu' or 'cuda'."
            )
        if tracers := hoist_tracers(self.jaxpr)[1]:
            raise TypeError(
                f"lower: {self.fun_name} closes over a traced value of type {tracers[0].aval}, which "
                "cannot be compiled in. Pass the value as an argument."
            )
        on_gpu = "cuda" in platforms if platforms else self._on_gpu
        return Lowered(self.fun_name, self.jaxpr, self.args_info, self.out_tree, on_gpu)


@runtime_checkable
class Wrapped(Protocol):
    """What `jit` returns."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...
    def trace(self, /, *args: Any, **kwargs: Any) -> Traced: ...
    def lower(self, /, *args: Any, **kwargs: Any) -> Lowered: ...
