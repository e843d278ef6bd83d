"""`checkpoint`: the backward pass computes a function's intermediate values again instead of storing them."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.core.jaxpr import Jaxpr, JaxprEqn, Var, jaxpr_as_fun, per_jaxpr
from pullback.core.lists import Flags, cut, interleave, partition
from pullback.core.primitive import Primitive, builtin
from pullback.core.pruning import dce_jaxpr
from pullback.core.pytree import tree_map
from pullback.core.staging import hoist_tracers, stage
from pullback.core.tracebacks import hiding_frames
from pullback.core.tracing import Trace, ambient
from pullback.core.values import Array, to_user
from pullback.primitives.elementwise import LinearIdentity
from pullback.transforms.arguments import Function, as_positions, like
from pullback.transforms.calls import Call, Params, jit_p
from pullback.transforms.jit import Tracing
from pullback.transforms.partial_eval import PartialEvalTrace, split_jaxpr

# Given a primitive, the types of its operands and its params: whether its results may be stored.
Policy = Callable[..., Any]


class Checkpoint(Call):
    """It is `differentiated` once it holds the recomputation together with the linear work that needs it."""

    def partial_eval(self, trace: PartialEvalTrace, args: Sequence[Any], params: Params) -> list[Any]:
        unknown = tuple(map(trace.is_unknown, args))
        forward, backward, unknown_results = _with_recomputation(params["jaxpr"], unknown, params["policy"])
        known_args, unknown_args = partition(unknown, args)
        known, saved = cut(jaxpr_as_fun(forward)(*known_args), unknown_results.count(False))
        changes = {"jaxpr": backward, "differentiated": True}
        return interleave(
            unknown_results, known, trace.record(self, saved + known_args + unknown_args, params | changes)
        )

    def lower(self, k: Builder, out: Any, *operands: Tensor, jaxpr: Jaxpr, **params: Any) -> list[Tensor]:
        return k.inline(
            jaxpr, k.fence(operands) if params["differentiated"] and params["prevent_cse"] else operands
        )


remat_p = builtin(Checkpoint("remat2"))
name_p = builtin(LinearIdentity("name"))


class _InliningTrace(Trace):
    """Opens calls, so that a policy sees the primitives inside them."""

    def __init__(self, parent_trace: Trace) -> None:
        self.parent_trace = parent_trace

    def process_primitive(self, primitive: Primitive, args: Sequence[Any], params: Params) -> Any:
        if primitive is jit_p:
            return jaxpr_as_fun(params["jaxpr"])(*args)
        return self.parent_trace.process_primitive(primitive, args, params)


@per_jaxpr
def _with_recomputation(jaxpr: Jaxpr, unknown: Flags, policy: Policy | None) -> tuple[Jaxpr, Jaxpr, Flags]:
    """Return the program of known results and saved values, the program of the rest, and which those are."""
    split = split_jaxpr(jaxpr, unknown, False)
    known, count = split.known, split.unknown_results.count(False)
    if policy is not None:
        known = stage(
            lambda *args: _InliningTrace(ambient.trace).call(jaxpr_as_fun(split.known), *args), known.in_avals
        )

    def is_saved(eqn: JaxprEqn) -> bool:
        return bool(
            eqn.effects or (policy and policy(eqn.primitive, *[x.aval for x in eqn.invars], **eqn.params))
        )

    repeated, kept = partition(map(is_saved, known.eqns), known.eqns)
    candidates: list[Var] = [var for eqn in kept for var in eqn.outvars]
    residuals = split.residuals(known.invars, known.outvars)
    again = known.replace(invars=candidates + known.invars, outvars=residuals, eqns=repeated)
    again, used = dce_jaxpr(again, True, [False] * len(candidates) + [True] * len(known.invars))
    forward = known.replace(
        outvars=[*known.outvars[:count], *[var for var, keep in zip(candidates, used) if keep]]
    )

    def backward(*args: Array) -> list[Array]:
        inputs, unknown_args = cut(args, len(again.invars))
        return jaxpr_as_fun(split.unknown)(*jaxpr_as_fun(again)(*inputs), *unknown_args)

    staged = stage(backward, again.in_avals + partition(unknown, jaxpr.in_avals)[1])
    return dce_jaxpr(forward, True, instantiate=True)[0], staged, split.unknown_results


def checkpoint(
    fun: Function | None = None,
    *,
    prevent_cse: bool | Sequence[bool] = True,
    policy: Policy | None = None,
    static_argnums: int | Sequence[int] = (),
    static_argnames: str | Iterable[str] = (),
) -> Any:
    """Return `fun` such that reverse mode recomputes all but its arguments and what `policy` saves."""
    if fun is None:
        return partial(checkpoint, **{name: value for name, value in locals().items() if name != "fun"})
    tracing = Tracing(
        "checkpoint", fun, as_positions(static_argnums) or None, static_argnames or None, by_identity=True
    )

    @like(fun)
    @hiding_frames
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        signature = tracing.signature(args, kwargs)
        arrays = tracing.arrays(signature)
        jaxpr, out_tree = tracing.trace(signature, [x.aval for x in arrays])
        jaxpr, tracers = hoist_tracers(jaxpr)
        outs = remat_p.bind(
            *tracers, *arrays, jaxpr=jaxpr, prevent_cse=bool(prevent_cse), differentiated=False, policy=policy
        )
        return out_tree.unflatten(map(to_user, outs))

    return checkpointed


def checkpoint_name(x: Any, name: str) -> Any:
    """Return `x`, marked with a name that a policy can refer to."""
    return tree_map(lambda leaf: name_p.bind(leaf, name=name), x)


class checkpoint_policies:  # noqa: N801 (JAX's name)
    """Policies for `checkpoint`, and functions that make them."""

    @staticmethod
    def everything_saveable(*_: Any, **params: Any) -> bool:
        """Store everything, as without a checkpoint."""
        return True

    @staticmethod
    def nothing_saveable(*_: Any, **params: Any) -> bool:
        """Store only the arguments, which is the default."""
        return False

    @staticmethod
    def dots_saveable(primitive: Primitive, *_: Any, **params: Any) -> bool:
        """Store the results of matrix products and convolutions."""
        return primitive.name in ("dot_general", "conv_general_dilated")

    @staticmethod
    def dots_with_no_batch_dims_saveable(primitive: Primitive, *_: Any, **params: Any) -> bool:
        """Store the results of matrix products that have no batch axes."""
        return primitive.name == "dot_general" and not params["dimension_numbers"][1][0]

    checkpoint_dots = dots_saveable
    checkpoint_dots_with_no_batch_dims = dots_with_no_batch_dims_saveable

    @staticmethod
    def save_only_these_names(*names: str) -> Policy:
        """Store only the values that `checkpoint_name` gave one of these names."""
        return lambda primitive, *_, **params: primitive is name_p and params["name"] in names

    @staticmethod
    def save_any_names_but_these(*names: str) -> Policy:
        """Store only named values, except those with these names."""
        return lambda primitive, *_, **params: primitive is name_p and params["name"] not in names

    @staticmethod
    def save_anything_except_these_names(*names: str) -> Policy:
        """Store everything but the values with these names."""
        return lambda primitive, *_, **params: primitive is not name_p or params["name"] not in names

    @staticmethod
    def save_from_both_policies(first: Policy, second: Policy) -> Policy:
        """Store what either policy would."""
        return lambda *args, **params: first(*args, **params) or second(*args, **params)
