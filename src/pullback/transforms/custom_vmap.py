"""`custom_vmap`: a function whose batched form its author supplies."""

from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any

from pullback.core.jaxpr import Jaxpr, JaxprEqn, jaxpr_as_fun
from pullback.core.lists import Flags, any_of, cut, interleave, partition
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.pytree import broadcast_prefix, tree_flatten
from pullback.core.staging import hoist_tracers, stage
from pullback.core.tracing import TraceTag
from pullback.core.values import Array
from pullback.primitives.structure import batch_at, instantiate_zeros
from pullback.transforms.arguments import FlatFunction, Function, flatten_arrays, name_of
from pullback.transforms.batching import NO_AXIS_NAME, Dims, batch_flat, batched_flags, front_dims, to_front
from pullback.transforms.calls import Call, Params
from pullback.transforms.control_flow import loops
from pullback.transforms.custom_calls import positional_arguments
from pullback.transforms.forward import jvp_flat, jvp_jaxpr, nonzero_flags, nonzeros, with_zeros
from pullback.transforms.guards import guarded_jaxpr, needs_guard, run_guarded, with_stand_ins
from pullback.transforms.partial_eval import PartialEvalTrace

# From the size of the batch, which operands are batched, and those, to the results and which are batched.
Rule = Callable[[int, Flags, Sequence[Array]], tuple[Sequence[Array], Flags]]


class CustomVmapCall(Call):
    always_batches = False

    def batch(self, axis: BatchAxis, xs: Sequence[Array], dims: Dims, **params: Any) -> tuple[Any, Any]:
        flags = batched_flags(dims)
        outs, batched = params["rule"](axis.size, flags, to_front(axis, xs, dims, flags))
        return outs, front_dims(batched)

    def guarded(self, taken: Array, args: Sequence[Any], params: Params) -> Any:
        if not needs_guard(jaxpr := params["jaxpr"]):
            return args, params

        def rule(size: int, flags: Flags, xs: Sequence[Array]) -> tuple[Sequence[Array], Flags]:
            taken, *xs = xs
            if not any(flags[1:]):
                outs = run_guarded(taken.any(), jaxpr_as_fun(jaxpr), *xs)
                return outs, (False,) * len(outs)
            # The author's rule runs for all members or none, so the idle ones repeat another's work.
            axis = BatchAxis(NO_AXIS_NAME, size, TraceTag())
            stand_ins = lambda taken, *xs: with_stand_ins(taken, xs)
            xs, _ = batch_flat(stand_ins, axis, [taken, *xs], front_dims(flags))
            return run_guarded(taken.any(), params["rule"], size, flags[1:], xs)  # type: ignore[no-any-return]

        return [taken, *args], {"jaxpr": guarded_jaxpr(jaxpr), "rule": rule}

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], *, jaxpr: Jaxpr, **params: Any) -> Any:
        given, count, avals = nonzero_flags(tangents), len(primals), jaxpr.in_avals
        differentiated, nonzero = jvp_jaxpr(jaxpr, given, False)

        def rule(size: int, flags: Flags, args: Sequence[Array]) -> tuple[Sequence[Array], Flags]:
            either = any_of(flags[:count], interleave(given, [False] * count, flags[count:]))
            wanted = [*either, *partition(given, either)[1]]
            args = [
                batch_at(x, None, size) if want and not flag else x
                for x, want, flag in zip(args, wanted, flags)
            ]
            batched: list[bool] = []

            def apply_rule(*xs: Array) -> Any:
                outs, batched[:] = params["rule"](size, either, xs)
                return outs

            outs, douts, _ = jvp_flat(apply_rule, args[:count], with_zeros(given, args[count:], avals))
            return outs + list(map(instantiate_zeros, partition(nonzero, douts)[1])), (
                *batched,
                *partition(nonzero, batched)[1],
            )

        outs, douts = cut(
            self.bind(*primals, *nonzeros(tangents), jaxpr=differentiated, rule=rule), len(nonzero)
        )
        return outs, with_zeros(nonzero, douts, jaxpr.out_avals)

    def partial_eval(self, trace: PartialEvalTrace, args: Sequence[Any], params: Params) -> list[Any]:
        # The rule is for the whole function, and says nothing of its halves.
        return trace.call(jaxpr_as_fun(params["jaxpr"]), *args)  # type: ignore[no-any-return]

    def prune(self, eqn: JaxprEqn, used: Sequence[bool]) -> JaxprEqn:
        return eqn


custom_vmap_p = builtin(CustomVmapCall("custom_vmap_call"))


class custom_vmap:  # noqa: N801 (JAX's name)
    """Wraps a function so that `vmap` uses the rule given to `def_vmap`."""

    def __init__(self, fun: Function) -> None:
        update_wrapper(self, fun)
        self.fun = fun
        self.vmap_rule: Function | None = None

    def def_vmap(self, vmap_rule: Function) -> Function:
        """Set the rule `(axis_size, in_batched, *args) -> (result, out_batched)`. Batches lie on axis 0."""
        self.vmap_rule = vmap_rule
        return vmap_rule

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        name, vmap_rule = name_of(self.fun), self.vmap_rule
        if vmap_rule is None:
            raise AttributeError(
                f"No batching rule defined for custom_vmap function {name}. Give it one with def_vmap."
            )
        leaves, in_tree = flatten_arrays(
            list(positional_arguments(self.fun, args, kwargs)), f"The argument of {name} at "
        )
        flat = FlatFunction(self.fun, in_tree)
        jaxpr, closed_over = hoist_tracers(stage(flat, [leaf.aval for leaf in leaves]))
        closed = len(closed_over)

        def rule(size: int, flags: Flags, xs: Sequence[Array]) -> tuple[Sequence[Array], Flags]:
            if any(flags[:closed]):
                raise ValueError(f"custom_vmap: {name} closes over a batched value. Pass it as an argument.")
            result, batched = vmap_rule(
                size, in_tree.unflatten(flags[closed:]), *in_tree.unflatten(xs[closed:])
            )
            outs, found = flatten_arrays(result, f"The result of the batching rule of {name}")
            if found != flat.out_tree:
                raise ValueError(
                    f"custom_vmap: the rule of {name} returned the structure {found}, not {flat.out_tree}."
                )
            return outs, tuple(broadcast_prefix(batched, found))

        return flat.out_tree.unflatten(custom_vmap_p.bind(*closed_over, *leaves, jaxpr=jaxpr, rule=rule))


def sequential_vmap(f: Function) -> custom_vmap:
    """Return `f` such that `vmap` runs it in a loop over the batch."""
    wrapped = custom_vmap(f)

    @wrapped.def_vmap
    def rule(axis_size: int, in_batched: Any, *args: Any) -> Any:
        (leaves, treedef), flags = tree_flatten(args), tree_flatten(in_batched)[0]
        shared, batched = partition(flags, leaves)
        return loops.map(
            lambda members: wrapped(*treedef.unflatten(interleave(flags, shared, members))), batched
        ), True

    return wrapped
