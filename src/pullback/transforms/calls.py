"""Primitives that contain programs, and the plainest of them: the call of one."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.core.jaxpr import Jaxpr, JaxprEqn, jaxpr_as_fun, jaxprs_in
from pullback.core.lists import cut, interleave, partition
from pullback.core.primitive import BatchAxis, Effect, Primitive, builtin, no_effects
from pullback.core.pruning import dce_jaxpr
from pullback.core.types import ShapedArray
from pullback.core.values import Array
from pullback.runtime.executable import executable_of
from pullback.runtime.platforms import wants_gpu
from pullback.transforms.batching import NO_AXIS_NAME, Dims, batch_jaxpr
from pullback.transforms.forward import jvp_jaxpr, nonzero_flags, nonzeros, with_zeros
from pullback.transforms.guards import guarded_jaxpr, needs_guard
from pullback.transforms.partial_eval import PartialEvalTrace
from pullback.transforms.transposition import linear_flags, spread_cotangents, transpose_jaxpr

Params = dict[str, Any]


class HigherOrder(Primitive):
    """A primitive with jaxprs among its params, whose effects are theirs."""

    multiple_results = declares_varying = True
    # The programs may use the axis by name, whatever the operands are.
    always_batches = True

    def effects(self, params: Params) -> frozenset[Effect]:
        return no_effects.union(*[jaxpr.effects for jaxpr in jaxprs_in(params)])

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: Dims, **params: Any) -> tuple[Any, Any]:
        if axis.name is NO_AXIS_NAME and dims.count(None) == len(dims):
            outs = self.bind(*xs, **params)
            return outs, [None] * len(outs)
        return self.batch_programs(axis, xs, dims, **params)  # type: ignore[no-any-return]

    batch_programs: Any

    def check_operands(self, jaxpr: Jaxpr, avals: Sequence[ShapedArray]) -> None:
        """Raise unless the program takes arguments of these types."""
        if len(avals) != len(jaxpr.invars) or not all(map(ShapedArray.matches, avals, jaxpr.in_avals)):
            raise TypeError(f"{self.name}: the program takes {jaxpr.in_avals}, but was given {list(avals)}.")


def pruned(
    eqn: JaxprEqn, used_inputs: Sequence[bool], used_outputs: Sequence[bool], **changes: Any
) -> JaxprEqn:
    """Return the equation with fewer operands and results and other params, or itself if that is the same."""
    if all(used_inputs) and all(used_outputs) and all(eqn.params[key] == changes[key] for key in changes):
        return eqn
    return eqn.replace(
        invars=list(compress(eqn.invars, used_inputs)),
        outvars=list(compress(eqn.outvars, used_outputs)),
        params=eqn.params | changes,
    )


class Call(HigherOrder):
    """Runs `jaxpr` on the operands."""

    def result_type(self, *avals: ShapedArray, jaxpr: Jaxpr, **params: Any) -> list[ShapedArray]:
        self.check_operands(jaxpr, avals)
        return jaxpr.out_avals

    def impl(self, *args: Array, jaxpr: Jaxpr, **params: Any) -> Sequence[Array]:
        return jaxpr_as_fun(jaxpr)(*args)

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], *, jaxpr: Jaxpr, **params: Any) -> Any:
        differentiated, nonzero = jvp_jaxpr(jaxpr, nonzero_flags(tangents), False)
        results = self.bind(*primals, *nonzeros(tangents), jaxpr=differentiated, **params)
        outs, douts = cut(results, len(nonzero))
        return outs, with_zeros(nonzero, douts, [out.aval for out in outs])

    def partial_eval(self, trace: PartialEvalTrace, args: Sequence[Any], params: Params) -> list[Any]:
        unknown = tuple(map(trace.is_unknown, args))
        split = trace.split(params["jaxpr"], unknown, False)
        known_args, unknown_args = partition(unknown, args)
        known = self.bind(*known_args, **params | {"jaxpr": split.known})
        operands = split.residuals(known_args, known) + unknown_args
        staged = trace.record(self, operands, params | {"jaxpr": split.unknown})
        return interleave(split.unknown_results, known, staged)

    def transpose(self, cotangents: Sequence[Any], *args: Any, jaxpr: Jaxpr, **params: Any) -> list[Any]:
        linear = linear_flags(args)
        transposed, nonzero = transpose_jaxpr(jaxpr, linear, nonzero_flags(cotangents), False)
        results = self.bind(*partition(linear, args)[0], *nonzeros(cotangents), jaxpr=transposed, **params)
        return spread_cotangents(linear, nonzero, results)

    def batch_programs(
        self, axis: BatchAxis, xs: Sequence[Array], dims: Dims, *, jaxpr: Jaxpr, **params: Any
    ) -> Any:
        batched, out_dims = batch_jaxpr(jaxpr, axis, dims)
        return self.bind(*xs, jaxpr=batched, **params), out_dims

    def prune(self, eqn: JaxprEqn, used: Sequence[bool]) -> JaxprEqn:
        jaxpr, used_inputs = dce_jaxpr(eqn.params["jaxpr"], used)
        return pruned(eqn, used_inputs, used, jaxpr=jaxpr)

    def guarded(self, taken: Array, args: Sequence[Any], params: Params) -> Any:
        if not needs_guard(params["jaxpr"]):
            return args, params
        return [taken, *args], params | {"jaxpr": guarded_jaxpr(params["jaxpr"])}

    def lower(self, k: Builder, out: Any, *operands: Tensor, jaxpr: Jaxpr, **params: Any) -> list[Tensor]:
        return k.inline(jaxpr, operands)


class CompiledCall(Call):
    def impl(self, *args: Array, jaxpr: Jaxpr, **params: Any) -> Sequence[Array]:
        return executable_of(jaxpr, wants_gpu(args))(*args)


jit_p = builtin(CompiledCall("jit"))
