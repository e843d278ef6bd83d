"""What the primitives behind custom derivatives share.

They are bound with Python functions (`subfuns`), so that eager code keeps its Python control flow and
closures work under `vmap`. Staging records the first function at once and the rules when they are first
needed.
"""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.core.jaxpr import Jaxpr, JaxprEqn, Var
from pullback.core.pruning import dce_jaxpr
from pullback.core.pytree import tree_flatten
from pullback.core.staging import StagingTrace
from pullback.core.tracing import Tracer
from pullback.core.types import ShapedArray
from pullback.core.values import Array, to_user
from pullback.primitives.elementwise import stop_gradient_p
from pullback.transforms.arguments import (
    FlatFunction,
    Function,
    as_positions,
    flatten_arrays,
    like,
    name_of,
    with_others_fixed,
)
from pullback.transforms.calls import HigherOrder, Params, pruned
from pullback.transforms.partial_eval import PartialEvalTrace


class Subfunction:
    """A flat function that a primitive is bound with."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.call_wrapped = function

    def __call__(self, *args: Any) -> Any:
        return self.call_wrapped(*args)


class CustomCall(HigherOrder):
    """Recorded, it has the params `call_jaxpr` and `num_consts`, the number of closed-over operands."""

    def impl(self, *args: Array, subfuns: Sequence[Subfunction], **params: Any) -> Any:
        return subfuns[0](*args)

    def result_type(self, *avals: ShapedArray, call_jaxpr: Jaxpr, **params: Any) -> list[ShapedArray]:
        self.check_operands(call_jaxpr, avals)
        return call_jaxpr.out_avals

    def batch(self, *args: Any, **params: Any) -> Any:
        # The functions may close over batched values even if no operand is batched.
        return self.batch_programs(*args, **params)

    def partial_eval(self, trace: PartialEvalTrace, args: Sequence[Any], params: Params) -> Any:
        # The unknown side is transposed, never differentiated, so it has no use for the rules.
        return trace.call(params["subfuns"][0], *args)

    def prune(self, eqn: JaxprEqn, used: Sequence[bool]) -> JaxprEqn:
        # The rules are written for all operands and results, so those stay.
        jaxpr = dce_jaxpr(eqn.params["call_jaxpr"], True, instantiate=True)[0]
        return pruned(eqn, [True] * len(eqn.invars), [True] * len(used), call_jaxpr=jaxpr)

    def lower(
        self, k: Builder, out: Any, *operands: Tensor, call_jaxpr: Jaxpr, **params: Any
    ) -> list[Tensor]:
        return k.inline(call_jaxpr, operands)


def stage_rule(
    rule: Callable[..., Sequence[Any]], closed_over: Sequence[Any], avals: Sequence[ShapedArray]
) -> Jaxpr:
    """Record a rule. The tracers that its function closed over, perhaps dead by now, become arguments."""
    trace = StagingTrace()
    stand_ins = [Var(tracer.aval) for tracer in closed_over]
    trace.constants.update({id(tracer): (var, tracer) for var, tracer in zip(stand_ins, closed_over)})
    with trace:
        jaxpr = trace.to_jaxpr(rule(*map(trace.new_argument, avals)))
    count = len(closed_over)
    return jaxpr.replace(
        constvars=jaxpr.constvars[count:], consts=jaxpr.consts[count:], invars=stand_ins + jaxpr.invars
    )


def positional_arguments(function: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
    """Return all arguments by position, defaults included, since the rules take them so."""
    code = getattr(function, "__code__", None)
    if (
        not kwargs
        and code is not None
        and code.co_argcount <= len(args)
        and not hasattr(function, "__wrapped__")
    ):
        return args
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        signature = inspect.signature(lambda *args: None)
    bound = signature.bind(*args, **kwargs)
    if given := [name for name in bound.kwargs if name not in parameter_positions(signature)]:
        raise TypeError(
            f"{name_of(function)} has a custom derivative, whose rule takes arguments by position, but "
            f"{given} can only be given by keyword. Make them ordinary parameters."
        )
    bound.apply_defaults()
    return bound.args


def parameter_positions(signature: inspect.Signature) -> dict[str, int]:
    """Return the position of each parameter that has one."""
    parameters = enumerate(signature.parameters.values())
    return {each.name: at for at, each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD}


class CustomFunction:
    """What `custom_jvp` and `custom_vjp` share: a function with arguments that are not differentiated."""

    symbolic_zeros = False

    def __init__(
        self, fun: Function, nondiff_argnums: Sequence[int] = (), nondiff_argnames: Sequence[str] = ()
    ) -> None:
        like(fun)(self)  # type: ignore[arg-type]
        named = [parameter_positions(inspect.signature(fun))[name] for name in nondiff_argnames]
        self.fun, self.nondiff_argnums = fun, tuple(sorted({*as_positions(nondiff_argnums), *named}))

    def separate(self, args: Sequence[Any], kwargs: Params) -> tuple[Function, list[Any], tuple[Any, ...]]:
        """Return a decorator that fixes the arguments that are not differentiated, those, and the others."""
        args = positional_arguments(self.fun, args, kwargs)
        if not self.nondiff_argnums:
            return lambda function: function, [], tuple(args)
        fixed = sorted({at % len(args) for at in self.nondiff_argnums})
        args = [_stopped(arg) if at in fixed else arg for at, arg in enumerate(args)]
        varied = [at for at in range(len(args)) if at not in fixed]
        narrow = partial(with_others_fixed, positions=varied, args=args, kwargs={})
        return narrow, [args[at] for at in fixed], tuple([args[at] for at in varied])

    def flattened(self, function: Function, args: tuple[Any, ...]) -> tuple[list[Array], FlatFunction]:
        """Return the leaves of the differentiated arguments, and the function of those."""
        leaves, in_tree = flatten_arrays(args, f"The argument of {name_of(function)} at ")
        return leaves, FlatFunction(function, in_tree)

    def bound(
        self, primitive: CustomCall, leaves: Sequence[Array], flat: FlatFunction, rule: Subfunction
    ) -> Any:
        """Return the function's result."""
        outs = primitive.bind(*leaves, subfuns=(Subfunction(flat), rule), symbolic_zeros=self.symbolic_zeros)
        return flat.out_tree.unflatten(map(to_user, outs))


def _stopped(tree: Any) -> Any:
    leaves, treedef = tree_flatten(tree)
    if not any(isinstance(leaf, Tracer) for leaf in leaves):
        return tree
    return treedef.unflatten(
        stop_gradient_p.bind(leaf) if isinstance(leaf, Tracer) else leaf for leaf in leaves
    )
