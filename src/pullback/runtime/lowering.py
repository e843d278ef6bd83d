"""The walk from a jaxpr to a graph of the loop IR."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from numpy.typing import NDArray

from pullback.compiler.builder import Builder, Machine
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.errors import InconclusiveDimensionOperation
from pullback.core.jaxpr import Atom, Jaxpr, JaxprEqn, Literal, Var
from pullback.core.primitive import as_list
from pullback.core.pruning import dce_jaxpr
from pullback.core.staging import stage
from pullback.core.substitution import substituted
from pullback.core.tracing import Tracer, ambient, ambient_set
from pullback.core.types import ShapedArray, array_type
from pullback.core.values import Array, constant
from pullback.runtime.narrowing import narrowed


class Lowering(Builder):
    """Builds the graph of one program. Constant arrays become inputs, so that they stay out of its code."""

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.constants: dict[int, tuple[Tensor, Array]] = {}

    def new_input(self, aval: ShapedArray) -> Tensor:
        """Return a tensor that the caller fills."""
        return Tensor(self.root, aval.shape, dtypes.storage_dtype(aval.dtype))

    def _constant(self, array: Array) -> Tensor:
        if isinstance(array, Tracer):
            raise array.escape_error()
        contents = array._contents
        if array.size <= 1 or not any(contents.strides):
            return self.full(array.shape, contents.flat[0].item() if array.size else 0, array.dtype)
        if id(array) not in self.constants:
            self.constants[id(array)] = self.new_input(array.aval), array
        return self.constants[id(array)][0]

    def table(self, contents: NDArray[Any]) -> Tensor:
        return self._constant(constant(contents, dtypes.as_dtype(contents.dtype)))

    def inline(self, jaxpr: Jaxpr, operands: Sequence[Tensor]) -> list[Tensor]:
        jaxpr = narrowed(jaxpr)
        uses = Counter([atom for eqn in jaxpr.eqns for atom in eqn.invars if type(atom) is Var])
        uses.update([atom for atom in jaxpr.outvars if type(atom) is Var])
        tensors: dict[Var, Tensor] = {}

        def define(variables: Sequence[Var], values: Sequence[Tensor]) -> None:
            for var, tensor in zip(variables, values, strict=True):
                tensors[var] = tensor
                # A product joins an addition only if that is its one use, and happens as often as it would.
                if uses[var] != 1 or tensor.block is not self.block:
                    tensor.factors = None

        def read(atom: Atom) -> Tensor:
            return self._constant(atom.array) if isinstance(atom, Literal) else tensors[atom]

        define(jaxpr.all_invars, [*map(self._constant, jaxpr.consts), *operands])
        for eqn in jaxpr.eqns:
            define(eqn.outvars, self._equation(eqn, list(map(read, eqn.invars))))
        return list(map(read, jaxpr.outvars))

    def _equation(self, eqn: JaxprEqn, operands: list[Tensor]) -> Sequence[Tensor]:
        try:
            return self._natively(eqn, operands)
        except InconclusiveDimensionOperation:
            if not eqn.primitive.calls_library:
                raise

        def call(inputs: list[NDArray[Any]], outputs: list[NDArray[Any]], sizes: dict[str, int]) -> None:
            arrays = [Array(substituted(atom.aval, sizes), x.copy()) for atom, x in zip(eqn.invars, inputs)]
            params = {name: substituted(value, sizes) for name, value in eqn.params.items()}
            results = ambient.eager.call(eqn.primitive.bind, *arrays, **params)
            for output, result in zip(outputs, as_list(eqn.primitive, results), strict=True):
                output[...] = result._contents

        return self.call_host(call, operands, [var.aval for var in eqn.outvars], takes_sizes=True)

    def _natively(self, eqn: JaxprEqn, operands: list[Tensor]) -> Sequence[Tensor]:
        primitive, avals = eqn.primitive, [var.aval for var in eqn.outvars]
        if not eqn.effects and all(not aval.size or aval.dtype is dtypes.float0 for aval in avals):
            return [self.full(aval.shape, 0, aval.dtype) for aval in avals]
        if primitive.lower is not None:
            out = avals if primitive.multiple_results else avals[0]
            return as_list(primitive, primitive.lower(self, out, *operands, **eqn.params))
        if primitive.expand is None:
            raise primitive.missing("Translation rule", "mlir.register_lowering and mlir.lower_fun")
        expansion = partial(primitive.expand, **eqn.params)
        results = self._traced(
            lambda *xs: as_list(primitive, expansion(*xs)), [atom.aval for atom in eqn.invars], operands
        )
        # Later equations index the results as their recorded types say, so a user's slip must stop here.
        found = [array_type(x.shape, x.dtype) for x in results]
        if found != [array_type(aval.shape, dtypes.storage_dtype(aval.dtype)) for aval in avals]:
            raise TypeError(
                f"The lowering of {primitive} gives {', '.join(map(str, found))}, but its abstract "
                f"evaluation gave {', '.join(map(str, avals))}. Make the two agree."
            )
        return results

    def apply(self, function: Callable[..., Sequence[Any]], *operands: Tensor) -> list[Tensor]:
        return self._traced(function, [array_type(x.shape, x.dtype) for x in operands], operands)

    def _traced(
        self, function: Callable[..., Sequence[Any]], avals: Sequence[ShapedArray], operands: Sequence[Tensor]
    ) -> list[Tensor]:
        with ambient_set(fold_constants=False):
            jaxpr = stage(function, avals)
        return self.inline(dce_jaxpr(jaxpr, True, instantiate=True)[0], operands)
