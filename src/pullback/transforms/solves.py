"""Solvers that are differentiated by the equation that they solve, not by their steps."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pullback.compiler.builder import Builder
from pullback.compiler.graph import Tensor
from pullback.core.jaxpr import Jaxpr, jaxpr_as_fun
from pullback.core.lists import cut
from pullback.core.primitive import BatchAxis, builtin
from pullback.core.pytree import PyTreeDef, treedef_tuple
from pullback.core.staging import stage
from pullback.core.tracebacks import hiding_frames
from pullback.core.types import ShapedArray
from pullback.core.values import Array
from pullback.core.zeros import Zero, is_undefined_primal
from pullback.primitives.structure import all_batched_in_front, instantiate_zeros
from pullback.transforms.arguments import FlatFunction, Function, flatten_arrays
from pullback.transforms.batching import Dims, batch_jaxpr
from pullback.transforms.calls import HigherOrder, Params
from pullback.transforms.closures import hoist_together
from pullback.transforms.custom_calls import Subfunction
from pullback.transforms.custom_jvp import custom_jvp_call_p
from pullback.transforms.derivatives import linear_transpose, linearize
from pullback.transforms.forward import jvp_flat, nonzero_flags
from pullback.transforms.guards import guarded_jaxpr, needs_guard

Programs = tuple[Jaxpr, ...]


class LinearCall(HigherOrder):
    """A function that is linear in all operands but the first `num_consts`, with its transpose.

    `jaxprs` holds the function and then, if it is known, the transpose. Each takes those first operands too.
    """

    def result_type(self, *avals: ShapedArray, jaxprs: Programs, num_consts: int) -> list[ShapedArray]:
        self.check_operands(jaxprs[0], avals)
        return jaxprs[0].out_avals

    def impl(self, *args: Array, jaxprs: Programs, num_consts: int) -> list[Array]:
        return jaxpr_as_fun(jaxprs[0])(*args)

    def lower(
        self, k: Builder, out: Any, *operands: Tensor, jaxprs: Programs, num_consts: int
    ) -> list[Tensor]:
        return k.inline(jaxprs[0], operands)

    def jvp(
        self, primals: Sequence[Array], tangents: Sequence[Any], *, jaxprs: Programs, num_consts: int
    ) -> Any:
        consts, xs = cut(primals, num_consts)
        outs = self.bind(*primals, jaxprs=jaxprs, num_consts=num_consts)
        douts = [Zero.from_primal_value(out) for out in outs]
        if any(nonzero_flags(tangents[num_consts:])):
            douts = self.bind(
                *consts, *map(instantiate_zeros, tangents[num_consts:]), jaxprs=jaxprs, num_consts=num_consts
            )
        return outs, list(map(_plus, douts, _through_constants(jaxprs[0], consts, tangents[:num_consts], xs)))

    def transpose(
        self, cotangents: Sequence[Any], *args: Any, jaxprs: Programs, num_consts: int
    ) -> list[Any]:
        consts, xs = cut(args, num_consts)
        if any(map(is_undefined_primal, consts)):
            raise TypeError(
                f"{self.name} is linear only in its explicit operands, not in those that it closes over."
            )
        if len(jaxprs) % 2:
            raise TypeError(
                "transpose_solve required for backwards mode automatic differentiation of "
                "custom_linear_solve."
            )
        swapped = tuple([jaxprs[at ^ 1] for at in range(len(jaxprs))])
        given = map(instantiate_zeros, cotangents[: len(swapped[0].invars) - num_consts])
        return [
            *[None] * num_consts,
            *self.bind(*consts, *given, jaxprs=swapped, num_consts=num_consts)[: len(xs)],
        ]

    def guarded(self, taken: Array, args: Sequence[Any], params: Params) -> Any:
        if not any(map(needs_guard, params["jaxprs"])):
            return args, params
        jaxprs = tuple(map(guarded_jaxpr, params["jaxprs"]))
        return [taken, *args], {"jaxprs": jaxprs, "num_consts": params["num_consts"] + 1}

    def batch_programs(
        self, axis: BatchAxis, xs: Sequence[Array], dims: Dims, *, jaxprs: Programs, num_consts: int
    ) -> Any:
        const_dims = dims[:num_consts]
        batched = tuple(
            batch_jaxpr(each, axis, const_dims + (0,) * (len(each.invars) - num_consts), True)[0]
            for each in jaxprs
        )
        operands = all_batched_in_front(axis, xs[num_consts:], dims[num_consts:])
        outs = self.bind(*xs[:num_consts], *operands, jaxprs=batched, num_consts=num_consts)
        return outs, [0] * len(outs)


class LinearSolve(LinearCall):
    """A linear call that solves a system.

    Its `jaxprs` are the solver, its transpose, the matrix and its transpose; or the solver and twice the
    matrix. A solver may have further results, which have no derivatives.
    """

    def jvp(
        self, primals: Sequence[Array], tangents: Sequence[Any], *, jaxprs: Programs, num_consts: int
    ) -> Any:
        (consts, _), (dconsts, db) = cut(primals, num_consts), cut(tangents, num_consts)
        outs = self.bind(*primals, jaxprs=jaxprs, num_consts=num_consts)
        # From A x = b follows A dx = db - dA x.
        moved = _through_constants(jaxprs[len(jaxprs) // 2], consts, dconsts, outs[: len(db)])
        right = [
            instantiate_zeros(_plus(b, x if type(x) is Zero else -x)) for b, x in zip(db, moved, strict=True)
        ]
        dx = self.bind(*consts, *right, jaxprs=jaxprs, num_consts=num_consts)[: len(db)]
        return outs, [*dx, *map(Zero.from_primal_value, outs[len(db) :])]


def _plus(x: Any, y: Any) -> Any:
    return y if type(x) is Zero else x if type(y) is Zero else x + y


def _through_constants(
    jaxpr: Jaxpr, consts: Sequence[Array], tangents: Sequence[Any], xs: Sequence[Array]
) -> list[Any]:
    if not any(nonzero_flags(tangents)):
        return [Zero(aval.to_tangent_aval()) for aval in jaxpr.out_avals]
    return jvp_flat(lambda *consts: jaxpr_as_fun(jaxpr)(*consts, *xs), consts, tangents)[1]


linear_call_p = builtin(LinearCall("linear_call"))
linear_solve_p = builtin(LinearSolve("custom_linear_solve"))


def _staged_like(
    name: str, function: Function, tree: PyTreeDef, avals: Sequence[ShapedArray], has_aux: bool = False
) -> tuple[Jaxpr, PyTreeDef]:
    """Record a function whose result, or with `has_aux` the first of two, is like its one argument."""
    flat = FlatFunction(function, treedef_tuple([tree]))
    jaxpr = stage(flat, avals)
    found = flat.out_tree.children()[:1] if has_aux else [flat.out_tree]
    if found != [tree]:
        raise TypeError(
            f"{name}() output pytree structure must match {tree}{', followed by aux' * has_aux}, got "
            f"{flat.out_tree}."
        )
    if not all(map(ShapedArray.matches, jaxpr.out_avals, avals)):
        raise ValueError(
            f"{name}() output shapes and dtypes must match {list(map(str, avals))}, got "
            f"{list(map(str, jaxpr.out_avals))}."
        )
    return jaxpr, flat.out_tree


@hiding_frames
def custom_linear_solve(
    matvec: Function,
    b: Any,
    solve: Function,
    transpose_solve: Function | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """Return the `x` with `matvec(x) == b` that `solve(matvec, b)` finds, differentiated by more solves."""
    leaves, tree = flatten_arrays(b, "custom_linear_solve: b")
    avals = [leaf.aval.strip_weak_type() for leaf in leaves]
    matrix = _staged_like("matvec", matvec, tree, avals)[0]
    solver, out_tree = _staged_like("solve", partial(solve, matvec), tree, avals, has_aux)
    # Three programs mark the case without a transpose.
    programs = [solver, matrix, matrix]
    if symmetric or transpose_solve is not None:
        vecmat = matvec if symmetric else lambda x: linear_transpose(matvec, b)(x)[0]
        transposed = _staged_like(
            "transpose_solve", partial(transpose_solve or solve, vecmat), tree, avals, has_aux
        )[0]
        programs = [
            solver,
            transposed,
            matrix,
            matrix if symmetric else _staged_like("matvec", vecmat, tree, avals)[0],
        ]
    jaxprs, consts = hoist_together(programs)
    return out_tree.unflatten(linear_solve_p.bind(*consts, *leaves, jaxprs=jaxprs, num_consts=len(consts)))


def linear_call(fun: Function, fun_transpose: Function, residual_args: Any, linear_args: Any) -> Any:
    """Return `fun(residual_args, linear_args)`, whose transpose in `linear_args` is `fun_transpose`."""
    leaves, tree = flatten_arrays(linear_args, "linear_call: linear_args")
    forward = FlatFunction(partial(fun, residual_args), treedef_tuple([tree]))
    jaxpr = stage(forward, [leaf.aval for leaf in leaves])
    backward = FlatFunction(partial(fun_transpose, residual_args), treedef_tuple([forward.out_tree]))
    transposed = stage(backward, jaxpr.out_avals)
    if backward.out_tree != tree or not all(map(ShapedArray.matches, transposed.out_avals, jaxpr.in_avals)):
        raise TypeError(
            f"linear_call: the transpose must return {tree.unflatten(jaxpr.in_avals)}, like the linear "
            f"arguments, but it returns {backward.out_tree.unflatten(transposed.out_avals)}."
        )
    jaxprs, consts = hoist_together([jaxpr, transposed])
    return forward.out_tree.unflatten(
        linear_call_p.bind(*consts, *leaves, jaxprs=jaxprs, num_consts=len(consts))
    )


@hiding_frames
def custom_root(
    f: Function, initial_guess: Any, solve: Function, tangent_solve: Function, has_aux: bool = False
) -> Any:
    """Return the root of `f` that `solve(f, initial_guess)` finds, differentiated implicitly.

    `tangent_solve(g, y)` must return the `x` with `g(x) == y`, for a linear `g`.
    """
    guess, tree = flatten_arrays(initial_guess, "custom_root: initial_guess")
    avals, count = [leaf.aval for leaf in guess], len(guess)
    function = _staged_like("f", f, tree, avals)[0]
    solver, out_tree = _staged_like("solve", partial(solve, f), tree, avals, has_aux)
    inverse = FlatFunction(
        lambda root, y: tangent_solve(linearize(f, root)[1], y), treedef_tuple([tree, tree])
    )
    (function, solver, inverted), consts = hoist_together([function, solver, stage(inverse, avals + avals)])
    if inverse.out_tree != tree:
        raise TypeError(f"tangent_solve() output pytree structure must match {tree}, got {inverse.out_tree}.")
    closed = len(consts)

    def root(*args: Array) -> list[Array]:
        subfuns = Subfunction(jaxpr_as_fun(solver)), Subfunction(rule)
        return custom_jvp_call_p.bind(*args, subfuns=subfuns, symbolic_zeros=True)  # type: ignore[no-any-return]

    def rule(*args: Any) -> list[Any]:
        primals, tangents = cut(args, closed + count)
        outs = root(*primals)
        moved = _through_constants(function, primals[:closed], tangents[:closed], outs[:count])
        steps = jaxpr_as_fun(inverted)(*primals[:closed], *outs[:count], *map(instantiate_zeros, moved))
        return [*outs, *[-step for step in steps], *map(Zero.from_primal_value, outs[count:])]

    return out_tree.unflatten(root(*consts, *guess))
