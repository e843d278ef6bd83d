"""The derivatives that users ask for. Reverse mode is forward mode, partial evaluation and transposition."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate, compress
from typing import Any

from pullback.core import dtypes
from pullback.core.jaxpr import Jaxpr, eval_jaxpr
from pullback.core.lists import Flags, as_flags
from pullback.core.pruning import dce_jaxpr
from pullback.core.pytree import Partial, PyTreeDef, broadcast_prefix, tree_flatten, tree_map
from pullback.core.tracebacks import hide_frames, hiding_frames
from pullback.core.types import ShapedArray, array_type
from pullback.core.values import Array, as_array, to_user, typeof
from pullback.core.zeros import UndefinedPrimal, Zero
from pullback.primitives.elementwise import convert
from pullback.primitives.slicing import slice_in_dim
from pullback.primitives.structure import full, instantiate_zeros, iota, reshape
from pullback.transforms.arguments import (
    FlatFunction,
    Function,
    abstract_value,
    as_positions,
    check_callable,
    flatten_arrays,
    leaf_paths,
    like,
    name_of,
    with_others_fixed,
)
from pullback.transforms.batching import vmap
from pullback.transforms.forward import JVPTrace, jvp_flat, nonzero_flags, nonzeros, with_zeros
from pullback.transforms.partial_eval import partial_eval
from pullback.transforms.residuals import saveable_flags, with_residuals
from pullback.transforms.transposition import backward_pass

Argnums = int | Sequence[int]


def _for_user(treedef: PyTreeDef, tangents: Sequence[Any]) -> Any:
    return treedef.unflatten([to_user(instantiate_zeros(tangent)) for tangent in tangents])


def _tangent_leaves(
    what: str, tree: Any, treedef: PyTreeDef, avals: Sequence[ShapedArray], error: type
) -> list[Any]:
    """Return the leaves of a tree of tangents, which must suit primals of this structure and these types."""
    leaves, found = flatten_arrays(tree, what)
    if found != treedef:
        raise error(
            f"{what} have the tree structure {found}, but must have that of their primals, {treedef}."
        )
    tangents: list[Any] = []
    for position, (leaf, aval) in enumerate(zip(leaves, avals, strict=True)):
        expected = aval.to_tangent_aval()
        if expected.dtype is dtypes.float0 and leaf.shape == aval.shape and error is ValueError:
            tangents.append(Zero(expected))
        elif leaf.aval.matches(expected):
            tangents.append(Zero(expected) if expected.dtype is dtypes.float0 else leaf)
        else:
            raise (error if leaf.shape == aval.shape else ValueError)(
                f"{what}{leaf_paths(treedef)[position]} should have the type {expected}, to go with the "
                f"primal {aval}, but the type is {leaf.aval}. Shapes must be equal, and so must dtypes, "
                "except that integers have tangents of dtype float0."
            )
    return tangents


def _plain_aux(flat: FlatFunction, trace: JVPTrace) -> tuple[Any, ...]:
    return (tree_map(lambda x: x.primal if trace.owns(x) else x, flat.aux),) if flat.has_aux else ()


@hiding_frames
def jvp(fun: Function, primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False) -> Any:
    """Return `fun(*primals)` and its derivative in the direction of `tangents`."""
    check_callable("jvp", fun)
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise TypeError(
            f"jvp: primals and tangents must be tuples or lists, with one item for each argument; got "
            f"{type(primals).__name__} and {type(tangents).__name__}. Write jvp(f, (x,), (dx,))."
        )
    xs, in_tree = flatten_arrays(tuple(primals), "jvp: primals")
    dxs = _tangent_leaves("jvp: tangents", tuple(tangents), in_tree, [x.aval for x in xs], TypeError)
    flat = FlatFunction(fun, in_tree, has_aux)
    outs, douts, trace = jvp_flat(flat, xs, dxs)
    return _for_user(flat.out_tree, outs), _for_user(flat.out_tree, douts), *_plain_aux(flat, trace)


class Linearization:
    """A function's derivative at a point, but for the residuals: the values that depend on the point."""

    def __init__(self, jaxpr: Jaxpr, flat: FlatFunction, *signature: Any) -> None:
        self.jaxpr, self.in_tree, self.out_tree = jaxpr, flat.in_tree, flat.out_tree
        self.in_avals, self.out_avals, self.in_nonzero, self.out_nonzero = signature

    @hiding_frames
    def push(self, residuals: Sequence[Any], *tangents: Any) -> Any:
        """Return the tangent of the result."""
        leaves = _tangent_leaves("linearize: tangents", tangents, self.in_tree, self.in_avals, ValueError)
        results = eval_jaxpr(self.jaxpr, residuals, *compress(leaves, self.in_nonzero))
        return _for_user(self.out_tree, with_zeros(self.out_nonzero, results, self.out_avals))

    def pull(self, residuals: Sequence[Any], *cotangent: Any) -> Any:
        """Return the cotangents of the arguments."""
        if len(cotangent) != 1:
            raise TypeError(
                f"The function returned by vjp takes one argument, a cotangent with the structure of the "
                f"result, but it was given {len(cotangent)}. Put several cotangents in a tuple."
            )
        leaves = _tangent_leaves("vjp: cotangents", cotangent[0], self.out_tree, self.out_avals, ValueError)
        linear = list(map(UndefinedPrimal, self.jaxpr.in_avals))
        results = backward_pass(self.jaxpr, residuals, linear, list(compress(leaves, self.out_nonzero)))
        return _for_user(self.in_tree, with_zeros(self.in_nonzero, results, self.in_avals))


def _linearized(name: str, fun: Function, primals: Sequence[Any], has_aux: bool, in_nzs: Any = None) -> Any:
    """Return the result, the linearization, its residuals, and the auxiliary result in a tuple."""
    check_callable(name, fun)
    xs, in_tree = flatten_arrays(tuple(primals), f"{name}: primals")
    avals, flat = [x.aval for x in xs], FlatFunction(fun, in_tree, has_aux)
    wanted = as_flags(True if in_nzs is None else broadcast_prefix(tuple(in_nzs), in_tree), len(xs))
    nonzero: Flags = tuple([flag and aval.dtype in dtypes.INEXACT for flag, aval in zip(wanted, avals)])
    found: list[Any] = []

    def tangent_map(*tangents: Array) -> list[Array]:
        outs, douts, trace = jvp_flat(flat, xs, with_zeros(nonzero, tangents, avals))
        found.extend([outs, nonzero_flags(douts), trace])
        return nonzeros(douts)

    _, _, jaxpr = partial_eval(tangent_map, list(compress(avals, nonzero)), instantiate=True)
    outs, out_nonzero, trace = found
    if (
        name != "grad"
    ):  # The residuals may be kept for long, and a tangent that nothing reads must not hold any.
        jaxpr = dce_jaxpr(jaxpr, True, instantiate=True)[0]
    linearization = Linearization(
        jaxpr.replace(consts=()), flat, avals, [out.aval for out in outs], nonzero, out_nonzero
    )
    return _for_user(flat.out_tree, outs), linearization, jaxpr.consts, _plain_aux(flat, trace)


@hiding_frames
def linearize(fun: Function, *primals: Any, has_aux: bool = False, in_nzs: Any = None) -> Any:
    """Return `fun(*primals)` and the linear function from tangents of the arguments to that of the result."""
    out, linearization, residuals, aux = _linearized("linearize", fun, primals, has_aux, in_nzs)
    return out, Partial(linearization.push, residuals), *aux


@hiding_frames
def vjp(
    fun: Function, *primals: Any, has_aux: bool = False, saveable_args: Any = True, in_nzs: Any = None
) -> Any:
    """Return `fun(*primals)` and the linear function from its cotangent to those of the arguments.

    That function drops the arguments for which `saveable_args` is false: put them back in its `args_res`.
    """
    xs, in_tree = flatten_arrays(primals, "vjp: primals")
    saveable = saveable_flags(saveable_args, in_tree)
    out, linearization, residuals, aux = _linearized("vjp", fun, in_tree.unflatten(xs), has_aux, in_nzs)
    return out, with_residuals(linearization.pull, residuals, xs, in_tree, saveable), *aux


@hiding_frames
def linear_transpose(fun: Function, *primals: Any) -> Any:
    """Return the transpose of the linear function `fun`. Only the shapes and dtypes of `primals` matter."""
    leaves, in_tree = tree_flatten(primals)
    avals, flat = list(map(abstract_value, leaves)), FlatFunction(fun, in_tree)
    jaxpr = dce_jaxpr(partial_eval(flat, avals, instantiate=True)[2], True, instantiate=True)[0]
    out_tree, linear = flat.out_tree, jaxpr.replace(consts=())

    def transposed(residuals: Sequence[Any], cotangent: Any) -> Any:
        cotangents, found = flatten_arrays(cotangent, "linear_transpose: the cotangent")
        given = [each.aval for each in cotangents]
        if found != out_tree or not all(map(ShapedArray.matches, given, linear.out_avals)):
            raise TypeError(
                f"linear_transpose: the cotangent is {found.unflatten(given)}, but it must have the "
                f"structure and the types of the result, {out_tree.unflatten(linear.out_avals)}."
            )
        results = backward_pass(linear, residuals, list(map(UndefinedPrimal, avals)), cotangents)
        return in_tree.unflatten([full(aval, 0) if type(x) is Zero else x for x, aval in zip(results, avals)])

    return Partial(transposed, jaxpr.consts)


def _chosen(name: str, fun: Function, argnums: Argnums, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Return `fun` as a function of the differentiated arguments, and those."""
    positions = as_positions(argnums)
    if not all(-len(args) <= position < len(args) for position in positions):
        raise TypeError(
            f"{name}: differentiating {name_of(fun)} with respect to argnums={argnums} requires at least "
            f"{max(max(positions) + 1, -min(positions))} positional arguments, but got only {len(args)}. "
            "Pass those to differentiate by position, not by keyword."
        )
    if len({position % len(args) for position in positions}) < len(positions):
        raise ValueError(f"{name}: argnums={argnums} names an argument twice. Name each once.")
    return with_others_fixed(fun, positions, args, kwargs), tuple([args[position] for position in positions])


def _require(name: str, role: str, tree: Any, accepted: frozenset[Any], holomorphic: bool) -> None:
    for leaf in flatten_arrays(tree, f"{name}: the {role}")[0]:
        if holomorphic and leaf.dtype not in dtypes.COMPLEX:
            raise TypeError(
                f"{name} with holomorphic=True requires {role} with complex dtype, but got {leaf.dtype}."
            )
        if not holomorphic and leaf.dtype not in accepted:
            kinds = "real- or complex-valued" if accepted >= dtypes.COMPLEX else "real-valued"
            remedy = (
                "Pass holomorphic=True if the function is, or use jax.vjp or jax.jvp."
                if leaf.dtype in dtypes.COMPLEX
                else "Convert to a floating dtype (2.0 rather than 2)"
                + ", or pass allow_int=True" * (role == "inputs")
                + "."
            )
            raise TypeError(f"{name} requires {kinds} {role}, but got {leaf.dtype}. {remedy}")


def _reverse_inputs(allow_int: bool) -> frozenset[Any]:
    return dtypes.ANY | {dtypes.KEY} if allow_int else dtypes.INEXACT


def value_and_grad(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Any:
    """Return the function that gives the scalar `fun` and its gradient by the arguments at `argnums`."""
    check_callable("grad", fun)

    @like(fun)
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        try:
            narrowed, chosen = _chosen("grad", fun, argnums, args, kwargs)
            _require("grad", "inputs", chosen, _reverse_inputs(allow_int), holomorphic)
            out, linearization, residuals, aux = _linearized("grad", narrowed, chosen, has_aux)
            if not isinstance(out, Array) or out.shape:
                found = f"had shape: {out.shape}" if isinstance(out, Array) else f"was a {type(out).__name__}"
                raise TypeError(
                    f"Gradient only defined for scalar-output functions. Output {found}, from "
                    f"{name_of(fun)}. Sum the result, use jax.jacobian, or pass has_aux=True if it is a "
                    "pair (scalar, other)."
                )
            _require("grad", "outputs", out, dtypes.FLOATING, holomorphic)
            gradients = linearization.pull(residuals, full(out.aval, 1))
            value = (out, *aux) if has_aux else out
            return value, gradients if isinstance(argnums, Sequence) else gradients[0]
        except Exception as error:
            hide_frames(error)
            raise

    return value_and_gradient


def grad(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Any:
    """Return the function that gives the gradient of the scalar `fun` by the arguments numbered `argnums`."""
    both = value_and_grad(fun, argnums, has_aux, holomorphic, allow_int)

    @like(fun)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        try:
            value, gradients = both(*args, **kwargs)
            return (gradients, value[1]) if has_aux else gradients
        except Exception as error:
            hide_frames(error)
            raise

    return gradient


def _basis(tree: Any) -> Any:
    """Return the tree whose leaves, along a new first axis, run through the whole tree's unit vectors."""
    leaves, treedef = tree_flatten(tree)
    avals = list(map(typeof, leaves))
    total, units = sum(aval.size for aval in avals), []
    for aval, end in zip(avals, accumulate(aval.size for aval in avals)):
        rows, columns = (iota(dtypes.INT32, (total, aval.size), axis) for axis in (0, 1))
        units.append(reshape(convert(rows == columns + (end - aval.size), aval.dtype), (total, *aval.shape)))
    return treedef.unflatten(units)


def _unpacked(tree: Any, axis: int, stacked: Any) -> Any:
    """Cut the axis of `stacked` that ran through `_basis(tree)` into one part for each leaf of `tree`."""
    leaves, treedef = tree_flatten(tree)
    avals, stacked = list(map(typeof, leaves)), as_array(stacked)
    axis %= stacked.ndim
    parts: list[Any] = []
    for aval, end in zip(avals, accumulate(aval.size for aval in avals)):
        shape = (*stacked.shape[:axis], *aval.shape, *stacked.shape[axis + 1 :])
        if stacked.dtype is dtypes.float0:
            parts.append(Zero(array_type(shape, dtypes.float0)))
        else:
            parts.append(reshape(slice_in_dim(stacked, end - aval.size, end, axis), shape))
    return _for_user(treedef, parts)


def jacfwd(fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """Return the function that gives the Jacobian of `fun`, column by column, in forward mode."""
    check_callable("jacfwd", fun)

    @like(fun)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        try:
            narrowed, chosen = _chosen("jacfwd", fun, argnums, args, kwargs)
            _require("jacfwd", "inputs", chosen, dtypes.FLOATING, holomorphic)
            push: Callable[..., Any] = partial(jvp, narrowed, chosen, has_aux=has_aux)
            out, columns, *aux = vmap(push, out_axes=(None, -1, None)[: 2 + has_aux])(_basis(chosen))
            if holomorphic:
                _require("jacfwd", "outputs", out, dtypes.COMPLEX, holomorphic)
            result = tree_map(
                partial(_unpacked, chosen if isinstance(argnums, Sequence) else chosen[0], -1), columns
            )
            return (result, *aux) if has_aux else result
        except Exception as error:
            hide_frames(error)
            raise

    return jacobian


def jacrev(
    fun: Function,
    argnums: Argnums = 0,
    has_aux: bool = False,
    holomorphic: bool = False,
    allow_int: bool = False,
) -> Any:
    """Return the function that gives the Jacobian of `fun`, row by row, in reverse mode."""
    check_callable("jacrev", fun)

    @like(fun)
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        try:
            narrowed, chosen = _chosen("jacrev", fun, argnums, args, kwargs)
            _require("jacrev", "inputs", chosen, _reverse_inputs(allow_int), holomorphic)
            out, pull, *aux = vjp(narrowed, *chosen, has_aux=has_aux)
            _require("jacrev", "outputs", out, dtypes.FLOATING, holomorphic)
            rows = vmap(pull)(_basis(out))
            leaves, in_tree = tree_flatten(rows if isinstance(argnums, Sequence) else rows[0])
            out_leaves, out_tree = tree_flatten(out)
            blocks = [_unpacked(out_leaves, 0, leaf) for leaf in leaves]
            result = out_tree.unflatten(
                in_tree.unflatten([block[at] for block in blocks]) for at in range(len(out_leaves))
            )
            return (result, *aux) if has_aux else result
        except Exception as error:
            hide_frames(error)
            raise

    return jacobian


def hessian(fun: Function, argnums: Argnums = 0, has_aux: bool = False, holomorphic: bool = False) -> Any:
    """Return the function that gives the second derivatives of `fun`, forward mode over reverse."""
    return jacfwd(jacrev(fun, argnums, has_aux, holomorphic), argnums, has_aux, holomorphic)
