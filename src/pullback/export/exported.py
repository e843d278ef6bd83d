"""`Exported`: a function that is only a program and its types, and so can be stored and called anywhere."""

from __future__ import annotations

import operator
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

from pullback.core import dtypes
from pullback.core.config import override, settings
from pullback.core.jaxpr import Jaxpr, jaxpr_as_fun, per_jaxpr, subjaxprs
from pullback.core.lists import cut
from pullback.core.pytree import tree_flatten
from pullback.core.shape_specs import Argument
from pullback.core.staging import stage
from pullback.core.tracing import ambient, ambient_set
from pullback.core.types import ShapedArray
from pullback.core.values import Array, as_array, constant, to_user
from pullback.export.container import VERSION
from pullback.export.contents import (
    MOST_VJPS,
    ArgumentPath,
    Contents,
    from_bytes,
    has_wide_types,
    to_bytes,
    vjp_types,
)
from pullback.export.kinds import LARGEST_SIZE
from pullback.export.reader import MISFITS, is_too_large
from pullback.export.stripping import strip
from pullback.primitives.elementwise import convert
from pullback.runtime.executable import Binding, Executable, checked_executable, executable_of
from pullback.transforms.arguments import as_arrays, remember
from pullback.transforms.calls import jit_p
from pullback.transforms.custom_vjp import custom_vjp
from pullback.transforms.derivatives import vjp
from pullback.transforms.polymorphism import binding, polymorphic_call_p

# The dtypes that a Python scalar stands for, whichever `jax_enable_x64` would give it.
_DEFAULT_DTYPES = {
    int: (dtypes.INT32, dtypes.INT64),
    float: (dtypes.FLOAT32, dtypes.FLOAT64),
    complex: (dtypes.COMPLEX64, dtypes.COMPLEX128),
}


@dataclass(frozen=True, repr=False)
class DisabledSafetyCheck:
    """Names one of JAX's checks of an export. With one platform and no custom calls, none ever fails."""

    _impl: str

    @classmethod
    def platform(cls) -> DisabledSafetyCheck:
        """Return the check that a function runs on a platform that it was exported for."""
        return cls("platform")

    @classmethod
    def custom_call(cls, target_name: str) -> DisabledSafetyCheck:
        """Return the check that a custom call of this name is a stable one."""
        return cls(f"custom_call:{target_name}")

    def is_custom_call(self) -> str | None:
        """Return the name of the custom call, if the check is about one."""
        kind, _, name = self._impl.partition(":")
        return name if kind == "custom_call" else None

    def __repr__(self) -> str:
        return self._impl


@per_jaxpr
def _computes_in_64_bits(jaxpr: Jaxpr) -> bool:
    results = [var.aval for eqn in jaxpr.eqns for var in eqn.outvars]
    own = has_wide_types([*jaxpr.in_avals, *jaxpr.out_avals, *results])
    return own or any(map(_computes_in_64_bits, subjaxprs(jaxpr)))


class Exported:
    """A function for arguments of fixed structure and dtypes, whose shapes may be symbolic.

    `export` and `deserialize` make one. `in_tree` is the structure of `(args, kwargs)`, without static ones.
    """

    platforms = ("cpu",)
    nr_devices = 1
    calling_convention_version = VERSION
    ordered_effects = unordered_effects = ()

    def __init__(self, contents: Contents, original: Jaxpr | None = None) -> None:
        self._contents = contents
        stripped, lost_rules = contents.functions[0]
        # The program as it was traced has its custom rules, which last only as long as this process.
        self._jaxpr = original if lost_rules and original is not None else stripped
        self._needs_stored_vjp = lost_rules and original is None
        self.fun_name, self.in_tree, self.out_tree = contents.name, contents.in_tree, contents.out_tree
        self.in_avals, self.out_avals = tuple(stripped.in_avals), tuple(stripped.out_avals)
        self.disabled_safety_checks = tuple(map(DisabledSafetyCheck, contents.disabled_checks))
        self._needs_x64 = contents.x64 and _computes_in_64_bits(stripped)
        self._bindings: dict[Hashable, Binding] = {}
        self._executables: dict[Hashable, Executable] = {}

    def __repr__(self) -> str:
        return f"Exported(fun_name={self.fun_name}, in_avals={self.in_avals}, out_avals={self.out_avals})"

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Run the function. One compilation serves all sizes, and the call can be transformed."""
        if self._needs_x64 and not settings.enable_x64:
            raise ValueError(
                f"{self.fun_name} was exported with 64-bit types, which are now switched off. Call "
                'jax.config.update("jax_enable_x64", True) first, or call it within `with jax.enable_x64():`.'
            )
        leaves, in_tree = tree_flatten((args, kwargs))
        if in_tree != self.in_tree:
            raise ValueError(
                f"{self.fun_name}: the arguments must have the same pytree structure as when it was "
                f"exported: (args, kwargs) like {self.in_tree}, but they are {in_tree}. Pass each as it was "
                "passed then, and leave out the static ones."
            )
        for at, leaf in enumerate(leaves):
            if (dtype := self.in_avals[at].dtype) in _DEFAULT_DTYPES.get(type(leaf), ()):
                leaves[at] = constant(leaf, dtype, True)
        arrays = as_arrays(leaves, lambda at: f"{ArgumentPath(in_tree, at)} of {self.fun_name}")
        if self._needs_stored_vjp and ambient.trace is not ambient.eager:
            return self.out_tree.unflatten(self._opaque(*arrays))
        return self.out_tree.unflatten(map(to_user, self._run(*arrays)))

    def _run(self, *arrays: Array) -> Sequence[Array]:
        avals = tuple([array.aval for array in arrays])
        if (sizes := self._bindings.get(avals)) is None:
            remember(self._bindings, avals, sizes := self._fitted(avals))
        if ambient.trace is not ambient.eager or settings.is_checked:  # The cached code has no checks.
            if sizes:
                return polymorphic_call_p.bind(*arrays, jaxpr=self._jaxpr, name=self.fun_name, sizes=sizes)  # type: ignore[no-any-return]
            return jit_p.bind(*arrays, jaxpr=self._jaxpr, name=self.fun_name)  # type: ignore[no-any-return]
        if (executable := self._executables.get(avals)) is None:
            executable = checked_executable(self._jaxpr, sizes) if sizes else executable_of(self._jaxpr)
            remember(self._executables, avals, executable)
        return executable(*arrays)

    def _fitted(self, avals: Sequence[ShapedArray]) -> Binding:
        """Check the types of the arguments, and return the values of the symbols."""
        arguments = []
        for at, (expected, aval) in enumerate(zip(self.in_avals, avals, strict=True)):
            path = ArgumentPath(self.in_tree, at)
            if aval.dtype is not expected.dtype:
                raise ValueError(
                    f"{self.fun_name}: Dtype mismatch for {path}: it was exported for {expected}, but is "
                    f"{aval}. Convert it with astype."
                )
            arguments.append(Argument(path, expected.shape, aval.shape))
        sizes = binding(self.fun_name, arguments, self._contents.scope)
        values = {symbol.name: value for symbol, value in sizes}
        for shape in self._contents.bounded_shapes:
            if is_too_large(shape, values):
                raise ValueError(
                    f"{self.fun_name}: with {values}, it would need an array of the shape {shape}, which has "
                    f"more than {LARGEST_SIZE} elements. Pass smaller arguments."
                )
        return sizes

    @cached_property
    def _opaque(self) -> Any:
        """The flat function that is differentiated by its stored VJP, never by its own equations."""

        def run(*arrays: Array) -> list[Array]:
            return list(self._run(*arrays))

        def forward(*arrays: Array) -> Any:
            self.vjp()  # This raises if there is none.
            return self._opaque(*arrays), arrays

        run.__name__ = self.fun_name
        function = custom_vjp(run)
        function.defvjp(forward, lambda arrays, cotangents: self.vjp().call(*arrays, *cotangents))
        return function

    def has_vjp(self) -> bool:
        """Tell whether the function has all that differentiating it needs."""
        return not self._needs_stored_vjp or len(self._contents.functions) > 1

    def vjp(self) -> Exported:
        """Return the function from the arguments' leaves and the results' cotangents to the arguments'."""
        if not self.has_vjp():
            raise ValueError(
                f"No VJP is available for {self.fun_name}: it has custom derivative rules, which are Python "
                "and were not stored. Serialize the function again with a vjp_order that is at least the "
                "number of times that it will be differentiated."
            )
        return self._vjp

    @cached_property
    def _vjp(self) -> Exported:
        in_avals, out_avals = vjp_types(self._jaxpr)
        contents = self._contents._replace(
            name=f"the VJP of {self.fun_name}",
            in_tree=tree_flatten((tuple(in_avals), {}))[1],
            out_tree=tree_flatten(tuple(out_avals))[1],
            functions=self._contents.functions[1:],
        )
        if self._needs_stored_vjp:
            return Exported(contents)

        def pull(*args: Array) -> list[Array]:
            primals, cotangents = cut(args, len(out_avals))
            results = vjp(jaxpr_as_fun(self._jaxpr), *primals)[1](cotangents)
            return [convert(as_array(x), aval.dtype, aval.weak_type) for x, aval in zip(results, out_avals)]

        with override("enable_x64", contents.x64), ambient_set(fold_constants=False):
            jaxpr = stage(pull, in_avals)
            return Exported(contents._replace(functions=(strip(contents.name, jaxpr),)), jaxpr)

    def serialize(self, vjp_order: int = 0) -> bytearray:
        """Return the function as bytes for `deserialize`.

        A function with custom derivative rules can afterwards be differentiated `vjp_order` times, in reverse
        mode. Any other can be differentiated freely, and no VJP is stored for it.
        """
        if not 0 <= operator.index(vjp_order) <= MOST_VJPS:
            raise ValueError(f"serialize: vjp_order must lie between 0 and {MOST_VJPS}, but is {vjp_order}.")
        chain = [self]
        while len(chain) <= vjp_order and chain[-1]._contents.functions[0].lost_rules:
            chain.append(chain[-1].vjp())
        try:
            blob = to_bytes(self._contents._replace(functions=tuple(x._contents.functions[0] for x in chain)))
            from_bytes(memoryview(blob))  # A file that would not open must fail while the source is at hand.
        except MISFITS as error:
            raise ValueError(f"serialize: {self.fun_name} cannot be stored: {_sentence(error)}") from None
        return blob

    def in_shardings_jax(self, mesh: object) -> tuple[None, ...]:
        """Return None for each argument, since nothing is split among devices."""
        return (None,) * len(self.in_avals)

    def out_shardings_jax(self, mesh: object) -> tuple[None, ...]:
        """Return None for each result, since nothing is split among devices."""
        return (None,) * len(self.out_avals)

    def mlir_module(self) -> NoReturn:
        """Raise, since pullback makes no MLIR."""
        raise NotImplementedError(
            "Exported.mlir_module: pullback makes no MLIR. jax.make_jaxpr(exported.call) shows the program."
        )

    mlir_module_serialized = property(mlir_module)


def _sentence(error: Exception) -> str:
    return f"{str(error).rstrip('.')}."


def deserialize(blob: bytes | bytearray | memoryview) -> Exported:
    """Return the function that `Exported.serialize` stored. A file cannot name Python to import or run."""
    try:
        view = memoryview(blob).cast("B")
    except TypeError:
        raise TypeError(
            f"deserialize takes bytes, but got {type(blob).__name__}. Read the file with Path.read_bytes."
        ) from None
    try:
        return Exported(from_bytes(view))
    except MISFITS as error:
        raise ValueError(f"deserialize: the file cannot be loaded: {_sentence(error)}") from error.__cause__
