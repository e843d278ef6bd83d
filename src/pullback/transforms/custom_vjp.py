"""`custom_vjp`: a function whose reverse derivative its author supplies.

It is a custom JVP whose tangents come from `custom_lin`, a linear primitive that can only be transposed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.core import dtypes
from pullback.core.jaxpr import JaxprEqn, Var, jaxpr_as_fun
from pullback.core.lists import Flags, cut, interleave, partition
from pullback.core.primitive import BatchAxis, Primitive, builtin
from pullback.core.pruning import dce_jaxpr
from pullback.core.pytree import Partial, PyTreeDef, broadcast_prefix, tree_flatten, tree_map
from pullback.core.staging import stage
from pullback.core.substitution import substituted
from pullback.core.tracebacks import hide_frames
from pullback.core.types import ShapedArray
from pullback.core.values import Array, as_array, typeof
from pullback.core.zeros import SymbolicZero, Zero
from pullback.primitives.elementwise import convert
from pullback.primitives.structure import batch_at, full, reduce_sum
from pullback.transforms.arguments import FlatFunction, Function, flatten_arrays, leaf_paths, like, name_of
from pullback.transforms.batching import (
    Dims,
    batch_flat,
    batched_flags,
    front_dims,
    mapped_aval,
    unmapped_aval,
)
from pullback.transforms.calls import Params
from pullback.transforms.checkpointing import checkpoint
from pullback.transforms.closures import closure_convert_flat
from pullback.transforms.custom_calls import CustomFunction, Subfunction, positional_arguments
from pullback.transforms.custom_jvp import CustomJVPCall, as_rule_sees
from pullback.transforms.forward import nonzero_flags, nonzeros, with_zeros
from pullback.transforms.guards import run_guarded

custom_vjp_call_p = builtin(CustomJVPCall("custom_vjp_call"))
_NO_FORWARD_MODE = (
    "can't apply forward-mode autodiff (jvp) to a custom_vjp function. "
    "Use reverse mode (grad, vjp, jacrev), or give the function a custom_jvp instead."
)


class CustomLinear(Primitive):
    """Takes residuals and then tangents. `bwd(residuals, cotangents)` gives the tangents' cotangents.

    It can be evaluated only at zero. Reverse mode does that where an earlier rule wrote its tangent as zeros.
    """

    multiple_results = declares_varying = True

    def result_type(
        self, *avals: ShapedArray, out_avals: Sequence[ShapedArray], **params: Any
    ) -> list[ShapedArray]:
        return list(out_avals)

    def impl(
        self, *args: Array, num_res: int, out_avals: Sequence[ShapedArray], **params: Any
    ) -> list[Array]:
        _require_zeros([x._contents for x in args[num_res:]])
        return [full(aval, 0) for aval in out_avals]

    def lower(
        self, k: Builder, out: Sequence[ShapedArray], *operands: Tensor, num_res: int, **params: Any
    ) -> list[Tensor]:
        k.call_host(lambda tangents, _: _require_zeros(tangents), operands[num_res:], [], effectful=True)
        return [k.full(aval.shape, 0, aval.dtype) for aval in out]

    def jvp(self, *args: Any, **params: Any) -> NoReturn:
        raise TypeError(_NO_FORWARD_MODE)

    def guarded(self, taken: Array, args: Sequence[Any], params: Params) -> Any:
        def bwd(residuals: Sequence[Array], cotangents: Sequence[Any]) -> Any:
            return run_guarded(residuals[0], params["bwd"], residuals[1:], cotangents)

        return [taken, *args], params | {"num_res": params["num_res"] + 1, "bwd": bwd}

    def with_sizes(self, eqn: JaxprEqn, values: Mapping[str, int]) -> Params:
        avals = [atom.aval for atom in eqn.invars]
        saved, tangents = cut(avals, eqn.params["num_res"])

        def bwd(residuals: Sequence[Array], cotangents: Sequence[Any]) -> Any:
            # The rule may close over symbolic sizes, so it is traced with them.
            given, found = nonzero_flags(cotangents), list[bool]()

            def symbolic(*args: Array) -> list[Array]:
                residuals, cotangents = cut(args, len(saved))
                results = eqn.params["bwd"](residuals, with_zeros(given, cotangents, eqn.params["out_avals"]))
                found.extend(nonzero_flags(results))
                return nonzeros(results)

            jaxpr = substituted(stage(symbolic, [*saved, *compress(eqn.params["out_avals"], given)]), values)
            results = jaxpr_as_fun(jaxpr)(*residuals, *nonzeros(cotangents))
            return with_zeros(found, results, substituted(tuple(tangents), values))

        return {"bwd": bwd}

    def transpose(
        self, cotangents: Sequence[Any], *args: Any, num_res: int, bwd: Function, **params: Any
    ) -> list[Any]:
        return [*[None] * num_res, *bwd(args[:num_res], cotangents)]

    def batch(
        self, axis: BatchAxis, xs: Sequence[Array], dims: Dims, *, num_res: int, bwd: Function, **params: Any
    ) -> Any:
        out_dims = front_dims([not flag for flag in axis.shared_results]) or (0,) * len(params["out_avals"])
        over_members = partial(batch_flat, axis=axis._replace(shared_results=()))

        def flat_bwd(*args: Any) -> Any:
            return bwd(*cut(args, num_res))

        def batched(residuals: Sequence[Array], cotangents: Sequence[Any]) -> list[Any]:
            args, given, shares = list[Any](residuals), list(dims[:num_res]), [False] * num_res
            for x, dim in zip(cotangents, out_dims, strict=True):
                given.append(None if type(x) is Zero else dim)
                shares.append(dim is None and type(x) is not Zero)
                if type(x) is Zero:
                    args.append(Zero(mapped_aval(axis.size, dim, x.aval)))
                else:  # Of a shared result, only the sum of the members' cotangents is known.
                    args.append(convert(x / max(axis.size, 1), x.dtype) if shares[-1] else x)
            results, found = over_members(flat_bwd, xs=args, dims=given)
            summed = [own is None and dim is not None for own, dim in zip(dims[num_res:], found, strict=True)]
            if any(shares) and any(summed) and not params["generic_batching"]:
                check = partial(_require_even_shares, flat_bwd, shares, given, summed)
                over_members(check, xs=args, dims=given)
            return list(map(partial(_for_operand, axis.size), results, found, dims[num_res:]))

        params["out_avals"] = tuple(map(partial(unmapped_aval, axis.size), out_dims, params["out_avals"]))
        return self.bind(*xs, num_res=num_res, bwd=batched, **params), out_dims


def _require_even_shares(
    bwd: Function, shares: list[bool], dims: list[int | None], summed: list[bool], *args: Any
) -> list[Any]:
    """Refuse a rule that does more with a share of a cotangent than add it to a member's own values."""
    given, avals = nonzero_flags(args), [arg.aval for arg in args]
    jaxpr = stage(
        lambda *xs: nonzeros(list(compress(bwd(*with_zeros(given, xs, avals)), summed))),
        list(compress(avals, given)),
    )
    jaxpr = dce_jaxpr(jaxpr, True, instantiate=True)[0]
    batched = batched_flags(dims)
    divided, varied = (set(compress(jaxpr.invars, compress(flags, given))) for flags in (shares, batched))
    for eqn in jaxpr.eqns:
        operands = {atom for atom in eqn.invars if type(atom) is Var}
        if operands & divided and operands & varied and eqn.primitive.name not in ("add", "add_any", "sub"):
            raise ValueError(
                "vmap: a custom_vjp function inside jit or a loop has a result that the whole batch shares, "
                "but its backward rule treats each member's cotangent of it differently. Give all its "
                "arguments a batch axis or, if the rule is the true derivative, pass generic_batching=True."
            )
        for reached in divided, varied:
            reached.update(eqn.outvars if operands & reached else ())
    return []


def _require_zeros(tangents: Sequence[NDArray[Any]]) -> None:
    # A NaN is a zero tangent that has met an infinite slope.
    if any(np.any((tangent != 0) & (tangent == tangent)) for tangent in tangents):
        raise TypeError(_NO_FORWARD_MODE)


def _for_operand(size: int, cotangent: Any, dim: int | None, wanted: int | None) -> Any:
    if type(cotangent) is Zero:
        return Zero(unmapped_aval(size, wanted, cotangent.aval))
    placed = batch_at(cotangent, dim, size, wanted or 0)
    return reduce_sum(placed, [0]) if wanted is None else placed


custom_lin_p = builtin(CustomLinear("custom_lin"))


@dataclass(frozen=True)
class CustomVJPPrimal:
    """An argument of a forward rule with `symbolic_zeros`: its value, and whether it is differentiated."""

    value: Any
    perturbed: bool


def custom_vjp_primal_tree_values(tree: Any) -> Any:
    """Return a tree of `CustomVJPPrimal`s with each replaced by its value."""
    return tree_map(lambda leaf: leaf.value, tree)


class custom_vjp(CustomFunction):  # noqa: N801 (JAX's name)
    """Wraps a function so that reverse differentiation uses the rules given to `defvjp`."""

    fwd: Function | None = None
    bwd: Function | None = None

    def defvjp(
        self,
        fwd: Function,
        bwd: Function,
        symbolic_zeros: bool = False,
        optimize_remat: bool = False,
        generic_batching: bool = False,
    ) -> None:
        """Set `fwd(*args) -> (out, residuals)` and `bwd(*nondiff_args, residuals, cotangent) -> cotangents`.

        `optimize_remat` changes no result; residuals that nothing reads are never computed under `jit`.
        `generic_batching` vouches that `bwd` is the true derivative, for a result that a `vmap` shares.
        """
        self.fwd, self.bwd, self.symbolic_zeros = fwd, bwd, symbolic_zeros
        self.generic_batching = generic_batching

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if self.fwd is None or self.bwd is None:
                raise AttributeError(
                    f"No VJP defined for custom_vjp function {name_of(self.fun)}. Give it one with defvjp."
                )
            narrow, fixed, varied = self.separate(args, kwargs)
            leaves, flat = self.flattened(narrow(self.fun), varied)
            options = self.symbolic_zeros, self.generic_batching
            rule = partial(_rule, flat, narrow(self.fwd), partial(self.bwd, *fixed), *options)
            return self.bound(custom_vjp_call_p, leaves, flat, Subfunction(rule))
        except Exception as error:
            hide_frames(error)
            raise


def _rule(
    flat: FlatFunction, fwd: Function, bwd: Function, symbolic_zeros: bool, generic_batching: bool, *args: Any
) -> list[Any]:
    primals, tangents = cut(args, len(args) // 2)
    nonzero = nonzero_flags(tangents)
    pair = fwd(*flat.in_tree.unflatten(map(CustomVJPPrimal, primals, nonzero) if symbolic_zeros else primals))
    what = f"The custom VJP forward rule of {flat.name}"
    if not isinstance(pair, tuple | list) or len(pair) != 2:
        raise TypeError(f"{what} must produce a pair (result, residuals), but it returned {pair!r}.")
    outs, out_tree = flatten_arrays(pair[0], f"{what} returned a result that at ")
    if getattr(flat, "out_tree", out_tree) != out_tree:
        raise TypeError(
            f"{what} must produce a result with the container structure of the function's, {flat.out_tree}, "
            f"but it has {out_tree}."
        )
    flat.out_tree = out_tree
    saved, residual_tree = tree_flatten(pair[1])
    arrays = flatten_arrays(pair[1], f"{what} returned residuals that at ")[0]
    # Python's scalars reach the backward rule as they are, so that it can branch on them.
    is_array = [type(leaf) not in dtypes.PYTHON_SCALARS for leaf in saved]
    scalars, residuals = partition(is_array, saved)[0], list(compress(arrays, is_array))
    in_avals, out_avals = [x.aval for x in primals], [out.aval for out in outs]
    inexact = [aval.dtype in dtypes.INEXACT for aval in out_avals]
    in_tree, name = flat.in_tree, flat.name

    def flat_bwd(residuals: Sequence[Array], cotangents: Sequence[Any]) -> list[Any]:
        seen = [as_rule_sees(each, symbolic_zeros) for each in with_zeros(inexact, cotangents, out_avals)]
        results = bwd(
            residual_tree.unflatten(interleave(is_array, scalars, residuals)), out_tree.unflatten(seen)
        )
        return _checked_cotangents(name, results, in_tree, in_avals, nonzero)

    params = {"num_res": len(residuals), "bwd": flat_bwd, "out_avals": tuple(compress(out_avals, inexact))}
    params["generic_batching"] = generic_batching
    douts = custom_lin_p.bind(*residuals, *nonzeros(tangents), **params) if any(inexact) else ()
    return outs + with_zeros(inexact, douts, out_avals)


def _checked_cotangents(
    name: str, results: Any, in_tree: PyTreeDef, avals: Sequence[ShapedArray], wanted: Flags
) -> list[Any]:
    what = f"Custom VJP bwd rule of {name} must produce"
    try:
        leaves = broadcast_prefix(
            tuple(results) if type(results) is list else results, in_tree, lambda x: x is None
        )
        if len(tree_flatten(results)[0]) != sum(leaf is not None for leaf in leaves):
            raise ValueError("One leaf stands for several.")
    except ValueError as error:
        raise TypeError(
            f"{what} a tuple with one cotangent, or None, for each argument, with the container structure "
            f"{in_tree}, but it returned {tree_flatten(results)[1]}."
        ) from error
    if type(results) not in (tuple, list):
        raise TypeError(
            f"{what} a tuple with one cotangent for each argument, but it returned {type(results).__name__}."
        )
    cotangents: list[Any] = []
    for position, (leaf, aval) in compress(enumerate(zip(leaves, avals, strict=True)), wanted):
        if leaf is None or type(leaf) in (Zero, SymbolicZero) or typeof(leaf).dtype is dtypes.float0:
            cotangents.append(Zero(aval))
        elif (found := typeof(leaf)).shape != aval.shape:
            raise ValueError(
                f"{what} cotangents with the same shapes as the arguments, but "
                f"at {leaf_paths(in_tree)[position]} it returned {found} for an argument of type {aval}."
            )
        else:
            cotangents.append(convert(as_array(leaf), aval.dtype, found.weak_type))
    return cotangents


def custom_gradient(
    fun: Function | None = None, *, remat: bool = False, with_accums: Any = None
) -> Callable[..., Any]:
    """Like `custom_vjp`, for a function that returns its result and a closure from cotangent to cotangents.

    With `remat`, the backward pass runs the function again instead of storing what the closure refers to.
    """
    if with_accums is not None:
        raise NotImplementedError(
            f"custom_gradient: with_accums={with_accums!r} is not supported, since pullback has no mutable "
            "references to add gradients into. Leave it out, and return the cotangents."
        )
    if fun is None:
        return partial(custom_gradient, remat=remat)
    if remat:
        return checkpoint(custom_gradient(fun))  # type: ignore[no-any-return]
    wrapped = custom_vjp(lambda *args: fun(*args)[0])

    def forward(*args: Any) -> Any:
        out, pull = fun(*args)
        example = tree_map(lambda x: typeof(x).to_tangent_aval(), out)
        converted, closed_over = closure_convert_flat("custom_gradient", pull, (example,))
        return out, Partial(lambda values, cotangent: converted(cotangent, *values), closed_over)

    def backward(pull: Function, cotangent: Any) -> Any:
        cotangents = pull(cotangent)
        return cotangents if type(cotangents) in (tuple, list) else (cotangents,)

    wrapped.defvjp(forward, backward)
    return like(fun)(lambda *args, **kwargs: wrapped(*positional_arguments(fun, args, kwargs)))  # type: ignore[no-any-return]
