"""`custom_jvp`: a function whose forward derivative its author supplies."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from itertools import compress
from typing import Any

from pullback.core import dtypes
from pullback.core.jaxpr import Jaxpr, jaxpr_as_fun
from pullback.core.lists import Flags, cut
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.pytree import PyTreeDef, tree_flatten, tree_map
from pullback.core.staging import StagingTrace, hoist_tracers, stage
from pullback.core.tracebacks import hide_frames
from pullback.core.types import ShapedArray
from pullback.core.values import Array, as_array, to_user, typeof
from pullback.core.zeros import SymbolicZero, Zero
from pullback.primitives.elementwise import convert
from pullback.primitives.slicing import slice_in_dim
from pullback.primitives.structure import batch_at, instantiate_zeros, reduce_sum, squeeze
from pullback.transforms.arguments import (
    FlatFunction,
    Function,
    flatten_arrays,
    leaf_paths,
    name_of,
)
from pullback.transforms.batching import Dims, batch_flat, mapped_aval, unmapped_aval
from pullback.transforms.calls import Params
from pullback.transforms.custom_calls import (
    CustomCall,
    CustomFunction,
    Subfunction,
    stage_rule,
)
from pullback.transforms.forward import closed_over_error, nonzero_flags, nonzeros, with_zeros
from pullback.transforms.guards import run_guarded


class CustomJVPCall(CustomCall):
    """Its second function takes primals, then tangents, perhaps `Zero`, and returns the same in one list."""

    def jvp(self, primals: Sequence[Array], tangents: Sequence[Any], *, subfuns: Any, **params: Any) -> Any:
        results = subfuns[1](*primals, *tangents)
        return cut(results, len(results) // 2)

    def batch_programs(
        self, axis: BatchAxis, xs: Sequence[Array], dims: Dims, *, subfuns: Any, **params: Any
    ) -> Any:
        # Whichever of the two functions runs first settles where the results are batched.
        settled: list[Dims] = []
        shared: list[bool] = []

        def placed(values: Sequence[Any], found: Dims, is_tangent: bool = False) -> list[Any]:
            results = []
            for value, dim, wanted in zip(values, found, settled[0], strict=True):
                if type(value) is Zero:
                    value = Zero(unmapped_aval(axis.size, wanted, value.aval))
                elif wanted is not None:
                    value = batch_at(value, dim, axis.size, wanted)
                elif dim is not None:
                    value = _shared(value, dim, is_tangent)
                results.append(value)
            return results

        def function(*xs: Array) -> list[Array]:
            outs, found = batch_flat(subfuns[0], axis, xs, dims)
            settled.append(found)
            shared[:] = [dim is None for x, dim in zip(outs, settled[0]) if x.dtype in dtypes.INEXACT]
            return placed(outs, found)

        def rule(*args: Any) -> list[Any]:
            members = [
                Zero(mapped_aval(axis.size, dim, x.aval)) if type(x) is Zero else x
                for x, dim in zip(args, dims * 2)
            ]
            given = [None if type(x) is Zero else dim for x, dim in zip(args, dims * 2)]
            inner = axis._replace(shared_results=tuple(shared))
            results, found = batch_flat(subfuns[1], inner, members, given)
            half = len(results) // 2
            settled.append(tuple(other if dim is None else dim for dim, other in zip(found, found[half:])))
            # The tangents of a custom VJP are batched whatever they depend on, so they prove nothing.
            if self is custom_jvp_call_p and any(
                recorded is None and dim is None and tangent_dim is not None
                for recorded, dim, tangent_dim in zip(settled[0], found, found[half:])
            ):
                raise ValueError(
                    "vmap: a custom_jvp function inside jit or a loop has a result that the whole batch "
                    "shares, but its rule gives each member another tangent. "
                    "Give all its arguments a batch axis."
                )
            return placed(results[:half], found[:half]) + placed(results[half:], found[half:], True)

        return self.bind(*xs, subfuns=(Subfunction(function), Subfunction(rule)), **params), settled[0]

    def stage(self, trace: StagingTrace, args: Sequence[Any], params: Params) -> Any:
        function, rule = params["subfuns"]
        avals = [arg.aval for arg in args]
        jaxpr, closed_over = hoist_tracers(stage(function, avals))

        @cache
        def jvp_jaxpr_fun(nonzero: Flags) -> tuple[Jaxpr, Flags]:
            flags: list[bool] = []

            def differentiated(*inputs: Array) -> list[Array]:
                primals, tangents = cut(inputs, len(avals))
                outs, douts = cut(rule(*primals, *with_zeros(nonzero, tangents, avals)), len(jaxpr.outvars))
                if not all(out.aval.matches(aval) for out, aval in zip(outs, jaxpr.out_avals, strict=True)):
                    raise TypeError(
                        "A custom derivative rule must produce results of the types that its function does, "
                        f"{list(map(str, jaxpr.out_avals))}, but they are {[str(x.aval) for x in outs]}. "
                        "Convert or reshape them."
                    )
                flags.extend(nonzero_flags(douts))
                return outs + nonzeros(douts)

            return stage_rule(differentiated, closed_over, [*avals, *compress(avals, nonzero)]), tuple(flags)

        recorded = {"call_jaxpr": jaxpr, "jvp_jaxpr_fun": jvp_jaxpr_fun, "num_consts": len(closed_over)}
        return trace.record(
            self, [*closed_over, *args], recorded | {"symbolic_zeros": params["symbolic_zeros"]}
        )

    def guarded(self, taken: Array, args: Sequence[Any], params: Params) -> Any:
        function, rule = params["subfuns"]

        def guarded_rule(*args: Any) -> Any:
            (taken, *primals), (_, *tangents) = cut(args, len(args) // 2)
            return run_guarded(taken, rule, *primals, *tangents)

        subfuns = (
            Subfunction(lambda taken, *args: run_guarded(taken, function, *args)),
            Subfunction(guarded_rule),
        )
        return [taken, *args], params | {"subfuns": subfuns}

    def get_bind_params(self, params: Params) -> Params:
        def rule(*args: Any) -> list[Any]:
            primals, closed_over, tangents = cut(args, len(args) // 2, params["num_consts"])
            if any(nonzero_flags(closed_over)):
                raise closed_over_error()
            jaxpr, nonzero = params["jvp_jaxpr_fun"](nonzero_flags(tangents))
            outs, douts = cut(jaxpr_as_fun(jaxpr)(*primals, *nonzeros(tangents)), len(nonzero))
            return outs + with_zeros(nonzero, douts, [out.aval for out in outs])

        subfuns = Subfunction(jaxpr_as_fun(params["call_jaxpr"])), Subfunction(rule)
        return {"subfuns": subfuns, "symbolic_zeros": params["symbolic_zeros"]}


def _shared(batch: Array, dim: int, is_tangent: bool) -> Array:
    """Return the one value that all members have. A tangent is their mean, so each gets its cotangent."""
    size = batch.shape[dim]
    if is_tangent or not size:
        return convert(reduce_sum(batch, [dim]) / max(size, 1), batch.dtype)
    return squeeze(slice_in_dim(batch, 0, 1, dim), [dim])


custom_jvp_call_p = builtin(CustomJVPCall("custom_jvp_call"))


def as_rule_sees(tangent: Any, symbolic_zeros: bool) -> Any:
    """Return a tangent in the form that a user's rule takes."""
    if type(tangent) is not Zero:
        return tangent
    return SymbolicZero(tangent.aval) if symbolic_zeros else to_user(instantiate_zeros(tangent))


class custom_jvp(CustomFunction):  # noqa: N801 (JAX's name)
    """Wraps a function so that forward and reverse differentiation use the rule given to `defjvp`."""

    jvp: Function | None = None

    def defjvp(self, jvp: Function, symbolic_zeros: bool = False) -> Function:
        """Set the rule `jvp(*nondiff_args, primals, tangents) -> (result, tangent)`."""
        self.jvp, self.symbolic_zeros = jvp, symbolic_zeros
        return jvp

    def defjvps(self, *jvps: Function | None) -> None:
        """Set one rule `jvp(tangent, result, *primals)` for each argument, or None where it has no effect."""
        if self.nondiff_argnums:
            raise TypeError("custom_jvp: defjvps cannot be used with nondiff_argnums. Use defjvp.")

        def rule(primals: Sequence[Any], tangents: Sequence[Any]) -> Any:
            out, terms = self(*primals), []
            for jvp, tangent in zip(jvps, tangents, strict=True):
                if jvp is not None and not all(
                    type(leaf) is SymbolicZero for leaf in tree_flatten(tangent)[0]
                ):
                    filled = tree_map(
                        lambda x: as_rule_sees(Zero(x.aval), False) if type(x) is SymbolicZero else x, tangent
                    )
                    terms.append(jvp(filled, out, *primals))
            if not terms:
                return out, tree_map(lambda x: SymbolicZero(typeof(x).to_tangent_aval()), out)
            return out, tree_map(lambda first, *rest: sum(rest, first), *terms)

        self.defjvp(rule, symbolic_zeros=True)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            if self.jvp is None:
                raise AttributeError(
                    f"No JVP defined for custom_jvp function {name_of(self.fun)}. Give it one with defjvp."
                )
            narrow, fixed, varied = self.separate(args, kwargs)
            leaves, flat = self.flattened(narrow(self.fun), varied)
            rule = _flat_rule(flat, partial(self.jvp, *fixed), self.symbolic_zeros)
            return self.bound(custom_jvp_call_p, leaves, flat, Subfunction(rule))
        except Exception as error:
            hide_frames(error)
            raise


def _flat_rule(flat: FlatFunction, rule: Function, symbolic_zeros: bool) -> Callable[..., list[Any]]:
    def flat_rule(*args: Any) -> list[Any]:
        primals, tangents = cut(args, len(args) // 2)
        seen = [as_rule_sees(tangent, symbolic_zeros) for tangent in tangents]
        pair = rule(flat.in_tree.unflatten(primals), flat.in_tree.unflatten(seen))
        what = f"The custom JVP rule of {flat.name}"
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise TypeError(f"{what} must produce a pair (result, tangent), but it returned {pair!r}.")
        outs, out_tree = flatten_arrays(pair[0], f"{what} returned a result that at ")
        douts, tangent_tree = tree_flatten(pair[1])
        if tangent_tree != out_tree or getattr(flat, "out_tree", out_tree) != out_tree:
            raise TypeError(
                f"{what} must produce a result and a tangent with equal container structures, those of the "
                f"function's result, but they are {out_tree} and {tangent_tree}."
            )
        flat.out_tree = out_tree
        return outs + [
            _checked_tangent(what, out_tree, at, out.aval, dout)
            for at, (out, dout) in enumerate(zip(outs, douts))
        ]

    return flat_rule


def _checked_tangent(what: str, treedef: PyTreeDef, position: int, aval: ShapedArray, tangent: Any) -> Any:
    expected = aval.to_tangent_aval()
    found = tangent.aval if type(tangent) is SymbolicZero else typeof(tangent)
    if not found.matches(expected):
        raise TypeError(
            f"{what} must produce primal and tangent outputs with corresponding shapes and dtypes, but the "
            f"result{leaf_paths(treedef)[position]} of type {aval} has a tangent of type {found}, not "
            f"{expected}."
        )
    return (
        Zero(expected) if type(tangent) is SymbolicZero or found.dtype is dtypes.float0 else as_array(tangent)
    )
